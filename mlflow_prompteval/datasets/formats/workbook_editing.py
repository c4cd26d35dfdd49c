"""Writes text cells into a sheet's XML and copies the rest of the workbook unchanged.

openpyxl saves only what it can parse, which excludes shapes, threaded comments, slicers and most chart formatting.
"""

import io
import re
import zipfile
from collections.abc import Mapping
from itertools import chain
from posixpath import join, normpath
from xml.etree import ElementTree
from xml.sax.saxutils import escape

lazy from openpyxl.utils import column_index_from_string, get_column_letter

type CellTexts = Mapping[int, Mapping[int, str]]  # by 1-based row number, then by 1-based column number

_WORKBOOK_PART, _STYLES_PART = "xl/workbook.xml", "xl/styles.xml"
_TEXT_STYLE_ATTRIBUTES = 'numFmtId="49" fontId="0" fillId="0" borderId="0" xfId="0" applyNumberFormat="1"'
# Characters that XML cannot hold or would normalize, and text that looks like Excel's escape for them.
_NEEDS_ESCAPE_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


def _compile_element_pattern(tag: str) -> re.Pattern[str]:
    """Match an element that does not nest, with any namespace prefix."""
    return re.compile(
        rf"<(?P<prefix>(?:\w+:)?){tag}(?P<attributes>(?:\s[^>]*?)?)(?:/>|(?<!/)>(?P<content>.*?)</(?P=prefix){tag}>)",
        re.DOTALL,
    )


_SHEET_DATA, _DIMENSION, _ROW, _CELL = map(_compile_element_pattern, ("sheetData", "dimension", "row", "c"))
_CELL_STYLES, _STYLE, _CALCULATION = map(_compile_element_pattern, ("cellXfs", "xf", "calcPr"))


def find_sheet_parts(archive: zipfile.ZipFile) -> dict[str, str]:
    """Map each sheet's name to its path in `archive`."""
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {item.attrib["Id"]: normpath(join("/xl", item.attrib["Target"])).lstrip("/") for item in relationships}
    sheets = ElementTree.fromstring(archive.read(_WORKBOOK_PART)).iterfind("{*}sheets/{*}sheet")
    return {
        sheet.attrib["name"]: targets[value]
        for sheet in sheets
        for attribute, value in sheet.items()
        if attribute.endswith("}id")
    }


def write_text_cells(data: bytes, sheet_name: str, texts: CellTexts) -> bytes:
    """Return the workbook `data` with `texts` written to one sheet."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
        sheet_part = find_sheet_parts(archive)[sheet_name]
    styles, style_index = _add_text_style(parts.get(_STYLES_PART, b"").decode())
    if styles:
        parts[_STYLES_PART] = styles.encode()
    parts[sheet_part] = _edit_sheet(parts[sheet_part].decode(), texts, style_index).encode()
    parts[_WORKBOOK_PART] = _CALCULATION.sub(_request_recalculation, parts[_WORKBOOK_PART].decode()).encode()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def _request_recalculation(element: re.Match[str]) -> str:
    """Formulas on other sheets may refer to the new cells."""
    return f'<{element["prefix"]}calcPr{_remove_attributes(element, "fullCalcOnLoad")} fullCalcOnLoad="1"/>'


def _add_text_style(xml: str) -> tuple[str, int]:
    """Return the stylesheet and the index of Excel's Text format, in which an edited `=1+1` or `007` stays text."""
    if not (element := _CELL_STYLES.search(xml)):
        return xml, 0
    prefix, text_style = element["prefix"], f"<{element['prefix']}xf {_TEXT_STYLE_ATTRIBUTES}/>"
    styles = [style[0] for style in _STYLE.finditer(element["content"] or "")]
    if text_style not in styles:
        styles.append(text_style)
    replacement = f'<{prefix}cellXfs count="{len(styles)}">{"".join(styles)}</{prefix}cellXfs>'
    return xml.replace(element[0], replacement), styles.index(text_style)


def _edit_sheet(xml: str, texts: CellTexts, style_index: int) -> str:
    xml = _DIMENSION.sub("", xml, count=1)  # the used range, which is optional and would be stale
    if not (sheet_data := _SHEET_DATA.search(xml)):
        return xml
    prefix, old_rows = sheet_data["prefix"], _index_elements(_ROW, sheet_data)
    rows = {number: row[0] for number, row in old_rows.items()}
    for number, row_texts in texts.items():
        rows[number] = _format_row(old_rows.get(number), number, row_texts, prefix, style_index)
    content = (rows[number] for number in sorted(rows))
    opening, closing = f"<{prefix}sheetData>", f"</{prefix}sheetData>"
    return "".join(chain([xml[: sheet_data.start()], opening], content, [closing, xml[sheet_data.end() :]]))


def _format_row(
    old_row: re.Match[str] | None, number: int, texts: Mapping[int, str], prefix: str, style_index: int
) -> str:
    old_cells = _index_elements(_CELL, old_row) if old_row else {}
    cells = {column: cell[0] for column, cell in old_cells.items()}
    for column, text in texts.items():
        old_style = column in old_cells and _get_attribute(old_cells[column], "s")
        escaped_text = escape(_NEEDS_ESCAPE_PATTERN.sub(lambda match: f"_x{ord(match[0]):04X}_", text))
        cells[column] = (
            f'<{prefix}c r="{get_column_letter(column)}{number}" s="{old_style or style_index}" t="inlineStr">'
            f'<{prefix}is><{prefix}t xml:space="preserve">{escaped_text}</{prefix}t></{prefix}is></{prefix}c>'
        )
    attributes = _remove_attributes(old_row, "r|spans") if old_row else ""
    return f'<{prefix}row r="{number}"{attributes}>{"".join(cells[column] for column in sorted(cells))}</{prefix}row>'


def _index_elements(pattern: re.Pattern[str], parent: re.Match[str]) -> dict[int, re.Match[str]]:
    """Map row or column numbers to the children of `parent`. One without a reference follows its predecessor."""
    elements, number = {}, 0
    for element in pattern.finditer(parent["content"] or ""):
        reference = _get_attribute(element, "r") or str(number + 1)
        number = int(reference) if reference.isdigit() else column_index_from_string(reference.rstrip("0123456789"))
        elements[number] = element
    return elements


def _get_attribute(element: re.Match[str], name: str) -> str | None:
    return match[1] if (match := re.search(rf"""\s{name}=["'](\w+)""", element["attributes"])) else None


def _remove_attributes(element: re.Match[str], name_pattern: str) -> str:
    return re.sub(rf"""\s(?:{name_pattern})=["'][^"']*["']""", "", element["attributes"])
