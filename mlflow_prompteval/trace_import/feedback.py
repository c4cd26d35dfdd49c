"""Interprets trace assessments as failure signals and as human-provided expected values."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from mlflow_prompteval.core import to_text
from mlflow_prompteval.core.production_trace import Assessment, Trace, TraceHeader

_NEGATIVE_VALUE = re.compile(
    r"no|false|fail(ed)?|bad|poor|negative|wrong|incorrect|unhelpful|dislike|(thumbs?.?)?down|👎"
)
_CORRECTION_NAME = re.compile(
    r"(\w+_)?correction|correct(ed)?_(answer|output|response|label)|corrected(_\w+)?|expected\w*"
)
_DEFAULT_EXPECTATION_NAMES = ("expected", "expected_response", "expected_output", "expected_answer")
_NON_ANSWER_EXPECTATION_NAMES = ("guidelines", "expected_retrieved_context")


def is_negative_feedback(feedback: Assessment, scale_maxima: Mapping[str, float]) -> bool:
    """A numeric rating is negative if it is in the lower half of its scale."""
    value = feedback["value"]
    if feedback["is_expectation"]:
        return False
    if _is_rating(value):
        return bool(value < scale_maxima[feedback["name"]] / 2)
    return _is_correction(feedback) or bool(_NEGATIVE_VALUE.fullmatch(to_text(value).strip().casefold()))


def infer_scale_maxima(headers: Iterable[TraceHeader]) -> dict[str, float]:
    """Map each assessment name to the maximum of the smallest common scale that contains all its ratings."""
    maxima: dict[str, float] = {}
    for assessment in (assessment for header in headers for assessment in header["assessments"]):
        if _is_rating(value := assessment["value"]):
            maximum = next((limit for limit in (1, 5, 10, 100) if value <= limit), value)
            maxima[assessment["name"]] = max(maximum, maxima.get(assessment["name"], maximum))
    return maxima


def provides_expected_value(assessment: Assessment) -> bool:
    if assessment["is_expectation"]:
        return assessment["by_person"] and assessment["name"] not in _NON_ANSWER_EXPECTATION_NAMES
    return _is_correction(assessment)


def extract_expected_value(trace: Trace, span_ids: Collection[str], column: str | None) -> Any:
    """Return the newest human-provided answer, or None if there is none or it is ambiguous."""
    answers = {
        assessment["name"]: assessment["value"]
        for assessment in trace["assessments"]
        if assessment["span_id"] in (None, *span_ids)
        and (provides_expected_value(assessment) or _overrides_output(assessment, trace))
    }
    for name in (column, *_DEFAULT_EXPECTATION_NAMES):
        if name in answers:
            return answers[name]
    values = list(answers.values())
    return values[0] if values and all(value == values[0] for value in values) else None


def build_case_note(trace: Trace, expected: Any) -> str:
    """Summarize the error state, assessments and notes of `trace`, for whoever labels the case."""
    parts = ["Raised an error in production"] if trace["crashed"] else []
    for assessment in trace["assessments"]:
        value = "" if assessment["value"] == expected else f": {to_text(assessment['value'])}"
        if details := value + (f" ({assessment['rationale']})" if assessment["rationale"] else ""):
            parts.append(assessment["name"] + details)
    return "; ".join([*parts, *trace.get("notes", ())])


def _is_rating(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_correction(feedback: Assessment) -> bool:
    name_match = _CORRECTION_NAME.fullmatch(feedback["name"].casefold().replace(" ", "_"))
    return bool(name_match and feedback["by_person"] and not isinstance(feedback["value"], bool))


def _overrides_output(feedback: Assessment, trace: Trace) -> bool:
    """Return whether a human overrode a label that was the app's output, rather than a verdict on that output."""
    replaced = feedback["replaces"]
    is_label = isinstance(replaced, str) and replaced.casefold() not in ("yes", "no")
    return feedback["by_person"] and is_label and _contains_leaf(trace["outputs"], replaced)


def _contains_leaf(value: Any, leaf: str) -> bool:
    if isinstance(value, Mapping | list):
        return any(_contains_leaf(item, leaf) for item in (value.values() if isinstance(value, Mapping) else value))
    return bool(value == leaf)
