from pathlib import Path

import pytest

from mlflow_prompteval.config.eval_config import DatasetConfig
from mlflow_prompteval.core import Case, UsageError
from mlflow_prompteval.datasets import export_cases, load_dataset
from mlflow_prompteval.datasets.attachments import FileResolver, resolve_attachments
from mlflow_prompteval.datasets.table import make_raising_handler


@pytest.fixture(autouse=True)
def attachment_files():
    Path("data/img").mkdir(parents=True)
    for name in ("data/img/cat.PNG", "data/my bill.pdf", "data/doc.txt", "outside.png"):
        Path(name).write_text(name)
    Path("data/link.png").symlink_to("../outside.png")


def load_csv(text, prompt_variables=()):
    Path("data/cases.csv").write_text(text)
    return load_dataset("data/cases.csv", None, prompt_variables)


def load_column_values(text, prompt_variables=()):
    return [case.inputs["a"] for case in load_csv(text, prompt_variables).cases]


def test_a_column_of_file_names_or_a_file_uri_is_attached():
    cat, bill = load_column_values("a\nimg\\cat.PNG\nmy bill.pdf\n")
    assert (cat.media_type, bill.media_type) == ("image/png", "application/pdf")
    linked, text, document = load_column_values("a\nfile://my bill.pdf\nimg/cat.PNG\nfile://doc.txt\n")
    assert (linked, text, document) == (bill, "img/cat.PNG", "data/doc.txt")
    assert load_dataset([Case({"a": Path("outside.png")})]).cases[0].inputs["a"].media_type == "image/png"


@pytest.mark.parametrize("text", ["Please open report.pdf", "https://example.com/a.png", "file://.env"])
def test_text_that_only_mentions_a_file_stays_text(text):
    assert load_column_values(f"a\n{text}\n") == [text]


def test_a_name_that_no_prompt_uses_need_not_exist():
    assert load_column_values("q,a\nHi,manual.pdf\n", ["q"]) == ["manual.pdf"]
    with pytest.raises(UsageError, match=r"'manual.pdf' is not a file"):
        load_csv("q,a\nHi,manual.pdf\n", ["q", "a"])


@pytest.mark.parametrize("name", ["../outside.png", "file://../outside.png", "link.png", "file://{}/outside.png"])
def test_a_file_must_be_inside_the_dataset_directory(name):
    with pytest.raises(UsageError, match="outside the dataset's directory"):
        load_csv(f"a\n{name.format(Path.cwd())}\n")


def test_only_the_listed_columns_name_files():
    def resolve_inputs(**inputs):
        return resolve_attachments(
            [Case(inputs)], FileResolver(Path("data")), (), make_raising_handler("cases"), ["A"]
        )[0].inputs

    assert resolve_inputs(a="doc.txt", b="img/cat.PNG") == {"a": "data/doc.txt", "b": "img/cat.PNG"}
    Path("data/.env").write_text("KEY=1")
    with pytest.raises(UsageError, match="not the name of a file that can be sent"):
        resolve_inputs(a=".env", b="")


def test_an_edited_file_changes_the_digest_but_not_the_id():
    before = load_csv("a\nimg/cat.PNG\n")
    Path("data/img/cat.PNG").write_text("a dog")
    after = load_csv("a\nimg/cat.PNG\n")
    assert (after.cases[0].id, after.digest != before.digest) == (before.cases[0].id, True)


@pytest.mark.parametrize("target", ["out/cases.jsonl", "out/cases"])
def test_an_export_copies_attachments(target):
    dataset = load_csv("a\nimg/cat.PNG\n")
    export_cases(Path(target), dataset, DatasetConfig())
    assert load_dataset(target).cases == dataset.cases


def test_an_export_overwrites_no_other_file():
    Path("my bill.pdf").write_text("another")
    export_cases(Path("cases.csv"), load_csv("a\nmy bill.pdf\n"), DatasetConfig())
    assert Path("my bill.pdf").read_text() == "another"
    assert load_dataset("cases.csv").cases[0].inputs["a"].path.read_text() == "data/my bill.pdf"
