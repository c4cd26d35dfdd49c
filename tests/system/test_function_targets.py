"""`python:` targets through the command line: crashes, interruptions and apps that use MLflow themselves."""

import os
import signal
import subprocess
from pathlib import Path

import mlflow
import pytest

from tests.support.cli import CLI_EXECUTABLE, run_cli
from tests.support.evals import list_runs, list_traces, write_eval
from tests.support.servers import wait_until

RESUMABLE_APP = """
import ctypes, importlib, os
from pathlib import Path
from mlflow_prompteval.core import ModelResponse

def answer(question):
    importlib.import_module("plug" + "in")
    if question == "q3" and Path("hang").exists():
        Path("worker.pid").write_text(str(os.getpid()))
        ctypes.PyDLL(None).sleep(600)  # holds the GIL
    with open("calls.log", "a") as log:
        log.write(question + " ")
    return ModelResponse(question.replace("q", "a"), cost_usd=1)
"""


@pytest.fixture
def write_app(write_file):
    def write_app(source, **config):
        write_file("app.py", source)
        write_file("plugin.py", "")
        write_eval("{{ question }}", case_count=5, models={"target": "python:app.py:answer"}, **config)

    return write_app


def run_and_list_calls(*arguments):
    Path("calls.log").write_text("")
    run_cli("run", "--baseline", "none", "--no-traces", "--no-confirm", "--concurrency", 1, *arguments)
    return Path("calls.log").read_text().split()


def is_running(process_id):
    state = subprocess.run(["ps", "-o", "stat=", "-p", process_id], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def test_exit_and_hang_are_reported_as_case_errors(store, write_app):
    source = """
import os, time
def answer(question):
    if question == "q1":
        os._exit(0)
    if question == "q3":
        time.sleep(600)
    return question.replace("q", "a")
"""
    write_app(source, timeout_seconds=1)

    result = run_cli("run", "--concurrency", 1)

    assert result.exit_code == 3
    assert "ended its process" in result.stdout and "timed out after 1 s" in result.stdout
    assert "Case c3 is still running" in result.stderr
    metrics = list_runs(store)[0].data.metrics
    assert (metrics["errors"], metrics["accuracy"]) == (2, 0.6)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill-9"])
def test_worker_dies_with_its_parent_and_the_rerun_resumes(store, write_app, signal_number):
    write_app(RESUMABLE_APP)
    Path("hang").touch()
    with subprocess.Popen([CLI_EXECUTABLE, "run", "--concurrency", "1"], stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: Path("worker.pid").exists() and Path("worker.pid").read_text())
        os.kill(process.pid, signal_number)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    wait_until(lambda: not is_running(Path("worker.pid").read_text()))
    Path("hang").unlink()

    assert run_cli("run", "--dry-run", "--json").json["calls"] == 2
    assert run_and_list_calls() == ["q3", "q4"]
    assert len(run_and_list_calls()) == 5  # a finished run's outputs are not reused


@pytest.mark.parametrize(
    ("edited_file", "arguments", "expected_call_count"),
    [("notes.txt", [], 3), ("app.py", [], 5), ("plugin.py", [], 5), ("notes.txt", ["--fresh"], 5)],
)
def test_run_that_the_budget_stopped_resumes_while_the_code_is_unchanged(
    store, write_app, edited_file, arguments, expected_call_count
):
    write_app(RESUMABLE_APP)
    assert run_and_list_calls("--budget", 2) == ["q0", "q1"]
    with Path(edited_file).open("a") as file:
        file.write("# edited\n")

    assert len(run_and_list_calls(*arguments)) == expected_call_count


def test_traced_app_with_its_own_experiment_writes_only_to_the_evals_new_store(write_app, tmp_path):
    source = """
import mlflow
mlflow.set_experiment("prod")

@mlflow.trace
def answer(question):
    mlflow.update_current_trace(tags={"environment": "prod"})
    return question.replace("q", "a")

answer("warm-up")
"""
    write_app(source)

    subprocess.run([CLI_EXECUTABLE, "run"], check=True, capture_output=True)

    client = mlflow.MlflowClient(f"sqlite:///{tmp_path / 'mlflow.db'}")
    (run,) = list_runs(client)
    assert run.data.metrics["accuracy"] == 1
    assert {experiment.name for experiment in client.search_experiments()} == {"Default", "quiz"}
    assert not client.search_traces(locations=["0"])
    assert (
        len(list_traces(client, run.info.run_id)) == len(client.search_traces(locations=[run.info.experiment_id])) == 5
    )
