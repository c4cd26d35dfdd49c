from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from .credentials import mask_credentials


@dataclass(frozen=True, slots=True, init=False)
class Grade:
    """One grader's verdict on one output.

    >>> Grade(False, reason="No greeting").score
    0.0

    Attributes:
        passed: None for a preference, which ranks an output against the baseline's without failing it.
        score: A value on the grader's scale. The default is 1.0 if `passed`, else 0.0.
        reason: The explanation that reports show.
        answer: The extracted part of the output that was graded: empty if not found, None if nothing was extracted.
    """

    passed: bool | None
    score: float
    reason: str
    answer: str | None

    def __init__(
        self, passed: bool | None, score: float | None = None, reason: str = "", answer: str | None = None
    ) -> None:
        object.__setattr__(self, "passed", passed if passed is None else bool(passed))
        object.__setattr__(self, "score", float(bool(passed) if score is None else score))
        object.__setattr__(self, "reason", reason and mask_credentials(reason))  # It may quote an error.
        object.__setattr__(self, "answer", answer)


@dataclass(frozen=True, slots=True)
class GraderInfo:
    """The description of a grader that is stored with a run."""

    name: str
    type: str
    digest: str  # covers everything that determines its grades: settings, judge model, judge prompt, custom code
    kind: Literal["check", "rating", "preference"] = "check"  # pass or fail; a score (`rubric`); 0, 0.5 or 1
    scale: tuple[float, float] = (0.0, 1.0)
    judge: str | None = None  # the judge model's name, if it uses one
    higher_is_better: bool = True
    revision: int = 0  # of this package's grading code
    dependency_digest: str = ""  # of a custom grader's code in all of the user's modules; empty if unknown
    settings: Mapping[str, Any] | None = field(default=None, compare=False)  # enough to rebuild a code grader

    @property
    def worst_score(self) -> float:
        return self.scale[0] if self.higher_is_better else self.scale[1]
