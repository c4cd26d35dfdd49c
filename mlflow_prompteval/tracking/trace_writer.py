"""Buffers the case results of one run, and writes their traces in batches."""

import json
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import batched
from urllib.parse import urlencode

from mlflow import MlflowClient
from mlflow.entities import Run

from mlflow_prompteval.core import CaseResult, Request

from . import internals
from . import storage_keys as keys
from .column_limits import MAX_TAG_LENGTH
from .connection import iter_run_traces, iter_trace_infos
from .run_specs import RunSpec
from .trace_builder import TraceBuilder, TraceRecord

TRACE_BATCH_SIZE = 100


class TraceWriter:
    def __init__(self) -> None:
        self.has_rechecks = False
        self._pending_results = deque[tuple[Request, CaseResult]]()
        self._stale_ids: set[str] = set()  # written by an earlier attempt, and not by this one
        self._skipped_ids: set[str] = set()

    @property
    def has_pending_results(self) -> bool:
        return bool(self._pending_results)

    def add_result(self, request: Request, case_result: CaseResult) -> None:
        self._pending_results.append((request, case_result))
        self.has_rechecks |= case_result.is_recheck

    def write_batch(self, client: MlflowClient, builder: TraceBuilder) -> None:
        traces: list[TraceRecord] = []
        while self._pending_results and len(traces) < TRACE_BATCH_SIZE:
            new_traces = builder.build_traces(*self._pending_results.popleft())
            traces += (trace for trace in new_traces if trace.info.trace_id not in self._skipped_ids)
        internals.write_traces(client, builder.experiment_id, traces)
        self._stale_ids -= {trace.info.trace_id for trace in traces}

    def load_stored_ids(self, client: MlflowClient, experiment_id: str, run_id: str) -> None:
        """Prepare to resume a run. Earlier releases linked traces only by their source run."""
        tagged_traces = iter_trace_infos(client, experiment_id, keys.build_tag_filter(keys.RUN_ID_TAG, run_id))
        self._stale_ids = {info.trace_id for info in (*tagged_traces, *iter_run_traces(client, experiment_id, run_id))}

    def delete_stale_traces(self, client: MlflowClient, experiment_id: str) -> None:
        for trace_ids in batched(sorted(self._stale_ids), TRACE_BATCH_SIZE, strict=False):
            client.delete_traces(experiment_id, trace_ids=list(trace_ids))

    def keep_new_rechecks(self, client: MlflowClient, experiment_id: str, run_id: str) -> None:
        """Prepare to add to a reused run, which has all its traces except those of rechecks for a new comparison."""
        self._pending_results = deque(entry for entry in self._pending_results if entry[1].is_recheck)
        if self._pending_results:
            stored_traces = iter_trace_infos(client, experiment_id, build_rechecks_filter(run_id))
            self._skipped_ids = {info.trace_id for info in stored_traces}


def select_input_names(run_specs: Sequence[RunSpec], reusable_runs: Iterable[Run]) -> list[str] | None:
    """Return the columns for the trace inputs of all runs of a job, or None for all columns.

    MLflow pairs traces by their exact inputs, so new runs use the columns of a run whose traces already exist.
    """
    for run in reusable_runs:
        if run.data.tags[keys.TRACED_TAG] == "true":
            with suppress(ValueError):  # MLflow truncates a tag at MAX_TAG_LENGTH.
                names: list[str] | None = json.loads(run.data.tags.get(keys.TRACE_INPUTS_TAG, "null"))
                return names
    return sorted({*spec.input_names for spec in run_specs})


def build_rechecks_filter(run_id: str) -> str:
    return f"{keys.build_tag_filter(keys.RUN_ID_TAG, run_id)} AND {keys.build_tag_filter(keys.RECHECK_TAG, 'true')}"


def add_rechecks_link(run_tags: Mapping[str, str], experiment_id: str, run_id: str) -> dict[str, str]:
    """Add the filter for the run's rechecks to `run_tags`, and a link to them to the description if it has room."""
    tags = {**run_tags, keys.RECHECKS_FILTER_TAG: build_rechecks_filter(run_id)}
    filters = [("tag", f"{keys.RUN_ID_TAG}={run_id}"), ("tag", f"{keys.RECHECK_TAG}=true")]
    url = f"#/experiments/{experiment_id}/traces?{urlencode([*filters, ('startTimeLabel', 'ALL')])}"
    if description := tags.get(keys.DESCRIPTION_TAG):
        linked_description = f"{description}\n[Traces of this run's rechecks]({url})\n"
        tags[keys.DESCRIPTION_TAG] = linked_description if len(linked_description) <= MAX_TAG_LENGTH else description
    return tags
