"""A git repository whose main branch has a passing eval, and the edits that a pull request makes to it."""

import re
from pathlib import Path

import yaml

from .cli import run_cli
from .evals import run_git

APP_TARGET = {"target": "python:app.py:answer"}
WORKING_APP = "def answer(question):\n    return 'a' + question[1:]\n"
BROKEN_APP = "def answer(question):\n    return 'no idea'\n"


def commit_all():
    """Commit every file except those that a run writes."""
    if not Path(".git").exists():
        run_git("init", "-b", "main")
        with Path(".git/info/exclude").open("a") as file:
            file.write("mlflow.db*\nmlruns\n.prompteval\n__pycache__\nreport.*\n")
    run_git("add", "--all")
    run_git("commit", "--allow-empty", "-m", "Edit the eval")
    return run_git("rev-parse", "HEAD")


def start_branch():
    commit_all()
    run_git("checkout", "-b", "feature")


def run_pull_request(monkeypatch, *arguments):
    commit_all()
    monkeypatch.setenv("GITHUB_BASE_REF", "main")
    return run_cli("run", "--json", *arguments)


def edit_config(**values):
    """Replace top-level keys of eval.yaml. None removes a key."""
    config = yaml.safe_load(Path("eval.yaml").read_text()) | values
    config = {key: value for key, value in config.items() if value is not None}
    Path("eval.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


def edit_file(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, Path(path).read_text(), flags=re.MULTILINE)
    assert count
    Path(path).write_text(text)


def list_reasons(cli_result):
    gates = [*cli_result.json["comparisons"], *cli_result.json["runs"]]
    return [reason for gate in gates for reason in gate.get("reasons", ())]


def list_accuracies(cli_result):
    return {run["label"]: round(run["metrics"].get("accuracy", 0), 2) for run in cli_result.json["runs"]}
