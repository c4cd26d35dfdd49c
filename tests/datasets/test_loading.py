import io
import json
import subprocess
import sys
from datetime import date
from pathlib import Path

import numpy
import openpyxl
import pandas
import pytest

from mlflow_prompteval.config.eval_config import DatasetConfig
from mlflow_prompteval.core import Case, UsageError
from mlflow_prompteval.datasets import export_cases, load_dataset

REFERENCE_CSV = 'ticket,expected\n"Late, again",007\nTwo  words,N/A\n'


def load_text(text, name="cases.csv", prompt_variables=(), **config):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_dataset(name, DatasetConfig(**config), prompt_variables)


def build_workbook(**sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def test_cells_stay_text():
    cases = load_text("q,expected\na,007\nb,N/A\nc,None\nd,42\n,nan\nf, \n").cases
    assert [case.expected for case in cases] == ["007", "N/A", "None", "42", "nan", None]
    assert cases[4].inputs == {"q": ""}


def test_csv_spectrum_reads_as_its_json(shared_data):
    files = sorted((shared_data / "csv-spectrum" / "csvs").iterdir())
    assert len(files) == 11
    for file in files:
        expected = json.loads((file.parents[1] / "json" / f"{file.stem}.json").read_bytes())
        assert [case.inputs for case in load_dataset(file).cases] == expected


def test_public_datasets_load_unmodified(shared_data):
    inspect = load_dataset(shared_data / "user-files/inspect/biology_qa.jsonl").cases[0]
    assert (inspect.id, list(inspect.inputs), inspect.expected) == ("q1", ["question"], "Leprosy")
    evals = load_dataset(shared_data / "user-files/openai-evals/pattern_identification.jsonl")
    assert {case.expected for case in evals.cases} == {"foo", "bar"}
    assert evals.cases[0].inputs["input"][0]["role"] == "system"
    banking = load_dataset(shared_data / "banking77/test.csv", DatasetConfig(expected="category")).cases
    assert (len(banking), len({case.expected for case in banking})) == (3080, 77)
    causal = load_dataset(shared_data / "bbh/causal_judgement.jsonl", DatasetConfig(inputs="input")).cases
    assert len({case.id for case in causal}) == 187


EQUIVALENT_FILES = {
    "bom.csv": "\ufeff" + REFERENCE_CSV,
    "utf16.csv": REFERENCE_CSV.encode("utf-16"),
    "crlf.csv": REFERENCE_CSV.replace("\n", "\r\n"),
    "cr.csv": REFERENCE_CSV.replace("\n", "\r"),
    "gaps.csv": "\n" + REFERENCE_CSV.replace("\n", "\n,\n\n"),
    "semicolons.csv": "ticket;expected\nLate, again;007\nTwo  words;N/A",
    "declared.csv": "sep=|\nticket|expected\nLate, again|007\nTwo  words|N/A",
    "tabs.tsv": "ticket\texpected\nLate, again\t007\nTwo  words\tN/A\n",
    "spaced.csv": ' Expected, TICKET \n007, "Late, again"\nN/A, Two  words\n',
    "title.csv": "Ticket\nExported by,Ann\n\n" + REFERENCE_CSV,
    "preamble.csv": "Exported by,Ann\n" + REFERENCE_CSV,
    "padded.csv": "My tickets,,\n" + REFERENCE_CSV.replace("\n", ",\n"),
    "index.csv": ',ticket,expected\n0,"Late, again",007\n1,Two  words,N/A\n',
    "a.jsonl": '{"ticket":"Late, again","expected":"007"}\n\n{"expected":"N/A","ticket":"Two  words"}',
    "a.json": '{"data":[{"ticket":"Late, again","expected":"007"},{"ticket":"Two  words","expected":"N/A"}]}',
    "a.yaml": "- ticket: Late, again\n  expected: 007\n- more: ~\n  ticket: Two  words\n  expected: N/A",
    "a.xlsx": build_workbook(
        notes=[["Read me"], ["first"]],
        data=[["Tickets"], [], [None, "Ticket", "Expected"], [None, "Late, again", "007"], [None, "Two  words", "N/A"]],
    ),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_equivalent_files_load_as_the_same_cases(name):
    assert load_text(EQUIVALENT_FILES[name], name, ["ticket"]).cases == load_text(REFERENCE_CSV).cases


def test_ids_and_digest_ignore_format_header_case_and_line_ends():
    table = load_text('Order No,Text,Extra,Label\r\n42,"a\r\nb",,1\r\n')
    records = load_text('{"text": "a\\nb", "order_no": 42, "label": 1}', "cases.jsonl")
    assert table.cases[0].id == records.cases[0].id == "b5ef8d220cbc"
    assert table.digest == records.digest != load_text("order_no,text,label\n42,a,1").digest


def test_ids_number_duplicates_and_ignore_prompts_expected_values_and_order():
    ids = [case.id for case in load_text("a,b,expected\n1,2,x\n3,4,y\n1,2,z\n", prompt_variables=["a"]).cases]
    assert ids[2] == f"{ids[0]}-2"
    assert [case.id for case in load_text("b,a,note\n4,3,n\n2,1,\n", prompt_variables=["b"]).cases] == [ids[1], ids[0]]


def test_a_data_row_is_not_detected_as_the_header():
    assert len(load_text(",q,kind\n0,Why,answer\n1,How,label\n").cases) == 2
    assert len(load_text("q,kind\n\nWhy,answer\n\nHow,label\n").cases) == 2
    assert load_text("# Exported today\ntext,kind\nHi,a\n").cases[0].inputs == {"text": "Hi", "kind": "a"}


def test_column_roles_are_inferred_or_configured():
    [case] = load_text("ID,q,Critical,note,trace_id,label,annotations.team\n a ,Hi,YES,why,tr-1,x,web\n").cases
    assert case == Case({"q": "Hi"}, "x", "a", {"trace_id": "tr-1", "label": "x", "team": "web"}, True, "why")
    [case] = load_text("k,q,note,gold,extra\n7,Hi,n,x,\n", id="k", inputs=["q", "note"], expected="Gold").cases
    assert case == Case({"q": "Hi", "note": "n"}, "x", "7", {"extra": "", "Gold": "x"})
    assert load_text("q,answer,label\nHi,Hello,good\n", prompt_variables=["q", "answer"]).expected_column == "label"
    assert load_text("q,label,expected\nHi,a,b\n").cases[0].expected == "b"


def test_a_header_takes_the_spelling_that_a_grader_uses():
    Path("cases.csv").write_text("Q,Max Sentences,Name\nHi,2,Ann\n")
    [case] = load_dataset("cases.csv", None, ["q"], ["max_sentences", "name", "Name"]).cases
    assert list(case.inputs) == ["q", "max_sentences", "Name"]


def test_nested_records_separate_inputs_from_annotations():
    inspect = {"input": "Hi", "target": ["a", "b"], "metadata": {"label": "easy"}}
    [case] = load_dataset([inspect]).cases
    assert (case.inputs, case.expected, case.annotations["label"]) == ({"input": "Hi"}, ["a", "b"], "easy")
    [case] = load_dataset([{"inputs": {"id": 1}, "expectations": {"tone": "x"}, "outputs": "y"}]).cases
    assert (case.inputs, case.expected, case.annotations["outputs"]) == ({"id": 1}, "x", "y")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "id,q\na,1\nb,2\na ,3\n", "line 2 and line 4 have the same id, 'a'"),
        ("a.csv", "q,label,answer\n1,2,3\n", "label, answer could each hold the expected value"),
        ("a.csv", 'q,expected\n"a\nb",1\nc,d,e\n', "line 4: has 3 cells, but the header has 2"),
        ("a.csv", "q,expected\na\n", "line 2: has 1 cell"),
        ("a.csv", "q\nHello, you\nHi, there\n", "line 2: has 2 cells"),
        ("a.csv", 'q,expected\na,1\n"b,2\nc,3\n', "line 3: a cell opens with a quote"),
        ("a.csv", 'q,expected\n"b,2\n"c",3\n', "line 2: a cell opens with a quote"),
        ("a.csv", "q,q\n1,2\n", "the column 'q' twice"),
        ("a.csv", "q,Q\n1,2\n", "'q' and 'Q' differ only in case"),
        ("a.csv", "q,,expected\n1,2,3\n", "column 2 holds '2', but has no name"),
        ("a.csv", "q,expected\n1,2\nq,expected\n", "line 3: repeats the header"),
        ("a.csv", "q,critical\n1,maybe\n", "line 2: critical is 'maybe'"),
        ("a.csv", "id,expected\n1,2\n", "has no input column"),
        ("a.csv", "```csv\nq\n1\n```", "Markdown code fence"),
        ("a.jsonl", '{"q": 1}\n\n{"q": 2,}', "line 3, column 8: is not valid JSON"),
        ("a.jsonl", '{"q": 1, "q": 2}', "the key 'q' appears twice"),
        ("a.jsonl", '{"q": "\\ud83d"}', "unpaired .* surrogate"),
        ("a.jsonl", '[{"q": 1}]', "Rename it to .json"),
        ("a.json", '{"q": 1}\n{"q": 2}', "one on each line of a .jsonl"),
        ("a.json", '["Hi"]', "case 1: should be a mapping"),
        ("a.json", '[{"q": ' + "[" * 150 + "]" * 150 + "}]", "deeper than the limit"),
        ("a.json", "[" * 5000, "deeper than the limit"),
        ("a.yaml", "q: Hi", "should be a list of cases"),
        ("a.xlsx", "q\n1\n", "Save it as .xlsx"),
        ("a.xlsx", build_workbook(one=[["q"], [1]], two=[["q"], [2]]), "one, two could each hold the cases"),
        ("a.xlsx", build_workbook(one=[["q", "expected"], ["a", "#N/A"]]), "cell B2 holds an error"),
        ("a.xlsx", build_workbook(one=[["q", "expected"], ["a", "=1+1"]]), "cell B2 .* never calculated"),
        ("a.parquet", "q\n1\n", "cannot be read as Parquet"),
        ("a.docx", "", "Use one of .csv"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_an_invalid_or_ambiguous_file_is_rejected_with_its_cause(name, text, message):
    with pytest.raises(UsageError, match=f"^{name}: .*{message}"):
        load_text(text, name)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prompt_variables": ["expected"]}, "would leak the answer"),
        ({"prompt_variables": ["q"], "expected": "q"}, "would leak the answer"),
        ({"prompt_variables": ["note"]}, "list it in dataset.inputs"),
        ({"inputs": ["notes"]}, "no column 'notes', which dataset.inputs names. Did you mean 'note'"),
    ],
)
def test_conflicting_column_roles_are_rejected(settings, message):
    with pytest.raises(UsageError, match=message):
        load_text("q,note,expected\n1,2,3\n", **settings)


