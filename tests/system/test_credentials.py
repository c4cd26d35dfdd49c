"""No credential in an error reaches a file or the terminal."""

from pathlib import Path

import pytest

import mlflow_prompteval as pe
from mlflow_prompteval.core import mask_credentials
from tests.support.cli import run_cli
from tests.support.evals import make_prompt, write_eval

SECRET = "plain-value/with+symbols-0123456789"
APP = """
import os
import mlflow

@mlflow.trace(span_type="TOOL")
def call_service():
    raise RuntimeError(f"rejected {os.environ['SERVICE_API_KEY']}")

def answer(question):
    try:
        call_service()
    except RuntimeError:
        if question == "q0":
            raise
    return "a1"

def check(output):
    raise ValueError(os.environ["SERVICE_API_KEY"])

def explain(output):
    from mlflow_prompteval import Grade
    return Grade(False, reason=f"lookup failed: {os.environ['SERVICE_API_KEY']}")
"""


@pytest.fixture(autouse=True)
def set_secret(monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", SECRET)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"bad key {SECRET}.", "bad key ***."),
        ("?k=plain-value%2Fwith%2Bsymbols-0123456789", "?k=***"),
        ("key sk-ant-api03-Ab1Cd2Ef3Gh4Ij5Kl6 is invalid", "key *** is invalid"),
        ("postgresql://app:p@ss/1@localhost:5432/db is down", "postgresql://app:***@localhost:5432/db is down"),
        ("{'Authorization': 'Bearer abc'}", "{'Authorization': 'Bearer ***'}"),
        ("authorization: Basic dXNlcjpwYXNz", "authorization: Basic ***"),
        ('{"x-api-key": "a1b2c3d4e5"}', '{"x-api-key": "***"}'),
        ("host=db password=letmein user=app", "host=db password=*** user=app"),
    ],
)
def test_credentials_are_masked(text, expected):
    assert mask_credentials(text) == str(pe.UsageError(text)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Contact:ann@example.com, or the bearer of bad news",
        "max_tokens=100000000; token: expired",
        "http://localhost:5000/users/@ann",
        "task-specific-instructions-are-missing",
    ],
)
def test_ordinary_text_is_unchanged(text):
    assert mask_credentials(text) == text


def test_errors_of_targets_graders_and_spans_are_masked_everywhere(store, tmp_path):
    Path("app.py").write_text(APP)
    graders = ["python:app.py:check", "python:app.py:explain"]
    write_eval(make_prompt(), case_count=2, models={"target": "python:app.py:answer"}, graders=graders)

    cli_result = run_cli("run", *(f"--report=report.{suffix}" for suffix in ("html", "md", "xml", "json", "txt")))

    assert "rejected ***" in cli_result.stdout and SECRET not in cli_result.stdout + cli_result.stderr
    assert b"rejected ***" in Path("mlflow.db").read_bytes()
    assert [path for path in tmp_path.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()] == []


def test_traceback_of_an_unexpected_error_is_masked(monkeypatch):
    def raise_error(*_):
        raise KeyError(SECRET)

    monkeypatch.setattr("mlflow_prompteval.workflows.project.find_config", raise_error)
    assert run_cli("run").stderr.endswith("KeyError: '***'\n")
