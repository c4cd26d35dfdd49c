import subprocess
import sys
from pathlib import Path

import mlflow
import pytest

from mlflow_prompteval import evaluate
from mlflow_prompteval.config.eval_config import DatasetConfig
from mlflow_prompteval.core import Case, UsageError
from mlflow_prompteval.datasets import load_dataset
from mlflow_prompteval.workflows.datasets import add_case, export_dataset
from mlflow_prompteval.workflows.project import Project
from tests.support.cli import run_cli

CASES_CSV = "Ticket,label,critical,note\nLate,007,true,Why\n=1+1,N/A,,\nOdd,None,,\nBlank,,,\n"


@pytest.fixture(autouse=True)
def project_files(isolated):
    Path("eval.yaml").write_text("name: tickets\nprompt: prompt.md\ndataset: cases.csv\n")
    Path("prompt.md").write_text("Classify: {{ ticket }}")
    Path("cases.csv").write_text(CASES_CSV)


def load_cases(source="cases.csv"):
    project = Project.from_config()
    return project.load_dataset(project.load_prompts(), source).cases


def test_add_appends_one_line():
    added = run_cli("dataset", "add", "--input", "ticket=a=b, c", "--expected", "bug", "--critical", "--json")
    assert Path("cases.csv").read_text() == CASES_CSV + '"a=b, c",bug,true,\n'
    assert added.json["id"] == load_cases()[-1].id


def test_an_explicit_id_leaves_other_ids_unchanged():
    before = load_cases()
    assert run_cli("dataset", "add", "--input", "Ticket=Late", "--id", "again").exit_code == 0
    assert load_cases() == (*before, Case({"ticket": "Late"}, id="again"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give either"),
        (["--input", "ticket=a", "--trace", "tr-1"], "Give either"),
        (["--input", "Late"], "NAME=VALUE"),
        (["--input", "tickt=a"], "Did you mean 'ticket'"),
        (["--input", "ticket=Late"], "already has these inputs"),
    ],
)
def test_an_invalid_add_leaves_the_file_unchanged(arguments, message):
    result = run_cli("dataset", "add", *arguments)
    assert (result.exit_code, message in result.stderr, Path("cases.csv").read_text()) == (2, True, CASES_CSV)


def test_text_that_looks_like_a_file_name_can_stay_text():
    add_case({"ticket": "report.pdf"}, "bug")
    assert load_cases()[-1].inputs == {"ticket": "report.pdf"}
    Path("eval.yaml").write_text("name: tickets\nprompt: prompt.md\ndataset: {path: names.csv, files: []}\n")
    add_case({"ticket": "report.pdf"}, "bug")
    assert load_cases("names.csv")[0].inputs == {"ticket": "report.pdf"}


@pytest.mark.parametrize("target", ["a.tsv", "a.xlsx", "a.json", "a.yaml", "a.parquet", "new/directory"])
def test_an_export_has_the_same_cases(target):
    assert run_cli("dataset", "export", target, "--json").json == {"target": target, "cases": 4}
    assert {case.id: case for case in load_cases(target)} == {case.id: case for case in load_cases()}
    second_result = run_cli("dataset", "export", target)
    assert (second_result.exit_code, "never overwritten" in second_result.stderr) == (2, True)


def test_a_file_converts_with_no_config():
    Path("eval.yaml").unlink()
    assert run_cli("dataset", "export", "a.jsonl", "--from", "cases.csv").exit_code == 0
    assert load_dataset("a.jsonl").digest == load_dataset("cases.csv").digest


def test_export_to_mlflow_round_trips_and_is_append_only(store):
    assert export_dataset("mlflow:Ann's") == 4
    assert load_cases("mlflow:Ann's") == load_cases()
    add_case({"ticket": "New"}, "bug")
    assert export_dataset("mlflow:Ann's") == 1
    [stored] = store.search_datasets()
    assert load_cases(mlflow.genai.datasets.get_dataset(dataset_id=stored.dataset_id)) == load_cases()
    Path("cases.csv").write_text(CASES_CSV.replace("007", "008"))
    with pytest.raises(UsageError, match="MLflow would overwrite"):
        export_dataset("mlflow:Ann's")
    with pytest.raises(UsageError, match="Did you mean 'Ann's'"):
        load_cases("mlflow:Anns")


def test_a_configured_expected_column_applies_to_the_exported_dataset(store):
    Path("eval.yaml").write_text("name: t\nprompt: prompt.md\ndataset: {path: cases.csv, expected: intent}\n")
    Path("cases.csv").write_text(CASES_CSV.replace("label", "intent"))
    for target in ("mlflow:tickets", "a.jsonl"):
        export_dataset(target)
        assert load_cases(target) == load_cases()


def test_cases_that_mlflow_would_merge_are_rejected(store):
    with pytest.raises(UsageError, match="MLflow would merge"):
        export_dataset("mlflow:twins", [Case({"q": "a"}, "x"), Case({"q": "a"}, "y")])
    assert not store.search_datasets()


def test_a_dataset_created_by_mlflow_loads(store):
    mlflow_dataset = mlflow.genai.datasets.create_dataset("theirs", experiment_id="0")
    mlflow_dataset.merge_records([{"inputs": {"ticket": "Hi"}, "expectations": {"intent": "007"}, "tags": {"a": "b"}}])
    [case] = load_cases("mlflow:theirs")
    assert (case.inputs, case.expected, case.annotations["a"]) == ({"ticket": "Hi"}, "007", "b")


def test_a_runs_cases_load_again_after_the_file_has_changed(store):
    before = load_dataset("cases.csv", DatasetConfig(), ["ticket"]).cases
    result = evaluate("{{ ticket }}", "cases.csv", model=lambda prompt: "007", repeats=2)
    Path("cases.csv").unlink()
    source = mlflow.data.get_source(store.get_run(result.run_id).inputs.dataset_inputs[0])
    assert isinstance(source, mlflow.data.DatasetSource)
    assert tuple(source.load()) == before


def test_the_entry_point_imports_no_other_module_and_may_precede_mlflow():
    script = (
        "import sys; from mlflow_prompteval.integrations.mlflow.dataset_source import CasesSource; import mlflow\n"
        "assert CasesSource in mlflow.data.get_registered_sources()\n"
        "print(sorted(name for name in sys.modules if name.startswith('mlflow_prompteval.')))"
    )
    loaded_modules = subprocess.check_output([sys.executable, "-c", script], text=True)
    package = "mlflow_prompteval.integrations"
    assert loaded_modules == f"{[package, f'{package}.mlflow', f'{package}.mlflow.dataset_source']}\n"
