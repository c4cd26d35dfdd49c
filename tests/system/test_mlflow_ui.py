"""Our runs in MLflow's own UI. Set PROMPTEVAL_SCREENSHOTS to a directory to save screenshots there."""

import re

import pytest

from tests.support.browser import open_browser_page, save_screenshot
from tests.support.cli import run_cli
from tests.support.evals import make_prompt, write_eval
from tests.support.servers import MlflowServer


@pytest.mark.heavy
def test_ui_shows_the_runs_results_table_prompt_and_regressions(model, monkeypatch, tmp_path):
    write_eval(make_prompt(wrong_cases=range(7)), make_prompt(wrong_cases=[20, 21, 22]), case_count=24)
    with MlflowServer(tmp_path) as server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
        link = re.search(r"http://\S+", run_cli("run").stdout)[0]
        comparison = run_cli("compare", "v1", "v2", "--json").json
        experiment_url = link.partition("/evaluation-runs")[0]
        with open_browser_page(viewport={"width": 2200, "height": 900}) as page:
            page.set_default_timeout(90_000)

            def wait_for_texts(name, *texts):
                for text in texts:
                    page.get_by_text(text, exact=True).first.wait_for()
                save_screenshot(page, name)
                return page.inner_text("body")

            page.goto(f"{experiment_url}/evaluation-runs")
            wait_for_texts("runs", "v1", "v2", "0.875")
            page.goto(f"{experiment_url}/runs/{comparison['candidate']}/artifacts/results.json")
            wait_for_texts("table", "case_id", "exact/score", "c3")
            page.get_by_text("report.html", exact=True).click()
            page.frame_locator("iframe").get_by_text("c21").first.wait_for()
            page.goto(f"{experiment_url}/prompts/quiz?promptVersion=2")
            page.get_by_role("link", name="v2", exact=True).wait_for()
            wait_for_texts("prompt", "MLflow runs:")
            page.goto(link)
            page.get_by_text("Details", exact=True).first.click()
            header = re.search(r"passed\n.*?TRUE\n.*?%\n\S+\n(\d+)\n(\d+)\n", wait_for_texts("compare", "TRUE"), re.S)
    counts = len(comparison["improvements"]), len(comparison["regressions"])
    assert (int(header[1]), int(header[2])) == counts == (7, 3)
