"""Traces and sessions in MLflow's own UI."""

import json
import re
from pathlib import Path

import mlflow
import pytest

from tests.support.browser import open_browser_page, save_screenshot
from tests.support.cli import run_cli
from tests.support.evals import list_runs, list_traces, make_prompt, write_cases, write_eval
from tests.support.servers import MlflowServer
from tests.support.trajectories import RAG_APP_SOURCE, make_recording

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def server(tmp_path_factory, empty_database):
    directory = tmp_path_factory.mktemp("server")
    (directory / "server.db").write_bytes(empty_database)
    with MlflowServer(directory) as server:
        yield server


@pytest.fixture
def client(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    return mlflow.MlflowClient(server.url)


def open_view(page, url, screenshot_name, *expected_texts):
    page.goto("about:blank")
    page.goto(url)
    try:
        for text in expected_texts:
            page.get_by_text(text, exact=True).first.wait_for(timeout=60_000)
    finally:
        save_screenshot(page, screenshot_name)


def test_app_spans_are_nested_under_the_case_trace(server, client):
    Path("app.py").write_text(RAG_APP_SOURCE)
    write_eval("{{ question }}", name="rag", case_count=1, models={"target": "python:app.py:answer_question"})
    assert run_cli("run").exit_code == 0
    (run,) = list_runs(client, "rag")
    (trace,) = list_traces(client, run.info.run_id)
    assert trace.info.token_usage["total_tokens"] == 35

    with open_browser_page(viewport={"width": 1800, "height": 900}) as page:
        url = f"{server.url}/#/experiments/{run.info.experiment_id}/traces?selectedEvaluationId={trace.info.trace_id}"
        names = ["answer_question", "search_documents", "generate_answer"]
        open_view(page, url, "app-trace", *names)
        app, retriever, model = (page.get_by_text(name, exact=True).first.bounding_box()["x"] for name in names)
    assert app < retriever == model


def test_conversation_is_a_session_and_one_row_of_the_compare_view(server, client):
    write_eval("{{ question }}", name="chat", case_count=0, models={"target": ["recorded:old", "recorded:new"]})
    old, new = (lambda index: json.dumps(make_recording(f"a{index}"))), (lambda _: json.dumps(make_recording("a0")))
    write_cases(3, old=old, new=new)
    run_cli("run")
    baseline, candidate = list_runs(client, "chat")
    trace = next(trace for trace in list_traces(client, baseline.info.run_id) if trace.info.response_preview == "a1")
    experiment_url = f"{server.url}/#/experiments/{baseline.info.experiment_id}"

    with open_browser_page(viewport={"width": 1800, "height": 900}) as page:
        url = f"{experiment_url}/chat-sessions/{trace.info.trace_metadata['mlflow.trace.session']}"
        open_view(page, url, "session", "Where is my order?", "Which order is it?", "It is A1.", "a1")
        query = f"compare=true&compareRuns={candidate.info.run_id}"
        open_view(
            page, f"{experiment_url}/evaluation-runs/{baseline.info.run_id}/details?{query}", "overview", "Details"
        )
        page.get_by_text("Details", exact=True).first.click()
        page.get_by_text("TRUE", exact=True).first.wait_for()
        save_screenshot(page, "session-compare")
        assert re.search(r"passed\n.*?TRUE\n.*?%\n\S+\n(0\n)?2\n", page.inner_text("body"), re.S)


def test_run_description_links_to_its_rechecks(server, client, model):
    write_eval(make_prompt(), make_prompt(wrong_cases=[1]), case_count=4)
    run_cli("run")
    run = list_runs(client)[-1]
    rechecks = client.search_traces(
        locations=[run.info.experiment_id], filter_string=run.data.tags["prompteval.rechecks"]
    )
    link = re.search(r"rechecks\]\((.*?)\)", run.data.tags["mlflow.note.content"])[1]

    with open_browser_page(viewport={"width": 1800, "height": 900}) as page:
        open_view(page, f"{server.url}/{link}", "rechecks", "no idea")
        assert page.get_by_text("no idea", exact=True).count() == len(rechecks) > 1
