"""Converts rows to cases, and assigns their ids."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import count
from typing import Any

from mlflow_prompteval.config import decode_json
from mlflow_prompteval.core import Attachment, Case, UsageError, is_blank, normalize_column_name, to_text
from mlflow_prompteval.core.prompt import is_conversation

from .layout import ColumnLayout
from .table import CaseErrorHandler, Table
from .values import normalize_value

_TRUE_VALUES = {"true", "yes", "y", "1", "1.0", "x", "critical"}
_FALSE_VALUES = {"false", "no", "n", "0", "0.0", ""}


def derive_case_id(inputs: Mapping[str, Any]) -> str:
    """Hash `inputs`, ignoring file format, column order, header case and line endings. Stored runs depend on it."""
    parts = []
    for name, value in inputs.items():
        if type(value) is not str:
            value = value.name if isinstance(value, Attachment) else to_text(value)
        if value:
            parts.append(f"{normalize_column_name(name)}\0{value.removeprefix('file://')}")
    text = "\0".join(sorted(parts)).replace("\r\n", "\n").replace("\r", "\n")
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


class IdAllocator:
    """Allocates unused ids, adding a numeric suffix for repeated inputs."""

    def __init__(self, used_ids: Iterable[str]) -> None:
        self.used_ids = set(used_ids)
        self.duplicate_counts: Counter[str] = Counter()

    def allocate_id(self, inputs: Mapping[str, Any]) -> str:
        case_id = base = derive_case_id(inputs)
        while case_id in self.used_ids:
            self.duplicate_counts[base] += 1
            case_id = f"{base}-{self.duplicate_counts[base] + 1}"
        self.used_ids.add(case_id)
        return case_id

    def generate_sequential_ids(self) -> Iterator[str]:
        """Yield `case-001` and so on, starting above the highest number in use."""
        numbers = (int(match[1]) for case_id in self.used_ids if (match := re.match(r"case-(\d+)", case_id)))
        return (f"case-{number:03}" for number in count(max(numbers, default=0) + 1))


def list_input_names(cases: Iterable[Case]) -> list[str]:
    return list({name: None for case in cases for name in case.inputs})


def convert_cases(convert: Callable[[Case], Case], cases: Iterable[Case], on_error: CaseErrorHandler) -> Iterator[Case]:
    """Apply `convert` to each case. One that raises UsageError is reported to `on_error` and omitted."""
    for case in cases:
        try:
            yield convert(case)
        except UsageError as error:
            on_error(case.id, str(error))


def normalize_case(case: Case) -> Case:
    """Convert the values of a case built in Python to the types that a file would give."""
    if not isinstance(case.inputs, Mapping):
        raise UsageError(f"A case's inputs are a dict, as in Case({{'q': 'Why?'}}), not {case.inputs!r:.60}.")
    inputs = {name: value for name, value in normalize_value(case.inputs).items() if value is not None}
    expected = None if is_blank(value := normalize_value(case.expected)) else value
    return Case(inputs, expected, to_text(case.id).strip(), normalize_value(case.annotations), case.critical, case.note)


def parse_explicit_ids(values: Iterable[Any], table: Table) -> list[str]:
    ids = [to_text(value).strip() for value in values]
    first_indices: dict[str, int] = {}
    for index, case_id in enumerate(ids):
        if case_id and first_indices.setdefault(case_id, index) != index:
            rows = f"{table.format_location(first_indices[case_id])} and {table.format_location(index)}"
            raise UsageError(f"{table.source}: {rows} have the same id, '{case_id}'. Give each case a unique id.")
    return ids


def read_cases(layout: ColumnLayout) -> list[Case]:
    table = layout.table
    input_fields = [(column, layout.field_names[column]) for column in layout.input_columns]
    # With dataset.inputs, a top-level column may hold recorded outputs, where the empty string is a value.
    other_fields = [
        (column, layout.field_names[column], (None,) if layout.is_default_input(column) else (None, ""))
        for column in layout.annotation_columns
    ]
    explicit_ids = parse_explicit_ids(table.get_column_values(layout.id_column), table)
    allocator = IdAllocator(explicit_ids)
    role_values = map(table.get_column_values, (layout.expected_column, layout.critical_column, layout.note_column))
    records = zip(table.rows, explicit_ids, *role_values, strict=True)
    cases = []
    for index, (row, case_id, expected, critical, note) in enumerate(records):
        inputs = {name: _parse_input(cell) for column, name in input_fields if (cell := row.get(column)) is not None}
        annotations = {name: cell for column, name, empty in other_fields if (cell := row.get(column)) not in empty}
        expected = None if is_blank(expected) else expected
        critical = critical is not None and _parse_critical_flag(critical, table, index)
        case_id = case_id or allocator.allocate_id(inputs)
        cases.append(Case(inputs, expected, case_id, annotations, critical, to_text(note)))
    return cases


def _parse_input(value: Any) -> Any:
    """Decode a conversation, which a table can hold only as JSON. Any other cell stays text."""
    if type(value) is str and value[:1] == "[" and '"role"' in value:
        with suppress(ValueError):
            if is_conversation(messages := decode_json(value)):
                return messages
    return value


def _parse_critical_flag(value: Any, table: Table, index: int) -> bool:
    flag = to_text(value).strip().lower()
    if flag not in _TRUE_VALUES and flag not in _FALSE_VALUES:
        location = f"{table.source}: {table.format_location(index)}"
        raise UsageError(f"{location}: critical is {value!r:.40}. Write true or false, or leave it empty.")
    return flag in _TRUE_VALUES
