import csv
import io
import multiprocessing
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import openpyxl
import pandas
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from mlflow_prompteval.config.eval_config import DatasetConfig
from mlflow_prompteval.core import Case, ServiceError, UsageError
from mlflow_prompteval.datasets import append_cases, fill_expected, load_dataset

SUFFIXES = [".csv", ".tsv", ".json", ".jsonl", ".yaml", ".xlsx", ".parquet", ""]
EDGE_CASE_TEXTS = [
    "=1+1",
    "' =x",
    "'-",
    "-5",
    "007",
    "No",
    "null",
    "a\r\nb",
    "_x000D_",
    " #",
    "1.10",
    "label",
    '"',
    "\t",
]
TEXT = st.text(max_size=12) | st.lists(st.sampled_from([*EDGE_CASE_TEXTS, ",", ";", "\n", "é"]), max_size=3).map(
    "".join
)
NONBLANK_TEXT = TEXT.filter(str.strip)
CASES = st.builds(
    Case,
    st.fixed_dictionaries({"q": TEXT, "more": TEXT}),
    st.none() | NONBLANK_TEXT,
    annotations=st.dictionaries(st.sampled_from(["team", "trace_id", "expected_tone"]), NONBLANK_TEXT, max_size=1),
    critical=st.booleans(),
    note=st.just("") | NONBLANK_TEXT,
)


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(derandomize=True, max_examples=15, deadline=None, phases=[Phase.generate])
@given(first=st.lists(CASES, min_size=1, max_size=3), second=st.lists(CASES, max_size=2))
def test_cases_round_trip(suffix, first, second):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"cases{suffix}")
        first[0] = Case(first[0].inputs, "an answer")
        written = append_cases(path, first) + append_cases(path, second)
        assert list(load_dataset(path).cases) == written
        assert [case.inputs for case in written] == [case.inputs for case in first + second]
        assert list(Path(directory).iterdir()) == [path]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_conversations_and_inputs_with_reserved_names_round_trip(suffix):
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes?"}]
    written = append_cases(Path(f"cases{suffix}"), [Case({"chat": chat, "note": "n", "label": "l"}, "x")])
    assert list(load_dataset(f"cases{suffix}").cases) == written


FILES = {
    "a.csv": 'Our tickets\r\n\r\nQ;Label\r\n"a\nb";x\r\n\r\nc;\r\n"a\nb";y',
    "a.jsonl": '{"Q":"a", "Label":1.10}\r\n{"Q":"c"}',
    "a.json": '{"v": 1, "cases": [\n\t{"Q":"a", "Label":1.10},\n\t{"Q":"c"}\n], "z": []}\n',
    "a.yaml": "# Ours\ncases:\n  - Q: a # why\n    Label: No\n  - Q: |\n      c\n\nz: 1\n",
    "flow.yaml": "[{Q: a, Label: x}, {Q: c}]",
    "comment.yaml": "- Q: a\n  Label: x\n- Q: c  # last one\n",
    "alias.yaml": "- Q: &q a\n  Label: x\n- Label:\n  Q: *q\n",
    "anchors.yaml": "- Q: &q a\n  Label: x\n- Q: &q c\n",
    "dash.yaml": "-\n  Q: a\n  Label: x\n-\n  Q: c",
}


def write_and_load(name):
    Path(name).write_bytes(FILES[name].encode())
    return Path(name), load_dataset(name, None, ["q"]).cases


@pytest.mark.parametrize("name", FILES)
def test_old_cases_keep_their_ids_when_columns_are_added(name):
    path, old_cases = write_and_load(name)
    new = Case({"q": "two\nlines"}, "z", "mine", {"Label": "z", "expected_files": "f", "trace_id": "t"}, True, "why")
    append_cases(path, [new], prompt_variables=["q"])
    assert load_dataset(path, None, ["q"]).cases == (*old_cases, new)


@pytest.mark.parametrize(
    ("name", "added"),
    [
        ("a.csv", "\r\nnew;z\r\n"),
        ("a.jsonl", '\r\n{"Q": "new", "Label": "z"}'),
        ("a.json", ',\n\t{"Q": "new", "Label": "z"}'),
        ("a.yaml", "\n  - Q: new\n    Label: z"),
        ("comment.yaml", "- Q: new\n  Label: z\n"),
    ],
)
def test_appending_leaves_the_existing_text_unchanged(name, added):
    path, _ = write_and_load(name)
    append_cases(path, [Case({"q": "new"}, "z")], add_id_column=False)
    text = path.read_bytes().decode()
    assert added in text
    assert text.replace(added, "") == FILES[name]


@pytest.mark.parametrize("name", FILES)
def test_only_missing_expected_values_are_filled(name):
    path, old_cases = write_and_load(name)
    assert fill_expected(path, {case.id: "gold" for case in old_cases}, prompt_variables=["q"]) == 1
    new = load_dataset(path, None, ["q"]).cases
    assert [case.id for case in new] == [case.id for case in old_cases]
    assert (new[0], new[1].expected, new[1].is_model_labelled) == (old_cases[0], "gold", True)


