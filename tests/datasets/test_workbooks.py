import io
import re
import zipfile
from pathlib import Path

import openpyxl
import PIL.Image
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.comments import Comment
from openpyxl.drawing.image import Image
from openpyxl.styles import Font

from mlflow_prompteval.core import Case
from mlflow_prompteval.datasets import append_cases, fill_expected, load_dataset

PATH = Path("cases.xlsx")
SHEET_PART = "xl/worksheets/sheet2.xml"
SHAPE = b"<sp><txBody>A text box</txBody></sp>"


def read_parts():
    with zipfile.ZipFile(PATH) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_parts(parts):
    with zipfile.ZipFile(PATH, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


@pytest.fixture(autouse=True)
def workbook_with_drawings(isolated):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = "=COUNTA(cases!A:A)"
    sheet = workbook.create_sheet("cases")
    for row in (["q", "expected"], ["a", "x"], ["b", None]):
        sheet.append(row)
    sheet["A2"].comment, sheet["B3"].font, sheet["A9"].font = Comment("Why", "Ann"), Font(bold=True), Font(bold=True)
    chart = BarChart()
    chart.add_data(Reference(sheet, 2, 1, 2, 3))
    sheet.add_chart(chart, "E1")
    PIL.Image.new("RGB", (1, 1)).save(image := io.BytesIO(), "png")
    sheet.add_image(Image(image), "E20")
    workbook.save(PATH)
    parts = read_parts()
    drawing = parts["xl/drawings/drawing1.xml"].replace(b"</wsDr>", SHAPE + b"</wsDr>")
    write_parts(parts | {"xl/drawings/drawing1.xml": drawing, "customXml/item1.xml": b"<review/>"})


def test_writing_changes_only_cells():
    old_parts, old_cases = read_parts(), load_dataset(PATH).cases
    fill_expected(PATH, {old_cases[1].id: "y"})
    append_cases(PATH, [Case({"q": "<c> & =d"}, "007")])
    new_parts = read_parts()
    changed_parts = {name for name in old_parts if new_parts[name] != old_parts[name]}
    assert changed_parts <= {SHEET_PART, "xl/styles.xml", "xl/workbook.xml"}
    assert SHAPE in new_parts["xl/drawings/drawing1.xml"]
    assert new_parts[SHEET_PART].split(b"</sheetData>")[1] == old_parts[SHEET_PART].split(b"</sheetData>")[1]
    sheet = openpyxl.load_workbook(PATH)["cases"]
    assert [row[:2] for row in sheet.values][1:4] == [("a", "x"), ("b", "y"), ("<c> & =d", "007")]
    assert (sheet["B3"].font.bold, sheet["A9"].font.bold, sheet["B4"].number_format) == (True, True, "@")


def test_a_sheet_with_a_namespace_prefix_and_another_part_name_is_written():
    parts = {
        name.replace("sheet2.xml", "data.xml"): content.replace(b"sheet2.xml", b"data.xml")
        for name, content in read_parts().items()
    }
    xml = parts["xl/worksheets/data.xml"].replace(b'xmlns="', b'xmlns:x="')
    write_parts(parts | {"xl/worksheets/data.xml": re.sub(rb"<(/?)(?=\w)", rb"<\1x:", xml)})
    append_cases(PATH, [Case({"q": "c"}, "z")])
    assert [case.inputs["q"] for case in load_dataset(PATH).cases] == ["a", "b", "c"]
