"""Data that the released code writes opens whole in this code."""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from mlflow_prompteval import compare, history, load_run, run
from tests.support.evals import commit_eval, make_prompt, write_eval

RELEASED_COMMIT = "ee23987"
RELEASED_PROGRAM = """
import json, pathlib, mlflow_prompteval
assert pathlib.Path(mlflow_prompteval.__file__).parents[1].name == "released"
report = mlflow_prompteval.run()
runs = [{"run_id": run.run_id, "rows": run.rows(), "metrics": dict(run.metrics)} for run in report.runs]
print(json.dumps({"runs": runs, "regressions": report.comparisons[0].regressions}))
"""
VERDICTS = {"score": 8, "passed": True, "winner": "tie", "reason": "Acceptable."}


@pytest.fixture
def released_package(tmp_path):
    command = ["git", "archive", RELEASED_COMMIT, "mlflow_prompteval"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout does not have the released commit {RELEASED_COMMIT}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path / "released")
    return tmp_path / "released"


def test_released_runs_load_whole_and_their_responses_are_not_requested_again(released_package, model, store):
    answer_question = model.responder
    model.responder = lambda call: (
        {name: VERDICTS[name] for name in call.schema["properties"]} if call.schema else answer_question(call)
    )
    judges = [{"type": name, "criteria": "Answers the question."} for name in ("rubric", "judge", "pairwise")]
    Path("checks.py").write_text("def is_short(output):\n    return len(output) < 20\n")
    write_eval(make_prompt(), make_prompt([3]), case_count=8, graders=["exact", "python:checks.py:is_short", *judges])
    environment = os.environ | {"PYTHONPATH": str(released_package)}
    released = json.loads(subprocess.check_output([sys.executable, "-c", RELEASED_PROGRAM], env=environment))
    request_count = len(model.calls)
    baseline_id, candidate_id = (stored["run_id"] for stored in released["runs"])

    for stored in released["runs"]:
        loaded = load_run(stored["run_id"])
        assert loaded.to_pandas().to_dict("records") == stored["rows"]
        assert loaded.metrics == stored["metrics"]
    assert list(history("quiz")["run_id"]) == [baseline_id, candidate_id]
    assert compare(baseline_id, candidate_id).regressions == released["regressions"] == ["c3"]

    new_candidate = run(confirm=False).runs[-1]
    assert len(model.calls) == request_count
    assert compare(baseline_id, new_candidate).regressions == ["c3"]
    assert compare(candidate_id, new_candidate).change == 0


SAWTOOTH_PROGRAM = """
import pathlib, subprocess, sys, mlflow, mlflow_prompteval
for prompt in sys.argv[1:]:
    pathlib.Path("prompt.md").write_text(prompt)
    mlflow_prompteval.run(confirm=False)
    subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-qam", "Edit"], check=True)
"""


def test_baselines_that_the_release_logged_again_are_listed_once(released_package, model, store):
    prompts = [make_prompt(wrong_cases) for wrong_cases in ([0, 1, 2], [0, 3], [3])]
    write_eval(prompts[0], case_count=4)
    commit_eval()
    environment = os.environ | {"PYTHONPATH": str(released_package)}
    subprocess.run([sys.executable, "-c", SAWTOOTH_PROGRAM, *prompts[1:]], env=environment, check=True)

    assert list(history(include_reruns=True)["accuracy"]) == [0.25, 0.5, 0.5, 0.75]
    runs = history()
    assert list(runs["accuracy"]) == [0.25, 0.5, 0.75]
    assert [load_run(name).run_id for name in runs["name"]] == list(runs["run_id"])
    assert load_run("2").run_id == runs["run_id"][1]
    assert [result.run_id for result in run(confirm=False).runs] == list(runs["run_id"][1:])
