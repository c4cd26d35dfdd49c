"""Converts a grid of text cells, from a CSV file or a sheet, to a table."""

from collections.abc import Callable, Collection, Sequence

from mlflow_prompteval.core import UsageError, format_plural, normalize_column_name

from ..layout import is_known_column
from ..table import Table
from .row_checks import Cells, find_totals_row, is_case_row, is_units_row

HEADER_SEARCH_ROWS = 20  # non-blank rows that are searched for the header


def count_nonblank_cells(cells: Cells) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def count_known_columns(cells: Cells, column_names: Collection[str]) -> int:
    """Count the cells that name a column in `column_names` or a column with a built-in role."""
    requested = set(map(normalize_column_name, column_names))
    return sum(name in requested or is_known_column(name) for name in set(map(normalize_column_name, cells)))


def measure_row_width(cells: Cells) -> int:
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def find_header_index(grid: Sequence[Cells], column_names: Collection[str]) -> int | None:
    """Locate the header. Every row above it must look like a title, or cases would be dropped."""
    indices = [index for index, cells in enumerate(grid) if count_nonblank_cells(cells)][:HEADER_SEARCH_ROWS]
    if not (rows := [grid[index] for index in indices]):
        return None

    def follows_blank_row(index: int) -> bool:
        return not count_nonblank_cells(grid[index - 1]) and index + 1 in indices

    def is_unambiguous_header(index: int) -> bool:
        """A single known name, such as `answer` or `note`, could be a case's value."""
        requested = map(normalize_column_name, [*column_names, "expected"])
        has_requested_column = not set(requested).isdisjoint(map(normalize_column_name, grid[index]))
        return count_known_columns(grid[index], column_names) > 1 or (has_requested_column and follows_blank_row(index))

    def is_title(cells: Cells, header: int) -> bool:
        if count_known_columns(cells, column_names) and count_nonblank_cells(cells) > 1:
            return False
        return measure_row_width(cells) < measure_row_width(grid[header]) or is_unambiguous_header(header)

    def has_title_layout(cells: Cells, header: int) -> bool:
        """Without known names, a title is a comment, or a single cell that is padded or followed by a blank row."""
        is_single = count_nonblank_cells(cells) == 1 and (len(cells) >= len(grid[header]) or follows_blank_row(header))
        return cells[0].startswith("# ") or (is_single and count_nonblank_cells(grid[header]) > 1)

    def list_candidates(can_precede: Callable[[Cells, int], bool]) -> list[int]:
        return [index for count, index in enumerate(indices) if all(can_precede(row, index) for row in rows[:count])]

    best_index = max(list_candidates(is_title), key=lambda index: count_known_columns(grid[index], column_names))
    if count_known_columns(grid[best_index], column_names):
        return best_index
    candidates = list_candidates(has_title_layout)
    return max(candidates, key=lambda index: not grid[index][0].startswith("# ") and measure_row_width(grid[index]))


class Grid:
    """A header and the data rows below it."""

    def __init__(self, cells: Sequence[Cells], column_names: Collection[str]) -> None:
        self.cells, self.column_names = cells, column_names
        self.header_index = find_header_index(cells[: HEADER_SEARCH_ROWS * 10], column_names)
        self.header = [] if self.header_index is None else [cell.strip() for cell in cells[self.header_index]]
        row_indices = range((self.header_index or 0) + 1, len(cells))
        self.data_row_indices = [index for index in row_indices if "".join(cells[index]).strip()]

    def build_table(self, source: str, row_labels: Sequence[int], row_unit: str) -> Table:
        table = Table(source, [], [row_labels[index] for index in self.data_row_indices], row_unit)
        self._check_row_roles(table)
        table.columns = [name for name in self.header if name]
        for name in table.columns:
            if table.columns.count(name) > 1:
                raise UsageError(f"{source}: the header has the column '{name}' twice. Rename one.")
        header = self.header
        regular_width = len(header) if all(header) else None
        header_cells = self.cells[self.header_index or 0] if len(table.columns) > 1 else None
        for index in self.data_row_indices:
            cells = self.cells[index]
            # Concatenated files keep their byte-order marks.
            if header_cells and (cells == header_cells or ("\ufeff" in cells[0] and cells[1:] == header_cells[1:])):
                raise UsageError(f"{source}: {row_unit} {row_labels[index]}: repeats the header. Remove it.")
            if len(cells) != regular_width and (message := self._find_row_error(cells)):
                raise UsageError(f"{source}: {row_unit} {row_labels[index]}: {message}")
            row = dict(zip(header, cells, strict=False))
            row.pop("", None)
            table.rows.append(row)
        return table

    def _check_row_roles(self, table: Table) -> None:
        rows = [self.cells[index] for index in self.data_row_indices]
        if self.header and not count_known_columns(self.header, self.column_names) and is_case_row(self.header, rows):
            raise UsageError(
                f"{table.source}: the header row is missing: the first row ({', '.join(self.header):.80}) looks like a "
                "case. Add a row of column names, such as input,expected. If it is the header, name its input "
                "columns in dataset.inputs."
            )
        index: int | None
        index, content = (0, "units") if rows and is_units_row(rows[0], rows[1:]) else (find_totals_row(rows), "totals")
        if index is not None:
            raise UsageError(
                f"{table.source}: {table.format_location(index)}: looks like a row of {content}, not a case "
                f"({', '.join(rows[index]):.80}). Remove it. If it is a case, describe it in a note column."
            )

    def _find_row_error(self, cells: Cells) -> str | None:
        width = measure_row_width(self.header)
        if len(cells) < width or count_nonblank_cells(cells[len(self.header) :]):
            return (
                f"has {format_plural(len(cells), 'cell')}, but the header has {width} "
                f"({', '.join(self.header):.80}). Give it a cell for each column, put quotes around a cell "
                "that holds the separator, and remove any line that is not a case."
            )
        for index, (name, cell) in enumerate(zip(self.header, cells, strict=False)):
            is_row_number = index == 0 and cell.isdigit()  # as pandas writes its index
            if not name and cell.strip() and not is_row_number:
                return f"column {index + 1} holds {cell!r:.40}, but has no name. Name it in the header."
        return None
