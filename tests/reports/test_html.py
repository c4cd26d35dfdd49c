import json
import random
import re
from html import escape
from pathlib import Path

import pytest

from mlflow_prompteval.core import Case
from mlflow_prompteval.reports import html as html_renderer
from mlflow_prompteval.reports.html import render_html
from tests.support.browser import launch_browser
from tests.support.reports import (
    make_case_result,
    make_report,
    make_report_with_text,
    make_result,
    make_run,
    simulate_banking77_run,
)


def parse_embedded_cases(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', page)[1])[0]["cases"]


def test_case_limit_keeps_changed_cases_first(monkeypatch):
    monkeypatch.setattr(html_renderer, "MAX_EMBEDDED_CASES", 4)
    report = make_report(make_run("v1", "+" * 20 + "--+"), make_run("v2", "+" * 20 + "-+-"))

    cases = parse_embedded_cases(render_html(report.document))

    assert [case["kind"] for case in cases] == ["regression", "improvement", "failed", "passed"]


def test_character_limit_bounds_the_page_size(monkeypatch):
    monkeypatch.setattr(html_renderer, "MAX_EMBEDDED_CHARACTERS", 100_000)
    case_results = [
        make_case_result(Case({"question": "word " * 20_000}, "yes", str(index)), "yes") for index in range(50)
    ]

    page = render_html(make_report(make_result("v1", case_results)).document)

    assert len(page) < 150_000 and parse_embedded_cases(page)


@pytest.fixture(scope="module")
def chromium():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def open_report(chromium):
    """Opens a report, optionally in a frame like MLflow's. A script error, dialog or request fails the test."""
    page, violations = chromium.new_page(), []
    page.on("pageerror", lambda error: violations.append(error))
    page.on("dialog", lambda dialog: (violations.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.endswith("/page.html") or violations.append(request.url))

    def load_page(report, framed=False):
        text, path = render_html(report.document), Path("page.html").resolve()
        frame = f'<meta charset="utf-8"><iframe sandbox="allow-scripts" srcdoc="{escape(text)}"></iframe>'
        path.write_text(frame if framed else text, encoding="utf-8")
        page.goto(path.as_uri())
        return page.frame_locator("iframe") if framed else page

    yield load_page
    page.close()
    assert not violations


@pytest.mark.heavy
@pytest.mark.parametrize("framed", [False, True])
def test_script_in_an_output_is_displayed_and_not_executed(open_report, framed):
    text = "</script><!--<script>alert(1)</script><img src=x onerror=alert(2)>"

    page = open_report(make_report_with_text(text), framed)

    assert page.locator("article").first.locator("pre").last.inner_text() == text
    assert page.locator("img").count() == 0
    assert page.locator("script").count() == 2


@pytest.mark.heavy
def test_prompts_and_outputs_are_diffed_by_word(open_report):
    case = Case({"question": "?"}, "The cat sat down.", "c")
    page = open_report(
        make_report(
            make_result("v1", [make_case_result(case, case.expected)], "Be brief. {{ question }}"),
            make_result("v2", [make_case_result(case, "The dog sat down.")], "Be very brief. {{ question }}"),
        )
    )

    assert page.locator(".prompts ins").all_text_contents() == [" very"]
    assert page.locator("article del, article ins").all_text_contents() == [" cat", " dog"]


@pytest.mark.heavy
def test_diff_preserves_text_and_marks_all_differences(open_report):
    rng = random.Random(0)
    sizes = [*range(12)] * 10 + [4000]
    pairs = [["".join(rng.choices("ab \n.é😀", k=rng.randint(size // 2, size))) for _ in "ab"] for size in sizes]

    diffs = open_report(make_report(make_run("v1", "+"))).evaluate("pairs => pairs.map(computeDiff)", pairs)

    for texts, sides in zip(pairs, diffs, strict=True):
        assert ["".join(text for text, _ in side) for side in sides] == texts
        assert len({"".join(text for text, changed in side if not changed) for side in sides}) == 1


@pytest.mark.heavy
def test_10000_cases_are_paginated_and_can_be_filtered_and_searched(open_report):
    page = open_report(make_report(make_run("v1", "+" * 10_000), make_run("v2", "+" * 9_970 + "-" * 30)))
    assert page.locator("article").count() == 25

    page.get_by_role("button", name="Regressions 30").click()
    page.get_by_role("button", name="Show more").click()
    assert page.locator("article").count() == 30
    assert page.get_by_role("button", name="Show more").is_hidden()

    page.get_by_role("button", name="All 10,000").click()
    page.get_by_role("searchbox").fill('"QUESTION 9876"')
    assert page.locator("article strong").all_text_contents() == ["case-9876"]


@pytest.mark.heavy
def test_cases_can_be_found_by_a_column_that_the_prompt_does_not_use(open_report):
    cases = [Case({"question": "chat?", "channel": name}, "yes", name) for name in ("email", "chat")]
    page = open_report(make_report(make_result("v1", [make_case_result(case, "yes") for case in cases])))

    page.get_by_role("searchbox").fill("channel=chat")

    assert page.locator("article strong").all_text_contents() == ["chat"]


@pytest.mark.heavy
def test_page_reports_omitted_cases(open_report, monkeypatch):
    monkeypatch.setattr(html_renderer, "MAX_EMBEDDED_CASES", 4)

    assert "holds 4 of the 9 cases" in open_report(make_report(make_run("v1", "+" * 9))).locator(".count").inner_text()


@pytest.mark.heavy
def test_a_cell_of_a_77_label_matrix_filters_the_cases(open_report, shared_data):
    page = open_report(make_report(simulate_banking77_run(shared_data, "v1", 0.8)))
    assert page.locator(".matrix tbody tr").count() == 77

    page.get_by_text("Confusion matrix (77 labels)").click()
    cell = page.locator(".matrix td.bad").first
    cell.click()

    assert page.locator("article").count() == int(cell.inner_text())


@pytest.mark.heavy
def test_each_candidate_of_a_matrix_has_a_tab(open_report):
    page = open_report(make_report(make_run("v1", "+-"), make_run("v2", "--"), make_run("v3", "++")))

    page.get_by_role("button", name="v3").click()

    assert page.locator("article:visible .badge").all_text_contents() == ["improvement", "passed"]


@pytest.mark.heavy
def test_added_removed_and_edited_cases_can_be_browsed(open_report):
    def make_run_with_questions(label, **questions):
        cases = [Case({"question": question}, "yes", case_id) for case_id, question in questions.items()]
        return make_result(label, [make_case_result(case, "yes") for case in cases])

    baseline = make_run_with_questions("v1", kept="a", removed="b", edited="c")
    candidate = make_run_with_questions("v2", kept="a", edited="C?", added="d")
    page = open_report(make_report(baseline, candidate))
    page.get_by_role("button", name="Not compared 4").click()

    assert page.locator("article .badge").all_text_contents() == ["edited", "edited", "added", "removed"]
    assert page.locator("article h4").all_text_contents() == [f"v{version} passed" for version in (1, 2, 2, 1)]
    assert page.locator("article dd").all_text_contents()[::2] == ["c", "C?", "d", "b"]
