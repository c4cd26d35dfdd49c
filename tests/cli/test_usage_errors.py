"""A usage error is raised before any model call, and its message names the file, the key and the fix."""

import json
import os
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest

from mlflow_prompteval.workflows.starter import build_config_schema
from tests.support.cli import CLI_EXECUTABLE, run_cli
from tests.support.evals import make_prompt, write_eval


@pytest.mark.parametrize(
    ("text", "config", "expected_fragments"),
    [
        (make_prompt(), {"grader": ["exact"]}, ["eval.yaml", "'grader'", "'graders'"]),
        (make_prompt(), {"gate": {"margn": 0.1}}, ["eval.yaml: gate", "'margin'"]),
        (make_prompt(), {"gate": {"min": {"acuracy": 0.9}}}, ["eval.yaml: gate.min", "acuracy", "'accuracy'"]),
        (make_prompt(), {"gate": {"strict": True}, "case_count": 5}, ["strict"]),
        (make_prompt(), {"graders": ["exat"]}, ["eval.yaml", "'exact'"]),
        (make_prompt(), {"name": "my eval"}, ["name", "'my-eval'"]),
        (make_prompt(), {"dataset": "missing.csv"}, ["missing.csv"]),
        (make_prompt(), {"models": {"target": "gpt-5"}}, ["gpt-5", "openai:"]),
        (make_prompt(), {"models": {"target": "recorded:questoin"}}, ["'question'"]),
        (make_prompt(), {"slices": ["topic"]}, ["eval.yaml: slices", "topic"]),
        (make_prompt(), {"prompts": {"a": "prompt.md"}}, ["not both"]),
        ("Answer {question}", {}, ["prompt.md", "{question}", "{{ question }}"]),
        ("Answer {{ question }", {}, ["prompt.md", "Write {{ question }}"]),
        ('{"a": {question}}', {}, ["prompt.md", "Write {{ question }}"]),
        ("Answer {{ questin }}", {}, ["prompt.md", "'question'"]),
        ("{{ question }} is {{ expected }}", {}, ["prompt.md", "expected value"]),
        ("{{ question | upper }}", {}, ["prompt.md", "template code"]),
        ("", {}, ["prompt.md", "empty"]),
    ],
)
def test_invalid_config_or_prompt_is_rejected_with_a_fix(model, tmp_path, text, config, expected_fragments):
    write_eval(text, **config)
    cli_result = run_cli("run")
    assert (cli_result.exit_code, cli_result.stdout, model.calls) == (2, "", [])
    assert all(fragment in cli_result.stderr for fragment in expected_fragments), cli_result.stderr
    assert "Traceback" not in cli_result.stderr
    assert not (tmp_path / "mlflow.db").exists()


@pytest.mark.parametrize(
    ("mlflow", "expected_fragment"),
    [
        ("http://me:hunter2@127.0.0.1", "'http://me:***@127.0.0.1'"),
        ({"tracking_uri": "me:hunter2@127.0.0.1"}, "me:***@127.0.0.1"),
        ({"tracking_uri": "postgresql://me@team:hunter2@127.0.0.1:port/db"}, "//me@team:***@127.0.0.1:port"),
        ({"tracking_uri": "postgresql://me:hunter2/x@127.0.0.1/db"}, "percent-encode"),
    ],
)
def test_error_for_an_invalid_tracking_uri_masks_the_password(monkeypatch, mlflow, expected_fragment):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    write_eval(make_prompt(), mlflow=mlflow)
    cli_result = run_cli("history")
    assert (cli_result.exit_code, expected_fragment in cli_result.stderr, "hunter2" in cli_result.stderr) == (
        2,
        True,
        False,
    ), cli_result.stderr


def test_missing_config_suggests_init():
    cli_result = run_cli("run")
    assert (cli_result.exit_code, "prompteval init" in cli_result.stderr) == (2, True)


@pytest.mark.parametrize("arguments", [["--help"], ["run"]])
def test_help_and_config_errors_import_no_heavy_module(arguments):
    Path("eval.yaml").write_text("nam: quiz")
    command = [sys.executable, "-X", "importtime", "-m", "mlflow_prompteval", *arguments]
    import_log = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    imported_modules = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    assert "typer" in imported_modules
    assert not imported_modules & {"mlflow", "anthropic", "pandas", "scipy", "numpy"}


def test_the_shipped_schema_is_current():
    shipped = (files("mlflow_prompteval") / "starter" / "eval.schema.json").read_text()
    assert json.loads(shipped) == json.loads(json.dumps(build_config_schema())), "run: make schema"


def test_report_never_overwrites_the_prompt(model):
    write_eval(make_prompt())
    assert run_cli("run", "--report", "prompt.md").exit_code == 2
    assert (Path("prompt.md").read_text().strip(), model.calls) == (make_prompt().strip(), [])


def test_empty_config_is_reported_as_empty():
    Path("eval.yaml").write_text("# to do\n")
    assert "eval.yaml: is empty" in run_cli("run").stderr


def test_report_escapes_characters_that_stdout_cannot_encode(model):
    model.responder = lambda call: "naïve"
    write_eval(make_prompt(), case_count=2)
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    cli_result = subprocess.run([CLI_EXECUTABLE, "run"], capture_output=True, text=True, env=environment, check=True)
    assert r"na\xefve" in cli_result.stdout


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_closed_pipe_does_not_change_the_exit_code(model, options):
    write_eval(make_prompt(), case_count=2)
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    assert (
        subprocess.run([CLI_EXECUTABLE, "run", *options], stdout=write_fd, stderr=write_fd, check=False).returncode == 0
    )
    os.close(write_fd)


def test_init_rejects_a_path_that_is_a_file():
    Path("notes").write_text("mine")
    cli_result = run_cli("init", "notes")
    assert (cli_result.exit_code, "notes: cannot create the directory" in cli_result.stderr) == (2, True)


def test_error_for_an_empty_dataset_names_its_file():
    write_eval(make_prompt(), case_count=0)
    Path("cases.csv").write_text("question,expected\n")
    assert "cases.csv has no cases" in run_cli("run").stderr


def test_missing_expected_column_lists_the_candidate_columns():
    write_eval(make_prompt(), case_count=0)
    Path("cases.csv").write_text("question,category\nq1,a1\n")
    assert "(question, category) holds the expected values" in run_cli("run").stderr
