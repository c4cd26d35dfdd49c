"""Decides which flips are real from their rechecks, and which cases need another round."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from mlflow_prompteval.config.eval_config import GateConfig
from mlflow_prompteval.core import CaseResult, Result
from mlflow_prompteval.core.result import group_by_case

from .e_values import CASE_FACTORS, decide_case, decide_pool
from .measures import ACCURACY
from .paired_statistics import PairedStatistics
from .pairing import list_pass_flags
from .types import CasePair, Confirmation, PairKind, Rechecks, has_passing_majority

CASE_ALPHA = 0.005  # for all flips in one direction together
POOLED_ALPHA = 0.02
SLICE_ALPHA = 0.005  # for all rechecked slices together
BORDERLINE_P_VALUE = 0.001
CRITICAL_RECHECK_COUNT = 5


@dataclass(frozen=True)
class RecheckGroup:
    """Flips in both directions that are tested together, for a loss that is too small to confirm in any one case."""

    slice_name: str | None
    flips: list[CasePair]
    alpha: float

    @property
    def confirmation(self) -> Confirmation:
        losses = [_list_losses(pair) for pair in self.flips if not pair.has_recheck_error]
        # Only the rounds that ran every case count: the others were selected by their results.
        return decide_pool(zip(*losses, strict=False), self.alpha)

    def select_next_flips(self) -> list[CasePair]:
        """Return the flips that the next complete round lacks, if the test is undecided."""
        flips = [pair for pair in self.flips if not pair.has_recheck_error]
        round_count = min((len(pair.baseline_rechecks) for pair in flips), default=0)
        is_undecided = self.confirmation == "unconfirmed"
        return [pair for pair in flips if is_undecided and len(pair.baseline_rechecks) == round_count]


@dataclass(frozen=True)
class RecheckAnalysis:
    """The flips of a comparison, with what their rechecks show so far."""

    first_pass: PairedStatistics
    gate: GateConfig
    flips: dict[str, CasePair]

    @classmethod
    def from_rechecks(cls, first_pass: PairedStatistics, gate: GateConfig, rechecks: Rechecks) -> RecheckAnalysis:
        baseline, candidate = group_by_case(rechecks.baseline), group_by_case(rechecks.candidate)
        counts = Counter(pair.kind for pair in first_pass.flips)
        flips = {}
        for pair in first_pass.flips:
            samples = tuple(baseline.get(pair.case.id, ())), tuple(candidate.get(pair.case.id, ()))
            pair = replace(pair, baseline_rechecks=samples[0], candidate_rechecks=samples[1])
            confirmation = decide_case(_list_reproductions(pair), CASE_ALPHA / counts[pair.kind])
            confirmation = "confirmed" if rechecks.is_deterministic else confirmation
            kind = "flaky" if confirmation == "dismissed" else pair.kind
            flips[pair.case.id] = replace(pair, kind=kind, confirmation=confirmation)
        return cls(first_pass, gate, flips)

    @property
    def pairs(self) -> list[CasePair]:
        return [self.flips.get(pair.case.id, pair) for pair in self.first_pass.pairs]

    @property
    def net_confirmed_loss(self) -> int:
        """Zero where it does not decide the gate."""
        if not self._tests_for_loss or self.first_pass.verdict == "better":
            return 0
        return max(
            len(self.filter_flips("regression", "confirmed")) - len(self.filter_flips("improvement", "confirmed")), 0
        )

    @property
    def is_loss_offset(self) -> bool:
        is_pooled_loss = any(group.confirmation == "confirmed" for group in self.groups)
        return self._tests_for_loss and not (self.net_confirmed_loss or is_pooled_loss)

    @property
    def groups(self) -> list[RecheckGroup]:
        """The selection uses only the first pass, so that the rechecks are independent of it."""
        if not self._tests_for_loss:
            return []
        statistics, groups = self.first_pass, []
        if 2 * sum(pair.kind == "regression" for pair in statistics.flips) > len(self.flips):
            groups.append(RecheckGroup(None, list(self.flips.values()), POOLED_ALPHA))
        # These slices would be `worse` without Holm's correction. Rechecks can decide them.
        names = [score.name for score in statistics.slice_scores if score.interval[1] < 0 and score.verdict != "worse"]
        for name in names:
            flips = [self.flips[case_id] for case_id in statistics.slice_case_ids[name] if case_id in self.flips]
            groups.append(RecheckGroup(name, flips, SLICE_ALPHA / len(names)))
        return groups

    def filter_flips(self, kind: PairKind, confirmation: Confirmation) -> list[CasePair]:
        return [pair for pair in self.flips.values() if (pair.kind, pair.confirmation) == (kind, confirmation)]

    def select_next_flips(self) -> list[CasePair]:
        """Return the flips that need another sample on both sides. An error ends the rechecks of its case."""
        if self._is_clearly_worse:
            return []
        if regressions := self._list_open_flips("regression"):
            return regressions
        if loss := self.net_confirmed_loss:
            # Improvements are confirmed only while they can offset the loss, the most promising ones first.
            improvements = self._list_open_flips("improvement")
            improvements.sort(key=lambda pair: -CASE_FACTORS.compute_product(_list_reproductions(pair)))
            return improvements[:loss] if len(improvements) >= loss else []
        return [pair for group in self.groups for pair in group.select_next_flips()]

    def _list_open_flips(self, kind: PairKind) -> list[CasePair]:
        return [pair for pair in self.filter_flips(kind, "unconfirmed") if not pair.has_recheck_error]

    @property
    def _tests_for_loss(self) -> bool:
        return self.first_pass.verdict != "worse" and "regressions" not in self.gate.max

    @property
    def _is_clearly_worse(self) -> bool:
        """Noise alone can give a borderline `worse` with flips in both directions, so those are still rechecked."""
        if not (overall := self.first_pass.overall) or overall.score.verdict != "worse":
            return False
        improvement_count = sum(pair.kind == "improvement" for pair in self.first_pass.flips)
        return improvement_count < 2 or overall.score.p_value < BORDERLINE_P_VALUE


def find_critical_failures(result: Result) -> Iterator[list[CaseResult]]:
    """Yield the graded repeats of each critical case that has no passing majority."""
    for repeats in result.by_case.values():
        if repeats[0].case.critical and (graded := filter_graded_results(repeats)) and not has_passing_majority(graded):
            yield graded


def filter_graded_results(case_results: Sequence[CaseResult]) -> list[CaseResult]:
    return [result for result in case_results if result.grades and not result.error]


def _list_losses(pair: CasePair) -> list[int]:
    """For each round before any error: 1 if only the baseline passed, -1 if only the candidate did, else 0."""
    rounds = zip(pair.baseline_rechecks, pair.candidate_rechecks, strict=False)
    complete_rounds = takewhile(lambda results: not any(map(ACCURACY.has_error, results)), rounds)
    return [sum(list_pass_flags([old])) - sum(list_pass_flags([new])) for old, new in complete_rounds]


def _list_reproductions(pair: CasePair) -> list[int]:
    return [loss if pair.kind == "regression" else -loss for loss in _list_losses(pair)]
