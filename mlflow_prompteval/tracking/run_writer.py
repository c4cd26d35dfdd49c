"""Creates, resumes or reuses runs, and writes their traces as case results arrive."""

import getpass
import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

from mlflow import entities

from mlflow_prompteval.comparison.correction import ErrorRates
from mlflow_prompteval.core import CaseResult, Dataset, Request, compute_digest, parse_target_name

from . import internals
from . import storage_keys as keys
from .calibration import find_calibrations
from .connection import create_store_lock, log_batch
from .destination import TrackingDestination
from .guard import guard_mlflow_calls
from .owner_lock import OwnerLock
from .run_identity import (
    build_run_name,
    compute_identity,
    get_prompt_version,
    get_run_name,
    is_partial,
    select_history_runs,
)
from .run_reader import FINISHED_FILTER, RunReader
from .run_specs import RunOutputs, RunSpec
from .trace_builder import TraceBuilder
from .trace_writer import TraceWriter, add_rechecks_link, select_input_names

MAX_DATASET_NAME_LENGTH = 500
MAX_NAME_STEM_LENGTH = 220  # A run name has at most 250 characters.
# Reusing a run rewrites its artifacts, which must not replace artifacts in another format version.
CURRENT_FORMAT_FILTER = keys.build_tag_filter(keys.FORMAT_TAG, str(keys.FORMAT_VERSION))


@dataclass
class _RunState:
    spec: RunSpec
    prompt_version: int | None
    job_digest: str
    reusable_runs: dict[str, entities.Run]  # finished runs of the same variant and suite, by results digest
    twin: _RunState | None  # an earlier variant of this job with the same `job_digest`
    run_id: str = ""
    results_digest: str = ""
    has_verdict: bool = False
    is_reused: bool = False
    traces: TraceWriter = field(default_factory=TraceWriter)


