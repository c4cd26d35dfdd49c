"""Tests of `dataset add --trace`."""

from dataclasses import replace

import pytest

from mlflow_prompteval import add_case
from mlflow_prompteval.core import UsageError


def test_trace_is_added_once_as_a_redacted_case(app):
    app.import_traces()
    trace_id = app.log_trace("I am ann@example.com")
    add_case(expected="account", trace_id=trace_id, note="From ann@example.com", critical=True)
    case = app.load_cases()[trace_id]
    assert case.inputs == {"ticket": "I am <EMAIL_1>"}
    assert (case.expected, case.critical, case.note) == ("account", True, "From <EMAIL_1>")
    with pytest.raises(UsageError, match="already"):
        add_case(trace_id=trace_id)


@pytest.mark.parametrize("dataset_path", ["a.csv", "a.jsonl", "a.yaml", "a.xlsx", "a.parquet", "case_directories"])
def test_adding_an_imported_trace_fills_only_missing_fields(app, dataset_path):
    trace_id, _ = app.log_trace("I am ann@example.com", error=True), app.log_trace("Card lost")
    app.import_traces(dataset=dataset_path)
    imported_cases = app.load_cases()

    add_case(expected="Ask ann@example.com", trace_id=trace_id, note="Keep", critical=True)
    with pytest.raises(UsageError, match="another expected value"):
        add_case(expected="billing", trace_id=trace_id)
    note = "Raised an error in production; Keep"
    updated_case = replace(imported_cases[trace_id], expected="Ask <EMAIL_1>", critical=True, note=note)
    assert app.load_cases() == imported_cases | {trace_id: updated_case}


def test_note_on_a_trace_is_copied_as_text_and_is_not_a_label(app):
    app.import_traces()
    trace_id = app.log_trace("Card lost")
    app.log_feedback(trace_id, "mlflow.notes", "Ask ann@example.com")
    add_case(trace_id=trace_id)
    case = app.load_cases()[trace_id]
    assert (case.expected, case.note) == (None, "Ask <EMAIL_1>")
