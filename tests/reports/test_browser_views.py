"""The confusion matrix, the search and the history chart, in Chromium."""

from datetime import UTC, datetime

import pytest

from mlflow_prompteval.core import Case
from mlflow_prompteval.reports.history import render_history_html
from mlflow_prompteval.reports.html import render_html
from tests.support.browser import open_browser_page
from tests.support.reports import make_case_result, make_report, make_result, make_run

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def browser_page():
    with open_browser_page() as page:
        yield page


@pytest.fixture
def open_html(browser_page, tmp_path):
    def open_html(text, width=1400):
        (path := tmp_path / "page.html").write_text(text)
        browser_page.set_viewport_size({"width": width, "height": 900})
        browser_page.goto(path.as_uri())
        return browser_page

    return open_html


def render_outputs(**expected_and_outputs):
    case_results = [
        make_case_result(Case({"question": "?"}, expected, case_id), output)
        for case_id, (expected, output) in expected_and_outputs.items()
    ]
    return render_html(make_report(make_result("v1", case_results)).document)


@pytest.mark.parametrize("key", [None, "Enter", "Space"])
def test_each_matrix_cell_opens_the_cases_that_it_counts(open_html, key):
    outputs = {"bug": "bug", "billing": "billing", "(other)": "unsure", "(error)": Exception("Overloaded")}
    cases = {f"c{index}": ("bug", output) for index, output in enumerate(outputs.values())}
    page = open_html(render_outputs(**cases, wrong_case=("bug", "BUG"), other_row=("billing", "unsure")))
    expected_ids = {"bug": ["c0"], "billing": ["c1"], "(other)": ["c2", "wrong_case"], "(error)": ["c3"]}

    for predicted, case_ids in expected_ids.items():
        cell = page.get_by_role("button", name=f"expected bug, answered {predicted}: {len(case_ids)} of 5")
        cell.press(key) if key else cell.click()
        assert page.locator("article strong").all_text_contents() == case_ids


def test_search_ignores_typographic_forms(open_html):
    page = open_html(
        render_outputs(typographic=("", "I can’t: ﬁle №1 – “old”"), plain=("", "We won't"), other=("", "x"))
    )

    for query, case_id in {"can't": "typographic", '"file no1 -"': "typographic", "won’t": "plain"}.items():
        page.get_by_role("searchbox").fill(query)
        assert page.locator("article strong").all_text_contents() == [case_id]


@pytest.mark.parametrize("width", [375, 1400])
@pytest.mark.parametrize("run_count", [3, 25])
def test_history_chart_has_whole_labels_and_a_legend(open_html, width, run_count):
    fields = {"time": datetime(2027, 1, 1, tzinfo=UTC), "model": "m", "dataset_digest": "d", "gate": "passed"}
    fields |= {"verdict": "better", "partial": False, **make_run("v", "++-").metrics}
    names = [f"support-ticket-classifier #{version}" for version in range(1, run_count + 1)]
    page = open_html(render_history_html("tickets", [fields | {"run_id": name, "name": name} for name in names]), width)

    labels = page.locator(".chart-labels span")
    assert labels.all_text_contents() == names
    boxes = [label.bounding_box() for label in labels.all()]
    edges = [0, *(edge for box in boxes for edge in (box["x"], box["x"] + box["width"] - 0.5)), width]
    assert edges == sorted(edges)
    assert min(text.bounding_box()["x"] for text in page.locator(".chart text").all()) >= 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert "better" in page.get_by_label("Legend").inner_text()
    assert "width=device-width" in page.locator("meta[name=viewport]").get_attribute("content")
