"""Rows with named columns, the common representation of every source of cases."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mlflow_prompteval.core import UsageError

type Row = dict[str, Any]
type CaseErrorHandler = Callable[[str, str], None]  # receives the case id and the error message

# A nested record, such as {"vars": {"topic": ...}}, has the column `vars.topic`.
INPUT_GROUPS = ("inputs", "vars")
ANNOTATION_GROUPS = ("annotations", "metadata")
COLUMN_GROUPS = (*INPUT_GROUPS, *ANNOTATION_GROUPS, "expectations", "item")


def make_raising_handler(source: str) -> CaseErrorHandler:
    def raise_error(case_id: str, message: str) -> None:
        raise UsageError(f"{source}: case {case_id}: {message}") from None

    return raise_error


@dataclass
class Table:
    source: str
    rows: list[Row]
    row_labels: Sequence[object] = ()  # each row's line number or name; by default its 1-based index
    row_unit: str = "case"

    @cached_property
    def columns(self) -> list[str]:
        return list({column: None for row in self.rows for column in row})

    def get_column_values(self, column: str | None) -> list[Any]:
        return [row.get(column) for row in self.rows] if column else [None] * len(self.rows)

    def format_location(self, index: int) -> str:
        return f"{self.row_unit} {self.row_labels[index] if self.row_labels else index + 1}"


@dataclass(frozen=True)
class TableEdit:
    """New values for existing rows, by index, and rows to append."""

    changed_rows: Mapping[int, Row]
    added_rows: Sequence[Row]

    def list_new_columns(self, existing_columns: Collection[str]) -> list[str]:
        rows = [*self.added_rows, *self.changed_rows.values()]
        return list({column: None for row in rows for column in row if column not in existing_columns})


def flatten_record(record: Mapping[Any, Any], preserved_groups: Collection[str] = ()) -> Row:
    """Convert a nested record to a row. A group in `preserved_groups` stays one value."""
    row = {}
    for key, value in record.items():
        if key in COLUMN_GROUPS and isinstance(value, Mapping) and key not in preserved_groups:
            row.update({f"{key}.{name}": nested_value for name, nested_value in value.items()})
        elif key not in COLUMN_GROUPS or value is not None:
            row[str(key)] = value
    return row


def unflatten_row(row: Row, groups: Collection[str] = COLUMN_GROUPS) -> Row:
    record: Row = {}
    for column, value in row.items():
        group, separator, name = column.partition(".")
        if separator and group in COLUMN_GROUPS and group in groups:
            record[group] = (record.get(group) or {}) | {name: value}
        else:
            record.setdefault(column, value)
    return record