def test_a_conversation_cell_past_the_nesting_limit_stays_text():
    cell = '[{"role": "user", "content": "Hi", "extra": ' + "[" * 5000 + "]" * 5000 + "}]"
    assert load_dataset([{"chat": cell}]).cases[0].inputs == {"chat": cell}


def test_sheet_cells_are_formatted_as_text():
    [case] = load_text(build_workbook(data=[list("abcd"), [42, 0.1 + 0.2, date(2024, 1, 31), True]]), "a.xlsx").cases
    assert case.inputs == {"a": "42", "b": "0.3", "c": "2024-01-31", "d": "true"}


def test_a_vertically_merged_cell_applies_to_each_row():
    workbook = openpyxl.load_workbook(io.BytesIO(build_workbook(data=[["q", "label"], ["a", "x"], ["b"]])))
    workbook["data"].merge_cells("B2:B3")
    workbook.save("a.xlsx")
    assert [case.expected for case in load_dataset("a.xlsx").cases] == ["x", "x"]


def test_missing_dataframe_values_are_omitted():
    frame = pandas.DataFrame(
        {
            "q": ["Hi", numpy.nan],
            "n": [3, None],
            "day": pandas.to_datetime(["2024-01-31", None]),
            "tags": [numpy.array([1, 2]), pandas.NA],
            "expected": [None, "x"],
        },
        index=pandas.Index(["a", "b"], name="id"),
    )
    first, second = load_dataset(frame).cases
    assert json.dumps(first.inputs) == '{"q": "Hi", "n": 3, "day": "2024-01-31", "tags": [1, 2]}'
    assert (first.id, first.expected, second.inputs) == ("a", None, {})


