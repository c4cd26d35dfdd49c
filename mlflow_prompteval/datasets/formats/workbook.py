"""Excel workbooks."""

import io
import re
import zipfile
from collections.abc import Collection
from datetime import date, datetime, time
from typing import Any
from xml.etree.ElementTree import ParseError

lazy import openpyxl
lazy from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from mlflow_prompteval.config import MAX_FILE_BYTES
from mlflow_prompteval.core import UsageError, to_text

from ..table import Row, TableEdit
from .grid import Grid, count_known_columns, count_nonblank_cells
from .workbook_editing import find_sheet_parts, write_text_cells

_MAX_CELL_LENGTH = 32_767
# Cells that calamine would read as empty.
_VALUELESS_CELL_PATTERN = re.compile(
    rb'<c r="(\w+)"(?:[^>]* t="e"|(?![^>]* t="str")[^>]*><f[^<]*</f>(?:<v ?/>|<v></v>)?</c>)'
)


class WorkbookFile:
    def __init__(self, data: bytes, source: str, column_names: Collection[str]) -> None:
        self.data, self.source = data, source
        sheets = _read_visible_sheets(data, source)
        grids = {name: Grid(cells, column_names) for name, (cells, _) in sheets.items()}
        scores = {name: _score_sheet(grid, column_names) for name, grid in grids.items()}
        best_sheets = [name for name, score in scores.items() if score == max(scores.values())] or ["cases"]
        self.sheet_name = best_sheets[0]
        self.grid = grids.get(self.sheet_name) or Grid([], column_names)
        if len(best_sheets) > 1 and self.grid.data_row_indices:
            raise UsageError(f"{source}: the sheets {', '.join(best_sheets)} could each hold the cases. Keep one.")
        self.sheet_xml = sheets[self.sheet_name][1] if sheets else b""
        if cell := _VALUELESS_CELL_PATTERN.search(self.sheet_xml):
            raise UsageError(
                f"{source}: cell {cell[1].decode()} holds an error, or a formula that was never calculated. "
                "Correct it and save, or paste its value as text."
            )
        self.table = self.grid.build_table(source, range(1, len(self.grid.cells) + 1), "row")

    def serialize_edit(self, edit: TableEdit) -> bytes:
        if re.search(rb"<(\w+:)?f[ >/]", self.sheet_xml):
            raise UsageError(f"{self.source}: writing would leave its formulas stale. Paste them as values first.")
        new_columns = edit.list_new_columns(self.table.columns)
        column_numbers = {column: number for number, column in enumerate([*self.grid.header, *new_columns], 1)}
        header_index, data_row_indices = self.grid.header_index or 0, self.grid.data_row_indices
        rows: dict[int, Row] = {header_index: {column: column for column in new_columns}}
        rows |= {data_row_indices[index]: row for index, row in edit.changed_rows.items()}
        rows |= dict(enumerate(edit.added_rows, max(data_row_indices, default=header_index) + 1))
        texts = {
            index + 1: {
                column_numbers[column]: self._format_value(value, column, index) for column, value in row.items()
            }
            for index, row in rows.items()
        }
        return write_text_cells(self.data or _create_empty_workbook(self.sheet_name), self.sheet_name, texts)

    def _format_value(self, value: Any, column: str, row_index: int) -> str:
        if len(text := to_text(value)) > _MAX_CELL_LENGTH:
            raise UsageError(
                f"{self.source}: '{column}' in row {row_index + 1} is longer than the "
                f"{_MAX_CELL_LENGTH:,} characters that Excel's cells hold. Use a .csv or .jsonl file."
            )
        return text


def _create_empty_workbook(sheet_name: str) -> bytes:
    workbook = openpyxl.Workbook()
    workbook.active.title = sheet_name
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def _score_sheet(grid: Grid, column_names: Collection[str]) -> tuple[int, bool]:
    return count_known_columns(grid.header, column_names), bool(grid.data_row_indices)


def _read_visible_sheets(data: bytes, source: str) -> dict[str, tuple[list[list[str]], bytes]]:
    """Return the cells and the XML of each visible sheet."""
    if not data:
        return {}
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        if sum(part.file_size for part in archive.infolist()) > MAX_FILE_BYTES:
            raise UsageError(f"{source}: unpacks to more than the limit of {MAX_FILE_BYTES // 10**6:,} MB.")
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets, parts = {}, find_sheet_parts(archive)
        for sheet in workbook.sheets_metadata:
            if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet:
                cells = _read_sheet_cells(workbook.get_sheet_by_name(sheet.name, load_merged_cells=True))
                sheets[sheet.name] = cells, archive.read(parts[sheet.name])
    except (zipfile.BadZipFile, CalamineError, KeyError, ParseError) as error:
        raise UsageError(f"{source}: cannot be read ({error}). Save it as .xlsx, with no password.") from None
    return sheets


def _read_sheet_cells(sheet: Any) -> list[list[str]]:
    cells = [list(map(_format_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
    for (top, column), (bottom, right) in sheet.merged_cell_ranges:
        for row in cells[top + 1 : bottom + 1] if column == right else ():
            if column < len(row) and count_nonblank_cells(row):  # a vertical merge gives each case the value
                row[column] = cells[top][column]
    return cells


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # Excel's own precision
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return value.isoformat() if isinstance(value, date | time) else to_text(value)
