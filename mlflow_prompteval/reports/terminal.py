"""Renders a report for a terminal. Strings are passed to rich as `Text`, which is never parsed as markup."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator
from math import ceil

from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Column
from rich.table import Table as Grid
from rich.text import Text

from .cases import CaseList, ExcerptField, format_case_title
from .document import UI_HINT, ReportDocument, Section
from .table import IntervalPlot, Table, get_severity
from .text import escape_control_characters, format_preview

MAX_REPORT_WIDTH = 80
INDENT = COLUMN_GAP = 2
COLOR_BY_SEVERITY = {"good": "green", "bad": "red", "warn": "yellow", "plain": "none"}
STATUS_SYMBOLS = {"passed": "✓", "failed": "✗", "error": "!"}
MAX_LINES_BY_SEVERITY = {"bad": 32, "good": 12, "warn": 5}  # per case list, divided among the candidates
CASE_LINE_WIDTH = 60  # the approximate width available for the text of a field
MAX_INLINE_FEEDBACK_LENGTH = 20  # shorter feedback, such as a score, is on the same line as its output
HTML_REPORT_HINT = "For every case in full, add --report report.html."
MIN_PLOT_WIDTH, MAX_PLOT_WIDTH = 9, 25


def print_report(document: ReportDocument, console: Console) -> None:
    width = min(console.width, MAX_REPORT_WIDTH)
    _print_renderables(_render_document(document, width), console, width)
    # The terminal wraps these lines, so that each URL or command can be clicked or copied whole.
    references = [(f"{section.link.text}:", section.link.url) for section in document.sections if section.link]
    for caption, line in references + ([(UI_HINT, document.ui_command)] if document.ui_command else []):
        _print_renderables([_render_text(caption, "dim")], console, width)
        console.print(_render_text(f"  {line}", "cyan"), soft_wrap=True)


def render_plain_text(document: ReportDocument) -> str:
    buffer = io.StringIO()
    print_report(document, Console(file=buffer, width=MAX_REPORT_WIDTH, color_system=None, force_jupyter=False))
    return buffer.getvalue()


def print_line(text: str, console: Console, style: str = "") -> None:
    console.print(_render_text(text, style))


def print_table(table: Table, console: Console) -> None:
    _print_renderables(_render_table(table, console.width), console, console.width)


def _print_renderables(renderables: Iterable[RenderableType], console: Console, width: int) -> None:
    """Print without rich's trailing padding, which would appear in logs and pasted text."""
    rendered = console.render_lines(Group(*renderables), console.options.update_width(width), pad=False)
    lines = [Text.assemble(*((segment.text, segment.style or "") for segment in line)) for line in rendered]
    for line in lines:
        line.rstrip()
    console.print(Text("\n").join(lines), soft_wrap=True)


def _render_document(document: ReportDocument, width: int) -> Iterator[RenderableType]:
    notes = [_render_text(note, "dim") for note in document.notes]
    if document.ranking:
        yield from (_render_text(document.headline, "bold"), *notes, *_render_table(document.ranking, width))
    for section in document.sections:
        separator: list[RenderableType] = ["", Text("─" * width, "dim")]
        yield from [*separator, *_render_summary(section)] if document.ranking else [*_render_summary(section), *notes]
        for case_list in section.case_lists:
            max_lines = MAX_LINES_BY_SEVERITY[case_list.severity] // len(document.sections)
            yield from _render_cases(case_list, list(_select_excerpts(section, case_list, max_lines)))
        for table in document.get_summary_tables(section):
            yield from _render_table(table, width)
        if gate := section.analysis.gate:  # last, so that it is visible when the command exits
            yield from ("", _render_text(section.gate_heading, f"bold {COLOR_BY_SEVERITY[get_severity(gate.status)]}"))
            yield from (_render_bullet("  -", reason) for reason in gate.reasons)
    yield from ("", _render_text(document.footer, "dim"), Text(HTML_REPORT_HINT, "dim"))


def _render_summary(section: Section) -> Iterator[RenderableType]:
    color, verdict = COLOR_BY_SEVERITY[section.severity], section.analysis.verdict
    badge = [Text(f" {verdict.upper()} ", f"bold reverse {color}"), Text(" ")] if verdict else []
    yield Text.assemble(*badge, _render_text(section.headline, f"bold {color}"))
    yield from map(_render_text, section.findings)
    yield from (_render_bullet("!", warning, "yellow") for warning in section.warnings)


