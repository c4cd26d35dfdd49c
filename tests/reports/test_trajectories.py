import json
from dataclasses import replace
from html import escape
from pathlib import Path

import pytest

from mlflow_prompteval.comparison import check_gate_config, check_run
from mlflow_prompteval.config.eval_config import GateConfig
from mlflow_prompteval.core import Case, CaseResult, Grade, Message, Trajectory
from mlflow_prompteval.reports.terminal import render_plain_text
from tests.support.browser import open_browser_page, save_screenshot
from tests.support.reports import EXACT, make_report, make_result, make_run, normalize_whitespace
from tests.support.trajectories import make_response, make_retrieval, make_tool_loop, make_tool_steps

CASE = Case({"question": "Has it shipped?"}, "yes", "order")


def make_trajectory_report(*trajectories):
    """The first trajectory passes, and the second fails."""
    return make_report(
        *(
            make_result(f"v{index + 1}", [CaseResult(CASE, 0, trajectory, {"exact": Grade(not index)})])
            for index, trajectory in enumerate(trajectories)
        )
    )


def make_trajectory(*steps, answer):
    return Trajectory.from_steps([*steps, make_response(answer)])


@pytest.mark.parametrize(
    ("old_steps", "new_steps", "expected"),
    [
        ([make_retrieval("a", "b")], [make_retrieval("b", "a")], (1, "retrieval", True)),
        ([make_retrieval("a")], [make_retrieval("a", query="other")], (2, "generation", False)),
        ([make_retrieval("a")], [], (1, "retrieval", True)),
        ([make_response("x"), make_retrieval("a")], [make_response("y"), make_retrieval("b")], (1, "generation", True)),
        (make_tool_steps("A1"), make_tool_steps("B2"), (1, "generation", None)),
        (make_tool_steps(), make_tool_steps(is_error=True), (2, "tool", None)),
        (make_tool_steps(text="Checking."), make_tool_steps(text="One moment."), (3, "generation", None)),
        ([Message("user", "Hi")], [Message("user", "Hello")], (1, "user", None)),
    ],
)
def test_first_difference(old_steps, new_steps, expected):
    report = make_trajectory_report(make_trajectory(*old_steps, answer="yes"), make_trajectory(*new_steps, answer="no"))
    divergence = report.to_dict()["comparisons"][0]["divergences"]["order"]
    assert (divergence["step"], divergence["stage"], divergence["retrieval_changed"]) == expected


def test_text_beside_a_tool_call_counts_if_nothing_else_differs():
    (comparison,) = make_trajectory_report(make_tool_loop(text="a"), make_tool_loop(text="b")).comparisons
    assert comparison.divergences["order"].step_number == 1


def test_output_that_an_app_changed_after_its_last_step():
    trajectory = make_tool_loop()
    (comparison,) = make_trajectory_report(trajectory, replace(trajectory, response=make_response("no"))).comparisons
    divergence = comparison.divergences["order"]
    assert (divergence.step_number, divergence.baseline, divergence.candidate.text) == (4, None, "no")


def test_equal_trajectories_have_no_divergence():
    assert make_trajectory_report(make_tool_loop(), make_tool_loop()).comparisons[0].divergences == {}


def test_single_calls_show_no_steps():
    assert "step" not in render_plain_text(make_report(make_run("v1", "++"), make_run("v2", "+-")).document)


@pytest.mark.parametrize("suffix", [".txt", ".md", ".xml", ".html", ".json", "notebook"])
def test_every_format_shows_the_first_difference_as_text(suffix):
    report = make_trajectory_report(make_tool_loop(), make_tool_loop("no", result="<b>lost\x1b", is_error=True))
    if suffix == "notebook":
        text = report.comparisons[0]._repr_html_()
    else:
        report.save(f"report{suffix}")
        text = Path(f"report{suffix}").read_text()

    assert "tool result: shipped" in text and "\x1b" not in text
    expected_markup = {".xml": escape("<b>"), "notebook": escape("<b>"), ".html": r"\u003cb\u003e"}.get(suffix, "<b>")
    assert f"tool error: {expected_markup}lost" in text
    if suffix == ".json":
        assert json.loads(text)["comparisons"][0]["divergences"]["order"]["step"] == 2
    else:
        assert "first difference: a tool result changed" in text


def test_steps_tool_errors_and_limits_are_compared_and_marked():
    steps = make_tool_steps(is_error=True) * 2
    report = make_trajectory_report(make_tool_loop(), Trajectory.from_steps(steps, "max_steps"))
    text = normalize_whitespace(render_plain_text(report.document))
    assert "steps 3 4 +33% tool errors 0 2 reached a limit 0 1" in text
    assert "1 trajectory reached max_steps" in text and "(reached max_steps)" in text
    assert "What changed first: a tool result in 1 regression." in text


@pytest.mark.parametrize(
    ("name", "value"), [("steps", 3), ("steps_mean", 3), ("tool_errors", 1), ("limit_reached", 1), ("cost_usd", 0.5)]
)
def test_gate_limits_trajectory_metrics(name, value):
    trajectory = make_tool_loop(is_error=True, limit_reached="max_steps")
    result = make_result("v1", [CaseResult(CASE, 0, trajectory, {"exact": Grade(True)})])
    check_gate_config(GateConfig(max={name: value}), [EXACT], [CASE], 1)
    assert check_run(result, GateConfig(max={name: value})).passed
    assert not check_run(result, GateConfig(max={name: value - 0.5})).passed


@pytest.mark.heavy
@pytest.mark.parametrize("width", [1400, 375])
def test_page_shows_trajectories_side_by_side(width, tmp_path):
    shared_steps = [make_retrieval("policy", "faq"), *make_tool_steps("A1"), *make_tool_steps("B2")]
    baseline = make_trajectory(*shared_steps, *make_tool_steps("C3"), answer="yes")
    failures = make_tool_steps("C4", "<img src=x>" + "x" * 100, is_error=True)
    make_trajectory_report(baseline, make_trajectory(*shared_steps, *failures * 2, answer="no")).save("page.html")

    with open_browser_page(viewport={"width": width, "height": 900}) as page:
        page.goto((tmp_path / "page.html").as_uri())
        save_screenshot(page, f"steps-{width}", full_page=True)
        row = page.locator(".first-difference")
        assert row.inner_text().startswith("Step 6, first difference: generation changed, with the same retrieved")
        assert (row.locator("del").inner_text(), row.locator("ins").inner_text()) == ("C3", "C4")
        left, right = (cell.bounding_box() for cell in row.locator("pre").all())
        assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("img").count() == 0
        assert not page.get_by_text("retrieved: policy, faq").first.is_visible()
