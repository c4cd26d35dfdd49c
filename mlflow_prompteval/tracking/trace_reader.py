"""Lists and reads production traces."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from itertools import batched

import mlflow
from mlflow import MlflowClient, entities
from mlflow.exceptions import MlflowException

from mlflow_prompteval.core import Prompt, UsageError, format_suggestion
from mlflow_prompteval.core.production_trace import Trace, TraceHeader

from . import internals, storage_keys
from .connection import disable_logger, iter_trace_infos
from .guard import guard_mlflow_calls
from .registry import PROMPT_URI_PATTERN, PromptRegistry, convert_prompt_version
from .trace_conversion import convert_trace, convert_trace_header, decode_attribute
from .trace_filter import TraceFilter

SEARCH_PAGE_SIZE = 500  # the server's maximum
READ_BATCH_SIZE = 50  # The ids are sent in a URL.
CORRUPT_TRACE_ERRORS = (ValueError, KeyError)


class TraceReader:
    def __init__(self, client: MlflowClient) -> None:
        self.client = client
        self.skipped_eval_trace_count = 0  # traces that prompteval wrote
        self._linked_prompt_names: set[str] = set()  # registered prompts linked to the traces read so far
        self._experiment_id = ""
        self._database_trace_ids: set[str] = set()  # traces whose spans are in the database, not in artifacts

    @guard_mlflow_calls()
    def list_headers(self, trace_filter: TraceFilter) -> list[TraceHeader]:
        """List the selected traces without their spans, which take several times as long to read."""
        self._experiment_id = self._resolve_experiment_id(trace_filter)
        headers: dict[str, TraceHeader] = {}  # deduplicated by id, since new traces shift the pages
        for info in self._iter_trace_infos(trace_filter):
            if storage_keys.FORMAT_TAG in info.tags:
                self.skipped_eval_trace_count += 1
            elif trace_filter.matches_trace(info):
                headers[info.trace_id] = convert_trace_header(info)
                self._record_linked_prompts(info)
                if info.tags.get("mlflow.trace.spansLocation") == "TRACKING_STORE":
                    self._database_trace_ids.add(info.trace_id)
        return list(headers.values())

    def read_traces(self, trace_ids: Iterable[str]) -> Iterator[tuple[str, Trace | None]]:
        """Yield each id from `list_headers` with its trace, or with None if the trace is unreadable."""
        for batch in batched(trace_ids, READ_BATCH_SIZE, strict=False):
            with guard_mlflow_calls():
                traces = self._read_batch(list(batch))
            yield from ((trace_id, traces.get(trace_id)) for trace_id in batch)

    @guard_mlflow_calls()
    def get_trace(self, trace_id: str) -> Trace:
        try:
            mlflow_trace = self.client.get_trace(trace_id, display=False)
            self._record_linked_prompts(mlflow_trace.info)
            trace = convert_trace(mlflow_trace)
        except CORRUPT_TRACE_ERRORS:
            trace = None
        except MlflowException as error:
            if error.error_code not in ("NOT_FOUND", "RESOURCE_DOES_NOT_EXIST", "BAD_REQUEST"):
                raise
            trace = None
        if trace is None:
            raise UsageError(f"MLflow has no trace {trace_id!r} with readable spans. Check the id and the store.")
        return trace

    @guard_mlflow_calls()
    def list_registered_prompts(
        self, eval_name: str, sources: Iterable[str], prompts: Iterable[Prompt]
    ) -> list[Prompt]:
        """List every registered version of the eval's prompt, since production may have used an older one."""
        own_names = {eval_name, *(uri[1] for source in sources if (uri := PROMPT_URI_PATTERN.fullmatch(source)))}
        # An agent links the prompts of all its steps. One with the same variables may be the eval's, renamed.
        variables = {variable for prompt in prompts for variable in prompt.variables}
        linked_prompts = self._iter_prompt_versions(self._linked_prompt_names - own_names) if variables else ()
        matches = (prompt for prompt in linked_prompts if variables <= set(prompt.variables))
        return [*self._iter_prompt_versions(own_names), *matches]

    def _iter_prompt_versions(self, prompt_names: set[str]) -> Iterator[Prompt]:
        for name in sorted(prompt_names):
            for version in PromptRegistry(self.client).iter_versions(name):
                with suppress(UsageError):  # Other tools may register versions in an unsupported format.
                    yield convert_prompt_version(version)

    def _resolve_experiment_id(self, trace_filter: TraceFilter) -> str:
        name = trace_filter.config.experiment
        experiment = self.client.get_experiment_by_name(name)
        if experiment and experiment.lifecycle_stage == "active":
            return str(experiment.experiment_id)
        names_by_id = {experiment.experiment_id: experiment.name for experiment in self.client.search_experiments()}
        if name in names_by_id:
            return name
        suggestion = format_suggestion(name, names_by_id.values())
        raise UsageError(f"{trace_filter.config_location}.experiment: MLflow has no {name!r}. {suggestion}")

    def _iter_trace_infos(self, trace_filter: TraceFilter) -> Iterator[entities.TraceInfo]:
        try:
            yield from iter_trace_infos(self.client, self._experiment_id, trace_filter.filter_string, SEARCH_PAGE_SIZE)
        except MlflowException as error:
            if error.error_code == "INVALID_PARAMETER_VALUE" and trace_filter.config.filter:
                raise UsageError(f"{trace_filter.config_location}.filter: {error.message}") from None
            raise

    def _read_batch(self, trace_ids: list[str]) -> dict[str, Trace | None]:
        try:
            return {trace.info.trace_id: convert_trace(trace) for trace in self._fetch_traces(trace_ids)}
        except CORRUPT_TRACE_ERRORS:  # One corrupt trace fails its whole batch.
            if len(trace_ids) == 1:
                return {}
            return {trace_id: self._read_batch([trace_id]).get(trace_id) for trace_id in trace_ids}

    def _fetch_traces(self, trace_ids: list[str]) -> list[entities.Trace]:
        if self._database_trace_ids.issuperset(trace_ids) and not self.client.tracking_uri.startswith("databricks"):
            return internals.get_traces(self.client, trace_ids)
        quoted_ids = ", ".join(f"'{trace_id}'" for trace_id in trace_ids if "'" not in trace_id)
        query, locations = f"trace.request_id IN ({quoted_ids})", [self._experiment_id]
        # MLflow logs a warning for each unreadable trace. The import report counts them instead.
        with disable_logger("mlflow.tracing.client"):
            return list(self.client.search_traces(locations=locations, filter_string=query, max_results=len(trace_ids)))

    def _record_linked_prompts(self, info: entities.TraceInfo) -> None:
        links = decode_attribute(info.tags.get(storage_keys.LINKED_PROMPTS_TAG))
        with suppress(TypeError, KeyError):
            self._linked_prompt_names.update(link["name"] for link in links)


def disable_tracing() -> AbstractContextManager[None]:
    """Prevent the caller's autologging from tracing this package's model requests."""
    return mlflow.tracing.context(enabled=False)
