"""Generating cases from a run's failures, and filling references from its passing outputs."""

from pathlib import Path

from mlflow_prompteval.workflows.gold import fill_gold
from tests.support.case_generator import FakeCaseGenerator
from tests.support.cli import run_cli
from tests.support.fake_api import FakeApiError, FakeResponse


def test_generated_cases_target_failures_and_record_parent_ids(write_config, write_file, api, store, load_cases):
    write_config(dataset="cases.csv")
    write_file("cases.csv", "id,ticket,expected\nok,Paid twice,billing\nbad,It crashes,bug\nerror,Hello,other\n")
    api.responder = lambda call: FakeApiError(400) if "Hello" in call.text else "billing"
    run_id = run_cli("run", "--json", "--no-traces").json["runs"][0]["run_id"]
    api.responder = FakeCaseGenerator()
    result = run_cli("dataset", "build", "--run-id", run_id, "--count", 2, "--json")
    assert result.exit_code == 0, result.stderr
    assert "It crashes" in api.calls[-1].text and "Expected" in api.calls[-1].text
    parents = {case.id: case.annotations.get("parent_id") for case in load_cases()}
    assert [parents[case_id] for case_id in result.json["created"]] == ["bad", "bad"]

    api.responder = lambda call: "billing"
    metrics = run_cli("run", "--json", "--no-traces").json["runs"][0]["metrics"]
    assert metrics["model_labelled"] == 2
    assert run_cli("dataset", "build", "--run-id", "0" * 32).exit_code == 2


def test_gold_fills_only_missing_references_from_complete_passing_outputs(
    write_config, write_file, api, store, load_cases
):
    write_config(graders=[{"type": "contains", "value": "Sorry"}])
    for name in ("passes", "fails", "truncated", "kept", "edited"):
        write_file(f"cases/{name}/input.yaml", {"ticket": name})
    write_file("cases/kept/reference.md", "A person's reference")
    responses = {"fails": "No.", "truncated": FakeResponse("Sorry, but", "max_tokens")}
    api.responder = lambda call: responses.get(call.text.split()[-1], "Sorry about that.")
    assert run_cli("run", "--no-traces").exit_code == 0
    write_file("cases/edited/input.yaml", {"ticket": "Something else"})
    write_file("cases/new/input.yaml", {"ticket": "new"})

    assert fill_gold("latest", dry_run=True).filled == {"passes": "Sorry about that."}
    assert not Path("cases/passes/reference.md").exists()
    result = run_cli("dataset", "gold", "latest", "--json")
    assert result.json["left"].keys() == {"fails", "truncated", "edited", "new"}
    assert {case.id: (case.expected, case.is_model_labelled) for case in load_cases() if case.expected} == {
        "passes": ("Sorry about that.", True),
        "kept": ("A person's reference", False),
    }
    assert "Filled 0 references" in run_cli("dataset", "gold", "latest").stdout
    result = run_cli("dataset", "build", "--run-id", "latest", "--dry-run")
    assert "like the failure of fails" in result.stdout


def test_gold_skips_outputs_that_violate_the_schema(write_config, write_file, api, store, load_cases):
    schema = {"properties": {"label": {"enum": ["billing", "bug"]}}}
    write_config(dataset={"path": "cases.csv", "schema": schema}, graders=[{"type": "length", "max_words": 9}])
    write_file("cases.csv", "id,ticket,label\na,bug,\nb,unsure,\n")
    api.responder = lambda call: call.text.split()[-1]
    run_cli("run", "--no-traces")
    assert fill_gold("latest").left == {"b": "the output does not fit dataset.schema"}
    assert [case.expected for case in load_cases()] == ["bug", None]