def test_filling_keeps_comments():
    path, old_cases = write_and_load("comment.yaml")
    fill_expected(path, {old_cases[1].id: "gold"})
    assert path.read_text() == FILES["comment.yaml"] + "  Label: gold\n  labelled_by: model\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("- label:  # to do\n  q: 1.10 # é\n", '- label: "a\\nb"  # to do\n  q: 1.10 # é\n  labelled_by: model\n'),
        ("- q: No\n  label: ~\n# end\n", '- q: No\n  label: "a\\nb"\n  labelled_by: model\n# end\n'),
        ("- {q: 007, label: null}  # why\n", '- {q: 007, label: "a\\nb", labelled_by: model}  # why\n'),
        ("- &first\n  q: x\n", "- &first\n  q: x\n  expected: |-\n    a\n    b\n  labelled_by: model\n"),
        (
            "- q: x\n  expectations:\n    tone:  # to do\n",
            '- q: x\n  expectations:\n    tone: "a\\nb"  # to do\n  labelled_by: model\n',
        ),
    ],
)
def test_filling_yaml_changes_only_the_filled_values(before, after, newline):
    path = Path("a.yaml")
    path.write_text(before, newline=newline)
    fill_expected(path, {load_dataset(path).cases[0].id: "a\nb"})
    assert path.read_bytes().decode() == after.replace("\n", newline)


def test_filling_a_record_that_is_an_alias_leaves_its_anchor_unchanged():
    path = Path("a.yaml")
    path.write_text("- &first {q: x}\n- *first  # again\n")
    fill_expected(path, {load_dataset(path).cases[1].id: "gold"})
    assert path.read_text() == "- &first {q: x}\n- {q: x, expected: gold, labelled_by: model}  # again\n"


def test_filling_a_merged_record_cannot_label_another_case():
    path, text = Path("a.yaml"), "- &first\n  q: x\n- <<: *first\n  q: y\n"
    path.write_text(text)
    with pytest.raises(UsageError, match="would not read back the same"):
        fill_expected(path, {load_dataset(path).cases[0].id: "gold"})
    assert path.read_text() == text


def test_a_file_keeps_its_encoding_while_that_can_hold_the_text():
    path, config = Path("a.csv"), DatasetConfig(encoding="cp1252")
    path.write_bytes("q\ncafé\n".encode("cp1252"))
    append_cases(path, [Case({"q": "20 €"})], config, add_id_column=False)
    assert path.read_bytes() == "q\ncafé\n20 €\n".encode("cp1252")
    append_cases(path, [Case({"q": "管"})], config, add_id_column=False)
    assert path.read_text("utf-8-sig") == "q\ncafé\n20 €\n管\n"
    assert [case.inputs["q"] for case in load_dataset(path, config).cases] == ["café", "20 €", "管"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_is_kept(encoding):
    Path("a.csv").write_bytes("q\né\n".encode(encoding))
    append_cases(Path("a.csv"), [Case({"q": "b"})], add_id_column=False)
    assert Path("a.csv").read_bytes() == "q\né\nb\n".encode(encoding)


def test_configured_columns_are_written_under_their_names():
    config = DatasetConfig(inputs="text", expected="intent", id="key")
    append_cases(Path("a.csv"), [Case({"text": "Hi"}, id="a", annotations={"team": "web"})], config)
    assert Path("a.csv").read_text("utf-8-sig") == "key,text,intent,team\na,Hi,,web\n"


@pytest.mark.parametrize("name", ["a.csv", "cases"])
def test_the_schema_validates_the_expected_value_under_its_column_name(name):
    schema = {"required": ["intent"], "properties": {"intent": {"enum": ["bug"]}}}
    config = DatasetConfig(expected="intent", schema=schema)
    append_cases(Path(name), [Case({"q": "a"}, "bug")], config)
    with pytest.raises(UsageError, match="intent: 'bugs' is not one of"):
        append_cases(Path(name), [Case({"q": "b"}, "bugs")], config)
    assert len(load_dataset(name, config).cases) == 1


def test_text_never_becomes_a_formula():
    texts = ["=1+1", "+1", "-A1", "@SUM(1)", "\t=1", " =1", "a;=1"]
    for name in ("a.csv", "a.xlsx"):
        append_cases(Path(name), [Case({"q": text, "=h": "x"}) for text in texts])
    cells = [cell for row in csv.reader(io.StringIO(Path("a.csv").read_text())) for cell in row]
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)
    assert '"a;=1"' in Path("a.csv").read_text()
    assert {cell.data_type for row in openpyxl.load_workbook("a.xlsx").active for cell in row} == {"s"}


