"""Values that only a real system can supply: marked `[EXTERNAL: Jira]`, and written as `TODO_JIRA_BOARD`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from mlflow_prompteval.core import Case, UsageError

from .schema import TODO_PATTERN

_EXTERNAL_MARKER = re.compile(r"\[\s*EXTERNAL\s*:\s*([^\W_][^\]]*?)\s*\]", re.IGNORECASE)
_FIELD_NAME = r"(?<![\w.-])([^\W\d][\w-]*)(?![\w-]|\.\w)"
_QUOTED_FIELD_NAME = rf"""['"`]{_FIELD_NAME}['"`]"""
_FIELD_QUALIFIERS = r"(?:\W|\b(?:field|is|str|string|int|integer|number|required|optional)\b)*"
# Prose has no grammar, so these match the usual positions of a marked field's name, most likely first.
_FIELD_NAME_PATTERNS = (
    rf"{_QUOTED_FIELD_NAME}{_FIELD_QUALIFIERS}$",
    rf"(?:,|\band)\s+{_FIELD_NAME}\s*\(?$",
    rf"""(?m)^[\s*'"`-]*(?!(?:inputs?|fields|annotations):){_FIELD_NAME}[*'"`]*\s*(?:[:(—]|- )""",
    _QUOTED_FIELD_NAME,
    rf"{_FIELD_NAME}{_FIELD_QUALIFIERS}$",
)


@dataclass(frozen=True, slots=True)
class ExternalField:
    path: tuple[str, ...]  # a field, and the keys below it if it is nested
    system: str

    @property
    def placeholder(self) -> str:
        return f"TODO_{_to_constant_case(self.system)}_{_to_constant_case(self.path[-1])}"


@dataclass(frozen=True, slots=True)
class Todo:
    case_id: str
    field: str
    placeholder: str
    needs: str


def find_external_fields(schema: str | Mapping[str, Any] | None) -> list[ExternalField]:
    """Find the fields that `dataset.schema` marks, in its prose or in the descriptions of a JSON Schema."""
    return list(_find_in_schema_text(schema) if isinstance(schema, str) else _find_in_json_schema(schema, ()))


def insert_placeholders(case: Case, external_fields: Iterable[ExternalField]) -> Case:
    """Set each external field of `case` to its placeholder. A missing field is added as an input."""
    for field in external_fields:
        group = "annotations" if field.path[0] in case.annotations else "inputs"
        case = replace(case, **{group: _set_nested_value(getattr(case, group), field.path, field.placeholder)})
    return case


def find_todos(cases: Iterable[Case], external_fields: Iterable[ExternalField] = ()) -> Iterator[Todo]:
    needs = {field.placeholder: f"a real {field.path[-1]} from {field.system}" for field in external_fields}
    for case in cases:
        for field, value in (columns := case.columns).items():
            for placeholder in dict.fromkeys(_find_placeholders(value, columns)):
                yield Todo(case.id, field, placeholder, needs.get(placeholder, f"a real {field}"))


def _find_in_schema_text(schema_text: str) -> Iterator[ExternalField]:
    start = 0
    for marker in _EXTERNAL_MARKER.finditer(schema_text):
        preceding_text = re.split(r";|\n\s*[-*] ", schema_text[start : marker.start()])[-1]
        name_lists = (re.findall(pattern, preceding_text) for pattern in _FIELD_NAME_PATTERNS)
        name = next((names[-1] for names in name_lists if names), None)
        if name is None:
            raise UsageError(f"dataset.schema: {marker[0]} follows no field. Write it as 'name' {marker[0]}.")
        yield ExternalField((name,), " ".join(marker[1].split()))
        start = marker.end()


def _find_in_json_schema(schema: object, path: tuple[str, ...]) -> Iterator[ExternalField]:
    if not isinstance(schema, Mapping):
        return
    if path and (marker := _EXTERNAL_MARKER.search(str(schema.get("description")))):
        yield ExternalField(path, marker[1])
    for name, subschema in schema.get("properties", {}).items():
        yield from _find_in_json_schema(subschema, (*path, name))


def _set_nested_value(container: object, path: tuple[str, ...], value: str) -> Any:
    if not path:
        return value
    mapping = container if isinstance(container, Mapping) else {}
    return {**mapping, path[0]: _set_nested_value(mapping.get(path[0]), path[1:], value)}


def _find_placeholders(value: object, fields: Iterable[str]) -> Iterator[str]:
    """Within longer text a placeholder must end in one of `fields`, which excludes code such as TODO_LIST_SIZE."""
    if isinstance(value, str) and "TODO_" in value:
        suffixes = tuple(f"_{_to_constant_case(name)}" for name in fields)
        yield from (
            match for match in TODO_PATTERN.findall(value) if match == value.strip() or match.endswith(suffixes)
        )
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _find_placeholders(item, fields)


def _to_constant_case(name: str) -> str:
    return re.sub(r"[\W_]+", "_", str(name)).strip("_").upper()
