"""A table of formatted text, which each renderer lays out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Literal

from rich.cells import cell_len

from mlflow_prompteval.core import format_plural

type Severity = Literal["good", "bad", "warn", "plain"]

INTERVAL_COLUMN = "95% interval"
SEVERITY_BY_STATUS: dict[str, Severity] = {
    **dict.fromkeys(("better", "improvement", "passed"), "good"),
    **dict.fromkeys(("worse", "regression", "failed"), "bad"),
    **dict.fromkeys(("inconclusive", "incomplete", "flaky", "error"), "warn"),
}


def get_severity(status: str | None) -> Severity:
    """`status` is a verdict, a gate status or a case kind."""
    return SEVERITY_BY_STATUS.get(status or "", "plain")


@dataclass(frozen=True)
class IntervalPlot:
    """Each field is a position on the axis, from 0 to 1."""

    value: float
    low: float
    high: float
    zero: float | None = None


@dataclass(frozen=True)
class Row:
    cells: Sequence[str]
    severity: Severity = "plain"
    plot: IntervalPlot | None = None


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Row]
    text_column_count: int = 1  # the leading columns contain text, and the others numbers
    caption: str = ""
    can_truncate: bool = True

    def compute_column_widths(self) -> list[int]:
        """In terminal cells."""
        columns = zip(self.columns, *(row.cells for row in self.rows), strict=True)
        return [max(map(cell_len, column)) for column in columns]

    def truncate(self, max_rows: int) -> Table:
        if len(self.rows) <= max_rows or not self.can_truncate:
            return self
        caption = f"{self.caption} {format_plural(len(self.rows) - max_rows, 'more row')} not shown.".strip()
        return replace(self, rows=self.rows[:max_rows], caption=caption)

    def drop_empty_columns(self) -> Table:
        return self._select_columns([any(row.cells[index] for row in self.rows) for index in range(len(self.columns))])

    def drop_interval_column(self) -> Table:
        return self._select_columns([name != INTERVAL_COLUMN for name in self.columns])

    def _select_columns(self, mask: Sequence[bool]) -> Table:
        columns = list(compress(self.columns, mask))
        rows = [replace(row, cells=list(compress(row.cells, mask))) for row in self.rows]
        return replace(self, columns=columns, rows=rows, text_column_count=sum(mask[: self.text_column_count]))
