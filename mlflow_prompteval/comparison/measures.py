"""The numeric value of a case result: whether it passed, or a grader's score."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite
from statistics import fmean
from typing import NamedTuple

from mlflow_prompteval.core import CaseResult, GraderInfo, UsageError, format_suggestion


class PairedValue(NamedTuple):
    """One case on both sides, each the mean of its repeats."""

    baseline: float | None
    candidate: float | None
    worst_case_change: float | None  # the gain if the baseline's errors score best and the candidate's score worst


@dataclass(frozen=True)
class Measure:
    name: str
    grader_names: tuple[str, ...] = ()  # the graders whose scores are averaged; if empty, the measure is the pass rate
    scale: tuple[float, float] = (0.0, 1.0)
    higher_is_better: bool = True

    @classmethod
    def from_grader(cls, grader: GraderInfo) -> Measure:
        return cls(grader.name, (grader.name,), grader.scale, grader.higher_is_better)

    @property
    def scale_width(self) -> float:
        return self.scale[1] - self.scale[0]

    @property
    def direction(self) -> int:
        """The factor that converts a change into a gain."""
        return 1 if self.higher_is_better else -1

    def get_value(self, case_result: CaseResult) -> float | None:
        """Return None if `case_result` has an error or no applicable grade."""
        if self.has_error(case_result):
            return None
        grades = case_result.grades
        if len(self.grader_names) == 1:  # the fast path for the most common measure
            grade = grades.get(self.grader_names[0])
            return grade.score if grade and isfinite(grade.score) else None
        if self.grader_names:
            scores = [grades[name].score for name in self.grader_names if name in grades]
            return score if scores and isfinite(score := fmean(scores)) else None
        # Preferences are excluded: the baseline ties with itself, so only the candidate could fail by one.
        verdicts = [grade.passed for grade in grades.values() if grade.passed is not None]
        return float(all(verdicts)) if verdicts else None

    def has_error(self, case_result: CaseResult) -> bool:
        if case_result.trajectory is None:
            return True
        errors = case_result.grader_errors
        return bool(errors) and (not self.grader_names or any(name in errors for name in self.grader_names))

    def compute_paired_value(self, baseline: Sequence[CaseResult], candidate: Sequence[CaseResult]) -> PairedValue:
        worst_score, best_score = self.scale[:: self.direction]
        before, best = self._average_repeats(baseline, best_score)
        after, worst = self._average_repeats(candidate, worst_score)
        return PairedValue(before, after, None if best is None or worst is None else self.direction * (worst - best))

    def _average_repeats(self, repeats: Sequence[CaseResult], error_value: float) -> tuple[float | None, float | None]:
        if len(repeats) == 1 and (value := self.get_value(repeats[0])) is not None:
            return value, value  # the fast path for the most common input
        values = [value for value in map(self.get_value, repeats) if value is not None]
        graded_mean = fmean(values) if values else None
        values += [error_value for repeat in repeats if self.has_error(repeat)]
        return graded_mean, fmean(values) if values else None


ACCURACY = Measure("accuracy")


def select_primary_measure(metric: str | None, graders: Sequence[GraderInfo]) -> Measure:
    """Return the measure of the verdict: `metric`, else accuracy if there is a check, else ratings or preferences."""
    if metric is not None:
        measures = {grader.name: Measure.from_grader(grader) for grader in graders} | {"accuracy": ACCURACY}
        if measure := measures.get(metric) or measures.get(metric.removesuffix("/mean")):
            return measure
        suggestion = format_suggestion(metric, measures)
        raise UsageError(f"gate.metric: '{metric}' is neither accuracy nor a grader. {suggestion}")
    if not graders or any(grader.kind == "check" for grader in graders):
        return ACCURACY
    first, *others = [grader for grader in graders if grader.kind == "rating"] or graders
    same_scale = [grader.name for grader in others if grader.scale == first.scale]
    return Measure("score", (first.name, *same_scale), first.scale) if same_scale else Measure.from_grader(first)
