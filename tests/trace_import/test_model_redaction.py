"""Redaction by the judge model, including that redacted values are not persisted anywhere."""

import asyncio
import json
from pathlib import Path

import mlflow
import pytest

from mlflow_prompteval.core import Case, ServiceError, UsageError
from mlflow_prompteval.workflows.trace_import import build_case_from_trace
from tests.support.fake_api import FakeApiError


def make_responder(*names, addresses=()):
    return lambda call: {"names": [name for name in names if name in call.text], "addresses": list(addresses)}


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_names_and_addresses_are_replaced_and_never_persisted(app, api, store, caplog):
    trace_id = app.log_trace("I am Will Okafor, 12 Elm Road,\nLeeds, will@example.com. Ann will pay the Annual fee.")
    app.log_feedback(trace_id, "correction", "Dear Mr OKAFOR, thank Ann", rationale="Will Okafor said so")
    api.responder = make_responder("Ann", "Will Okafor", addresses=["12 Elm Road, Leeds"])
    with app.enable_autolog(mlflow.anthropic):
        report = app.import_traces(redact=None)

    case = app.load_cases()[trace_id]
    assert case.inputs == {"ticket": "I am <NAME_1>, <ADDRESS_1>, <EMAIL_1>. <NAME_2> will pay the Annual fee."}
    assert (case.expected, case.note) == ("Dear Mr <NAME_1>, thank <NAME_2>", "correction (<NAME_1> said so)")
    assert "example.com" not in json.dumps(api.calls[0].body)
    assert [path.name for path, content in read_all_files().items() if b"okafor" in content.lower()] == ["mlflow.db"]
    assert len(store.search_traces(locations=[app.experiment_id])) == 1
    assert "Okafor" not in f"{report} {report!r} {report.to_dict()} {caplog.text}"


@pytest.mark.parametrize(
    "response",
    [FakeApiError(400, "Cannot read Jane Okafor"), "Jane Okafor is one", {"names": ["Jane Okafur"], "addresses": []}],
    ids=["refused", "malformed", "misquoted"],
)
def test_case_is_not_written_if_redaction_fails(app, api, response):
    failing_id, valid_id = app.log_trace("I am Jane Okafor"), app.log_trace("Card lost")
    api.responder = lambda call: response if "Jane" in call.text else make_responder()(call)
    report = app.import_traces(redact="all")
    assert (app.load_cases().keys(), report.import_statuses[failing_id][0], report.exit_code) == (
        {valid_id},
        "not_redacted",
        3,
    )
    assert "Jane" not in f"{report} {report.to_dict()}"
    with pytest.raises(ServiceError, match="nothing was written") as error:
        asyncio.run(build_case_from_trace(app.create_project(redact="all"), failing_id, Case({})))
    assert "Jane" not in str(error.value)


def test_cases_differing_by_name_are_duplicates_and_reimport_sends_no_request(app, api):
    app.log_trace("I am Ann and I lost my card")
    app.log_trace("i am Ann and I lost my card!")
    api.responder = make_responder("Ann", "Bob")
    app.import_traces(redact="all")
    app.import_traces(redact="all")
    assert len(api.calls) == 1
    app.log_trace("I am Bob and I lost my card")
    assert app.import_traces(redact="all").status_counts["duplicate"] == 3


def test_dry_run_sends_no_request_and_writes_no_file(app, api):
    app.log_trace("I am Ann")
    app.create_project(redact="all")
    original_files = read_all_files()
    report = app.import_traces(redact="all", dry_run=True)
    assert (report.status_counts["taken"], report.added, api.calls, read_all_files()) == (1, [], [], original_files)
    assert "Would add 1 case" in str(report)


def test_missing_api_key_writes_no_file(app):
    app.log_trace("I am Ann")
    with pytest.raises(UsageError, match=r"(?s)ANTHROPIC_API_KEY.*redact: patterns"):
        app.import_traces(redact=None)
    assert not Path("cases.jsonl").exists()


def test_redact_none_keeps_the_text(app):
    trace_id = app.log_trace("Ann, ann@example.com")
    assert app.import_inputs(redact="none") == {trace_id: {"ticket": "Ann, ann@example.com"}}


def test_single_trace_and_its_overrides_are_redacted_by_default(app, api):
    trace_id = app.log_trace("Ann here: al@example.com, ann@example.com")
    api.responder = make_responder("Ann")
    project = app.create_project()
    project.config = project.config.model_copy(update={"generation": type(project.config.generation)()})
    overrides = Case({}, "Write to ann@example.com", annotations={"from": "al@example.com"}, note="Ann was cross")
    case = asyncio.run(build_case_from_trace(project, trace_id, overrides))
    assert case.inputs == {"ticket": "<NAME_1> here: <EMAIL_1>, <EMAIL_2>"}
    assert (case.expected, case.note) == ("Write to <EMAIL_2>", "<NAME_1> was cross")
    assert case.annotations == {"trace_id": trace_id, "from": "<EMAIL_1>"}


def test_unusable_single_trace_error_names_the_cause(app):
    for trace_id, message in [
        ("tr-none", "has no trace 'tr-none'"),
        (app.log_trace(other=1), "No span input is named ticket"),
    ]:
        with pytest.raises(UsageError, match=message):
            asyncio.run(build_case_from_trace(app.create_project(), trace_id, Case({})))


def test_reordered_or_misspelled_name_is_never_left_unredacted(app, api):
    split_name_id = app.log_trace("Surname: Raman. Given name: Priya")
    misspelled_id = app.log_trace("Sent by Okafor, Tommy, last week")
    api.responder = lambda call: {"names": ["Priya Raman", "Thomas Okafor"], "addresses": []}
    report = app.import_traces(redact="all")
    assert app.load_cases()[split_name_id].inputs == {"ticket": "Surname: <NAME_2>. Given name: <NAME_1>"}
    assert report.import_statuses[misspelled_id][0] == "not_redacted"
