"""Renders a report as Markdown, for a pull request comment or the description of an MLflow run."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from urllib.parse import quote

from .cases import format_case_title
from .document import ReportDocument, Section
from .table import Table
from .text import format_preview

CASE_LIMITS = (20, 10, 5, 2, 0)  # per list; the largest that fits is used
FULL_REPORT_HINT = "Every case is in the HTML report."
# GitHub links mentions, references and URLs even in escaped text, but not in code spans.
MARKUP_PATTERN = re.compile(r"[\\`*\[\]<>&~@#]|://|www\.|\bGH-\d|:[\w+-]+:|(?<![^\W_])_|_(?![^\W_])", re.IGNORECASE)
LIST_MARKER_PATTERN = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+](?:[ -]|$)))")


def render_markdown(document: ReportDocument, max_length: int = 60_000) -> str:
    """To fit `max_length`, drop cases first and then trailing blocks, which preserves the verdict and the link."""
    for max_cases in CASE_LIMITS:
        blocks = list(_render_blocks(document, max_cases))
        if len(text := "\n\n".join(blocks) + "\n") <= max_length:
            return text
    end_offsets = accumulate(len(block) + 2 for block in blocks)
    block_count = sum(offset + len(FULL_REPORT_HINT) <= max_length for offset in end_offsets)
    return "\n\n".join([*blocks[:block_count], FULL_REPORT_HINT])[:max_length]


def _render_blocks(document: ReportDocument, max_cases: int) -> Iterator[str]:
    if document.ranking:
        yield f"## {_escape_inline(document.headline)}"
        yield from map(_escape_inline, document.notes)
        yield _render_table(document.ranking)
    for section in document.sections:
        yield from _render_summary(section, () if document.ranking else document.notes)
        # `ui_command` implies a local store, whose links other readers cannot open.
        if section.link and not document.ui_command:
            yield f"[{_escape_inline(section.link.text)}]({quote(section.link.url, safe=':/?#&=%@[]')})"
        yield from _render_cases(section, max_cases)
        yield from map(_render_table, document.get_summary_tables(section))
    yield "---"
    yield _escape_inline(f"{document.footer} {FULL_REPORT_HINT}")


def _render_summary(section: Section, notes: Sequence[str]) -> Iterator[str]:
    prefix = f"{section.analysis.verdict.capitalize()}: " if section.analysis.verdict else ""
    yield f"## {prefix}{_escape_inline(section.headline)}"
    yield from map(_escape_inline, [" ".join(section.findings), *notes])
    if gate := section.analysis.gate:
        yield "\n".join([f"**{section.gate_heading}**", *(f"- {_escape_inline(reason)}" for reason in gate.reasons)])
    yield from (f"> {_escape_inline(warning)}" for warning in section.warnings)


def _render_cases(section: Section, max_cases: int) -> Iterator[str]:
    for case_list in section.case_lists:
        yield f"### {case_list.heading}"
        for pair in case_list.pairs[:max_cases]:
            lines = [f"#### {_escape_inline(format_case_title(pair.case))}"]
            for field in section.analysis.build_excerpt(pair):
                lines.append(f"- {_escape_inline(field.heading)}: {_format_code_span(field.text)}")
                if field.details:
                    lines.append(f"  - {_escape_inline(field.details)}")
            yield "\n".join(lines)
        if omitted_ids := case_list.format_omitted_ids(max_cases):
            yield _escape_inline(omitted_ids)


def _render_table(table: Table) -> str:
    alignments = [":--" if index < table.text_column_count else "--:" for index in range(len(table.columns))]
    rows = [map(_escape_inline, table.columns), alignments, *(map(_escape_inline, row.cells) for row in table.rows)]
    body = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join(filter(None, [f"### {_escape_inline(table.title)}", body, _escape_inline(table.caption)]))


def _escape_inline(text: str) -> str:
    """Escape `text` so that it renders literally, on one line, in a paragraph, a list or a table."""
    escaped = re.sub(r"[^\s|]+", lambda match: _escape_word(match[0]), format_preview(text, 1500))
    return LIST_MARKER_PATTERN.sub(r"\1\\", escaped.replace("|", r"\|"))


def _escape_word(word: str) -> str:
    return _format_code_span(word) if MARKUP_PATTERN.search(word) else word.replace("$", r"\$")


def _format_code_span(text: str) -> str:
    delimiter = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{delimiter} {text} {delimiter}" if "`" in text else f"`{text}`"
