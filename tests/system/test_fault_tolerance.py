"""Real processes under signals, concurrent access and MLflow outages."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import mlflow
import pytest

from tests.support.cli import CLI_EXECUTABLE, run_cli
from tests.support.evals import list_runs, list_traces, make_prompt, respond_from_prompt, write_eval
from tests.support.fake_api import FakeResponse
from tests.support.servers import MlflowServer, find_free_port, run_postgres, wait_until

PROJECT_DIRECTORY = Path(__file__).parents[2]


def start_run_process(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([CLI_EXECUTABLE, "run", *arguments], start_new_session=True, **pipes)


def delay_last_five_cases(call):
    return FakeResponse("late", delay=600) if int(call.text.rpartition("q")[2]) >= 15 else respond_from_prompt(call)


@pytest.mark.parametrize(
    ("send_signal", "status"),
    [
        (lambda process: os.killpg(process.pid, signal.SIGINT), "KILLED"),
        (lambda process: process.terminate(), "KILLED"),
        (lambda process: process.kill(), "RUNNING"),
    ],
    ids=["ctrl-c", "sigterm", "kill-9"],
)
def test_rerun_resumes_an_interrupted_job(store, model, send_signal, status):
    write_eval(make_prompt(), case_count=20)
    model.responder = delay_last_five_cases
    process = start_run_process()
    wait_until(
        lambda: (
            len(model.calls) == 20
            and list_runs(store)
            and len(list_traces(store, list_runs(store)[0].info.run_id)) == 15
        )
    )
    send_signal(process)
    _, stderr = process.communicate(timeout=60)  # Also waits for the writer process to close the pipes.
    assert (process.returncode != 0, "Traceback" in stderr) == (True, False)
    assert [run.info.status for run in list_runs(store)] == [status]

    model.responder = respond_from_prompt
    assert run_cli("run").exit_code == 0
    (run,) = list_runs(store)
    assert (run.info.status, run.data.metrics["accuracy"], len(model.calls)) == ("FINISHED", 1, 25)
    assert [len(trace.info.assessments) for trace in list_traces(store, run.info.run_id)] == [3] * 20
    assert len(store.search_traces(locations=["1"], filter_string="prompt = 'quiz/1'")) == 20


def test_run_is_marked_killed_only_after_its_process_has_exited(store, model):
    write_eval(make_prompt(), case_count=20)
    model.responder = delay_last_five_cases
    process = start_run_process()
    wait_until(lambda: list_runs(store))
    run_cli("run", "--limit", 2)
    assert [run.info.status for run in list_runs(store)] == ["RUNNING", "FINISHED"]
    process.kill()
    process.communicate(timeout=60)
    run_cli("run", "--limit", 2)
    assert [run.info.status for run in list_runs(store)] == ["KILLED", "FINISHED"]


def test_four_processes_share_one_new_store(model, tmp_path):
    write_eval(make_prompt(), case_count=5)
    processes = [start_run_process("--json", "--repeats", str(index + 1)) for index in range(4)]
    outputs = [process.communicate(timeout=300) for process in processes]
    assert [process.returncode for process in processes] == [0] * 4, outputs
    assert all(json.loads(stdout)["passed"] for stdout, _ in outputs)
    assert len(model.calls) == 20  # Not 50: the processes share in-flight requests through the response cache.
    runs = list_runs(mlflow.MlflowClient(f"sqlite:///{tmp_path}/mlflow.db"))
    assert [(run.info.status, run.data.params["prompt_version"]) for run in runs] == [("FINISHED", "1")] * 4


@pytest.mark.parametrize("scheme", ["http", "postgresql"])
def test_unreachable_store_is_reported_before_any_model_call(model, monkeypatch, scheme):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"{scheme}://me:hunter2@127.0.0.1:{find_free_port()}")
    write_eval(make_prompt(), make_prompt(prefix="new"))
    process = start_run_process()
    _, stderr = process.communicate(timeout=120)
    assert (process.returncode, model.calls) == (3, [])
    assert stderr.startswith("Error: MLflow at") and "cannot be reached" in stderr
    assert "hunter2" not in stderr


def test_sigterm_does_not_wait_for_mlflow_to_respond(model, monkeypatch):
    class BlockingHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path != "/health":
                request_received.set()
                response_allowed.wait()
            self.send_response(200)
            self.end_headers()

    request_received, response_allowed = threading.Event(), threading.Event()
    write_eval(make_prompt())
    with ThreadingHTTPServer(("127.0.0.1", 0), BlockingHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.server_port}")
        process = start_run_process()
        try:
            assert request_received.wait(120)
            process.terminate()
            assert (process.communicate(timeout=60)[1].strip(), process.returncode) == ("", 130)
        finally:
            response_allowed.set()
            server.shutdown()


@pytest.mark.heavy
def test_unresponsive_server_times_out(model, monkeypatch):
    write_eval(make_prompt())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{listener.getsockname()[1]}")
        assert (run_cli("run").exit_code, model.calls) == (3, [])


@pytest.mark.heavy
def test_outage_of_a_postgresql_backed_server_loses_no_data(model, monkeypatch, tmp_path):
    write_eval(make_prompt(wrong_cases=range(9)), make_prompt(wrong_cases=[19]), case_count=20)
    with run_postgres() as database_uri, MlflowServer(tmp_path, database_uri) as server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
        client = mlflow.MlflowClient(server.url)
        model.latency = 0.3
        process = start_run_process("--concurrency", "1")
        wait_until(lambda: len(list_runs(client)) == 2 and list_traces(client, list_runs(client)[1].info.run_id))
        server.stop_process()
        _, stderr = process.communicate(timeout=120)
        assert (process.returncode, "Traceback" in stderr, len(model.calls)) == (3, False, 50)  # 40 and 10 rechecks

        server.start_process()
        cli_result = run_cli("run", "--json")
        assert (cli_result.exit_code, len(model.calls)) == (0, 50)
        for run in list_runs(client):
            assert (run.info.status, run.info.artifact_uri.partition(":")[0]) == ("FINISHED", "mlflow-artifacts")
            assert [len(trace.info.assessments) for trace in list_traces(client, run.info.run_id)] == [3] * 20
        assert len(list_runs(client)) == 2
        assert len(client.search_traces(locations=["1"], filter_string="prompt = 'quiz/2'")) == 25  # 5 are rechecks
        assert run_cli("compare", "v1", "v2", "--json").json == cli_result.json["comparisons"][0]

        monkeypatch.setenv("MLFLOW_TRACKING_URI", database_uri + "_mistyped")
        assert run_cli("run").stderr.count("does not exist") == 1

        monkeypatch.setenv("MLFLOW_TRACKING_URI", database_uri)
        write_eval(make_prompt(), name="direct")
        assert len(list_traces(client, run_cli("run", "--json").json["runs"][0]["run_id"])) == 30


def test_mlflow_run_nests_the_prompt_runs(store, model, monkeypatch, tmp_path):
    write_eval(make_prompt(), make_prompt(prefix="new"), case_count=2)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    command = ["mlflow", "run", PROJECT_DIRECTORY, "--env-manager", "local", "--experiment-name", "quiz"]
    subprocess.run([*command, "-P", f"config={tmp_path}", "-P", "repeats=2"], check=True)
    parent, *children = list_runs(store)
    assert [(run.data.tags["mlflow.parentRunId"], run.data.params["repeats"]) for run in children] == [
        (parent.info.run_id, "2")
    ] * 2
    assert parent.info.status == "FINISHED"
