from pathlib import Path

import mlflow
import pytest
from mlflow.entities import AssessmentSource

from mlflow_prompteval.core import UsageError
from mlflow_prompteval.trace_import import importer
from mlflow_prompteval.tracking import trace_reader

JUDGE_SOURCE = AssessmentSource("LLM_JUDGE", "a-model")


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(trace_reader, "SEARCH_PAGE_SIZE", 3)
    monkeypatch.setattr(trace_reader, "READ_BATCH_SIZE", 2)
    monkeypatch.setattr(importer, "_MIN_POOL_SIZE", 2)
    monkeypatch.setattr(importer, "_POOL_SIZE_PER_CASE", 1)


def test_old_failures_rank_above_recent_ordinary_traces(app, small_pages):
    failures = [app.log_trace(f"Failure {number}", error=number == 0) for number in range(4)]
    for trace_id, (name, value) in zip(failures[1:], [("ok", False), ("thumbs", "down"), ("stars", 1)], strict=True):
        app.log_feedback(trace_id, name, value)
    ordinary = [app.log_trace(f"Ordinary {number}") for number in range(10)]
    for trace_id, (name, value) in zip(ordinary, [("ok", True), ("stars", 5), ("liked", 1)], strict=False):
        app.log_feedback(trace_id, name, value)

    report = app.import_traces(count=4)
    assert app.load_cases().keys() == set(failures)
    assert (report.selected, len(report.import_statuses), report.failures) == (14, 4, 4)


@pytest.mark.parametrize(
    ("ratings", "failures"), [([4, 5], 0), ([1, 2], 2), ([2, 3, 5], 1), ([0.9, 0.2, 1], 1), ([4, 9], 1)]
)
def test_rating_in_the_lower_half_of_its_scale_is_a_failure(app, ratings, failures):
    for rating in ratings:
        app.log_feedback(app.log_trace(f"Rated {rating}"), "rating", rating)
    assert app.import_traces(dry_run=True).failures == failures


def test_pagination_continues_until_count_is_reached(app, small_pages):
    for number in range(6):
        app.log_trace("The same", error=True)
        app.log_trace(other=number, error=True)
    app.log_trace("Another")
    assert sorted(inputs["ticket"] for inputs in app.import_inputs(count=2).values()) == ["Another", "The same"]


def test_rare_topics_rank_above_repeated_ones(app):
    rare = {app.log_trace("The app crashes on login"), app.log_trace("Do you ship to Norway")}
    for number in range(12):
        app.log_trace(f"Refund my order number {number}")
    assert app.import_traces(count=3).status_counts["spare"] == 11
    assert rare < app.load_cases().keys()


def test_second_import_adds_only_new_cases(app):
    Path("cases.csv").write_text("ticket,channel,expected\nWhere is my card?,email,cards\n")
    app.log_trace("where is my card")
    app.log_trace("Refund $5 to jo@example.com")
    assert app.import_traces(dataset="cases.csv").status_counts["taken"] == 1
    original_content = Path("cases.csv").read_bytes()

    app.log_trace("Refund $5 to al@example.com")
    second_report = app.import_traces(dataset="cases.csv")
    assert (second_report.status_counts["duplicate"], second_report.exit_code) == (3, 0)
    assert Path("cases.csv").read_bytes() == original_content

    new_trace_id = app.log_trace("Refund $50 to jo@example.com")
    assert [case.annotations["trace_id"] for case in app.import_traces(dataset="cases.csv").added] == [new_trace_id]


def test_duplicate_inputs_keep_each_label_and_drop_unlabelled_traces(app):
    app.log_trace("Hello", error=True)
    app.log_expectation(app.log_trace("Hello"), "bug")
    app.log_expectation(app.log_trace("Hello"), "billing")
    app.import_traces()
    assert sorted(case.expected for case in app.load_cases().values()) == ["billing", "bug"]