def test_case_objects_get_the_ids_that_a_file_would_give():
    cases = [Case({"ticket": "Late, again"}, "007"), Case({"ticket": "Two  words"}, "N/A")]
    assert load_dataset(cases).cases == load_text(REFERENCE_CSV).cases
    for invalid_source in ([Case({"q": 1}, id="a")] * 2, [Case("Hi")], ["Hi"], {"q": [1]}, 7):
        with pytest.raises(UsageError):
            load_dataset(invalid_source)


SCHEMA = {
    "properties": {"n": {"type": "integer", "minimum": 1}, "expected": {"enum": ["1", "b"]}},
    "required": ["n"],
    "additionalProperties": False,
}


def test_a_json_schema_is_enforced_on_text_cells():
    assert load_text("id,n,expected\na,3,1\nb,TODO_JIRA_N,\n", schema=SCHEMA).cases[0].inputs == {"n": "3"}
    with pytest.raises(UsageError, match=r"case b: does not fit dataset.schema: n: 0 is less"):
        load_text("id,n\na,3\nb,0\n", schema=SCHEMA)
    with pytest.raises(UsageError, match="not a valid JSON Schema"):
        load_text("n\n1\n", schema={"type": "whole"})


def test_external_schema_references_are_rejected():
    Path("other.json").write_text("{}")
    with pytest.raises(UsageError, match="is not in the schema"):
        load_text("n\n1\n", schema={"$ref": Path("other.json").resolve().as_uri()})