class RunWriter(RunReader):
    """Writes the runs of one job. `close` may be called from another thread at any time."""

    def __init__(self, destination: TrackingDestination, lock_directory: Path) -> None:
        super().__init__(destination)
        self._owner_lock = OwnerLock(lock_directory)
        self._run_states: dict[str, _RunState] = {}
        self._unfinished_run_ids: set[str] = set()
        self._input_names: list[str] | None = None
        self._is_closed = False
        self._write_lock = threading.Lock()

    @guard_mlflow_calls()
    def start_runs(self, run_specs: Sequence[RunSpec], fresh: bool) -> str:
        """Start a run for each spec that has no reusable run. Return the experiment id."""
        if self.destination.is_server and any(spec.log_traces for spec in run_specs):
            internals.load_server_version(self.client)
        experiment_id = self.experiment_id
        self._owner_lock.acquire_lock()
        with create_store_lock(self.destination):
            for run in self._find_orphaned_runs("attributes.status = 'RUNNING'"):
                self.client.set_terminated(run.info.run_id, "KILLED")
            for spec in run_specs:
                self._run_states[spec.label] = self._create_state(spec, fresh)
        reusable_runs = [*state.reusable_runs.values() for state in self._run_states.values()]
        self._input_names = select_input_names(run_specs, reusable_runs)
        for state in self._run_states.values():
            if not (state.reusable_runs or state.twin):
                self._start_run(state)
        return experiment_id

    @guard_mlflow_calls()
    def add_results(self, labeled_results: Sequence[tuple[str, Request, CaseResult]]) -> None:
        for label, request, case_result in labeled_results:
            state, response = self._run_states[label], case_result.response
            state.traces.add_result(request, case_result)
            # An uncached model response rules out reusing a finished run.
            is_new_response = response and not response.cached and parse_target_name(state.spec.model).kind == "model"
            if is_new_response and not (case_result.is_recheck or state.run_id or state.twin):
                self._start_run(state)
        for state in self._run_states.values():
            if state.run_id:
                self._write_traces(state)

    @guard_mlflow_calls()
    def resolve_run_id(self, label: str, results_digest: str) -> str:
        """Return the id of a finished run with the same `results_digest`, or else the id of this job's run."""
        state = self._run_states[label]
        state.results_digest = results_digest
        if not state.run_id and state.twin and state.twin.results_digest == results_digest:
            state.run_id, state.has_verdict, state.is_reused = state.twin.run_id, state.twin.has_verdict, True
            return state.run_id
        if not state.run_id and (run := state.reusable_runs.get(results_digest)):
            self._reuse_run(state, run)
            return state.run_id
        if not state.run_id:
            self._start_run(state)
        self._write_traces(state)
        self.client.set_tag(state.run_id, keys.RESULTS_DIGEST_TAG, results_digest)
        state.traces.delete_stale_traces(self.client, self.experiment_id)
        return state.run_id

    def load_calibrations(self, grader_digests: Sequence[str]) -> dict[str, ErrorRates]:
        return find_calibrations(self, grader_digests)

    def is_run_reused(self, label: str) -> bool:
        return self._run_states[label].is_reused

    @guard_mlflow_calls()
    def finish_run(self, label: str, run_outputs: RunOutputs) -> None:
        state = self._run_states[label]
        if state.is_reused:
            state.traces.keep_new_rechecks(self.client, self.experiment_id, state.run_id)
            self._write_traces(state)
        self.client.log_artifacts(state.run_id, str(run_outputs.artifact_directory))
        now = datetime.now(UTC).isoformat()
        tags = {**run_outputs.tags, keys.EVALUATED_AT_TAG: now, keys.build_label_tag(label): now}
        if not state.has_verdict:
            tags |= run_outputs.uncompared_tags
        if state.is_reused and not state.spec.is_baseline:
            tags |= _build_reuse_tags(state.spec)
        if state.traces.has_rechecks:
            tags = add_rechecks_link(tags, self.experiment_id, state.run_id)
        log_batch(self.client, state.run_id, metrics=keys.sanitize_metric_names(run_outputs.metrics), tags=tags)
        if not state.is_reused:
            self.client.set_terminated(state.run_id, "FINISHED")
            self._unfinished_run_ids.discard(state.run_id)

    @guard_mlflow_calls()
    def close(self, status: str) -> None:
        """Terminate the unfinished runs with `status`, and release the owner lock."""
        self._is_closed = True
        try:
            if self._unfinished_run_ids and self.destination.is_server:
                internals.check_server_health(self.client, 1)  # Ctrl-C must not block on an unresponsive server.
            with self._write_lock:
                for run_id in self._unfinished_run_ids:
                    self.client.set_terminated(run_id, status)
        finally:
            self._owner_lock.release_lock()

    def _create_state(self, spec: RunSpec, fresh: bool) -> _RunState:
        """The prompt is registered for a reusable run too, since its version may have been deleted."""
        version = self.registry.register_prompt(spec.params["prompt_name"], spec.prompt, spec.model, self.experiment_id)
        identity = compute_identity(spec.params, {**spec.tags, **self.destination.parent_run_tags})
        job_digest = compute_digest([identity, spec.is_limited, version])
        twin = next((state for state in self._run_states.values() if state.job_digest == job_digest), None)
        digest_names = ("prompt_digest", "dataset_digest", "graders_digest")
        conditions = [f"params.{name} = '{spec.params[name]}'" for name in digest_names]
        filters = FINISHED_FILTER, CURRENT_FORMAT_FILTER, *conditions
        runs = [
            run
            for run in (() if fresh else self.search_runs(*filters, order_by=["attributes.start_time ASC"]))
            if (compute_identity(run.data.params, run.data.tags), get_prompt_version(run)) == (identity, version)
            and (is_partial(run) == spec.is_limited or run.data.tags[keys.JOB_DIGEST_TAG] == job_digest)
        ]
        # Among runs with equal results, one that `history` lists takes precedence.
        reusable_runs = {run.data.tags[keys.RESULTS_DIGEST_TAG]: run for run in (*runs, *select_history_runs(runs))}
        return _RunState(spec, version, job_digest, reusable_runs, twin)

    def _reuse_run(self, state: _RunState, run: entities.Run) -> None:
        state.run_id, state.has_verdict, state.is_reused = run.info.run_id, keys.VERDICT_TAG in run.data.tags, True
        if state.spec.log_traces and run.data.tags[keys.TRACED_TAG] != "true":
            self._write_traces(state)
            log_batch(self.client, state.run_id, tags=self._build_trace_tags(state))
        if state.prompt_version:
            with create_store_lock(self.destination):
                self.registry.link_run(state.spec.params["prompt_name"], state.prompt_version, state.run_id)

    def _find_orphaned_runs(self, *conditions: str) -> list[entities.Run]:
        """Return the runs whose owner process used this host and lock directory, and has exited."""
        runs = self.search_runs(f"tags.`{keys.OWNER_TAG}` LIKE '{self._owner_lock.location_digest}-%'", *conditions)
        return [run for run in runs if self._owner_lock.has_owner_exited(run.data.tags[keys.OWNER_TAG])]

    def _start_run(self, state: _RunState) -> None:
        spec, prompt_name, version = state.spec, state.spec.params["prompt_name"], state.prompt_version
        with create_store_lock(self.destination):
            tags = self._build_run_tags(state)
            params = {**spec.params, **({"prompt_version": str(version)} if version else {})}
            with self._write_lock:
                if self._is_closed:
                    return
                state.run_id = self._resume_run(state) or self._create_run(state, tags)
                self._unfinished_run_ids.add(state.run_id)
            log_batch(self.client, state.run_id, params=params, tags=tags)
            if version:
                self.registry.link_run(prompt_name, version, state.run_id)
        self.client.log_inputs(state.run_id, [_build_dataset_input(spec.dataset, state.run_id)])

    def _build_run_tags(self, state: _RunState) -> dict[str, str]:
        spec = state.spec
        return {
            **spec.tags,
            "mlflow.runType": "genai_evaluate",  # The UI lists the run as an evaluation.
            **keys.build_prompt_tags(spec.params["prompt_name"], state.prompt_version),
            **keys.build_tables_tag(keys.RESULTS_FILE),
            keys.FORMAT_TAG: str(keys.FORMAT_VERSION),
            keys.LABEL_TAG: spec.label,
            keys.EVAL_NAME_TAG: spec.params["prompt_name"],
            keys.JOB_DIGEST_TAG: state.job_digest,
            keys.ROLE_TAG: "baseline" if spec.is_baseline else "candidate",
            keys.OWNER_TAG: self._owner_lock.owner_id,
            **self._build_trace_tags(state),
            "mlflow.user": getpass.getuser(),
            **self.destination.parent_run_tags,
        }

    def _build_trace_tags(self, state: _RunState) -> dict[str, str]:
        return {
            keys.TRACED_TAG: str(state.spec.log_traces).lower(),
            keys.TRACE_INPUTS_TAG: json.dumps(self._input_names),
        }

    def _create_run(self, state: _RunState, tags: dict[str, str]) -> str:
        """MLflow displays the label as the run's name until a second run has that label, and then the unique name."""
        spec, version = state.spec, state.prompt_version
        condition = f"params.prompt_version = '{version}'" if version else ""
        existing_names = set(map(get_run_name, self.search_runs(condition)))
        name = build_run_name(spec.name_stem[:MAX_NAME_STEM_LENGTH], version, existing_names)
        same_label_runs = list(islice(self.search_labelled_runs(spec.label), 2))
        for run in same_label_runs:
            if run.info.run_name == spec.label and keys.RUN_NAME_TAG in run.data.tags:
                self.client.update_run(run.info.run_id, name=get_run_name(run))
        is_own_label = spec.label in (spec.name_stem, f"{spec.name_stem}/{spec.model}")
        shows_label = is_own_label and not same_label_runs and len(spec.label) <= MAX_NAME_STEM_LENGTH
        tags = tags | {keys.RUN_NAME_TAG: name}
        run = self.client.create_run(self.experiment_id, tags=tags, run_name=spec.label if shows_label else name)
        return str(run.info.run_id)

    def _resume_run(self, state: _RunState) -> str | None:
        job_filter = keys.build_tag_filter(keys.JOB_DIGEST_TAG, state.job_digest)
        for run in self._find_orphaned_runs("attributes.status != 'FINISHED'", job_filter):
            run_id: str = run.info.run_id
            self.client.update_run(run_id, status="RUNNING")
            state.traces.load_stored_ids(self.client, self.experiment_id, run_id)
            return run_id
        return None

    def _write_traces(self, state: _RunState) -> None:
        prompt_name = state.spec.params["prompt_name"]
        builder = TraceBuilder(
            self.experiment_id, state.run_id, prompt_name, state.prompt_version, state.spec.graders, self._input_names
        )
        while state.traces.has_pending_results and not self._is_closed:
            state.traces.write_batch(self.client, builder)


def _build_reuse_tags(spec: RunSpec) -> dict[str, str]:
    """A reused run takes the newest commit, and remains a run of every branch that it was evaluated on."""
    tags = {**spec.tags, keys.ROLE_TAG: "candidate"}
    return {keys.build_branch_tag(tags.pop(keys.BRANCH_DIGEST_TAG)): "true", **tags}


def _build_dataset_input(dataset: Dataset, run_id: str) -> entities.DatasetInput:
    """Describe the run's cases. The `mlflow.dataset_source` entry point loads them from `source`."""
    case_count, file_name = len(dataset.cases), dataset.path.name if dataset.path else None
    source = json.dumps({"run_id": run_id, "digest": dataset.digest, "cases": case_count, "path": file_name})
    profile = json.dumps({"num_rows": case_count})
    entity = entities.Dataset(
        dataset.name[:MAX_DATASET_NAME_LENGTH], dataset.digest, keys.DATASET_SOURCE_TYPE, source, None, profile
    )
    return entities.DatasetInput(entity, [entities.InputTag("mlflow.data.context", "eval")])
