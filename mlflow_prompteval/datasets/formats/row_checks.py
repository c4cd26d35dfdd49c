"""Recognizes a header that is a case, and rows of units or totals, which are not cases.

None of these can be proved, so the caller rejects the file instead of dropping or reinterpreting a row.
"""

import math
import re
from collections.abc import Sequence
from itertools import zip_longest

type Cells = Sequence[str]

_SAMPLE_SIZE = 200
_MIN_LABEL_SAMPLE_SIZE = 10
_NUMBER_PATTERN = re.compile(r"[-+(]?[$€£¥]? ?\d[\d,.'\s:/-]*(?:%|[$€£¥)]|e[-+]?\d+)?")
# A question, text that ends like a sentence, four words, Chinese or Japanese text, a URL, a file name or JSON.
_SENTENCE_PATTERN = re.compile(
    r"(?s)(?![^\W\d]+\?).*[?？。]|\S+\s.*(?:\w{3}\.|!)|(?:\S+\s+){3}.+|.*[\u2e80-\ud7ff]{10}.*"
    r"|\w+://.*|\S+\.(?:png|jpe?g|gif|webp|pdf)|\{.*\}|\[.*\]|\d+ ?[-+*/×] ?\d.*"
)
_TOTAL_LABEL_PATTERN = re.compile(
    r"(?i)(?:(?:grand|sub|overall)[ -]?)?(?:totals?|totale|totaal|sum|summe|suma|somme|gesamt"
    r"|razem|итого|всего|合计|总计|合計|average|avg|mean|median|overall|count|σ)"
    r"(?: (?:cases|rows|count|score|result|of \w+))?(?: ?[:(][\d\s\w)]*)?"
)
_UNIT_PATTERN = re.compile(
    r"(?i)[(\[](?:[^\d()\[\]]{1,20}|\d+ ?(?:-|–|to) ?\d+)[)\]]|units?:?|[-–—%$€£#]"
    r"|(?:free )?text|str(?:ing)?|int(?:eger)?|float|number|bool(?:ean)?|date|label|category|count|points|score"
    r"|usd|eur|gbp|[kmµ]?[gs]|[kcm]?m|sec(?:onds)?|min(?:utes)?|h(?:ours)?|days|years|tokens|chars|words|pcs|°[cf]"
)


def is_case_row(header: Cells, rows: Sequence[Cells]) -> bool:
    """Return whether `header`, which has no known column name, resembles the `rows` below it."""
    if list(header) == list(map(str, range(len(header)))):  # pandas' default column names
        return False
    columns = [(name, values) for name, values in _list_columns(header, rows[:_SAMPLE_SIZE]) if name]
    if any(_is_column_name(name, values) for name, values in columns):
        return False
    return any(_is_column_value(name, values) for name, values in columns)


def is_units_row(cells: Cells, rows_below: Sequence[Cells]) -> bool:
    """Return whether every cell is a unit or a type, or is a word above a column of numbers."""
    columns = [(cell, values) for cell, values in _list_columns(cells, rows_below[:_SAMPLE_SIZE]) if cell and values]

    def is_unit(cell: str, values: Cells) -> bool:
        if _are_numbers(values):
            return len(cell) <= 20 and not _NUMBER_PATTERN.fullmatch(cell)
        return bool(_UNIT_PATTERN.fullmatch(cell)) and not any(map(_UNIT_PATTERN.fullmatch, values))

    has_evidence = len(cells) > 1 and any(_UNIT_PATTERN.fullmatch(cell) for cell, _ in columns)
    has_only_numeric_columns = bool(columns) and all(_are_numbers(values) for _, values in columns)
    return (has_evidence or (has_only_numeric_columns and not cells[0].strip())) and all(
        is_unit(cell, values) for cell, values in columns
    )


def find_totals_row(rows: Sequence[Cells]) -> int | None:
    """Return the index of a row that has only numbers after a label such as `Total`, or has only column sums."""
    for index in range(len(rows) - 1, 0, -1):
        first_cell = rows[index][0].strip() or next(cell.strip() for cell in rows[index] if cell.strip())
        if len(first_cell) < 40 and _TOTAL_LABEL_PATTERN.fullmatch(first_cell):
            values = [cell.strip() for cell in rows[index] if cell.strip()][1:]
            # In a list of words, `total` with its length or its frequency is a case.
            is_label = not first_cell.islower() or " " in rows[index - 1][0].strip() or index == len(rows) - 1
            if is_label and len(rows[index]) > 1 and all(map(_NUMBER_PATTERN.fullmatch, values)):
                return index
    return len(rows) - 1 if len(rows) > 2 and _holds_column_sums(rows[-1], rows[:-1]) else None


def _holds_column_sums(cells: Cells, rows_above: Sequence[Cells]) -> bool:
    if all(map(str.strip, cells)):
        return False
    try:
        sums = {index: float(cell) for index, cell in enumerate(cells) if cell.strip()}
        return all(
            total and math.isclose(total, math.fsum(float(row[index] or 0) for row in rows_above))
            for index, total in sums.items()
        )
    except ValueError, IndexError, OverflowError:
        return False


def _list_columns(cells: Cells, rows: Sequence[Cells]) -> list[tuple[str, list[str]]]:
    """Pair each of `cells` with the non-blank values of its column in `rows`."""
    columns = (list(map(str.strip, column)) for column in zip_longest(cells, *rows, fillvalue=""))
    return [(cell, list(filter(None, values))) for cell, *values in columns]


def _are_numbers(values: Cells) -> bool:
    return bool(values) and all(map(_NUMBER_PATTERN.fullmatch, values))


def _is_column_name(name: str, values: Cells) -> bool:
    """Return whether `name` is a word above numbers, or is absent from a column of repeated labels."""
    if len(values) < _MIN_LABEL_SAMPLE_SIZE:
        return False
    if _are_numbers(values):
        return not re.search(r"\d", name)
    return 1 < len(set(values)) <= len(values) / 5 and name not in values


def _is_column_value(name: str, values: Cells) -> bool:
    if _NUMBER_PATTERN.fullmatch(name):
        return any(map(_NUMBER_PATTERN.fullmatch, values))
    is_sentence = _SENTENCE_PATTERN.fullmatch(name[:1000]) and (not values or any(map(_resembles_sentence, values)))
    return name in values or bool(is_sentence)


def _resembles_sentence(text: str) -> bool:
    return " " in text or bool(_SENTENCE_PATTERN.fullmatch(text[:1000]))
