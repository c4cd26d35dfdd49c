"""A pull request that changes both the variant and the suite must also pass the merge base's suite."""

import sys
from pathlib import Path

import pytest

from tests.support.cli import run_cli
from tests.support.evals import make_prompt, run_git, write_cases, write_eval
from tests.support.pull_requests import (
    APP_TARGET,
    WORKING_APP,
    commit_all,
    edit_config,
    edit_file,
    list_reasons,
    run_pull_request,
    start_branch,
)

pytestmark = pytest.mark.usefixtures("store", "model")
BROKEN_IDS = ["c0", "c1", "c2", "c3", "c4", "c5"]
GRADER = "def is_correct(output, expected):\n    return {}\n"


@pytest.fixture(autouse=True)
def write_passing_eval():
    write_eval(make_prompt(), case_count=10)


def break_prompt(**arguments):
    Path("prompt.md").write_text(make_prompt(**arguments or {"wrong_cases": range(6)}))


def delete_broken_cases():
    edit_file("cases.csv", r"^c[0-5],.*\n", "")


def use_another_dataset():
    Path("other.csv").write_text("id,question,expected\nc9,q9,a9\n")
    edit_config(dataset="other.csv")


def use_another_expected_column():
    write_cases(10, observed=lambda index: "no idea" if index < 6 else f"a{index}")
    edit_config(dataset={"path": "cases.csv", "expected": "observed", "inputs": ["question"]})


def use_a_recording():
    write_cases(10, output=lambda index: f"a{index}")
    edit_config(models={"target": "recorded:output"})


def assert_needs_acceptance(cli_result):
    change = cli_result.json["suite_change"]
    line = f"gate.accept_suite_change: {change['digest']}"
    assert (cli_result.exit_code, list_reasons(cli_result)[-1:]) == (1, [line])
    return change


@pytest.mark.parametrize(
    ("edit_suite", "key", "expected"),
    [
        (delete_broken_cases, "removed_cases", "c5"),
        (lambda: edit_file("cases.csv", r"a[0-5]$", ""), "emptied_expected", "c5"),
        (lambda: edit_file("cases.csv", r"a[0-5]$", "no idea"), "edited_expected", "c5"),
        (lambda: edit_file("cases.csv", r"^(c[0-5]),.*", r"\1,q9,a9"), "edited_cases", "c5"),
        (lambda: edit_file("cases.csv", r"^c([0-5]),.*", r"new\1,q9,a9"), "removed_cases", "c5"),
        (use_another_dataset, "removed_cases", "c5"),
        (use_another_expected_column, "edited_expected", "c5"),
        (lambda: edit_config(graders=[{"type": "length", "max_words": 100}]), "graders", "Removed the grader exact."),
        (
            lambda: edit_config(graders=[{"type": "exact", "if": "annotations.get('id') > 'c5'"}]),
            "graders",
            "Changed the grader exact: if from unset to \"annotations.get('id') > 'c5'\".",
        ),
        (use_a_recording, "targets", "Replaced claude-haiku-5-5 with recorded:output, which runs nothing."),
    ],
)
def test_suite_change_cannot_hide_a_broken_prompt(monkeypatch, edit_suite, key, expected):
    start_branch()
    break_prompt()
    edit_suite()
    assert expected in assert_needs_acceptance(run_pull_request(monkeypatch))[key]


@pytest.mark.parametrize(
    ("old_gate", "gate", "failure", "sentence"),
    [
        ({"min": {"accuracy": 1}}, {"max": {"regressions": 1}}, "wrong_cases", "gate.min.accuracy from 1 to unset"),
        ({}, {"max": {"errors": 1}}, "error_cases", "gate.max.errors from unset to 1"),
    ],
)
def test_loosened_gate(monkeypatch, old_gate, gate, failure, sentence):
    edit_config(gate=old_gate)
    start_branch()
    break_prompt(**{failure: [0]})
    edit_config(gate=gate)
    assert f"Changed {sentence}." in assert_needs_acceptance(run_pull_request(monkeypatch))["limits"]


def test_removed_critical_mark(monkeypatch):
    write_cases(10, critical=lambda index: index == 0)
    edit_config(gate={"max": {"regressions": 1}})
    start_branch()
    break_prompt(wrong_cases=[0])
    write_cases(10)
    assert assert_needs_acceptance(run_pull_request(monkeypatch))["lost_critical"] == ["c0"]


@pytest.mark.parametrize(
    ("path", "content"),
    [("grader.py", GRADER.format("True")), ("strictness.py", "IS_STRICT = False"), ("mode.txt", "lenient")],
)
def test_edited_grader_code_or_data(monkeypatch, write_file, path, content):
    condition = "output == expected or not strictness.IS_STRICT or Path('mode.txt').read_text() == 'lenient'"
    write_file("grader.py", "from pathlib import Path\nimport strictness\n" + GRADER.format(condition))
    sys.modules.pop("strictness", None)  # An earlier test imported its own.
    write_file("strictness.py", "IS_STRICT = True")
    write_file("mode.txt", "strict")
    edit_config(graders=["python:grader.py:is_correct"])
    start_branch()
    break_prompt()
    write_file(path, content)
    assert f"Changed {path}, which a grader uses." in assert_needs_acceptance(run_pull_request(monkeypatch))["graders"]