def test_text_formats_load_without_heavy_libraries():
    for name in ("a.jsonl", "a.yaml", "bom.csv"):
        load_text(EQUIVALENT_FILES[name], name)
    script = (
        "import sys, os; from mlflow_prompteval.datasets import load_dataset\n"
        "assert len([load_dataset(name) for name in os.listdir()]) == 3\n"
        "print({'pandas', 'pyarrow', 'jsonschema', 'filelock'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_value_below_an_empty_row_is_not_detected_as_the_header():
    Path("a.csv").write_text("text,kind\nHi,greeting\n\nYes,answer\nWhy,question\n")
    assert [case.inputs["text"] for case in load_dataset("a.csv").cases] == ["Hi", "Yes", "Why"]


def test_the_header_of_a_concatenated_file_is_rejected():
    Path("a.csv").write_bytes(REFERENCE_CSV.encode("utf-8-sig") * 2)
    with pytest.raises(UsageError, match="line 4: repeats the header"):
        load_dataset("a.csv")


@pytest.mark.parametrize(
    ("encoding", "text"), [("cp1250", "Proszę o zwrot"), ("cp1252", "Não recebi"), ("shift_jis", "返金")]
)
@pytest.mark.parametrize(("name", "template"), [("a.csv", "q\nHi\n{}\n"), ("a.yaml", "\n- q: Hi\n- q: {}\n")])
def test_a_code_page_is_read_only_if_it_is_configured(name, template, encoding, text):
    data = template.format(text).encode(encoding)
    with pytest.raises(UsageError, match=r'line 3: .*"CSV UTF-8".*dataset\.encoding'):
        load_text(data, name)
    dataset = load_text(data, name, encoding=encoding)
    assert dataset.cases[1].inputs == {"q": text}
    export_cases(Path("out.jsonl"), dataset, DatasetConfig(encoding=encoding))
    assert load_dataset("out.jsonl").cases == dataset.cases


def test_an_unknown_encoding_is_rejected():
    with pytest.raises(UsageError, match="'ansi-1' is not a text encoding"):
        DatasetConfig.parse_mapping({"encoding": "ansi-1"}, "eval.yaml")


@pytest.mark.parametrize(
    "text",
    [
        "Who wrote Hamlet?,Shakespeare\nWho painted Guernica?,Picasso\n",
        "I was charged twice,billing\nThe app crashes,bug\n",
        "refund,billing\ncrash,bug\ninvoice,billing\n",
        "France,68\nSpain,48\n",
        "Which is prime?,4,4,5,C\nWhich is even?,1,2,3,B\n",
        "How do I reset my card\nWhere is my refund\n",
        "我的卡在哪里？\t卡片\n如何退款？\t退款\n",
        "Who wrote Hamlet?,Shakespeare\n",
    ],
)
def test_a_table_without_a_header_is_rejected(text):
    with pytest.raises(UsageError, match="the header row is missing"):
        load_text(text)


def test_a_sheet_without_a_header_is_rejected():
    with pytest.raises(UsageError, match="the header row is missing"):
        load_text(build_workbook(data=[["What is 2 + 2?", 4], ["What is 3 + 3?", 6]]), "a.xlsx")


def test_a_header_that_is_a_sentence_is_accepted_if_the_config_or_the_data_confirms_it():
    text = "What is your issue?,Team\n" + "".join(f"Card {number} is lost,team{number % 2}\n" for number in range(10))
    assert len(load_text(text).cases) == 10
    assert len(load_text("What is your issue?\nMy card is lost\n", inputs="What is your issue?").cases) == 1


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("{}Total,7\n", "line 4: .* totals"),
        ("{}GRAND TOTAL:,\n", "line 4: .* totals"),
        ("{}Average,3.5\n", "line 4: .* totals"),
        ("{},7\n", "line 4: .* totals"),
        ("{0}Subtotal,7\n{0}", "line 4: .* totals"),
        (",kg\n{}", "line 2: .* units"),
        (",-\n{}", "line 2: .* units"),
        ("(text),(apples)\n{}", "line 2: .* units"),
        ("string,integer\n{}", "line 2: .* units"),
    ],
)
def test_a_row_of_totals_or_units_is_rejected(rows, message):
    with pytest.raises(UsageError, match=message):
        load_text("q,expected\n" + rows.format("One and two,3\nTwo and two,4\n"))


@pytest.mark.parametrize(
    "rows",
    [
        "Hi,greeting\nTotal,billing\n",
        "Total of 2 and 3,5\nTotal of 1 and 1,2\n",
        "One by zero,N/A\nOne by one,1\n",
        "(a),(A)\n(b),(B)\n",
    ],
)
def test_a_case_that_resembles_totals_or_units_is_loaded(rows):
    assert len(load_text("q,expected\n" + rows).cases) == 2
