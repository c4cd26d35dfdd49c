"""The result of a comparison, from which every report is built."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

lazy import pandas

from mlflow_prompteval.core import Result
from mlflow_prompteval.core.notebook import render_notebook_html

from .divergence import Divergence
from .types import CasePair, GateResult, MetricChange, PairedScore, PairKind, Rechecks, RegressionCause, Verdict

JSON_FIELDS = (
    *("baseline", "candidate", "verdict", "passed", "reasons", "paired", "metric", "change", "p_value"),
    *("regressions", "improvements", "flaky", "unconfirmed", "evidence", "errors", "unpaired", "cases_to_settle"),
)


@dataclass(frozen=True, repr=False)
class Comparison:
    """The paired comparison of a candidate with its baseline.

    Attributes:
        baseline_result, candidate_result: The two runs. `baseline` and `candidate` are their run ids.
        metric: The primary metric, which `verdict`, `change`, `interval` (95%) and `p_value` describe.
        score: The change in `metric`, or None if no case was graded on both sides.
        scores, slices: The change for each grader by name, and for each slice with the largest loss first.
        gate: The gate's decision, which `passed`, `reasons` and `exit_code` describe.
        pairs: The cases that both runs have. `paired` is their number.
        flaky: The ids of cases whose flip the rechecks dismissed, or that both passed and failed in their repeats.
        unpaired: The ids of cases that were added, removed or edited.
        rechecks: The additional samples of flipped and failing critical cases.
        cases_to_settle: The estimated total number of cases that would resolve an inconclusive verdict.
        cause: A cause that most regressions share, if there is one.
        shifts: The changes in cost, steps, tool errors, output tokens, latency, refusals and truncated responses.
        notes: Caveats about the verdict. They do not affect the gate.
    """

    baseline_result: Result
    candidate_result: Result
    metric: str
    score: PairedScore | None
    scores: Mapping[str, PairedScore]
    slices: tuple[PairedScore, ...]
    gate: GateResult
    pairs: tuple[CasePair, ...]
    flaky: list[str]
    unpaired: list[str]
    rechecks: Rechecks = Rechecks()
    cases_to_settle: int | None = None
    cause: RegressionCause | None = None
    shifts: tuple[MetricChange, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def baseline(self) -> str:
        return self.baseline_result.run_id

    @property
    def candidate(self) -> str:
        return self.candidate_result.run_id

    @property
    def verdict(self) -> Verdict:
        return self.score.verdict if self.score else "inconclusive"

    @property
    def change(self) -> float | None:
        return self.score.change if self.score else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.score.interval if self.score else None

    @property
    def p_value(self) -> float | None:
        return self.score.p_value if self.score else None

    @property
    def paired(self) -> int:
        return len(self.pairs)

    @property
    def passed(self) -> bool:
        return self.gate.passed

    @property
    def reasons(self) -> list[str]:
        return list(self.gate.reasons)

    @property
    def exit_code(self) -> int:
        return self.gate.exit_code

    @property
    def regressions(self) -> list[str]:
        """The ids of cases that passed and now fail, excluding those that rechecks showed to be flaky."""
        return self._list_case_ids("regression")

    @property
    def unconfirmed(self) -> list[str]:
        """The ids among `regressions` and `improvements` that rechecks did not confirm."""
        return [pair.case.id for pair in self.pairs if pair.confirmation == "unconfirmed"]

    @property
    def evidence(self) -> dict[str, str]:
        """For each flipped case id, a sentence with the result of its rechecks."""
        return {pair.case.id: evidence for pair in self.pairs if (evidence := pair.evidence)}

    @property
    def divergences(self) -> dict[str, Divergence]:
        """For each regression with several steps, by case id, the first step at which its trajectories differ."""
        return {pair.case.id: divergence for pair in self.filter_pairs("regression") if (divergence := pair.divergence)}

    @property
    def improvements(self) -> list[str]:
        return self._list_case_ids("improvement")

    @property
    def errors(self) -> list[str]:
        """The ids of cases with a model or grader error on either side."""
        return self._list_case_ids("error")

    def filter_pairs(self, kind: PairKind) -> list[CasePair]:
        return [pair for pair in self.pairs if pair.kind == kind]

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `--json` prints."""
        return {name: getattr(self, name) for name in JSON_FIELDS} | {
            "interval": self.interval and list(self.interval),
            "gate": self.gate.status,
            "scores": {name: _serialize_score(score) for name, score in self.scores.items()},
            "slices": [_serialize_score(score) for score in self.slices],
            "shifts": [asdict(shift) for shift in self.shifts],
            "divergences": {case_id: divergence.to_dict() for case_id, divergence in self.divergences.items()},
            "cause": self.cause and str(self.cause),
            "notes": list(self.notes),
        }

    def to_pandas(self) -> pandas.DataFrame:
        """Return a data frame with a row for each paired case."""
        return pandas.DataFrame([pair.to_row() for pair in self.pairs])

    def _list_case_ids(self, kind: PairKind) -> list[str]:
        return [pair.case.id for pair in self.filter_pairs(kind)]

    def __repr__(self) -> str:
        return (
            f"Comparison({self.verdict!r}, change={self.change}, regressions={len(self.regressions)}, "
            f"improvements={len(self.improvements)}, gate={self.gate.status!r})"
        )

    def _repr_html_(self) -> str | None:
        return render_notebook_html(self)


def _serialize_score(score: PairedScore) -> dict[str, Any]:
    return asdict(score) | {"interval": list(score.interval), "scale": list(score.scale)}
