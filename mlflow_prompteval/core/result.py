from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple, Self

lazy import pandas

from .case import Case
from .credentials import mask_credentials
from .grade import Grade, GraderInfo
from .notebook import render_notebook_html
from .prompt import Prompt
from .response import ModelResponse
from .target_name import TargetName, parse_target_name
from .trajectory import Trajectory


class CaseStatus(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    MODEL_ERROR = "model_error"
    GRADER_ERROR = "grader_error"
    UNGRADED = "ungraded"


class SampleId(NamedTuple):
    """Identifies one execution of a variant on a case. Repeats and rechecks are each numbered from 0."""

    number: int = 0
    is_recheck: bool = False

    @property
    def storage_index(self) -> int:
        """One integer for each sample, as cache keys and stored rows encode it."""
        return -1 - self.number if self.is_recheck else self.number

    @classmethod
    def from_storage_index(cls, index: int) -> Self:
        return cls(-1 - index, is_recheck=True) if index < 0 else cls(index)


@dataclass(frozen=True, slots=True)
class CaseResult:
    """One graded execution of one case. `trajectory` is None after a model error."""

    case: Case
    repeat: int = 0
    trajectory: Trajectory | None = None
    grades: Mapping[str, Grade] = field(default_factory=dict)  # only of the graders that applied
    model_error: str | None = None
    grader_errors: Mapping[str, str] = field(default_factory=dict)
    judge_cost_usd: float | None = 0.0
    judge_spent_usd: float | None = 0.0
    is_recheck: bool = False

    def __post_init__(self) -> None:
        """Mask credentials in the errors."""
        if self.model_error:
            object.__setattr__(self, "model_error", mask_credentials(self.model_error))
        if self.grader_errors:
            errors = {name: mask_credentials(message) for name, message in self.grader_errors.items()}
            object.__setattr__(self, "grader_errors", errors)

    @property
    def sample(self) -> SampleId:
        return SampleId(self.repeat, self.is_recheck)

    @property
    def response(self) -> ModelResponse | None:
        return self.trajectory.response if self.trajectory else None

    @property
    def status(self) -> CaseStatus:
        if self.trajectory is None:
            return CaseStatus.MODEL_ERROR
        if self.grader_errors:
            return CaseStatus.GRADER_ERROR
        if not self.grades:
            return CaseStatus.UNGRADED
        verdicts = [grade.passed for grade in self.grades.values() if grade.passed is not None]
        # If all grades are preferences, only a loss is a failure.
        passed = all(verdicts or [grade.score >= 0.5 for grade in self.grades.values()])
        return CaseStatus.PASSED if passed else CaseStatus.FAILED

    @property
    def passed(self) -> bool | None:
        """False for an error too, so that an error never raises a score. None if ungraded."""
        status = self.status
        return None if status is CaseStatus.UNGRADED else status is CaseStatus.PASSED

    @property
    def error(self) -> str | None:
        grader_errors = "; ".join(f"{name}: {message}" for name, message in self.grader_errors.items())
        return self.model_error or grader_errors or None

    @property
    def output(self) -> str | None:
        return self.response.display_text if self.response else None


@dataclass(frozen=True, repr=False)
class Result:
    """One prompt version on one target, evaluated on a dataset: the content of an MLflow run.

    Attributes:
        label, prompt, model: The variant's name in reports, its prompt, and its model or other target.
        graders: The graders that were applied.
        outcomes: A result for each case and repeat. `by_case` groups them by case id.
        repeats: The number of executions of each case.
        partial: Whether the run covers only part of the dataset, because of `--limit` or `--early-stop`.
        stopped_early: Whether the sample size depended on the results, which invalidates fixed-size tests.
        metrics: The run's metrics by name. An unknown one is omitted.
        run_id: The id of the MLflow run.
        interaction: The `tools` and `conversation` settings, and the digest of the tools' code.
    """

    label: str
    prompt: Prompt
    model: str
    graders: tuple[GraderInfo, ...]
    outcomes: tuple[CaseResult, ...]
    repeats: int = 1
    partial: bool = False
    stopped_early: bool = False
    metrics: Mapping[str, float] = field(default_factory=dict)
    run_id: str = ""
    interaction: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def by_case(self) -> dict[str, list[CaseResult]]:
        return group_by_case(self.outcomes)

    @property
    def target(self) -> TargetName:
        return parse_target_name(self.model)

    @property
    def accuracy(self) -> float | None:
        """The mean pass rate of the cases that were graded or had an error."""
        return self.metrics.get("accuracy")

    def to_rows(self) -> list[dict[str, Any]]:
        """Return a row for each case and repeat."""
        return list(map(self.build_row, self.outcomes))

    def to_pandas(self) -> pandas.DataFrame:
        return pandas.DataFrame(self.to_rows())

    def build_row(self, case_result: CaseResult) -> dict[str, Any]:
        case = case_result.case
        row = {"case_id": case.id, "repeat": case_result.repeat, "inputs": case.inputs, "expected": case.expected}
        row |= {"output": case_result.output, "passed": case_result.passed, "error": case_result.error}
        for grader in self.graders:
            grade = case_result.grades.get(grader.name)
            row[f"{grader.name}/score"] = grade and grade.score
            row[f"{grader.name}/reason"] = grade and grade.reason
        return row | {"status": case_result.status.value}

    def __repr__(self) -> str:
        return f"Result({self.label!r}, model={self.model!r}, accuracy={self.accuracy}, run_id={self.run_id!r})"

    def _repr_html_(self) -> str | None:
        return render_notebook_html(self)


def group_by_case(case_results: Iterable[CaseResult]) -> dict[str, list[CaseResult]]:
    groups: dict[str, list[CaseResult]] = {}
    for result in case_results:
        groups.setdefault(result.case.id, []).append(result)
    return groups
