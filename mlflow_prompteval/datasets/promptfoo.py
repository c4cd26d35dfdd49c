"""Converts promptfoo's assertions to graders. Each becomes an annotation that one grader reads."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from mlflow_prompteval.core import Case, UsageError, is_blank, to_text
from mlflow_prompteval.core.prompt import VARIABLE_PATTERN, substitute_variables

from .cases import convert_cases
from .layout import ColumnLayout
from .table import CaseErrorHandler

ANNOTATION_PREFIX = "promptfoo."
PLAIN_VALUE_GRADER = {"type": "exact", "strict": True}  # to promptfoo, a plain value in `__expected` is `equals`
_CASE_SENSITIVE = {"case_sensitive": True}
# For each assertion: the grader type, the setting that takes its value, and its other settings.
GRADERS_BY_ASSERTION: dict[str, tuple[str, str | None, dict[str, Any]]] = {
    "equals": ("exact", "value", {"strict": True}),
    "contains": ("contains", "value", _CASE_SENSITIVE),
    "icontains": ("contains", "value", {}),
    "contains-all": ("contains", "values", {"match": "all", **_CASE_SENSITIVE}),
    "icontains-all": ("contains", "values", {"match": "all"}),
    "contains-any": ("contains", "values", {"match": "any", **_CASE_SENSITIVE}),
    "icontains-any": ("contains", "values", {"match": "any"}),
    "not-contains": ("not_contains", "value", _CASE_SENSITIVE),
    "not-icontains": ("not_contains", "value", {}),
    "not-contains-any": ("not_contains", "values", _CASE_SENSITIVE),
    "not-icontains-any": ("not_contains", "values", {}),
    "not-equals": ("regex", "pattern", {}),
    "starts-with": ("regex", "pattern", {}),
    "regex": ("regex", "pattern", {}),
    "not-regex": ("regex", "pattern", {}),
    "is-json": ("syntax", None, {"language": "json"}),
    "llm-rubric": ("judge", "criteria", {}),
    "model-graded-closedqa": ("judge", "criteria", {}),
}
_ASSERTION_CELL_PATTERN = re.compile(
    r"(?s)(?P<type>(?:not-)?(?:equals|i?contains(?:-[a-z]+)?|starts-with|regex|grade|[a-z]+-rubric|"
    r"is-(?:json|html|sql|xml|refusal|valid-[a-z-]+)|model-graded-[a-z]+|context-[a-z]+|answer-relevance|"
    r"javascript|python|ruby|fn|eval|file|webhook|similar(?::cosine|:dot|:euclidean)?|levenshtein|rouge-n|"
    r"bleu|gleu|meteor|g-eval|factuality|classifier|moderation|perplexity(?:-score)?|latency|cost|"
    r"select-best|max-score|[a-z]+(?:-[a-z0-9]+)+(?=[:(])))"  # the last is any other, such as word-count:5
    r"(?P<threshold>\([\d.]+\))?(?::(?P<value>.*))?"
)
_ASSERTION_COLUMN_PATTERN = re.compile(r"(?i)__expected.*|assert")
_LIST_ITEM_PATTERN = re.compile(r'(?s)\s*"(?P<quoted>(?:\\.|""|[^"\\])*+)"\s*(?=,|\Z)|(?P<plain>[^,]+)')
_UNSUPPORTED_COLUMN_PATTERN = re.compile(r"__(prefix|suffix|threshold|config:.*)")
_ALLOWED_ASSERTION_KEYS = {"type", "value", "metric", "provider"}


def is_assertion_column(expected_column: str | None) -> bool:
    return (expected_column or "").lower() == "__expected"


def _is_promptfoo_column(name: str) -> bool:
    return bool(_ASSERTION_COLUMN_PATTERN.fullmatch(name) or _UNSUPPORTED_COLUMN_PATTERN.fullmatch(name))


def convert_assertions(cases: Sequence[Case], layout: ColumnLayout, on_error: CaseErrorHandler) -> list[Case]:
    if not any(_is_promptfoo_column(column) for column in layout.field_names if column not in layout.input_columns):
        return list(cases)
    expected_may_assert = is_assertion_column(layout.expected_column)
    return list(convert_cases(lambda case: _convert_case(case, expected_may_assert), cases, on_error))


def build_grader_specs(cases: Sequence[Case], expected_column: str | None) -> tuple[dict[str, Any], ...]:
    specs: list[dict[str, Any]] = []
    for column in sorted({name for case in cases for name in case.annotations if name.startswith(ANNOTATION_PREFIX)}):
        name = column.removeprefix(ANNOTATION_PREFIX)
        if conversion := GRADERS_BY_ASSERTION.get(name.partition(".")[0]):
            grader_type, setting, other_settings = conversion
            case_settings = {setting: f"{{{{ {column} }}}}"} if setting else {}
            condition = f"annotations.get('{column}') is not None"
            specs.append({"type": grader_type, "name": name, "if": condition, **case_settings, **other_settings})
    if specs and any(case.expected is not None for case in cases):
        specs.append(
            (PLAIN_VALUE_GRADER if is_assertion_column(expected_column) else {"type": "exact"}) | {"name": "expected"}
        )
    return tuple(specs)


def _convert_case(case: Case, expected_may_assert: bool) -> Case:
    annotations = {name: value for name, value in case.annotations.items() if not _is_promptfoo_column(name)}
    assertions = list(_iter_assertions(case.annotations))
    expected = case.expected
    if expected_may_assert and (assertion := _parse_assertion(expected)):
        assertions, expected = [assertion, *assertions], None
    elif expected_may_assert and isinstance(expected, str):
        expected = expected.strip()
    for assertion in assertions:
        assertion_type, value = _resolve_assertion(assertion, case.inputs)
        names = (f"{ANNOTATION_PREFIX}{assertion_type}.{number}".removesuffix(".1") for number in count(1))
        annotations[next(name for name in names if name not in annotations)] = value
    return replace(case, expected=expected, annotations=annotations)


def _iter_assertions(annotations: Mapping[str, Any]) -> Iterator[Any]:
    for name, value in annotations.items():
        changes_test = "assert" in annotations and name in ("options", "threshold")
        if changes_test or _UNSUPPORTED_COLUMN_PATTERN.fullmatch(name):
            raise UsageError(f"promptfoo's {name} is not supported. Remove it, and set its equivalent in eval.yaml.")
        if name == "assert" and isinstance(value, list):
            yield from value
        elif _ASSERTION_COLUMN_PATTERN.fullmatch(name) and not is_blank(value):
            yield _parse_assertion(value) or {"type": "equals", "value": value.strip() if type(value) is str else value}


def _parse_assertion(cell: Any) -> dict[str, Any] | None:
    """Return None for a literal expected value. A single word, such as `python` or `cost`, is a label."""
    match = _ASSERTION_CELL_PATTERN.fullmatch(cell.strip()) if isinstance(cell, str) else None
    if match is None or match[0].isalpha():
        return None
    return {key: value.strip() for key, value in match.groupdict().items() if value}


def _resolve_assertion(assertion: Any, inputs: Mapping[str, Any]) -> tuple[str, Any]:
    assertion_type = to_text(assertion.get("type") if isinstance(assertion, Mapping) else assertion)
    assertion_type = "llm-rubric" if assertion_type == "grade" else assertion_type
    if assertion_type not in GRADERS_BY_ASSERTION or not isinstance(assertion, Mapping):
        raise UsageError(
            f"the promptfoo assertion {assertion_type!r:.60} is not supported, and code in a dataset is never run. "
            f"Write it as a grader in eval.yaml, or use one of: {', '.join(GRADERS_BY_ASSERTION)}."
        )
    setting, value = GRADERS_BY_ASSERTION[assertion_type][1], assertion.get("value")
    unsupported = sorted(assertion.keys() - _ALLOWED_ASSERTION_KEYS)
    if unsupported or (setting is None and value is not None):
        option = unsupported[0] if unsupported else "a value"
        raise UsageError(f"{assertion_type} with {option} is not supported. Write it as a grader in eval.yaml.")
    if setting is None:
        return assertion_type, True
    if setting == "values" and isinstance(value, str):
        value = _split_list_value(value)
    if is_blank(value) or value == [] or to_text(value).startswith("file://"):
        raise UsageError(f"{assertion_type} needs its value in the dataset itself, as in '{assertion_type}: text'.")
    value = _substitute_inputs(value, inputs)
    if assertion_type == "not-equals":
        return assertion_type, rf"\A(?!{re.escape(to_text(value))}\Z)"
    if assertion_type == "starts-with":
        return assertion_type, rf"\A{re.escape(to_text(value))}"
    return assertion_type, rf"\A(?![\s\S]*?(?:{value}))" if assertion_type == "not-regex" else value


def _split_list_value(text: str) -> list[str]:
    """Split at commas outside double quotes. Inside them, a quote is doubled or follows a backslash."""
    items = (
        plain.strip() or re.sub(r'\\([\\"])|"(")', r"\1\2", quoted)
        for quoted, plain in _LIST_ITEM_PATTERN.findall(text)
    )
    return list(filter(None, items))


def _substitute_inputs(value: Any, inputs: Mapping[str, Any]) -> Any:
    if not isinstance(value, str):
        return [_substitute_inputs(item, inputs) for item in value] if isinstance(value, list) else value
    if missing := [name for name in VARIABLE_PATTERN.findall(value) if name not in inputs]:
        raise UsageError(f"an assertion uses {{{{ {missing[0]} }}}}, which is not an input. Correct the name.")
    return substitute_variables(value, inputs)
