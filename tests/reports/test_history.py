from datetime import UTC, datetime

import pytest

from mlflow_prompteval.reports.history import print_case_history, print_history, render_history_html
from tests.support.reports import make_run, normalize_whitespace


def make_run_fields(version):
    return {
        "run_id": str(version) * 32,
        "label": f"v{version}",
        "name": f"v{version} #{version}",
        "time": datetime(2027, 1, version, tzinfo=UTC),
        "model": "claude-haiku-5-5",
        "prompt_version": version,
    }


def make_row(version, status_codes, **fields):
    tags = {"dataset_digest": "d", "commit": None, "verdict": None, "gate": "passed", "partial": False}
    return {**make_run_fields(version), **tags, **make_run("v", status_codes).metrics, **fields}


ROWS = [
    make_row(1, "++--"),
    make_row(2, "+---", verdict="inconclusive", gate="failed"),
    make_row(3, "+", partial=True),
    make_row(4, "++++", verdict="better", dataset_digest="other"),
]


def test_history_lists_all_runs_and_charts_complete_runs(capture_output):
    text = capture_output(print_history, ROWS)

    assert "v2 #2 inconclusive, failed 25.0%" in normalize_whitespace(text)
    assert "~100.0%" in text and "~ a partial run" in text
    assert "*100.0%" in text and "* the dataset differs" in text
    assert "Accuracy: 50.0% ▃▁█ 100.0%" in text


def test_models_and_ratings_have_columns_when_present(capture_output):
    rows = [make_row(1, "+", **{"tone/mean": 9.2}), make_row(2, "+", model="other", **{"tone/mean": 7.7})]

    assert "v2 #2 other passed 100.0% 7.70" in normalize_whitespace(capture_output(print_history, rows))


def test_trend_includes_only_the_newest_model(capture_output):
    rows = [make_row(1, "+-"), make_row(2, "--", model="other"), make_row(3, "++")]

    assert "Accuracy on claude-haiku-5-5: 50.0% ▁█ 100.0%" in capture_output(print_history, rows)
    assert 'class="trend"' not in render_history_html("tickets", rows)


def test_empty_history_prints_a_message(capture_output):
    assert "No runs yet" in capture_output(print_history, [])
    assert "No runs yet" in render_history_html("tickets", [])


def test_html_charts_complete_runs_and_escapes_labels():
    page = render_history_html("<b>", [*ROWS, make_row(5, "+-", name="<b>")])

    assert page[page.index('class="chart"') : page.index("</svg>")].count("<circle") == 4
    assert "<b>" not in page


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        (["+", "+", "-", "-"], "broke in v3 #3 (run 33333333), after v2 #2 (run 22222222)."),
        (["+", "!", "-"], "broke in v3 #3 (run 33333333), after v1"),
        (["+", "-", "+-+"], "was fixed in v3"),
        (["+", "!"], "has always passed."),
        (["-", "+--"], "has never passed."),
        (["?"], "has never been graded."),
    ],
)
def test_case_history_reports_the_last_transition(capture_output, runs, expected):
    rows = [
        make_run_fields(version) | row | {"case_id": "c"}
        for version, status_codes in enumerate(runs, 1)
        for row in make_run("v", status_codes).to_rows()
    ]

    assert normalize_whitespace(capture_output(print_case_history, rows, ())).startswith(f"Case c {expected}")


def test_case_history_ignores_results_of_other_models(capture_output):
    runs = enumerate([("small", "-"), ("large", "+"), ("small", "-")], 1)
    rows = [
        make_run_fields(version) | {"model": model} | make_run("v", code).to_rows()[0]
        for version, (model, code) in runs
    ]

    assert capture_output(print_case_history, rows, ()).startswith("On small, case case-0 has never passed.")
