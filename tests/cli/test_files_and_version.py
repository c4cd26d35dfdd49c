from importlib.metadata import version
from pathlib import Path

import pytest

from tests.support.cli import run_cli
from tests.support.evals import make_prompt, write_eval

OTHER_FILES = {
    "README.md": "## Install\n",
    "index.html": "<!doctype html><body>prompteval</body>",
    "junit.xml": '<?xml version="1.0"?>\n<testsuites name="pytest"/>',
    "package.json": '{"name": "app"}',
    "requirements.txt": "mlflow\n",
}


def test_version_option():
    cli_result = run_cli("--version")
    assert (cli_result.exit_code, cli_result.stdout) == (0, f"prompteval {version('mlflow-prompteval')}\n")


def test_config_is_discovered_under_evals(model, monkeypatch, tmp_path):
    Path("evals").mkdir()
    monkeypatch.chdir("evals")
    write_eval(make_prompt(), case_count=2)
    monkeypatch.chdir(tmp_path)
    assert run_cli("run", "--dry-run").exit_code == 0


@pytest.mark.parametrize("file_name", OTHER_FILES)
def test_report_does_not_replace_another_file(model, file_name):
    write_eval(make_prompt(), case_count=2)
    Path(file_name).write_text(OTHER_FILES[file_name])
    commands = [["run", "--report"], *([["history", "--chart"]] if file_name.endswith(".html") else [])]
    for command in commands:
        cli_result = run_cli(*command, file_name)
        assert (cli_result.exit_code, "not an earlier report" in cli_result.stderr, model.calls) == (2, True, [])
    assert Path(file_name).read_text() == OTHER_FILES[file_name]


@pytest.mark.parametrize("prompt_count", [1, 3])
def test_report_replaces_an_earlier_report(model, store, prompt_count):
    write_eval(*(make_prompt(prefix=index) for index in range(prompt_count)), case_count=2)
    options = [f"--report=report{Path(file_name).suffix}" for file_name in OTHER_FILES]
    for extra_options in ([], ["--no-traces"], []):
        assert run_cli("run", *options, *extra_options).exit_code == 0
        assert run_cli("history", "--chart", "chart.html").exit_code == 0
