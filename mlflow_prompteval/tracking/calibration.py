"""Stores calibrations as MLflow runs, and reads human feedback from a run's traces."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from mlflow.entities import Feedback

from mlflow_prompteval.comparison.calibration import Calibration
from mlflow_prompteval.comparison.correction import ErrorRates

from . import storage_keys as keys
from .connection import iter_run_traces, log_batch
from .guard import guard_mlflow_calls
from .run_reader import FINISHED_FILTER, ORDER_BY_START_TIME, RunReader

GRADER_DIGEST_TAG = "prompteval.calibrates"  # the digest of the calibrated grader
CORRECTS_TAG = "prompteval.corrects"
LABELS_FILE = "labels.json"
LABELS_COLUMNS = ("case_id", "agree", "person", "judge", "reason")

type FeedbackValues = dict[str, dict[tuple[str, int], list[Any]]]  # by feedback name, then by case id and repeat


@guard_mlflow_calls()
def log_calibration(run_reader: RunReader, calibration: Calibration, description: str) -> str:
    """Return the new run's id. It has no label or eval name tag, so searches for prompt runs skip it."""
    client, grader = run_reader.client, calibration.grader
    tags = {
        keys.FORMAT_TAG: str(keys.FORMAT_VERSION),
        GRADER_DIGEST_TAG: grader.digest,
        CORRECTS_TAG: str(calibration.corrects_runs).lower(),
        keys.DESCRIPTION_TAG: description,
        **keys.build_tables_tag(LABELS_FILE),
        **run_reader.destination.parent_run_tags,
    }
    run = client.create_run(run_reader.experiment_id, tags=tags, run_name=f"calibrate {grader.name}")
    run_id: str = run.info.run_id
    params = {"grader": grader.name, "judge": grader.judge or grader.type, "labels": calibration.source}
    rows = [[row.case_id, row.person == row.judge, row.person, row.judge, row.reason] for row in calibration.judgements]
    status = "FAILED"
    try:
        log_batch(client, run_id, metrics=calibration.metrics, params=params)
        client.log_dict(run_id, {"columns": LABELS_COLUMNS, "data": rows}, LABELS_FILE)
        client.log_dict(run_id, calibration.to_dict() | {"run_id": run_id}, "calibration.json")
        status = "FINISHED"
    finally:
        client.set_terminated(run_id, status)
    return run_id


@guard_mlflow_calls()
def find_calibrations(run_reader: RunReader, grader_digests: Iterable[str]) -> dict[str, ErrorRates]:
    """Return, by grader digest, the error rates of the newest calibration if it can be used for correction."""
    client, error_rates = run_reader.client, {}
    for digest in grader_digests:
        query = f"{keys.build_tag_filter(GRADER_DIGEST_TAG, digest)} AND {FINISHED_FILTER}"
        for run in client.search_runs([run_reader.experiment_id], query, max_results=1, order_by=[ORDER_BY_START_TIME]):
            keys.check_format_version(run.data.tags[keys.FORMAT_TAG], f"Run {run.info.run_id}")
            if run.data.tags[CORRECTS_TAG] == "true":
                error_rates[digest] = ErrorRates(*(int(run.data.metrics[field.name]) for field in fields(ErrorRates)))
    return error_rates


@guard_mlflow_calls()
def read_human_feedback(run_reader: RunReader, run_id: str) -> FeedbackValues:
    """Return the human feedback on the run's traces, excluding notes and overridden values."""
    client = run_reader.client
    values: FeedbackValues = {}
    for info in iter_run_traces(client, client.get_run(run_id).info.experiment_id, run_id):
        if keys.CASE_ID_TAG not in info.tags:
            continue
        sample_key = info.tags[keys.CASE_ID_TAG], int(info.tags[keys.REPEAT_TAG])
        for entry in info.assessments:
            is_human_label = entry.source.source_type == "HUMAN" and entry.name != keys.NOTES_ASSESSMENT_NAME
            if isinstance(entry, Feedback) and is_human_label and entry.valid is not False:
                values.setdefault(entry.name, {}).setdefault(sample_key, []).append(entry.value)
    return values


@guard_mlflow_calls()
def get_baseline_run_id(run_reader: RunReader, run_id: str) -> str | None:
    baseline_run_id: str | None = run_reader.client.get_run(run_id).data.tags.get(keys.BASELINE_TAG)
    return baseline_run_id