def test_only_human_assessments_become_expected_values(app):
    names = ["bare", "liked", "judged", "expectation", "correction", "changed", "overruled", "regraded"]
    names += ["several", "guideline"]
    trace_ids = {name: app.log_trace(name) for name in names}
    app.log_feedback(trace_ids["liked"], "correct", True)
    app.log_expectation(trace_ids["judged"], "bug", source=JUDGE_SOURCE)
    app.log_feedback(trace_ids["judged"], "correction", "bug", source=JUDGE_SOURCE)
    app.log_expectation(trace_ids["expectation"], 0, name="count")
    app.log_feedback(trace_ids["correction"], "corrected_answer", "bug", rationale="It crashes")
    app.log_expectation(trace_ids["changed"], "first")
    app.log_expectation(trace_ids["changed"], "007")
    for name, before, after in [("overruled", "billing", "bug"), ("regraded", "great", "fine")]:
        feedback = app.log_feedback(trace_ids[name], "label", before, source=JUDGE_SOURCE)
        mlflow.override_feedback(
            trace_id=trace_ids[name], assessment_id=feedback.assessment_id, value=after, source=app.human_source
        )
    app.log_expectation(trace_ids["several"], "bug", name="queue")
    app.log_expectation(trace_ids["several"], "high", name="priority")
    app.log_expectation(trace_ids["guideline"], "Be brief", name="guidelines")

    app.import_traces()
    cases = {case.inputs["ticket"]: case for case in app.load_cases().values()}
    expected = {name: case.expected for name, case in cases.items() if case.expected is not None}
    assert expected == {"expectation": 0, "correction": "bug", "changed": "007", "overruled": "bug"}
    assert len(cases) == len(names)
    assert cases["correction"].note == "corrected_answer (It crashes)"
    assert cases["several"].note == "queue: bug; priority: high"


def test_expectation_on_another_span_is_ignored(app):
    with mlflow.start_span("handle") as root, mlflow.start_span("look_up", "TOOL") as tool:
        root.set_inputs({"ticket": "Hi"})
    app.log_expectation(root.trace_id, "three rows", span_id=tool.span_id)
    assert app.import_traces().added[0].expected is None


def test_schema_violation_does_not_stop_the_import(app):
    valid_id, invalid_id = app.log_trace("Card lost"), app.log_trace("Card found")
    app.log_expectation(valid_id, "cards")
    app.log_expectation(invalid_id, "no such queue")
    properties = {"queue": {"enum": ["cards"]}, "board": {"description": "[EXTERNAL: Jira]"}}
    schema = {"properties": properties, "required": ["queue", "board"]}
    report = app.import_traces(dataset={"path": "cases.csv", "expected": "queue", "schema": schema})
    assert report.import_statuses[invalid_id][0] == "unmatched"
    assert [case.inputs for case in report.added] == [{"ticket": "Card lost", "board": "TODO_JIRA_BOARD"}]


def test_filters_select_traces(app):
    quoted = """it's "x" AND 1=1"""
    tagged = app.log_trace("a", tags={"plan": "pro", "name": "web", "comment": quoted})
    failed = app.log_trace("b", error=True, tags={"plan": "free"})
    app.log_feedback(tagged, "verdict", quoted)
    app.log_feedback(failed, "ok", False)
    app.log_feedback(failed, "stars", 2)
    for settings, selected in [
        ({"tags": {"plan": "pro", "name": "web"}}, {tagged}),
        ({"tags": {"comment": quoted}}, {tagged}),
        ({"tags": {"plan": "pro' AND tags.name = 'web"}}, set()),
        ({"feedback": {"verdict": quoted}}, {tagged}),
        ({"feedback": {"ok": False, "stars": 2}}, {failed}),
        ({"feedback": {"ok": True}}, set()),
        ({"status": "ERROR"}, {failed}),
        ({"filter": "tags.plan != 'free'", "since": "1h"}, {tagged}),
        ({"since": "2020-01-01", "until": "1d"}, set()),
        ({"experiment": app.experiment_id}, {tagged, failed}),
    ]:
        assert app.import_traces(dry_run=True, **settings).import_statuses.keys() == selected, settings


def test_invalid_filter_error_names_the_config_key(app):
    for settings, message in [
        ({"experiment": "prodd"}, "experiment: MLflow has no 'prodd'. Did you mean 'prod'"),
        ({"since": "last week"}, "since: 'last week' is not a valid time"),
        ({"prompt_version": "a' OR 'b"}, "prompt: expected NAME/VERSION"),
        ({"filter": "nonsense"}, "filter: "),
    ]:
        with pytest.raises(UsageError, match=f"eval.yaml: generation.traces.{message}"):
            app.import_traces(**settings)


def test_missing_store_is_not_created(app, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///other.db")
    with pytest.raises(UsageError, match="There are no traces"):
        app.import_traces()
    assert not Path("other.db").exists()
