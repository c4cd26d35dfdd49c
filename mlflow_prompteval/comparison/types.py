"""The parts of a comparison."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from mlflow_prompteval.core import Case, CaseResult

from .divergence import Divergence, find_divergence

type Verdict = Literal["better", "worse", "equivalent", "inconclusive"]
type Side = Literal["baseline", "candidate"]
type Confirmation = Literal["confirmed", "dismissed", "unconfirmed"]
type PairKind = Literal["regression", "improvement", "flaky", "error", "passed", "failed", "ungraded"]


@dataclass(frozen=True)
class PairedScore:
    """The paired change in one measure, over the cases that both runs graded."""

    name: str  # `accuracy`, a grader's name, or `column=value` for a slice
    verdict: Verdict
    paired: int
    baseline: float
    candidate: float
    change: float
    interval: tuple[float, float]  # 95%; unlike `verdict` and `p_value`, never corrected for multiple tests
    p_value: float
    scale: tuple[float, float] = (0.0, 1.0)
    is_rate: bool = True  # a fraction of cases, displayed as a percentage
    higher_is_better: bool = True

    @property
    def gain(self) -> float:
        """`change`, with the sign that makes an improvement positive."""
        return self.change if self.higher_is_better else -self.change

    @property
    def gain_interval(self) -> tuple[float, float]:
        low, high = self.interval
        return (low, high) if self.higher_is_better else (-high, -low)


@dataclass(frozen=True)
class RegressionCause:
    """A cause that `count` of the `total` regressions share."""

    count: int
    total: int
    description: str

    def __str__(self) -> str:
        quantifier = "All" if self.count == self.total else f"{self.count:,} of the"
        return f"{quantifier} {self.total:,} regressions {self.description}."


@dataclass(frozen=True)
class MetricChange:
    """The change in a secondary metric, over the paired cases."""

    name: str  # a run metric, such as cost_usd, steps or latency_p50_s
    baseline: float
    candidate: float


@dataclass(frozen=True, slots=True)
class CasePair:
    """One case on both sides. `passed` and `failed` are the kinds that did not change."""

    case: Case
    kind: PairKind
    baseline: tuple[CaseResult, ...]
    candidate: tuple[CaseResult, ...]
    baseline_rechecks: tuple[CaseResult, ...] = ()
    candidate_rechecks: tuple[CaseResult, ...] = ()
    confirmation: Confirmation | None = None  # of a flip; a dismissed flip has the kind `flaky`

    @property
    def has_recheck_error(self) -> bool:
        return any(result.error for result in self.baseline_rechecks + self.candidate_rechecks)

    @property
    def evidence(self) -> str | None:
        """How far a flip was confirmed. The counts include the first pass."""
        if self.confirmation is None:
            return None
        if not self.baseline_rechecks:
            return "confirmed: both sides are deterministic" if self.confirmation == "confirmed" else "unconfirmed"
        old, new = (
            [result.passed for result in results if not result.error]
            for results in (self.baseline + self.baseline_rechecks, self.candidate + self.candidate_rechecks)
        )
        if has_passing_majority(self.baseline):
            counts = f"failed {new.count(False)} of {len(new)}; the baseline passed {old.count(True)} of {len(old)}"
        else:
            counts = f"passed {new.count(True)} of {len(new)}; the baseline failed {old.count(False)} of {len(old)}"
        return f"{self.confirmation}: {counts}"

    @property
    def divergence(self) -> Divergence | None:
        """The first step at which the representative trajectories differ. None if both are single calls."""
        if not self.baseline:
            return None
        old, new = self.get_representative_result("baseline"), self.get_representative_result("candidate")
        return find_divergence(old.trajectory, new.trajectory)

    def get_representative_result(self, side: Side) -> CaseResult:
        """Return a repeat with an error if there is one, else a repeat that agrees with the majority."""
        repeats = self.baseline if side == "baseline" else self.candidate
        if len(repeats) == 1:
            return repeats[0]
        majority = has_passing_majority(repeats)
        return min(repeats, key=lambda repeat: (not repeat.error, repeat.passed != majority))

    def to_row(self) -> dict[str, Any]:
        row = {"case_id": self.case.id, "kind": self.kind, "inputs": self.case.inputs, "expected": self.case.expected}
        for side in ("baseline", "candidate"):
            result = self.get_representative_result(side)
            row |= {f"{side}_output": result.output, f"{side}_passed": result.passed, f"{side}_error": result.error}
        return row | {"evidence": self.evidence}


def has_passing_majority(case_results: Sequence[CaseResult]) -> bool:
    return 2 * sum(bool(result.passed) for result in case_results) > len(case_results)


@dataclass(frozen=True)
class Rechecks:
    """Additional samples of flipped and failing critical cases. They never affect the scores."""

    baseline: tuple[CaseResult, ...] = ()
    candidate: tuple[CaseResult, ...] = ()
    is_deterministic: bool = False  # every sample would repeat the first, so flips are confirmed without any


@dataclass(frozen=True)
class GateResult:
    status: Literal["passed", "failed", "incomplete"]
    reasons: tuple[str, ...] = ()  # why the gate did not pass, as sentences

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def exit_code(self) -> int:
        return {"passed": 0, "failed": 1, "incomplete": 3}[self.status]
