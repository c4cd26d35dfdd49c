"""Finds and reads stored runs."""

import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts, list_artifacts
from mlflow.entities import Experiment, Run
from mlflow.exceptions import MlflowException

from mlflow_prompteval.comparison import Rechecks
from mlflow_prompteval.core import Prompt, Result, UsageError, format_suggestion

from . import serialization
from . import storage_keys as keys
from .connection import connect_client, create_store_lock, paginate_search
from .destination import TrackingDestination
from .guard import guard_mlflow_calls
from .registry import PromptRegistry
from .run_identity import (
    RUN_NAME_PATTERN,
    get_prompt_version,
    get_run_label,
    get_run_name,
    is_partial,
    select_history_runs,
    was_evaluated_on_branch,
)
from .run_specs import RunOrigin

RUN_ID_PATTERN = re.compile(r"[0-9a-f]{32}")
RUN_ID_PREFIX_PATTERN = re.compile(r"[0-9a-f]{8,31}")
VERSION_PATTERN = re.compile(r"#?([0-9]{1,7})")
FILTER_PATTERN = re.compile(r"(?is).*(?:[=<>]|\s(?:i?like|in|is)\s)")
MAX_BRANCH_RUNS = 100
FINISHED_FILTER = "attributes.status = 'FINISHED'"
ORDER_BY_EVALUATION_TIME = f"tags.`{keys.EVALUATED_AT_TAG}` DESC"
ORDER_BY_START_TIME = "attributes.start_time DESC"


