"""History, links and long values on PostgreSQL, which enforces the widths of MLflow's columns."""

import re
from pathlib import Path

import mlflow
import pytest

import mlflow_prompteval as pe
from tests.support.browser import open_browser_page
from tests.support.cli import run_cli
from tests.support.evals import commit_eval, list_runs, list_traces, make_prompt, write_eval
from tests.support.servers import MlflowServer, run_postgres

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("model")]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with run_postgres() as database_uri, MlflowServer(tmp_path_factory.mktemp("server"), database_uri) as server:
        yield server


@pytest.mark.parametrize("uri_attribute", ["url", "database_uri"])
@pytest.mark.parametrize("name_length", [60, 250])
def test_long_values_fit_their_columns(server, monkeypatch, uri_attribute, name_length):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := getattr(server, uri_attribute))
    name, label = uri_attribute.ljust(name_length, "n"), "l" * 300
    cases = [{"id": "c" * 9000, "question": "q1", "expected": "a1"}]
    judge_path = Path("j" * 240, "judge.py")
    judge_path.parent.mkdir()
    judge_path.write_text('def grade(prompt):\n    return {"reason": "", "passed": True}\n')
    options = {"graders": {"type": "judge", "criteria": "Right."}, "judge": f"python:{judge_path}:grade"}

    result = pe.evaluate(make_prompt(), cases, name=name, label=label, **options)

    assert (result.accuracy, pe.load_run(label, name=name).outcomes) == (1, result.outcomes)
    (trace,) = list_traces(mlflow.MlflowClient(uri), result.run_id)
    assert (len(trace.info.assessments), name in trace.info.tags["mlflow.linkedPrompts"]) == (3, True)


def test_each_version_has_one_named_run_and_the_link_opens_its_cases(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    client = mlflow.MlflowClient(server.url)
    write_eval(make_prompt(), case_count=4)
    links = []
    for wrong_cases in ([0, 1, 2], [0, 3], [3]):
        Path("prompt.md").write_text(make_prompt(wrong_cases))
        links.append(re.search(r"http://\S+", run_cli("run", "--no-confirm").stdout)[0])
        commit_eval()
    names, runs = ["prompt #1", "prompt #2", "prompt #3"], list_runs(client)
    assert list(pe.history()["name"]) == [run.info.run_name for run in runs] == names
    assert [pe.load_run(name).accuracy for name in names] == [0.25, 0.5, 0.75]
    assert pe.load_run("HEAD").run_id == pe.load_run("2").run_id == runs[1].info.run_id
    assert run_cli("history", "--case", "c3").stdout.startswith("Case c3 broke in prompt #2")

    with open_browser_page(viewport={"width": 2200, "height": 900}) as page:
        page.set_default_timeout(90_000)
        page.goto(f"{links[0].partition('/evaluation-runs')[0]}/evaluation-runs")
        for name in names:
            page.get_by_text(name, exact=True).first.wait_for()
        for link in (links[0], links[-1]):
            page.goto("about:blank")
            page.goto(link)
            page.get_by_text(re.compile(r"\bq3\b")).first.wait_for()

    client.delete_prompt_version("quiz", 3)
    run_cli("run", "--no-confirm")
    assert client.get_prompt_version("quiz", pe.promote("latest", force=True)).template == make_prompt([3])
    assert len(pe.history()) == 3
