"""Sampling policies, which decide what the runner executes next. They are synchronous and do no I/O."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from mlflow_prompteval.comparison import EarlyStop
from mlflow_prompteval.core import Case, CaseResult, SampleId

type ResultsByLabel = dict[str, list[CaseResult]]

MAX_PENDING_CALLS = 1000  # Bounds memory. The rate limiter decides how many requests are in flight.
MIN_PENDING_TRIALS = 12


@dataclass(frozen=True, eq=False, slots=True)
class Trial:
    """One case, to be run on each variant in `labels`, once for each of `samples`."""

    case: Case
    labels: Sequence[str]
    samples: Sequence[SampleId]

    @property
    def max_concurrency(self) -> int:
        """The number of trials of this size that may run at once."""
        return max(MIN_PENDING_TRIALS, MAX_PENDING_CALLS // (len(self.labels) * len(self.samples)))


class SamplingPolicy(Protocol):
    def take_trial(self) -> Trial | None:
        """Return None if no trial may start yet. The run ends when that happens with no trial in flight."""

    def record_results(self, trial: Trial, results: ResultsByLabel) -> None: ...


class AllCasesPolicy:
    """Runs every case on every variant. `results` are in the order of `cases`, whichever finishes first."""

    def __init__(self, cases: Sequence[Case], labels: Sequence[str], repeats: int = 1) -> None:
        samples = [SampleId(number) for number in range(repeats)]
        self.results: ResultsByLabel = {label: [] for label in labels}
        self._unstarted = (Trial(case, labels, samples) for case in cases)
        self._pending = deque[Trial]()
        self._out_of_order: dict[Trial, ResultsByLabel] = {}

    def take_trial(self) -> Trial | None:
        if trial := next(self._unstarted, None):
            self._pending.append(trial)
        return trial

    def record_results(self, trial: Trial, results: ResultsByLabel) -> None:
        self._out_of_order[trial] = results
        while self._pending and self._pending[0] in self._out_of_order:
            next_trial = self._pending.popleft()
            self._append_results(next_trial, self._out_of_order.pop(next_trial))

    def _append_results(self, trial: Trial, results: ResultsByLabel) -> None:
        for label, case_results in results.items():
            self.results[label] += case_results


class EarlyStopPolicy(AllCasesPolicy):
    """Allows no further case while all `tests`, keyed by (baseline label, candidate label), have a final verdict.

    The stopping point depends only on the results, never on their timing, so a rerun needs no uncached request.
    """

    def __init__(self, tests: Mapping[tuple[str, str], EarlyStop], labels: Sequence[str], repeats: int = 1) -> None:
        super().__init__(next(iter(tests.values())).case_order, labels, repeats)
        self._tests = tests
        self._finished_count, self._case_limit = 0, MIN_PENDING_TRIALS

    def take_trial(self) -> Trial | None:
        return super().take_trial() if self._finished_count + len(self._pending) < self._case_limit else None

    def _append_results(self, trial: Trial, results: ResultsByLabel) -> None:
        super()._append_results(trial, results)
        self._finished_count += 1
        decisions = [test.observe_case(results[old], results[new]) for (old, new), test in self._tests.items()]
        if not all(decisions):
            # A small window bounds the number of calls that are made after the verdict is final.
            window = min(trial.max_concurrency, max(MIN_PENDING_TRIALS, self._finished_count // 4))
            self._case_limit = self._finished_count + window
