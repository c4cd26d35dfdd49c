"""The sampling policy for rechecks."""

from collections import defaultdict, deque
from collections.abc import Sequence
from math import inf

from mlflow_prompteval.comparison import (
    CRITICAL_RECHECK_COUNT,
    RecheckAnalysis,
    Rechecks,
    Side,
    compute_paired_statistics,
    find_critical_failures,
)
from mlflow_prompteval.config.eval_config import GateConfig
from mlflow_prompteval.core import Case, CaseResult, Result, SampleId

from .sampling import ResultsByLabel, Trial


class RecheckPolicy:
    """Samples again the flipped cases and the failing critical cases of one candidate, in rounds.

    A round starts when the one before it has finished, so the requests depend only on the results, never on their
    timing, and a rerun finds them all in the cache. A recording cannot be sampled again.
    """

    def __init__(
        self,
        baseline: Result | None,
        candidate: Result,
        gate: GateConfig,
        slices: Sequence[str] | None = None,
        max_samples: float = inf,
    ) -> None:
        self._gate, self._first_pass = gate, None
        self._labels: dict[Side, str] = {"baseline": baseline.label if baseline else "", "candidate": candidate.label}
        self._samples: dict[tuple[str, str], list[CaseResult]] = defaultdict(list)  # by label and case id
        self._critical_cases: list[Case] = []
        if candidate.target.kind != "recording":
            self._critical_cases = [repeats[0].case for repeats in find_critical_failures(candidate)]
            if baseline and baseline.target.kind != "recording":
                self._first_pass = compute_paired_statistics(baseline, candidate, gate, slices)
        self._remaining_samples = max_samples
        self._start_round()
        self.first_round_size = len(self._unstarted)

    @property
    def rechecks(self) -> Rechecks:
        by_label: ResultsByLabel = defaultdict(list)
        for (label, _), case_results in sorted(self._samples.items(), key=lambda item: item[0]):
            by_label[label] += case_results
        return Rechecks(tuple(by_label[self._labels["baseline"]]), tuple(by_label[self._labels["candidate"]]))

    def take_trial(self) -> Trial | None:
        return self._unstarted.popleft() if self._unstarted else None

    def record_results(self, trial: Trial, results: ResultsByLabel) -> None:
        for label, case_results in results.items():
            self._samples[label, trial.case.id] += case_results
        self._unfinished_count -= 1
        if not self._unfinished_count:
            self._start_round()

    def _start_round(self) -> None:
        trials = self._plan_round()
        self._remaining_samples -= sum(len(trial.labels) * len(trial.samples) for trial in trials)
        self._unstarted = deque(trials if self._remaining_samples >= 0 else ())
        self._unfinished_count = len(self._unstarted)

    def _plan_round(self) -> list[Trial]:
        flips: list[Case] = []
        if self._first_pass:
            analysis = RecheckAnalysis.from_rechecks(self._first_pass, self._gate, self.rechecks)
            flips = [pair.case for pair in analysis.select_next_flips()]
        trials = {case.id: self._create_trial(case, list(self._labels.values()), 1) for case in flips}
        # Critical cases come last, so that a flip has the same sample numbers on both sides.
        return list(trials.values()) or [
            self._create_trial(case, [self._labels["candidate"]], count)
            for case in self._critical_cases
            if (count := CRITICAL_RECHECK_COUNT - self._count_samples(case)) > 0
        ]

    def _create_trial(self, case: Case, labels: Sequence[str], sample_count: int) -> Trial:
        start = self._count_samples(case)
        return Trial(case, labels, [SampleId(start + offset, is_recheck=True) for offset in range(sample_count)])

    def _count_samples(self, case: Case) -> int:
        return len(self._samples.get((self._labels["candidate"], case.id), ()))
