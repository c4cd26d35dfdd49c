"""Notebook renderers are registered on import, so each function is tested in a process that imported nothing else."""

import subprocess
import sys

import pytest

from mlflow_prompteval import Case, evaluate

CASES = [Case({"question": "Why?", "output": "yes"}, "yes")]
EVAL_OPTIONS = {"model": "recorded:output", "name": "quiz"}


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (f"evaluate('{{{{ question }}}}', [{CASES[0]!r}], **{EVAL_OPTIONS})", "accuracy 100.0%"),
        ("load_run('latest', name='quiz')", "accuracy 100.0%"),
        ("compare('latest', 'latest', name='quiz')", "Accuracy went from 100.0% to 100.0%"),
    ],
    ids=["evaluate", "load_run", "compare"],
)
def test_return_value_renders_in_a_fresh_process(store, call, expected):
    evaluate("{{ question }}", CASES, **EVAL_OPTIONS)
    script = f"import mlflow_prompteval as api; Case = api.Case; print(api.{call}._repr_html_())"

    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)

    assert expected in process.stdout, process.stderr
