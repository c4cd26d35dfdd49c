"""Stores that cannot hold a job are reported before any model request, and links point to the right UI."""

import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import mlflow
import pytest

import mlflow_prompteval as pe
from mlflow_prompteval.tracking import internals
from mlflow_prompteval.workflows.project import Project
from tests.support.cli import run_cli
from tests.support.evals import make_prompt, write_eval

HTML_PAGE = "<!doctype html>\n<html lang=en>\n<title>Not Found</title>"


@pytest.fixture(autouse=True)
def write_small_eval():
    write_eval(make_prompt(), case_count=2)


@contextmanager
def serve_responses(get_response):
    """Yield the URL of a server that answers each request with `get_response(path)`, a status and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = get_response(self.path)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("uri", ["databricks", "databricks://profile", "databricks-uc"])
def test_databricks_is_refused(model, monkeypatch, uri):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    for arguments in (["run", "--dry-run"], ["history"]):
        cli_result = run_cli(*arguments)
        assert (cli_result.exit_code, "Databricks is not supported" in cli_result.stderr, model.calls) == (2, True, [])


@pytest.mark.parametrize("status", [404, 200])
@pytest.mark.parametrize("command", ["run", "history"])
def test_wrong_path_is_reported_without_the_page(model, monkeypatch, command, status):
    with serve_responses(lambda _: (status, HTML_PAGE)) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"{url}/wrong")
        cli_result = run_cli(command)
    assert (cli_result.exit_code, "<" in cli_result.stderr, model.calls) == (2, False, [])
    assert "Check the host and path" in cli_result.stderr


def test_blocked_version_endpoint_is_reported_before_any_model_call(model, monkeypatch):
    with serve_responses(lambda path: (403, HTML_PAGE) if path == "/version" else (200, "{}")) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        cli_result = run_cli("run", "--baseline", "none")
    assert (cli_result.exit_code, "/version endpoint returned HTTP 403" in cli_result.stderr) == (3, True)
    assert model.calls == []


def test_slow_version_endpoint_does_not_prevent_logging_spans():
    def get_response(path):
        time.sleep(3.2 if path == "/version" else 0)  # MLflow's own timeout is 3 s.
        return 200, mlflow.__version__

    with serve_responses(get_response) as url:
        client = mlflow.MlflowClient(url)
        internals.load_server_version(client)
        store = internals.get_tracking_store(client)
        assert str(store._get_server_version(store.get_host_creds())) == mlflow.__version__


def test_registered_model_with_the_evals_name_is_reported_before_any_model_call(store, model):
    store.create_registered_model("quiz")
    cli_result = run_cli("run", "--baseline", "none")
    assert (cli_result.exit_code, "registered model named 'quiz'" in cli_result.stderr, model.calls) == (2, True, [])


@pytest.mark.parametrize("setting", ["tools", "output_schema"])
def test_prompt_with_oversized_settings_runs_unregistered(store, setting):
    schema = {"type": "object", "description": "x" * 100_001}
    value = [{"name": "search", "input_schema": schema}] if setting == "tools" else schema
    prompt = {"messages": [{"role": "user", "content": "{{ q }}"}], setting: value}
    result = pe.evaluate(prompt, [{"q": "?", "expected": "a", "output": "a"}], model="recorded:output")
    assert (result.accuracy, "prompt_version" in store.get_run(result.run_id).data.params) == (1, False)


def test_link_has_the_port_and_workspace_of_the_environment(monkeypatch):
    monkeypatch.setenv("MLFLOW_PORT", "5050")
    monkeypatch.setenv("MLFLOW_WORKSPACE", "team a")
    link = Project.from_config().destination.build_run_url("1", "b", "a")
    assert link.startswith("http://127.0.0.1:5050/#/") and link.endswith("&workspace=team+a")
