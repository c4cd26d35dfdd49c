"""Reading a commit leaves no trace, and failures of git are reported."""

import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.support.cli import CLI_EXECUTABLE, run_cli
from tests.support.evals import make_prompt, run_git, write_eval
from tests.support.pull_requests import (
    APP_TARGET,
    BROKEN_APP,
    WORKING_APP,
    commit_all,
    edit_config,
    list_accuracies,
    run_pull_request,
    start_branch,
)

pytestmark = pytest.mark.usefixtures("store", "model")
WAIT_TIMEOUT_SECONDS = 120


@pytest.fixture(autouse=True)
def temporary_directory(tmp_path_factory, monkeypatch):
    write_eval(make_prompt(), case_count=10)
    directory = tmp_path_factory.mktemp("temporary")
    monkeypatch.setenv("TMPDIR", str(directory))
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


def read_git_files():
    return {path: path.read_bytes() for path in Path(".git").rglob("*") if path.is_file()}


def wait_until(condition):
    deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_checkout_has_ignored_files_and_modifies_neither_the_work_tree_nor_git(write_file, temporary_directory):
    edit_config(models=APP_TARGET)
    write_file(".gitignore", ".env\n")
    write_file(".env", "a")
    write_file("app.py", f"assert open('.env').read() == 'a'\nopen('.env', 'a').write('b')\n{WORKING_APP}")
    commit_all()
    write_file("app.py", BROKEN_APP)
    os.utime("cases.csv", (0, 0))  # `git diff` would now refresh the index.
    git_files = read_git_files()
    assert list_accuracies(run_cli("run", "--json", "--no-confirm")) == {"HEAD": 1, "prompt": 0}
    assert (read_git_files() == git_files, Path(".env").read_text()) == (True, "a")
    assert list(temporary_directory.glob("prompteval-checkout-*")) == []
    assert list(Path(".prompteval").glob("checkpoints/*.jsonl")) == []


def test_touched_file_is_not_a_change(write_file):
    edit_config(models=APP_TARGET)
    write_file("app.py", WORKING_APP)
    commit_all()
    os.utime("app.py", (0, 0))
    assert run_cli("run", "--json").json["comparisons"] == []


def test_checkout_is_deleted_after_sigkill(write_file, temporary_directory):
    edit_config(models=APP_TARGET)
    write_file("app.py", "import time\nopen('started', 'w').close()\ntime.sleep(600)\n")
    commit_all()
    write_file("app.py", WORKING_APP)
    with subprocess.Popen([CLI_EXECUTABLE, "run"], start_new_session=True) as process:
        try:
            wait_until(lambda: any(temporary_directory.glob("prompteval-checkout-*/tree/*/started")))
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: not any(temporary_directory.glob("prompteval-checkout-*")))
    assert run_git("status", "--porcelain") == "M app.py"


def test_edited_prompt_needs_no_checkout(monkeypatch, write_file):
    start_branch()
    write_file("prompt.md", make_prompt(prefix="Please."))
    monkeypatch.setattr("mlflow_prompteval.workflows.baselines.revision.TemporaryCheckout", None)
    assert list_accuracies(run_pull_request(monkeypatch)) == {"merge-base": 1, "prompt": 1}


@pytest.mark.parametrize("variable", ["CI_MERGE_REQUEST_TARGET_BRANCH_SHA", "CI_MERGE_REQUEST_DIFF_BASE_SHA"])
def test_gitlab_needs_no_target_branch(monkeypatch, write_file, variable):
    start_branch()
    base_commit = run_git("rev-parse", "HEAD")
    write_file("prompt.md", make_prompt(wrong_cases=range(10)))
    commit_all()
    run_git("branch", "-D", "main")
    monkeypatch.setenv("CI_MERGE_REQUEST_TARGET_BRANCH_NAME", "main")
    cli_result = run_cli("run")
    assert (cli_result.exit_code, "GIT_DEPTH" in cli_result.stderr, "fetch-depth" in cli_result.stderr) == (
        2,
        True,
        False,
    )
    monkeypatch.setenv(variable, base_commit)
    assert list_accuracies(run_cli("run", "--json")) == {"merge-base": 1, "prompt": 0}


def test_repository_of_another_user_reports_the_error_of_git(monkeypatch):
    commit_all()
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    cli_result = run_cli("run")
    assert (cli_result.exit_code, "safe.directory" in cli_result.stderr) == (2, True)
    assert "dubious ownership" in run_cli("run", "--json", "--baseline", "none").json["notes"][0]
