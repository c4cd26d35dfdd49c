"""Groups of cases that share a value in some column."""

from collections.abc import Collection, Sequence
from typing import Any

from mlflow_prompteval.core import Case, parse_target_name, to_text
from mlflow_prompteval.core.case import PROVENANCE_COLUMNS

type SliceColumns = Sequence[str] | None  # None selects the categorical columns

MAX_DISTINCT_VALUES = 20
MAX_VALUE_LENGTH = 40


def get_ignored_columns(*models: str) -> set[str]:
    """Return the columns that do not describe a case: metadata, and the recorded outputs that `models` name."""
    recorded_columns = filter(None, (parse_target_name(name).recorded_column for name in models))
    return {"id", "note", "critical", *PROVENANCE_COLUMNS, *recorded_columns}


def find_slices(cases: Sequence[Case], columns: SliceColumns, ignored: Collection[str]) -> dict[str, list[str]]:
    """Return case ids by `column=value`."""
    if columns is None:
        names = dict.fromkeys(name for case in cases for name in (*case.inputs, *case.annotations))
        expected = {to_text(case.expected).strip().casefold() for case in cases}
        columns = [name for name in names if name not in ignored and _is_categorical_column(cases, name, expected)]
    slices: dict[str, list[str]] = {}
    for case in cases if columns else ():
        cells = case.columns
        for column in columns:
            for value in _parse_slice_values(cells.get(column)):
                slices.setdefault(f"{column}={value}", []).append(case.id)
    return dict(sorted(slices.items()))


def _parse_slice_values(cell: Any) -> set[str]:
    """A list of tags gives a slice for each tag. An empty cell gives none."""
    return {to_text(item).strip() for item in (cell if isinstance(cell, list | tuple) else [cell])} - {""}


def _is_categorical_column(cases: Sequence[Case], column: str, expected_values: Collection[str]) -> bool:
    sizes: dict[str, int] = {}
    for case in cases:
        for value in _parse_slice_values(case.annotations.get(column, case.inputs.get(column))):
            sizes[value] = sizes.get(value, 0) + 1
            if len(sizes) > MAX_DISTINCT_VALUES or len(value) > MAX_VALUE_LENGTH or "\n" in value:
                return False
    value_count = sum(sizes.values())
    # The expected column contains answers, and so do the recorded outputs of other runs.
    answer_count = sum(size for value, size in sizes.items() if value.casefold() in expected_values)
    splits_cases = any(size < len(cases) for size in sizes.values())
    return splits_cases and value_count >= 2 * len(sizes) and 2 * answer_count <= value_count
