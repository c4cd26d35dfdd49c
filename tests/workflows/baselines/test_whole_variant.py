"""A change to any part of a variant is compared with what it replaced."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

import mlflow_prompteval as prompteval
from tests.support.cli import run_cli
from tests.support.evals import make_prompt, respond_from_prompt, run_git, write_cases, write_eval
from tests.support.fake_api import FakeResponse
from tests.support.pull_requests import (
    APP_TARGET,
    BROKEN_APP,
    WORKING_APP,
    commit_all,
    edit_config,
    edit_file,
    list_accuracies,
    list_reasons,
    run_pull_request,
    start_branch,
)

pytestmark = pytest.mark.usefixtures("store", "model")
BROKEN_PROMPT = make_prompt(wrong_cases=range(10))
SONNET, OPUS, FAILING_MODEL = "claude-sonnet-5-6", "claude-opus-5-6", "claude-haiku-5-5"


@pytest.fixture(autouse=True)
def write_passing_eval(model):
    write_eval(make_prompt(), case_count=10, models={"target": SONNET})
    model.responder = lambda call: "no idea" if call.model == FAILING_MODEL else respond_from_prompt(call)


def assert_worse(cli_result):
    assert (cli_result.exit_code, [item["verdict"] for item in cli_result.json["comparisons"]]) == (1, ["worse"])


@pytest.mark.parametrize("prompt", ["prompt.md", None])
def test_pull_request_that_breaks_the_target_code(monkeypatch, write_file, store, prompt):
    edit_config(models=APP_TARGET, prompt=prompt)
    write_file("app.py", WORKING_APP)
    start_branch()
    write_file("app.py", BROKEN_APP)
    cli_result = run_pull_request(monkeypatch)
    assert_worse(cli_result)
    commits = [store.get_run(run["run_id"]).data.tags["prompteval.code_commit"] for run in cli_result.json["runs"]]
    assert commits == [run_git("rev-parse", "main"), run_git("rev-parse", "feature")]


@pytest.mark.parametrize(
    ("expression", "path", "working", "broken"),
    [
        ("helpers.PREFIX", "helpers.py", "PREFIX = 'a'", "PREFIX = 'b'"),
        ("open('prefix' + '.txt').read()", "prefix.txt", "a", "b"),
    ],
)
def test_pull_request_that_breaks_a_dependency(monkeypatch, write_file, expression, path, working, broken):
    edit_config(models=APP_TARGET)
    write_file("helpers.py", "")
    write_file("app.py", f"import helpers\ndef answer(question):\n    return {expression} + question[1:]\n")
    write_file(path, working)
    start_branch()
    write_file(path, broken)
    assert_worse(run_pull_request(monkeypatch))


def test_old_code_that_cannot_run_makes_the_run_incomplete(monkeypatch, write_file):
    edit_config(models=APP_TARGET, gate={"max": {"errors": 10}})
    write_file("app.py", f"import uninstalled_package\n{WORKING_APP}")
    start_branch()
    write_file("app.py", WORKING_APP)
    cli_result = run_pull_request(monkeypatch)
    assert (cli_result.exit_code, "uninstalled_package" in list_reasons(cli_result)[-1]) == (3, True)


@pytest.mark.parametrize("is_committed", [True, False])
def test_named_run_is_compared_with_what_its_code_gave(write_file, is_committed):
    edit_config(models=APP_TARGET)
    write_file("app.py", WORKING_APP)
    if is_committed:
        commit_all()
    run_id = run_cli("run", "--json").json["runs"][0]["run_id"]
    write_file("app.py", BROKEN_APP)
    write_cases(12)
    cli_result = run_cli("run", "--json", "--baseline", run_id)
    assert_worse(cli_result)
    assert cli_result.json["comparisons"][0]["unpaired"] == ([] if is_committed else ["c10", "c11"])


def test_evaluate_compares_a_function_with_the_outputs_of_the_earlier_function():
    before = prompteval.evaluate(None, "cases.csv", model=lambda question: "a" + question[1:])
    after = prompteval.evaluate(None, "cases.csv", model=lambda question: "no idea", baseline=before)
    assert prompteval.history("prompteval").set_index("run_id").loc[after.run_id, "verdict"] == "worse"


def test_champion_keeps_the_code_that_was_promoted(write_file):
    edit_config(models=APP_TARGET)
    write_file("app.py", WORKING_APP)
    run_cli("run")
    run_cli("promote", "latest")
    write_file("app.py", BROKEN_APP)
    assert list_accuracies(run_cli("run", "--json")) == {"champion": 1, "prompt": 0}


def test_pull_request_that_points_at_a_new_prompt(monkeypatch, write_file):
    start_branch()
    write_file("new.md", BROKEN_PROMPT)
    edit_config(prompt="new.md")
    assert_worse(run_pull_request(monkeypatch))


@pytest.mark.parametrize(("directory", "name"), [("evals/quiz", "quiz"), ("evals/quiz", "exam"), (".", "exam")])
def test_pull_request_that_moves_or_renames_the_eval(monkeypatch, write_file, directory, name):
    start_branch()
    write_file("prompt.md", BROKEN_PROMPT)
    edit_config(name=name)
    Path(directory).mkdir(parents=True, exist_ok=True)
    for file_name in ("eval.yaml", "prompt.md", "cases.csv"):
        shutil.move(file_name, Path(directory, file_name))
    assert_worse(run_pull_request(monkeypatch, directory))


def test_pull_request_that_replaces_one_model_of_a_list(monkeypatch):
    edit_config(models={"target": [SONNET, OPUS]})
    start_branch()
    edit_config(models={"target": [FAILING_MODEL, SONNET]})
    cli_result = run_pull_request(monkeypatch)
    models = {run["run_id"]: run["model"] for run in cli_result.json["runs"]}
    gates = {
        (models[item["baseline"]], models[item["candidate"]]): item["gate"] for item in cli_result.json["comparisons"]
    }
    assert gates == {(OPUS, FAILING_MODEL): "failed", (SONNET, SONNET): "passed"}


def test_retired_model_at_the_merge_base_makes_the_run_incomplete(monkeypatch):
    edit_config(models={"target": "claude-retired-1"})
    start_branch()
    edit_config(models={"target": SONNET})
    cli_result = run_pull_request(monkeypatch)
    assert (cli_result.exit_code, "has no model 'claude-retired-1'" in list_reasons(cli_result)[-1]) == (3, True)


@pytest.mark.parametrize("change", ["code", "max_steps"])
def test_pull_request_that_breaks_the_tools(monkeypatch, write_file, model, change):
    def respond_with_tool(call):
        return (
            call.tool_results[0]
            if call.tool_results
            else FakeResponse(tool_calls=[("answer", {"question": call.text})])
        )

    model.responder = respond_with_tool
    tool = {"name": "answer", "input_schema": {"type": "object", "properties": {"question": {"type": "string"}}}}
    write_file("prompt.yaml", {"messages": [{"role": "user", "content": "{{ question }}"}], "tools": [tool]})
    write_file("tools.py", WORKING_APP)
    edit_config(prompt="prompt.yaml", tools={"functions": "python:tools.py"})
    start_branch()
    if change == "code":
        write_file("tools.py", BROKEN_APP)
    else:
        edit_config(tools={"functions": "python:tools.py", "max_steps": 1})
    assert_worse(run_pull_request(monkeypatch))


def test_git_reference_keeps_its_model():
    commit = commit_all()
    edit_config(models={"target": FAILING_MODEL})
    commit_all()
    assert_worse(run_cli("run", "--json", "--baseline", f"git:{commit}"))


def test_pull_request_that_breaks_every_prompt_of_a_list(monkeypatch):
    write_eval(make_prompt(), make_prompt(prefix="Please."), case_count=10, models={"target": SONNET})
    start_branch()
    assert list_accuracies(run_pull_request(monkeypatch)) == {"v1": 1, "v2": 1}
    write_eval(BROKEN_PROMPT, f"Please. {BROKEN_PROMPT}", case_count=10, models={"target": SONNET})
    cli_result = run_pull_request(monkeypatch)
    assert (cli_result.exit_code, [item["passed"] for item in cli_result.json["comparisons"]]) == (
        1,
        [False, True, False],
    )


def test_pull_request_that_records_worse_outputs(monkeypatch):
    write_cases(10, output=lambda index: f"a{index}")
    edit_config(prompt=None, models={"target": "recorded:output"})
    edit_file("cases.csv", r"^\w+,", "")  # Without ids, each id is derived from the row.
    start_branch()
    edit_file("cases.csv", r",a\d$", ",no idea")
    cli_result = run_pull_request(monkeypatch)
    assert_worse(cli_result)
    assert cli_result.json["suite_change"] is None


@pytest.mark.parametrize(("champion_failures", "main_failures"), [(10, 0), (0, 10)])
def test_either_the_merge_base_or_the_champion_fails_the_gate(
    monkeypatch, write_file, store, champion_failures, main_failures
):
    write_file("prompt.md", make_prompt(wrong_cases=range(champion_failures), prefix="Champion."))
    run_cli("run")
    run_cli("promote", "latest")
    write_file("prompt.md", make_prompt(wrong_cases=range(main_failures), prefix="Main."))
    start_branch()
    write_file("prompt.md", BROKEN_PROMPT)
    edit_config(name="exam")
    cli_result = run_pull_request(monkeypatch, "--report", "report.xml", "--early-stop")
    comparisons = cli_result.json["comparisons"]
    assert (cli_result.exit_code, [item["passed"] for item in comparisons]) == (
        1,
        [main_failures > 0, champion_failures > 0],
    )
    tags = store.get_run(comparisons[0]["candidate"]).data.tags
    assert (tags["prompteval.gate"], tags["prompteval.verdict"]) == ("failed", "worse")
    suite_names = [suite.get("name") for suite in ElementTree.parse("report.xml").getroot()]
    assert suite_names == ["exam.prompt", "exam.prompt vs champion"]


def test_champion_that_equals_the_merge_base_is_compared_once(monkeypatch, write_file):
    run_cli("run")
    run_cli("promote", "latest")
    start_branch()
    write_file("prompt.md", BROKEN_PROMPT)
    assert_worse(run_pull_request(monkeypatch))


def test_broken_prompt_committed_on_a_new_branch(write_file):
    start_branch()
    write_file("prompt.md", BROKEN_PROMPT)
    commit_all()
    assert_worse(run_cli("run", "--json"))


@pytest.mark.parametrize("create_baseline", [commit_all, lambda: run_cli("run")])
def test_uncommitted_change_of_model(create_baseline):
    create_baseline()
    edit_config(models={"target": FAILING_MODEL})
    assert_worse(run_cli("run", "--json"))


def test_version_that_failed_its_gate_is_compared_for_information(write_file):
    edit_config(gate={"min": {"accuracy": 1.0}})
    write_file("prompt.md", make_prompt(wrong_cases=[0]))
    assert run_cli("run").exit_code == 1
    edit_config(gate=None)
    write_file("prompt.md", BROKEN_PROMPT)
    report = run_cli("run", "--json").json
    assert (report["passed"], report["comparisons"][0]["verdict"]) == (True, "worse")
    assert "for information" in report["notes"][0]


def test_ranking_of_models_does_not_mention_a_baseline():
    output = " ".join(run_cli("run", "-m", SONNET, "-m", OPUS, "-m", FAILING_MODEL).stdout.split())
    assert ("the highest accuracy" in output, "no baseline" in output) == (True, False)
