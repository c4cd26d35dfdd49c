"""Parses, compares and formats the values in outputs, cases and settings."""

import json
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Annotated, Any, NoReturn

from pydantic import BeforeValidator

from mlflow_prompteval.config import decode_json
from mlflow_prompteval.core import Case, is_blank, to_text

from .normalization import Strictness, normalize_answer


def _reject_constant(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not allowed")


parse_json = partial(decode_json, decoder=json.JSONDecoder(parse_constant=_reject_constant))  # no NaN or Infinity


def try_parse_json(value: Any) -> Any:
    """Parse `value` if it is a JSON string, which is how a table cell holds a list or a mapping."""
    try:
        return parse_json(value) if isinstance(value, str) else value
    except ValueError:
        return value


def ensure_list(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None else [value]


def get_expected_answers(case: Case, *, parse_list: bool = False) -> list[Any]:
    """Return the non-blank expected value or list items. With `parse_list`, the cell `["a", "b"]` is a list."""
    parsed = try_parse_json(case.expected) if parse_list else None
    answers = parsed if isinstance(parsed, list) else ensure_list(case.expected)
    return [answer for answer in answers if not is_blank(answer)]


def _coerce_text(value: Any) -> Any:
    return value if isinstance(value, list) else to_text(value)


def _coerce_list(value: Any) -> list[str]:
    items = try_parse_json(value)
    return [to_text(item) for item in ensure_list(items if isinstance(items, list) else value)]


Text = Annotated[str, BeforeValidator(_coerce_text, json_schema_input_type=str | float | bool)]
TextList = Annotated[list[str], BeforeValidator(_coerce_list, json_schema_input_type=str | list[str | float | bool])]
JsonObject = Annotated[dict[str, Any], BeforeValidator(try_parse_json)]


def are_values_equal(actual: Any, expected: Any, strictness: Strictness, *, allow_extra_keys: bool = False) -> bool:
    """Compare JSON values. 1 equals 1.0 but not true. `allow_extra_keys` applies to `actual`, at any depth."""
    are_equal = partial(are_values_equal, strictness=strictness, allow_extra_keys=allow_extra_keys)
    match actual, expected:
        case str(), str():
            return normalize_answer(actual, strictness) == normalize_answer(expected, strictness)
        case Mapping(), Mapping():
            has_keys = actual.keys() >= expected.keys() if allow_extra_keys else actual.keys() == expected.keys()
            return has_keys and all(are_equal(actual[key], expected[key]) for key in expected)
        case [*_], [*_]:
            return len(actual) == len(expected) and all(map(are_equal, actual, expected, strict=True))
    return isinstance(actual, bool) == isinstance(expected, bool) and bool(actual == expected)


def format_value(value: object, max_length: int = 80) -> str:
    """Quote and truncate `value` for a grade's reason."""
    try:
        text = f'"{value[: max_length + 1]}"' if isinstance(value, str) else to_text(value) or "null"
    except RecursionError:
        return "a deeply nested value"
    return text if len(text) <= max_length + 2 else text[:max_length] + "…"


def format_alternatives(values: Iterable[object]) -> str:
    quoted = [format_value(value) for value in values]
    return " or ".join(quoted) if len(quoted) <= 5 else f"one of {len(quoted)} values"