class RunReader:
    """Reads one eval's runs and prompt versions from one tracking store."""

    def __init__(self, destination: TrackingDestination) -> None:
        self.destination = destination
        self._artifact_root_uris: dict[str, str] = {}

    @cached_property
    @guard_mlflow_calls()
    def client(self) -> MlflowClient:
        return connect_client(self.destination)

    @property
    def registry(self) -> PromptRegistry:
        return PromptRegistry(self.client)

    @cached_property
    @guard_mlflow_calls()
    def experiment_id(self) -> str:
        """The id of the experiment for new runs, which is created if it does not exist."""
        client = self.client  # Connecting may acquire the store lock too.
        with create_store_lock(self.destination):
            return self._find_experiment_id() or client.create_experiment(str(self.destination.experiment_name))

    def search_runs(
        self, *conditions: str, order_by: Sequence[str] = (ORDER_BY_EVALUATION_TIME,), page_size: int = 1000
    ) -> Iterator[Run]:
        """Yield this eval's runs that match all the MLflow filter `conditions`."""
        if self.destination.is_uninitialized or (experiment_id := self._find_experiment_id()) is None:
            return
        name_condition = f"= '{self.destination.eval_name}'" if self.destination.eval_name else "!= ''"
        query = " AND ".join([f"tags.`{keys.EVAL_NAME_TAG}` {name_condition}", *filter(None, conditions)])
        search = partial(self.client.search_runs, [experiment_id], query, order_by=list(order_by))
        for run in paginate_search(partial(search, max_results=page_size)):
            self._artifact_root_uris[run.info.run_id] = run.info.artifact_uri
            yield run

    def search_labelled_runs(self, label: str, *conditions: str) -> Iterator[Run]:
        """Yield the runs that were created under `label`."""
        # Filters cannot escape a quote, so it becomes a wildcard and the exact comparison is made here.
        pattern = re.sub(r"[^\w .:/-]", "_", label)
        runs = self.search_runs(*conditions, f"tags.`{keys.LABEL_TAG}` LIKE '{pattern}'", page_size=20)
        return (run for run in runs if get_run_label(run) == label)

    @guard_mlflow_calls()
    def find_run_id(self, reference: str) -> str:
        """Resolve `reference`: a run id, name, label or version number, `@alias`, `latest`, `previous` or a filter."""
        if self.destination.is_uninitialized:
            raise UsageError(f"There are no runs yet: {self.destination} does not exist. Try: prompteval run")
        if (run := self._find_run(reference)) is None:
            labels = dict.fromkeys(map(get_run_label, islice(self.search_runs(FINISHED_FILTER), 200)))
            raise UsageError(
                f"No finished run in the experiment '{self.destination.experiment_name}' matches {reference!r}. "
                "Pass a run id, a version number, @alias, latest, previous, a filter, a name or a label. "
                + format_suggestion(reference, labels)
            )
        run_id: str = run.info.run_id
        self._artifact_root_uris[run_id] = run.info.artifact_uri
        if keys.LABEL_TAG not in run.data.tags:
            raise UsageError(f"Run {run_id} is not a prompteval run: it has no {keys.LABEL_TAG} tag.")
        keys.check_format_version(run.data.tags[keys.FORMAT_TAG], f"Run {run_id}")
        if run.info.status != "FINISHED":
            raise UsageError(f"Run {run_id} is {run.info.status.lower()}. Run its command again to finish it.")
        return run_id

    @guard_mlflow_calls()
    def get_display_label(self, run_id: str, reference: str = "") -> str:
        """Return `reference` if it is one of the run's labels, else a label or name that resolves to the run."""
        run = self.client.get_run(run_id)
        label = reference if keys.build_label_tag(reference) in run.data.tags else get_run_label(run)
        eval_name = self.destination.eval_name
        labelled_run = eval_name and eval_name == run.data.tags.get(keys.EVAL_NAME_TAG) and self._find_by_label(label)
        return get_run_name(run) if labelled_run and labelled_run.info.run_id != run_id else label

    @guard_mlflow_calls()
    def load_header(self, run_id: str) -> Result:
        """Load a result without its case results."""
        return serialization.read_header(self._read_json_artifact(run_id, keys.RUN_FILE), run_id)

    @guard_mlflow_calls()
    def load_result(self, run_id: str) -> Result:
        header = self.load_header(run_id)
        try:
            return serialization.read_result(header, partial(self._read_artifact, run_id))
        except json.JSONDecodeError as error:
            raise UsageError(
                f"The {keys.RESULTS_FILE} or {keys.TRAJECTORIES_FILE} of run {run_id} cannot be read: {error}"
            ) from None

    @guard_mlflow_calls()
    def load_rechecks(self, baseline_id: str, candidate_id: str) -> Rechecks | None:
        """Load the rechecks stored with the comparison of these runs, or return None if none is stored."""
        path = keys.build_comparison_path(baseline_id)
        files = list_artifacts(self._get_artifact_uri(candidate_id, "comparisons"), tracking_uri=self.destination.uri)
        if not any(path.endswith(file.path) for file in files):
            return None
        return serialization.read_rechecks(self._read_json_artifact(candidate_id, path))

    @guard_mlflow_calls()
    def load_rows(self, run_id: str, case_id: str | None) -> list[dict[str, Any]]:
        """Load the result rows of `case_id`, or of all cases if it is None."""
        return serialization.read_rows(self._read_json_artifact(run_id, keys.RESULTS_FILE), case_id)

    @guard_mlflow_calls()
    def get_run_summary(self, run_id: str) -> dict[str, Any]:
        return summarize_run(self.client.get_run(run_id))

    @guard_mlflow_calls()
    def list_run_summaries(
        self, condition: str = "", limit: int | None = None, include_reruns: bool = False
    ) -> list[dict[str, Any]]:
        """Summarize the newest `limit` finished runs, oldest first."""
        runs = self._list_finished_runs(condition)
        return list(map(summarize_run, (runs if include_reruns else select_history_runs(runs))[-(limit or 0) :]))

    @guard_mlflow_calls()
    def load_prompt(self, uri: str) -> Prompt:
        """Load `prompts:/name@alias`, `prompts:/name/3`, or `@alias` of this eval's prompt from the registry."""
        uri = f"prompts:/{self.destination.eval_name}{uri}" if uri.startswith("@") else uri
        if self.destination.is_uninitialized:
            raise UsageError(f"{uri}: there is no prompt registry, since {self.destination} does not exist.")
        return self.registry.load_prompt(uri)

    @guard_mlflow_calls()
    def has_champion(self, prompt_name: str) -> bool:
        return self.registry.get_version(prompt_name, keys.CHAMPION_ALIAS) is not None

    @guard_mlflow_calls()
    def promote_version(self, prompt_name: str, version: int, run_id: str) -> None:
        """The version records the run, because it does not hold the target's code."""
        self.client.set_prompt_version_tag(prompt_name, version, keys.PROMOTED_RUN_TAG, run_id)
        self.client.set_prompt_alias(prompt_name, keys.CHAMPION_ALIAS, version)

    @guard_mlflow_calls()
    def find_promoted_run(self, prompt_name: str, version_or_alias: str) -> tuple[int, RunOrigin | None]:
        """Return the number of an existing prompt version, and the run that was last promoted with it."""
        version = self.registry.get_version(prompt_name, version_or_alias)
        assert version
        run_id = version.tags.get(keys.PROMOTED_RUN_TAG)
        try:
            run = self.client.get_run(run_id) if run_id else None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            run = None
        return int(version.version), get_run_origin(run) if run and run.info.lifecycle_stage == "active" else None

    @guard_mlflow_calls()
    def load_run_origin(self, run_id: str) -> RunOrigin:
        return get_run_origin(self.client.get_run(run_id))

    @guard_mlflow_calls()
    def list_branch_runs(self, branch: str | None, gate_status: str) -> list[RunOrigin]:
        """Return the newest complete runs on `branch` whose gate has `gate_status`, newest first."""
        runs = self.search_runs(
            FINISHED_FILTER,
            keys.build_tag_filter(keys.GATE_TAG, gate_status),
            keys.build_tag_filter(keys.PARTIAL_TAG, "false"),
            page_size=MAX_BRANCH_RUNS,
        )
        branch_runs = (run for run in runs if was_evaluated_on_branch(run, branch))
        return list(map(get_run_origin, islice(branch_runs, MAX_BRANCH_RUNS)))

    def _list_finished_runs(self, condition: str) -> list[Run]:
        """Return the runs oldest first."""
        runs = list(self.search_runs(FINISHED_FILTER, condition, order_by=[ORDER_BY_START_TIME]))[::-1]
        for run in runs:
            keys.check_format_version(run.data.tags[keys.FORMAT_TAG], f"Run {run.info.run_id}")
        return runs

    def _find_experiment_id(self) -> str | None:
        experiment: Experiment | None
        if self.destination.experiment_id:
            experiment = self.client.get_experiment(self.destination.experiment_id)
        elif self.destination.experiment_name:
            experiment = self.client.get_experiment_by_name(self.destination.experiment_name)
        else:
            raise UsageError("Only a run id can be resolved without an eval. Pass the eval's config or name.")
        if experiment and experiment.lifecycle_stage != "active":
            raise UsageError(
                f"The MLflow experiment '{experiment.name}' was deleted. Choose another name, or restore it: "
                f"mlflow experiments restore -x {experiment.experiment_id}"
            )
        return experiment.experiment_id if experiment else None

    def _find_run(self, reference: str) -> Run | None:
        if RUN_ID_PATTERN.fullmatch(reference):
            return self.client.get_run(reference)
        if reference in ("latest", "previous"):
            offset = int(reference == "previous")
            return next(islice(self.search_runs(FINISHED_FILTER, page_size=2), offset, None), None)
        if reference.startswith("@"):
            return self._find_by_alias(reference[1:])
        if run := self._find_by_label(reference) or self._find_by_name(reference):
            return run
        if RUN_ID_PREFIX_PATTERN.fullmatch(reference):
            return self._find_by_filter(f"attributes.run_id LIKE '{reference}%'")
        if match := VERSION_PATTERN.fullmatch(reference):
            return self._find_by_version(int(match[1]))
        return self._find_by_filter(reference) if FILTER_PATTERN.match(reference) else None

    def _find_by_label(self, label: str) -> Run | None:
        """Return the run that was last evaluated under `label`, which it need not have been created under."""
        tag = f"tags.`{keys.build_label_tag(label)}`"
        runs = self.search_runs(FINISHED_FILTER, f"{tag} != ''", order_by=[f"{tag} DESC"], page_size=1)
        return next(runs, None) or next(self.search_labelled_runs(label, FINISHED_FILTER), None)

    def _find_by_name(self, name: str) -> Run | None:
        """Spaces are ignored, so that `prompt#3` needs no quotes in a shell."""
        if not (match := RUN_NAME_PATTERN.fullmatch(name)):
            return None
        condition = f"params.prompt_version = '{int(match['version'])}'" if match["version"] else ""
        runs = self.search_runs(FINISHED_FILTER, condition)
        return next((run for run in runs if get_run_name(run).replace(" ", "") == name.replace(" ", "")), None)

    def _find_by_filter(self, condition: str) -> Run | None:
        runs = list(islice(self.search_runs(FINISHED_FILTER, condition, page_size=5), 5))
        if len(runs) > 1:
            examples = ", ".join(f"{run.info.run_id} ({get_run_label(run)})" for run in runs)
            raise UsageError(f"{condition!r} matches several runs, such as {examples}. It must match exactly one.")
        return runs[0] if runs else None

    def _find_by_alias(self, alias: str) -> Run | None:
        if (version := self.registry.get_version(self.destination.eval_name or "", alias)) is None:
            raise UsageError(f"The prompt '{self.destination.eval_name}' has no alias '{alias}'.")
        return self._find_by_version(int(version.version))

    def _find_by_version(self, version_number: int) -> Run | None:
        """Return the newest complete run of the prompt version, or else its newest partial run."""
        runs = select_history_runs(self._list_finished_runs(f"params.prompt_version = '{version_number}'"))
        return max(
            runs, key=lambda run: (not is_partial(run), run.data.tags.get(keys.EVALUATED_AT_TAG, "")), default=None
        )

    def _get_artifact_uri(self, run_id: str, path: str) -> str:
        """Return the direct URI, because MLflow fetches the run three times for each download by run id."""
        if run_id not in self._artifact_root_uris:
            self._artifact_root_uris[run_id] = self.client.get_run(run_id).info.artifact_uri
        return f"{self._artifact_root_uris[run_id]}/{path}"

    def _read_json_artifact(self, run_id: str, path: str) -> Any:
        # MLflow's `load_table` would convert "007" to 7.0.
        try:
            return json.loads(self._read_artifact(run_id, path))
        except json.JSONDecodeError as error:
            raise UsageError(f"The {path} of run {run_id} cannot be read: {error}") from None

    def _read_artifact(self, run_id: str, path: str) -> str:
        uri = self._get_artifact_uri(run_id, path)
        with tempfile.TemporaryDirectory() as directory:
            try:
                local_path = download_artifacts(uri, dst_path=directory, tracking_uri=self.destination.uri)
                return Path(local_path).read_text(encoding="utf-8")
            except (OSError, ValueError) as error:
                raise UsageError(f"The {path} of run {run_id} cannot be read: {error}") from None


def get_run_origin(run: Run) -> RunOrigin:
    params, tags = run.data.params, run.data.tags
    code = tags.get(keys.CODE_DIGEST_TAG), tags.get(keys.CODE_COMMIT_TAG)
    return RunOrigin(run.info.run_id, get_run_label(run), params["prompt_digest"], params["model"], *code)


def summarize_run(run: Run) -> dict[str, Any]:
    tags, params = run.data.tags, run.data.params
    return {
        "run_id": run.info.run_id,
        "label": tags[keys.LABEL_TAG],
        "name": get_run_name(run),
        "time": datetime.fromtimestamp(run.info.start_time / 1000, UTC),
        "model": params["model"],
        "prompt_name": params["prompt_name"],
        "prompt_version": get_prompt_version(run),
        "dataset_digest": params["dataset_digest"],
        "experiment_id": run.info.experiment_id,
        "commit": tags.get(keys.GIT_COMMIT_TAG),
        "verdict": tags.get(keys.VERDICT_TAG),
        "gate": tags.get(keys.GATE_TAG),
        "partial": is_partial(run),
        "traced": tags.get(keys.TRACED_TAG) == "true",
        **run.data.metrics,
    }
