"""Baseline selection for a single prompt file that is edited in place."""

from pathlib import Path

import pytest

from tests.support.cli import run_cli
from tests.support.evals import (
    commit_eval,
    list_runs,
    make_prompt,
    respond_from_prompt,
    run_git,
    write_cases,
    write_eval,
)

pytestmark = pytest.mark.usefixtures("store", "model")


def run_edited_prompt(text, *arguments):
    Path("prompt.md").write_text(text)
    return run_cli("run", "--json", *arguments)


def describe_baseline(cli_result):
    """Return the baseline's failure count, which identifies its version, and the note that describes it."""
    accuracy = cli_result.json["runs"][0]["metrics"]["accuracy"]
    assert len(cli_result.json["comparisons"]) == 1
    return round(10 * (1 - accuracy)), cli_result.json["notes"][0]


@pytest.fixture(autouse=True)
def write_first_version():
    write_eval(make_prompt(wrong_cases=range(3)), case_count=10)


def test_first_run_reports_that_there_is_no_baseline():
    report = run_cli("run", "--json").json
    assert (report["comparisons"], "no baseline" in report["notes"][0]) == ([], True)


def test_baseline_skips_failed_runs_and_prefers_the_champion(store):
    run_cli("run")
    assert describe_baseline(run_edited_prompt(make_prompt(wrong_cases=range(2))))[0] == 3
    assert run_edited_prompt(make_prompt(wrong_cases=range(9))).exit_code == 1
    assert run_edited_prompt(make_prompt(wrong_cases=range(9))).exit_code == 1
    assert "--force" in run_cli("promote", "latest").stderr
    failure_count, note = describe_baseline(run_edited_prompt(make_prompt(wrong_cases=[0])))
    assert (failure_count, "passed its gate" in note) == (2, True)
    assert run_cli("promote", "latest", "--json").json["prompt_version"] == 4
    run_edited_prompt(make_prompt())
    failure_count, note = describe_baseline(run_edited_prompt(make_prompt(prefix="Please.")))
    assert (failure_count, "champion" in note) == (1, True)
    assert len(list_runs(store)) == 6
    assert [row["accuracy"] for row in run_cli("history", "--json").json] == [0.7, 0.8, 0.1, 0.9, 1, 1]
    passes = [row["passed"] for row in run_cli("history", "--case", "c5", "--json").json]
    assert passes == [True, True, False, True, True, True]


@pytest.mark.parametrize(("text", "arguments"), [(make_prompt(), ["--limit", 5]), (make_prompt(error_cases=[1]), [])])
def test_partial_or_incomplete_run_is_not_a_baseline(text, arguments):
    run_cli("run")
    run_edited_prompt(text, *arguments)
    assert describe_baseline(run_edited_prompt(make_prompt(wrong_cases=[0])))[0] == 3


def test_an_uncommitted_edit_is_compared_with_head(store):
    head = commit_eval()
    failure_count, note = describe_baseline(run_edited_prompt(make_prompt()))
    assert (failure_count, "HEAD" in note) == (3, True)
    assert {run.data.tags["mlflow.source.git.commit"] for run in list_runs(store)} == {head}


def test_new_branch_is_compared_with_the_default_branch_and_not_with_its_runs():
    commit_eval()
    run_edited_prompt(make_prompt(wrong_cases=[0]))
    run_git("checkout", "-b", "it's-new")
    Path("prompt.md").write_text(make_prompt())
    commit_eval()
    failure_count, note = describe_baseline(run_cli("run", "--json"))
    assert (failure_count, "merge base with main" in note) == (3, True)


def test_a_pull_request_is_compared_with_its_merge_base_even_after_a_rename(monkeypatch):
    Path("prompt.md").write_text("A long preamble that stays.\n" * 5 + make_prompt(wrong_cases=range(3)))
    commit_eval()
    run_git("checkout", "-b", "feature")
    run_git("mv", "prompt.md", "moved.md")
    Path("moved.md").write_text("A long preamble that stays.\n" * 5 + make_prompt(wrong_cases=range(9)))
    Path("eval.yaml").write_text(Path("eval.yaml").read_text().replace("prompt.md", "moved.md"))
    commit_eval()
    monkeypatch.setenv("GITHUB_BASE_REF", "main")
    cli_result = run_cli("run", "--json")
    failure_count, note = describe_baseline(cli_result)
    assert (cli_result.exit_code, failure_count, "merge base" in note) == (1, 3, True)