def test_a_users_own_apostrophes_are_kept():
    Path("a.csv").write_text("q\n'-' is a dash\n'=1\n")
    assert [case.inputs["q"] for case in load_dataset("a.csv").cases] == ["'-' is a dash", "'=1"]


def test_whitespace_only_workbook_cells_round_trip():
    inputs = {"space": " ", "mixed": "\t \n"}
    append_cases(Path("a.xlsx"), [Case(inputs)])
    append_cases(Path("a.xlsx"), [Case({"space": "a", "mixed": "b"})])
    assert load_dataset("a.xlsx").cases[0].inputs == inputs


def test_parquet_columns_keep_their_types():
    pandas.DataFrame({"q": ["a"], "label": pandas.array([3], "int8")}).to_parquet("a.parquet")
    append_cases(Path("a.parquet"), [Case({"q": "b"}, "4")], add_id_column=False)
    assert pandas.read_parquet("a.parquet")["label"].tolist() == [3, 4]


def test_a_workbook_with_formulas_is_not_modified():
    workbook = openpyxl.Workbook()
    workbook.active.append(["q", "expected"])
    workbook.active.append(["a", "=1+1"])
    workbook.save(buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as original, zipfile.ZipFile("a.xlsx", "w") as calculated:
        for name in original.namelist():
            calculated.writestr(name, re.sub(rb"</f><v ?(/>|></v>)", b"</f><v>2</v>", original.read(name)))
    assert load_dataset("a.xlsx").cases[0].expected == "2"
    with pytest.raises(UsageError, match="leave its formulas stale"):
        append_cases(Path("a.xlsx"), [Case({"q": "b"})])


@pytest.mark.parametrize(
    ("name", "case", "message"),
    [
        ("a.csv", Case({"q": "b"}, id="one"), "already has a case with the id 'one'"),
        ("a.csv", Case({"q": "file://gone.png"}), "'gone.png' is not a file"),
        ("a.csv", Case({"other": "b"}), "'q' is a required property"),
        ("a.xlsx", Case({"q": "x" * 40_000}), "'q' in row 4 is longer than the 32,767 characters"),
    ],
)
def test_a_rejected_case_leaves_the_file_unchanged(name, case, message):
    path = Path(name)
    append_cases(path, [Case({"q": "a"}, id="one")])
    before = path.read_bytes()
    with pytest.raises(UsageError, match=message):
        append_cases(path, [Case({"q": "fine"}), case], DatasetConfig(schema={"required": ["q"]}))
    assert path.read_bytes() == before


@pytest.mark.parametrize("suffix", [".csv", ""])
def test_a_full_disk_leaves_no_partial_case(suffix, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    path = Path(f"cases{suffix}")
    append_cases(path, [Case({"q": "a"})])
    before = sorted(Path().rglob("*")), load_dataset(path).cases
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(ServiceError, match="No space left"):
        append_cases(path, [Case({"q": "b"}, "x")])
    assert (sorted(Path().rglob("*")), load_dataset(path).cases) == before


def test_symlinks_and_file_modes_are_preserved():
    Path("real.csv").write_text("q\na\n")
    Path("real.csv").chmod(0o600)
    Path("a.csv").symlink_to("real.csv")
    append_cases(Path("a.csv"), [Case({"q": "b"})])
    assert len(load_dataset("real.csv").cases) == 2
    assert Path("real.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("suffix", [".csv", ""])
def test_the_next_write_deletes_the_temporary_copy_of_a_killed_writer(suffix):
    path = Path(f"cases{suffix}")
    append_cases(path, [Case({"q": "a"})])
    script = (
        "import os, sys, pathlib; from mlflow_prompteval.core import Case\n"
        "from mlflow_prompteval.datasets import append_cases\n"
        "os.fsync = lambda _: os._exit(9); append_cases(pathlib.Path(sys.argv[1]), [Case({'q': 'b'})])"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 9
    assert list(Path().glob(".*.tmp"))
    append_cases(path, [Case({"q": "c"})])
    assert list(Path().iterdir()) == [path]
    assert [case.inputs["q"] for case in load_dataset(path).cases] == ["a", "c"]


def test_yaml_keeps_emoji_readable_and_trailing_blank_lines_intact():
    written = append_cases(Path("a.yaml"), [Case({"q": "a\nb\n\n"}), Case({"q": "Thanks 😀"})])
    assert "q: Thanks 😀" in Path("a.yaml").read_text("utf-8")
    assert list(load_dataset("a.yaml").cases) == written


@pytest.mark.parametrize("suffix", [".csv", ""])
def test_concurrent_writers_lose_no_cases(suffix):
    def append_ten_cases(writer):
        for number in range(10):
            append_cases(Path(f"cases{suffix}"), [Case({"q": f"{writer} {number}"})])

    writers = [multiprocessing.get_context("fork").Process(target=append_ten_cases, args=[index]) for index in range(4)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert len({case.inputs["q"] for case in load_dataset(f"cases{suffix}").cases}) == 40
