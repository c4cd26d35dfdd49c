"""CSV and TSV."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from mlflow_prompteval.config import MAX_FILE_BYTES
from mlflow_prompteval.core import UsageError, to_text

from ..table import TableEdit
from .grid import HEADER_SEARCH_ROWS, Grid, count_known_columns, count_nonblank_cells
from .text import TextFile

# A bare apostrophe is the usual escape, but real text starts with '- or '@, and must not lose it on reading.
FORMULA_ESCAPE_PREFIX = "' "
_FORMULA_PATTERN = re.compile(rf"(?!-\d+(\.\d+)?\Z)({FORMULA_ESCAPE_PREFIX})*(\s*[=+\-@]|[\t\r])")
# Every delimiter is quoted, because a spreadsheet configured for another one would start a cell there.
_NEEDS_QUOTES_PATTERN = re.compile(r'^ |[,;|\t"\r\n]')


def escape_formula(text: str) -> str:
    return FORMULA_ESCAPE_PREFIX + text if _FORMULA_PATTERN.match(text) else text


def unescape_formula(cell: str) -> str:
    text = cell.removeprefix(FORMULA_ESCAPE_PREFIX)
    return text if text != cell and _FORMULA_PATTERN.match(text) else cell


class DelimitedFile(TextFile):
    def __init__(self, data: bytes, source: str, column_names: Collection[str], encoding: str | None) -> None:
        super().__init__(data, source, encoding)
        csv.field_size_limit(MAX_FILE_BYTES)
        self.lines = io.StringIO(self.text, newline="").readlines()
        self.separator_directive = re.match(r'"?sep=(.)"?[\r\n]', self.text, re.IGNORECASE)  # Excel's first line
        self.dialect = self._detect_dialect(column_names)
        cells, self.row_start_lines = self._parse_rows()
        if FORMULA_ESCAPE_PREFIX in self.text:
            cells = [list(map(unescape_formula, row)) for row in cells]
        self.grid = Grid(cells, column_names)
        self.table = self.grid.build_table(source, self.row_start_lines, "line")

    def serialize_edit(self, edit: TableEdit) -> bytes:
        header = self.grid.header
        new_columns = edit.list_new_columns(header)
        lines = list(self.lines)
        if lines and not lines[-1].endswith(("\r", "\n")):
            lines[-1] += self.newline
        if self.grid.header_index is None:
            lines = [self._format_line(new_columns)]
            self.codec = self.codec if self.text else "utf-8-sig"  # without a BOM, Excel misreads non-ASCII text
        elif new_columns:
            self._append_cells(lines, self.grid.header_index, new_columns)
        for index, grid_index in enumerate(self.grid.data_row_indices):
            changes = edit.changed_rows.get(index, {})
            if changes.keys() & header or len(self.grid.cells[grid_index]) != len(header):
                row = self.table.rows[index] | changes
                self._replace_row(lines, grid_index, self._format_line(map(row.get, header + new_columns)))
            elif new_columns:
                self._append_cells(lines, grid_index, [changes.get(column) for column in new_columns])
        lines += [self._format_line(map(row.get, header + new_columns)) for row in edit.added_rows]
        return self.encode_text("".join(lines))

    def _append_cells(self, lines: list[str], row_index: int, values: Sequence[Any]) -> None:
        last_line = self.row_start_lines[row_index + 1] - 2
        lines[last_line] = lines[last_line].rstrip("\r\n") + self._format_line(["", *values])

    def _replace_row(self, lines: list[str], row_index: int, line: str) -> None:
        start, end = self.row_start_lines[row_index] - 1, self.row_start_lines[row_index + 1] - 1
        lines[start:end] = [line] + [""] * (end - start - 1)

    def _format_line(self, values: Iterable[Any]) -> str:
        cells = (escape_formula(to_text(value)) for value in values)
        quoted = ('"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES_PATTERN.search(cell) else cell for cell in cells)
        return str(self.dialect["delimiter"]).join(quoted) + self.newline

    def _create_reader(self, dialect: dict[str, Any]) -> Any:
        lines = ["", *self.lines[1:]] if self.separator_directive else self.lines
        return csv.reader(lines, strict=True, **dialect)

    def _detect_dialect(self, column_names: Collection[str]) -> dict[str, Any]:
        """Choose the delimiter that gives the first rows the most known columns and the most regular width."""
        delimiters = "\t,;|" if self.source.lower().endswith(".tsv") else ",;\t|"
        delimiters = self.separator_directive[1] if self.separator_directive else delimiters
        samples = {delimiter: self._read_sample(delimiter, column_names) for delimiter in delimiters}
        delimiter, grid = max(samples.items(), key=lambda item: _score_sample(item[1], column_names))
        header_tail = [] if grid.header_index is None else grid.cells[grid.header_index][1:]
        return {"delimiter": delimiter, "skipinitialspace": {cell[:1] for cell in header_tail} == {" "}}

    def _read_sample(self, delimiter: str, column_names: Collection[str]) -> Grid:
        cells: list[list[str]] = []
        with suppress(csv.Error):
            cells.extend(islice(self._create_reader({"delimiter": delimiter}), HEADER_SEARCH_ROWS * 3))
        return Grid(cells, column_names)

    def _parse_rows(self) -> tuple[list[list[str]], list[int]]:
        """Return the rows and their starting line numbers, followed by the number after the last line."""
        reader, rows, start_lines = self._create_reader(self.dialect), [], [1]
        try:
            for row in reader:
                rows.append(row)
                start_lines.append(reader.line_num + 1)
        except csv.Error:
            raise UsageError(
                f"{self.source}: line {start_lines[-1]}: a cell opens with a quote that is not closed at its end. "
                'Close it, and write a quote inside a quoted cell as "".'
            ) from None
        return rows, start_lines


def _score_sample(grid: Grid, column_names: Collection[str]) -> tuple[int, bool, float]:
    regular_row_count = sum(len(grid.cells[index]) == len(grid.header) for index in grid.data_row_indices)
    has_several_columns = count_nonblank_cells(grid.header) > 1
    regular_fraction = regular_row_count / max(len(grid.data_row_indices), 1) if has_several_columns else 0
    return count_known_columns(grid.header, column_names), has_several_columns, regular_fraction