def test_pull_request_that_changes_only_the_model_is_compared_with_the_old_model(monkeypatch, model):
    write_eval(make_prompt(), case_count=10, models={"target": "claude-sonnet-5-6"})
    commit_eval()
    run_git("checkout", "-b", "cheaper")
    write_eval(make_prompt(), case_count=10, models={"target": "claude-haiku-5-5"})
    commit_eval()
    model.responder = lambda call: "no idea" if "haiku" in call.model else respond_from_prompt(call)
    monkeypatch.setenv("GITHUB_BASE_REF", "main")
    cli_result = run_cli("run")
    assert cli_result.exit_code == 1
    assert "The model changed from claude-sonnet-5-6 to claude-haiku-5-5." in cli_result.stdout


def test_promote_accepts_the_references_that_history_prints():
    run_id = run_cli("run", "--json").json["runs"][0]["run_id"]
    run_edited_prompt(make_prompt())
    assert f"{run_id[:8]} " in run_cli("history").stdout
    versions = [run_cli("promote", reference, "--json").json["prompt_version"] for reference in ("#2", run_id[:8], 2)]
    assert versions == [2, 1, 2]


def test_the_history_of_a_case_shows_the_input_that_the_prompt_used():
    write_cases(3, channel=lambda index: "email")
    run_cli("run")
    assert "input: q1\n" in run_cli("history", "--case", "c1").stdout
    assert run_cli("history", "--chart", "notes.md").exit_code == 2


@pytest.mark.parametrize("clone_option", ["--depth=1", "--single-branch"])
def test_clone_without_the_merge_base_prints_a_working_fetch_command(monkeypatch, model, tmp_path, clone_option):
    commit_eval()
    run_git("checkout", "-b", "feature")
    Path("prompt.md").write_text(make_prompt())
    commit_eval()
    run_git("clone", clone_option, f"file://{tmp_path}", "clone")
    monkeypatch.setenv("GITHUB_BASE_REF", "main")
    cli_result = run_cli("run", "clone")
    assert (cli_result.exit_code, "git fetch" in cli_result.stderr, model.calls) == (2, True, [])
    run_git("-C", "clone", *cli_result.stderr.splitlines()[-1].split()[1:])
    assert describe_baseline(run_cli("run", "clone", "--json"))[0] == 3


def test_explicit_baseline_overrides_the_default():
    first_commit = commit_eval()
    run_id = run_edited_prompt(make_prompt(wrong_cases=range(2))).json["runs"][-1]["run_id"]
    commit_eval()
    assert describe_baseline(run_edited_prompt(make_prompt(), "--baseline", f"git:{first_commit}"))[0] == 3
    assert describe_baseline(run_edited_prompt(make_prompt(), "--baseline", run_id))[0] == 2
    assert run_edited_prompt(make_prompt(), "--baseline", "none").json["comparisons"] == []
    assert run_edited_prompt(make_prompt(), "--baseline", "git:--all").exit_code == 2


def test_champion_keeps_its_model_unless_overridden():
    run_cli("run", "--model", "claude-sonnet-5-6")
    run_cli("promote", "latest")
    models = [run["model"] for run in run_edited_prompt(make_prompt()).json["runs"]]
    assert models == ["claude-sonnet-5-6", "claude-haiku-5-5"]
    assert {run["model"] for run in run_edited_prompt(make_prompt(), "-m", "claude-opus-5-6").json["runs"]} == {
        "claude-opus-5-6"
    }


def test_baseline_runs_on_the_current_cases_and_requests_only_new_ones(model):
    run_cli("run")
    write_eval(make_prompt(wrong_cases=range(2)), case_count=12)
    (comparison,) = run_cli("run", "--json").json["comparisons"]
    assert (comparison["paired"], comparison["unpaired"], len(model.calls)) == (12, [], 10 + 2 + 12)


def test_a_failed_run_stays_failed_when_it_is_run_again_without_a_baseline():
    run_cli("run")
    run_edited_prompt(make_prompt(wrong_cases=range(10)))
    run_cli("run", "--baseline", "none")
    assert run_cli("promote", "latest").exit_code == 2
    assert run_cli("promote", "latest", "--force").exit_code == 0