def _render_cases(case_list: CaseList, excerpts: list[list[ExcerptField]]) -> Iterator[RenderableType]:
    """`excerpts` are of the first cases in `case_list`. Long feedback that several outputs share becomes a footnote."""
    counts = Counter(field.feedback for fields in excerpts for field in fields)
    repeated = [text for text, count in counts.items() if count > 1 and len(text) > MAX_INLINE_FEEDBACK_LENGTH]
    footnotes = {feedback: f"[{number}]" for number, feedback in enumerate(repeated, 1)}
    yield from ("", _render_text(case_list.heading, f"bold {COLOR_BY_SEVERITY[case_list.severity]}"))
    for pair, fields in zip(case_list.pairs, excerpts, strict=False):
        grid = Grid.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, COLUMN_GAP))
        for field in fields:
            is_inline = len(field.feedback) <= MAX_INLINE_FEEDBACK_LENGTH
            details = field.details if is_inline else field.repeat_summary
            suffixes = filter(None, [footnotes.get(field.feedback), details and f"({details})"])
            text = Text.assemble(field.text, *((f" {suffix}", "dim") for suffix in suffixes))
            grid.add_row(_render_field_name(field), text)
            if not is_inline and field.feedback not in footnotes:
                grid.add_row("", Text(field.feedback, "dim"))
        yield Text(f"  {format_case_title(pair.case)}", "bold")
        yield Padding.indent(grid, 2 * INDENT)
    yield from (_render_bullet(f"  {marker}", feedback, "dim") for feedback, marker in footnotes.items())
    if omitted_ids := case_list.format_omitted_ids(len(excerpts)):
        yield _render_indented(omitted_ids, "dim")


def _select_excerpts(section: Section, case_list: CaseList, remaining_lines: int) -> Iterator[list[ExcerptField]]:
    """The excerpts that fit in about `remaining_lines`, and at least one."""
    counted_feedback: set[str] = set()
    for index, pair in enumerate(case_list.pairs):
        fields = section.analysis.build_excerpt(pair, 2 * CASE_LINE_WIDTH)
        long_feedback = {field.feedback for field in fields if len(field.feedback) > MAX_INLINE_FEEDBACK_LENGTH}
        texts = [*(field.text for field in fields), *(long_feedback - counted_feedback)]
        remaining_lines -= 1 + sum(ceil(cell_len(text) / CASE_LINE_WIDTH) for text in texts)
        if index and remaining_lines < 0:
            return
        counted_feedback |= long_feedback
        yield fields


def _render_field_name(field: ExcerptField) -> Text:
    if not field.status:
        return Text(field.name, "dim")
    return Text(f"{STATUS_SYMBOLS.get(field.status, '?')} {field.name}", COLOR_BY_SEVERITY[get_severity(field.status)])


def _render_table(table: Table, width: int) -> Iterator[RenderableType]:
    """Numeric columns keep their width, text columns wrap, and intervals are plotted in any remaining width."""
    if _compute_remaining_width(table, width) < 1 - len(table.columns):  # too wide even with one-cell gaps
        table = table.drop_interval_column()
    remaining_width = _compute_remaining_width(table, width)
    # The title replaces an empty first header, unless that would cause wrapping.
    title_overflow = max(cell_len(table.title) - INDENT - table.compute_column_widths()[0], 0)
    title_in_header = not table.columns[0] and title_overflow <= max(remaining_width, 0)
    plot_width = min(remaining_width - COLUMN_GAP - title_overflow * title_in_header, MAX_PLOT_WIDTH)
    grid = Grid.grid(padding=(0, COLUMN_GAP if remaining_width >= 0 else 1))
    for index in range(len(table.columns)):
        is_numeric = index >= table.text_column_count
        grid.add_column(justify="right" if is_numeric else "left", no_wrap=is_numeric, overflow="fold")
    title = _render_text(table.title, "bold")
    first_header, *headers = (format_preview(name, 24) for name in table.columns)
    first_cell = title if title_in_header else _render_indented(first_header, "dim")
    grid.add_row(first_cell, *(Text(header, "dim") for header in headers))
    for row in table.rows:
        name, *cells = (format_preview(cell, 300) for cell in row.cells)
        if row.plot and plot_width >= MIN_PLOT_WIDTH:
            cells.append(_render_plot(row.plot, plot_width))
        color = COLOR_BY_SEVERITY[row.severity]
        grid.add_row(_render_indented(name, color), *(Text(cell, color) for cell in cells))
    yield from ("", grid) if title_in_header else ("", title, grid)
    if table.caption:
        yield _render_indented(table.caption, "dim")


def _compute_remaining_width(table: Table, width: int) -> int:
    return width - INDENT - sum(table.compute_column_widths()) - COLUMN_GAP * (len(table.columns) - 1)


def _render_plot(plot: IntervalPlot, width: int) -> str:
    low, high, value = (round(position * (width - 1)) for position in (plot.low, plot.high, plot.value))
    cells = ["━" if low <= index <= high else "·" for index in range(width)]
    if plot.zero is not None:
        cells[round(plot.zero * (width - 1))] = "┿" if plot.low <= plot.zero <= plot.high else "│"
    cells[value] = "●"
    return "".join(cells)


def _render_indented(text: str, style: str) -> RenderableType:
    return Padding.indent(_render_text(text, style), INDENT)


def _render_bullet(marker: str, text: str, style: str = "") -> RenderableType:
    grid = Grid.grid(Column(), Column(overflow="fold"), padding=(0, 1))
    grid.add_row(Text(marker, style), _render_text(text, style))
    return grid


def _render_text(text: str, style: str = "") -> Text:
    return Text(escape_control_characters(text), style)
