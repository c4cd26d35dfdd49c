from pathlib import Path

import pytest

from tests.support.cli import run_cli
from tests.support.evals import list_runs, make_prompt, write_cases, write_eval

pytestmark = pytest.mark.usefixtures("store", "model")


def test_compare_accepts_every_kind_of_run_reference(store, model):
    write_eval(make_prompt(wrong_cases=[1, 2]), make_prompt(wrong_cases=[3]), case_count=6)
    Path("eval.yaml").write_text(Path("eval.yaml").read_text().replace("v2:", """"it's \\"new\\"":"""))
    baseline_id, candidate_id = (run["run_id"] for run in run_cli("run", "--json").json["runs"])
    run_cli("promote", "v1")
    call_count = len(model.calls)
    for references in [
        (baseline_id, candidate_id),
        ("v1", '''it's "new"'''),
        ("previous", "latest"),
        ("@champion", "metrics.accuracy > 0.8"),
    ]:
        comparison = run_cli("compare", *references, "--json").json
        assert (comparison["baseline"], comparison["candidate"], comparison["regressions"]) == (
            baseline_id,
            candidate_id,
            ["c3"],
        )
    assert (len(model.calls), len(list_runs(store))) == (call_count, 2)
    Path("eval.yaml").unlink()
    assert (
        run_cli("compare", baseline_id, candidate_id).exit_code
        == run_cli("compare", "v1", candidate_id, "--name", "quiz").exit_code
        == 0
    )


@pytest.mark.parametrize(
    ("reference", "expected_message"),
    [("v11", "'v1'"), ("metrics.cases > 0", "several"), ("@best", "no alias"), ("0" * 32, "not found"), ("x = ", "")],
)
def test_reference_that_does_not_match_exactly_one_run_is_a_usage_error(reference, expected_message):
    write_eval(make_prompt(), make_prompt(prefix="new"), case_count=2)
    run_cli("run", "--no-traces")
    cli_result = run_cli("compare", reference, "v2")
    assert (cli_result.exit_code, expected_message in cli_result.stderr, "Traceback" in cli_result.stderr) == (
        2,
        True,
        False,
    )


def test_added_removed_and_edited_cases_are_unpaired():
    write_eval(make_prompt(), case_count=5)
    run_cli("run")
    write_cases(6, topic=lambda index: "a new column is no edit")
    header, _, *rows = Path("cases.csv").read_text().replace("a1", "other").splitlines()
    Path("cases.csv").write_text("\n".join([header, *reversed(rows)]))
    run_cli("run")
    comparison = run_cli("compare", "previous", "latest", "--json").json
    assert (comparison["paired"], sorted(comparison["unpaired"])) == (3, ["c0", "c1", "c5"])


def test_comparison_without_pairs_is_incomplete():
    write_eval(make_prompt(), case_count=2)
    run_cli("run")
    Path("cases.csv").write_text("id,question,expected\nother,q7,a7\n")
    run_cli("run")
    assert run_cli("compare", "previous", "latest").exit_code == 3


def test_runs_with_different_graders_are_rejected():
    for grader in ("exact", "contains"):
        write_eval(make_prompt(), case_count=2, graders=[grader])
        run_cli("run")
    cli_result = run_cli("compare", "previous", "latest")
    assert (cli_result.exit_code, "graded differently" in cli_result.stderr) == (2, True)


def test_queries_do_not_create_a_store(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///new.db")
    write_eval(make_prompt())
    assert (run_cli("compare", "v1", "v2").exit_code, run_cli("history", "--json").json) == (2, [])
    assert not Path("new.db").exists()