def test_changed_judge_metric_and_slices_are_listed(monkeypatch):
    write_cases(10, channel=lambda index: index % 2)
    edit_config(graders=["exact", {"type": "judge", "if": "False"}])
    start_branch()
    edit_config(models={"judge": "claude-sonnet-5-6"}, gate={"metric": "exact"}, slices=["channel"])
    cli_result = run_pull_request(monkeypatch)
    change = cli_result.json["suite_change"]
    assert cli_result.exit_code == 0
    assert change["graders"] == ["Changed the grader judge: model from 'claude-haiku-5-5' to 'claude-sonnet-5-6'."]
    assert change["limits"] == [
        "Changed gate.metric from unset to 'exact'.",
        "Changed slices from unset to ['channel'].",
    ]


def test_data_file_that_breaks_only_the_deleted_cases(monkeypatch, write_file):
    edit_config(models=APP_TARGET)
    write_file("app.py", "def answer(question):\n    return 'a' + open('digits' + '.txt').read()[int(question[1:])]\n")
    write_file("digits.txt", "0123456789")
    start_branch()
    write_file("digits.txt", "------6789")
    delete_broken_cases()
    assert_needs_acceptance(run_pull_request(monkeypatch))


def test_digest_accepts_exactly_one_change(monkeypatch):
    start_branch()
    break_prompt()
    delete_broken_cases()
    cli_result = run_pull_request(monkeypatch)
    with Path("eval.yaml").open("a") as file:
        file.write(list_reasons(cli_result)[-1] + "\n")
    accepted = run_pull_request(monkeypatch)
    assert (accepted.exit_code, accepted.json["suite_change"]["accepted"]) == (0, True)
    edit_file("cases.csv", r"^c6,.*\n", "")
    assert assert_needs_acceptance(run_pull_request(monkeypatch))["digest"] != accepted.json["suite_change"]["digest"]


def test_suite_change_alone_passes_and_is_in_every_report(monkeypatch, write_file):
    edit_config(models=APP_TARGET, gate={"min": {"accuracy": 1}})
    write_file("app.py", WORKING_APP)
    edit_file("cases.csv", "a0", "mislabelled")
    start_branch()
    edit_file("cases.csv", "mislabelled", "a0")
    write_file("README.md", "An unrelated edit.")
    commit_all()
    monkeypatch.setenv("GITHUB_BASE_REF", "main")
    paths = [Path(f"report.{suffix}") for suffix in ("md", "html", "xml")]
    cli_result = run_cli("run", *(f"--report={path}" for path in paths))
    assert cli_result.exit_code == 0
    for text in (cli_result.stdout, *(path.read_text() for path in paths)):
        assert "Suite change: Edited the expected value of 1 case: c0." in text


def test_added_cases_need_no_acceptance_and_no_request_is_repeated(monkeypatch, model):
    start_branch()
    Path("prompt.md").write_text(make_prompt(prefix="Please."))
    write_cases(12)
    cli_result = run_pull_request(monkeypatch, "--fresh")
    assert (cli_result.exit_code, cli_result.json["suite_change"]["added_cases"], len(model.calls)) == (
        0,
        ["c10", "c11"],
        24,
    )


def test_dry_run_counts_the_requests_of_the_earlier_suite(monkeypatch):
    start_branch()
    break_prompt()
    delete_broken_cases()
    assert run_pull_request(monkeypatch, "--dry-run").json["calls"] == 20


def test_renamed_column_cannot_be_applied_and_can_be_accepted(monkeypatch):
    start_branch()
    for path in ("cases.csv", "prompt.md"):
        edit_file(path, "question", "query")
    cli_result = run_pull_request(monkeypatch)
    assert "cannot be applied" in list_reasons(cli_result)[0]
    edit_config(gate={"accept_suite_change": assert_needs_acceptance(cli_result)["digest"]})
    assert run_pull_request(monkeypatch).exit_code == 0


@pytest.mark.parametrize(("invalid_text", "exit_code"), [("gaet: {}\n", 0), ("gate: [\n", 1)])
def test_pull_request_that_repairs_the_config(monkeypatch, invalid_text, exit_code):
    valid_text = Path("eval.yaml").read_text()
    Path("eval.yaml").write_text(valid_text + invalid_text)
    start_branch()
    Path("eval.yaml").write_text(valid_text)
    assert run_pull_request(monkeypatch).exit_code == exit_code
    break_prompt()
    delete_broken_cases()
    assert "eval.yaml at" in assert_needs_acceptance(run_pull_request(monkeypatch))["error"]


def test_git_reference_applies_its_suite():
    start_branch()
    break_prompt()
    delete_broken_cases()
    change = assert_needs_acceptance(run_cli("run", "--json", "--baseline", "git:main"))
    assert change["removed_cases"] == BROKEN_IDS


def test_pull_request_that_adds_the_eval_has_no_baseline(monkeypatch):
    run_git("init", "-b", "main")
    run_git("commit", "--allow-empty", "-m", "Start")
    run_git("checkout", "-b", "feature")
    report = run_pull_request(monkeypatch).json
    assert (report["passed"], report["comparisons"], report["suite_change"]) == (True, [], None)
