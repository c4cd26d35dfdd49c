import re
from itertools import count

from mlflow_prompteval.core import Case, CaseResult, Grade, ModelResponse, Trajectory
from mlflow_prompteval.reports import progress
from mlflow_prompteval.reports.progress import RunProgress

CASE = Case({"question": "?"})
PASS = CaseResult(
    CASE, 0, Trajectory.from_response(ModelResponse("a", cost_usd=0.25)), {"judge": Grade(True)}, judge_spent_usd=0.05
)
CACHED_FAILURE = CaseResult(
    CASE, 0, Trajectory.from_response(ModelResponse("a", cost_usd=9, cached=True)), {"exact": Grade(False)}
)
ERROR = CaseResult(CASE, model_error="overloaded")


def record_results(case_results, total, console):
    with RunProgress(total, console) as run_progress:
        for case_result in case_results:
            run_progress.record_result(case_result)


def test_a_terminal_shows_passes_errors_spend_and_time_left(capture_output):
    case_results = [PASS, PASS, CACHED_FAILURE, ERROR]
    text = capture_output(record_results, case_results, 1000, force_terminal=True, force_interactive=True, _environ={})

    assert re.search(r"4/1,000, 2 passed, 1 error, \$0\.60, \d.* left", text)


def test_an_unknown_price_is_not_shown_as_free(capture_output):
    unpriced = CaseResult(CASE, 0, Trajectory.from_response(ModelResponse("a")))
    text = capture_output(record_results, [PASS, unpriced], 2, force_terminal=True, _environ={})

    assert "cost unknown" in text


def test_a_fast_run_logs_no_progress(capture_output):
    assert capture_output(record_results, [PASS] * 50, 50) == ""


def test_a_slow_run_logs_periodic_plain_lines(capture_output, monkeypatch):
    monkeypatch.setattr(progress, "monotonic", count().__next__)

    text = capture_output(record_results, [PASS] * 50, 50)

    assert [line.split(",")[0] for line in text.splitlines()] == ["15/50", "30/50", "45/50"]
    assert "\x1b" not in text and "\r" not in text


def test_messages_are_escaped(capture_output):
    assert capture_output(lambda console: RunProgress(1, console).print_message("[red]\x1b[2J")) == "[red]\\x1b[2J\n"
