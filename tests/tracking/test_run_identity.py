"""One run for each variant and suite, with a name that is also a reference."""

from pathlib import Path

import pytest

import mlflow_prompteval as pe
from tests.support.cli import run_cli
from tests.support.evals import commit_eval, list_runs, list_traces, make_prompt, run_git, write_cases, write_eval
from tests.support.fake_api import FakeApiError

pytestmark = pytest.mark.usefixtures("store", "model")


def run_prompt(wrong_cases, *arguments):
    Path("prompt.md").write_text(make_prompt(wrong_cases))
    return run_cli("run", "--json", "--no-confirm", *arguments).json["runs"]


@pytest.fixture(autouse=True)
def write_first_version():
    write_eval(make_prompt(), case_count=4)


def test_editing_and_committing_logs_one_named_run_for_each_version(store):
    run_ids = []
    for wrong_cases in ([0, 1, 2], [0, 3], [3]):
        runs = run_prompt(wrong_cases)
        run_ids.append(runs[-1]["run_id"])
        assert [pe.load_run(run["label"]).run_id for run in runs] == run_ids[-2:]
        commit_eval()
    assert run_prompt([3])[-1]["run_id"] == run_ids[-1]

    names = ["prompt #1", "prompt #2", "prompt #3"]
    assert [run.info.run_name for run in list_runs(store)] == names
    assert pe.history()[["name", "accuracy"]].to_numpy().tolist() == [
        [names[0], 0.25],
        [names[1], 0.5],
        [names[2], 0.75],
    ]
    assert [pe.load_run(name).run_id for name in ("prompt #1", "prompt#2", "3")] == run_ids
    assert run_cli("history", "--case", "c3").stdout.startswith("Case c3 broke in prompt #2")
    assert "than 'prompt #1'" in run_cli("compare", "1", "3").stdout


def test_runs_of_one_version_on_different_suites_have_different_names():
    first_id = run_prompt([])[-1]["run_id"]
    write_cases(5)
    second_id = run_prompt([])[-1]["run_id"]

    assert list(pe.history()["name"]) == ["prompt #1", "prompt #1 (2)"]
    assert [pe.load_run(name).run_id for name in pe.history()["name"]] == [first_id, second_id]


def test_labels_of_the_same_variant_share_a_run(store):
    write_eval(make_prompt(), make_prompt(), case_count=2)
    assert run_cli("run").exit_code == 0
    pe.evaluate("v1.md", "cases.csv", name="quiz", label="it's renamed")

    (run,) = list_runs(store)
    assert run.data.tags["prompteval.gate"] == "passed"
    for label in ("v1", "v2", "it's renamed"):
        assert (pe.load_run(label).run_id, pe.load_run(label).label) == (run.info.run_id, label)


def test_run_that_was_first_a_baseline_is_named_after_the_prompt_and_can_pass(store):
    Path("prompt.md").write_text(make_prompt([0]))
    commit_eval()
    baseline_id = run_prompt([])[0]["run_id"]

    assert run_prompt([0], "--baseline", "none")[0]["run_id"] == baseline_id
    assert pe.history()[["name", "gate"]].to_numpy().tolist() == [["prompt #1", "passed"], ["prompt #2", "passed"]]


def test_run_reused_on_another_branch_is_a_baseline_on_both():
    run_id = run_prompt([0])[0]["run_id"]
    commit_eval()
    run_prompt([0])
    run_git("checkout", "-b", "feature")
    run_prompt([0])
    for branch in ("feature", "main"):
        run_git("checkout", branch)
        Path("prompt.md").write_text(make_prompt())
        commit_eval()
        assert run_prompt([])[0]["run_id"] == run_id


def test_stored_baseline_of_a_function_is_replayed_and_adds_no_run(store):
    outputs = iter(range(100))

    def answer(prompt):
        return f"output {next(outputs)}"

    first = pe.evaluate("One {{ question }}", "cases.csv", model=answer, name="quiz")
    second = pe.evaluate("Two {{ question }}", "cases.csv", model=answer, name="quiz", baseline=first)

    assert list(pe.history()["run_id"]) == [first.run_id, second.run_id]
    assert pe.load_run("1").run_id == first.run_id
    assert len(run_cli("history", "--all", "--json").json) == 2


def test_run_with_errors_is_replaced_in_the_history_by_its_retry(model):
    responder = model.responder
    model.responder = lambda call: responder(call) if "q1" not in call.text else FakeApiError(400, "Not now")
    run_prompt([])
    model.responder = responder
    run_prompt([])

    assert list(pe.history()["accuracy"]) == [1]


def test_fresh_run_is_listed_beside_the_earlier_one():
    run_prompt([])
    run_prompt([], "--fresh")

    assert list(pe.history()["name"]) == ["prompt #1", "prompt #1 (2)"]


def test_run_without_traces_has_no_link_and_gains_traces_later(store):
    (untraced,) = run_prompt([], "--no-traces")
    assert (untraced["link"], "MLflow" in run_cli("compare", "1", "1").stdout) == (None, False)

    (traced,) = run_prompt([])
    assert (traced["run_id"], len(list_traces(store, traced["run_id"]))) == (untraced["run_id"], 4)
    assert traced["run_id"] in traced["link"]


@pytest.mark.parametrize("deletes_prompt", [False, True])
def test_deleted_prompt_version_is_registered_again(store, deletes_prompt):
    run_prompt([])
    store.delete_prompt_version("quiz", 1)
    if deletes_prompt:
        store.delete_prompt("quiz")
    (run,) = run_prompt([])

    version = store.get_prompt_version("quiz", pe.promote("latest"))
    assert (version.template, version.tags["mlflow.prompt.run_ids"]) == (make_prompt(), run["run_id"])
    assert list(pe.history()["run_id"]) == [run["run_id"]]


def test_history_reports_a_run_in_a_newer_format(store):
    store.set_tag(run_prompt([])[0]["run_id"], "prompteval.format", "2")

    cli_result = run_cli("history")
    assert (cli_result.exit_code, "format 2" in cli_result.stderr, "Upgrade" in cli_result.stderr) == (2, True, True)


def test_conversation_settings_are_part_of_the_variant(model):
    model.responder = lambda call: "a"
    Path("cases.jsonl").write_text('{"question": "q", "turns": ["More"], "expected": "a"}')
    for max_turns in (5, 6, 5):
        conversation = {"turns": "turns", "max_turns": max_turns}
        write_eval(make_prompt(), case_count=0, dataset="cases.jsonl", conversation=conversation)
        run_prompt([], "--baseline", "none")

    assert list(pe.history()["name"]) == ["prompt #1", "prompt #1 (2)"]
