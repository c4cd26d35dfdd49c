"""Reads cases from MLflow evaluation datasets, and exports cases to them."""

import json
import math
import re
from collections.abc import Mapping
from functools import partial
from operator import itemgetter
from typing import Any

lazy from mlflow import MlflowClient

from mlflow_prompteval.core import Attachment, Case, Dataset, UsageError, compute_digest, format_suggestion

from .storage_keys import EXPECTED_RESPONSE_KEY
lazy from .connection import paginate_search
lazy from .internals import add_dataset_records, load_dataset_records
lazy from .run_reader import RunReader

DATASET_URI_PREFIX = "mlflow:"
CASE_TAG = "prompteval.case"  # JSON of the case fields that an MLflow record lacks


def is_mlflow_dataset(source: object) -> bool:
    if isinstance(source, str):
        return source.startswith(DATASET_URI_PREFIX)
    return type(source).__module__.startswith("mlflow.") and hasattr(source, "to_df")


def read_mlflow_dataset(client: MlflowClient, source: Any) -> list[dict[str, Any]]:
    """Return the rows of `source`, which is `mlflow:NAME`, `mlflow:ID` or a dataset object."""
    if not isinstance(source, str):
        records = source.to_df().to_dict("records")
    elif dataset_id := _find_dataset_id(client, name := source.removeprefix(DATASET_URI_PREFIX)):
        records = load_dataset_records(client, dataset_id)
    else:
        suggestion = format_suggestion(name, [dataset.name for dataset in client.search_datasets()])
        raise UsageError(f"MLflow has no evaluation dataset '{name}'. {suggestion}")
    return [row for _, row in sorted(map(_convert_record_to_row, records), key=itemgetter(0))]


def write_mlflow_dataset(run_reader: RunReader, dataset_uri: str, dataset: Dataset) -> int:
    """Create `mlflow:NAME` or append the missing cases to it. Return the number of cases added."""
    records = {}
    case_ids: dict[str, str] = {}
    for case_index, case in enumerate(dataset.cases):
        inputs_digest = compute_digest(case.inputs)
        records[inputs_digest] = _convert_case_to_record(case, case_index, dataset.expected_column)
        if (first_id := case_ids.setdefault(inputs_digest, case.id)) != case.id:
            raise UsageError(
                f"The cases {first_id} and {case.id} have the same inputs, and MLflow would merge them. "
                "Nothing was exported. Remove one, or export to a file."
            )
    client, name = run_reader.client, dataset_uri.removeprefix(DATASET_URI_PREFIX)
    dataset_id = _find_dataset_id(client, name)
    for stored_record in load_dataset_records(client, dataset_id) if dataset_id else ():
        record = records.pop(inputs_digest := compute_digest(stored_record["inputs"]), None)
        if record and _convert_record_to_row(record)[1] != _convert_record_to_row(stored_record)[1]:
            raise UsageError(
                f"{dataset_uri} already has a different case with the inputs of {case_ids[inputs_digest]}, which "
                "MLflow would overwrite. Nothing was exported. Export under a new name."
            )
    dataset_id = dataset_id or client.create_dataset(name, run_reader.experiment_id).dataset_id
    add_dataset_records(client, dataset_id, list(records.values()))
    return len(records)


def _find_dataset_id(client: MlflowClient, name: str) -> str | None:
    if not name:
        raise UsageError(
            f"The dataset name is missing after '{DATASET_URI_PREFIX}', as in {DATASET_URI_PREFIX}tickets."
        )
    if re.fullmatch(r"d-[0-9a-f]{32}", name):
        return name
    # Filters cannot escape a quote, so it becomes a wildcard. An unfiltered search returns only recent datasets.
    search = partial(client.search_datasets, filter_string=f"name LIKE '{re.sub(r'[^a-zA-Z0-9]', '_', name)}'")
    dataset_ids = [dataset.dataset_id for dataset in paginate_search(search) if dataset.name == name]
    if len(dataset_ids) > 1:
        choices = " or ".join(DATASET_URI_PREFIX + dataset_id for dataset_id in dataset_ids)
        raise UsageError(f"MLflow has several evaluation datasets named '{name}'. Use {choices}.")
    return dataset_ids[0] if dataset_ids else None


def _convert_case_to_record(case: Case, case_index: int, expected_column: str | None) -> dict[str, Any]:
    if any(isinstance(value, Attachment) for value in case.inputs.values()):
        raise UsageError(f"Case {case.id} has a file, which an MLflow dataset cannot store. Export to a file.")
    metadata = {
        "position": case_index,
        "id": case.id,
        "critical": case.critical,
        "note": case.note,
        "annotations": {name: value for name, value in case.annotations.items() if name != expected_column},
        "expected_column": expected_column if expected_column in case.annotations else None,
    }
    expectations = {} if case.expected is None else {EXPECTED_RESPONSE_KEY: case.expected}
    return {"inputs": dict(case.inputs), "expectations": expectations, "tags": {CASE_TAG: json.dumps(metadata)}}


def _convert_record_to_row(record: Mapping[str, Any]) -> tuple[float, dict[str, Any]]:
    """Return the record's case index, since MLflow does not preserve order, and its row."""
    tags, expectations = dict(record.get("tags") or {}), record.get("expectations") or {}
    metadata = json.loads(tags.pop(CASE_TAG, "{}"))
    annotations = {name: value for name, value in tags.items() if not name.startswith("mlflow.")}
    row = {"inputs": record["inputs"], "annotations": annotations | metadata.get("annotations", {})}
    if outputs := record.get("outputs"):
        row["outputs"] = outputs
    if column := metadata.get("expected_column"):
        row["annotations"][column] = expectations.get(EXPECTED_RESPONSE_KEY)
    if EXPECTED_RESPONSE_KEY in expectations:
        row["expected"] = expectations[EXPECTED_RESPONSE_KEY]
    row["expectations"] = {name: value for name, value in expectations.items() if name != EXPECTED_RESPONSE_KEY}
    return metadata.get("position", math.inf), row | {key: metadata.get(key) for key in ("id", "critical", "note")}
