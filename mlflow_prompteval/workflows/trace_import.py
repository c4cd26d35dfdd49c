"""Converts production traces to cases."""

from collections.abc import Iterator
from contextlib import suppress

from mlflow_prompteval.config import decode_text
from mlflow_prompteval.config.eval_config import TracesConfig
from mlflow_prompteval.config.prompts import parse_prompt
from mlflow_prompteval.core import Case, Dataset, ModelCallError, Prompt, ServiceError, UsageError
from mlflow_prompteval.core.case import TRACE_ID
from mlflow_prompteval.datasets import append_cases
from mlflow_prompteval.models import ModelPool
from mlflow_prompteval.redaction import redact_names
from mlflow_prompteval.reports.trace_import import TraceImportReport
from mlflow_prompteval.trace_import.case_builder import CaseBuilder
from mlflow_prompteval.trace_import.importer import CaseRedactor, TraceImporter
from mlflow_prompteval.trace_import.ranking import is_failure_rank, rank_traces
from mlflow_prompteval.trace_import.variables import UnmatchedTraceError, VariableExtractor
from mlflow_prompteval.tracking.datasets import is_mlflow_dataset
from mlflow_prompteval.tracking.guard import guard_mlflow_calls
from mlflow_prompteval.tracking.trace_filter import TraceFilter
lazy from mlflow_prompteval.tracking.trace_reader import TraceReader, disable_tracing

from .git import GitRepository
from .project import Project

DEFAULT_IMPORT_COUNT = 100


async def import_traces(
    project: Project, count: int | None = None, dry_run: bool = False, budget_usd: float | None = None
) -> TraceImportReport:
    """Append up to `count` new cases to the dataset, built from the traces that the config selects."""
    config = project.config.generation.traces
    if config is None:
        raise UsageError(f"{project.source}: generation.traces is required. Name the experiment in it.")
    if is_mlflow_dataset(project.config.dataset.path):
        raise UsageError(f"{project.source}: cases are added to a file. Set dataset.path to one, and export it.")
    trace_filter = TraceFilter(config, project.source)
    prompts, dataset = _load_prompts_and_dataset(project)
    trace_reader = _open_trace_reader(project)
    ranks = rank_traces(trace_reader.list_headers(trace_filter))
    builder = _create_case_builder(project, config, trace_reader, prompts, dataset)
    importer = TraceImporter(builder, dataset.cases, ranks, trace_reader.read_traces)
    async with ModelPool(project.root, use_disk_cache=False, budget_usd=budget_usd) as models:
        redactor = _create_name_redactor(project, models) if config.redact == "all" and not dry_run else None
        cases = await importer.import_cases(count or DEFAULT_IMPORT_COUNT, redactor)
    added_cases = []
    if cases and not dry_run:
        added_cases = append_cases(
            project.dataset_path, cases, project.config.dataset, builder.variable_extractor.names
        )
    return TraceImportReport(
        dataset=project.dataset_path,
        experiment=config.experiment,
        redact=config.redact,
        dry_run=dry_run,
        selected=len(ranks),
        eval_traces=trace_reader.skipped_eval_trace_count,
        import_statuses=importer.import_statuses,
        added=added_cases,
        failures=sum(is_failure_rank(ranks[case.annotations[TRACE_ID]]) for case in cases),
        labelled=sum(case.expected is not None for case in cases),
        spent_usd=models.spent_usd,
    )


async def build_case_from_trace(project: Project, trace_id: str, overrides: Case) -> Case:
    """Build a redacted case from one trace, without writing it. The values in `overrides` are redacted too."""
    config = project.config.generation.traces or TracesConfig(experiment=project.config.name)
    prompts, dataset = _load_prompts_and_dataset(project)
    trace_reader = _open_trace_reader(project)
    trace = trace_reader.get_trace(trace_id)
    try:
        case = _create_case_builder(project, config, trace_reader, prompts, dataset).build_case(trace, overrides)
    except UnmatchedTraceError as error:
        raise UsageError(f"Trace {trace_id} does not give the prompt's variables. {error}") from None
    if config.redact != "all":
        return case
    async with ModelPool(project.root, use_disk_cache=False) as models:
        try:
            return await _create_name_redactor(project, models)(case)
        except ModelCallError:  # Its message may quote the unredacted text or the response.
            raise ServiceError(
                f"{project.config.models.judge} returned no valid list of the names in trace {trace_id}, so "
                "nothing was written. Retry, or choose another models.judge."
            ) from None


def _load_prompts_and_dataset(project: Project) -> tuple[list[Prompt], Dataset]:
    prompts = list(project.load_prompts().values())
    return prompts, project.load_dataset(prompts) if project.dataset_path.exists() else Dataset(())


@guard_mlflow_calls()
def _open_trace_reader(project: Project) -> TraceReader:
    if project.destination.is_uninitialized:
        raise UsageError(
            f"There are no traces: {project.destination} does not exist. Set MLFLOW_TRACKING_URI or "
            "mlflow.tracking_uri to the store that your app logs to."
        )
    return TraceReader(project.tracker.client)


def _create_case_builder(
    project: Project, config: TracesConfig, trace_reader: TraceReader, prompts: list[Prompt], dataset: Dataset
) -> CaseBuilder:
    registered_prompts = trace_reader.list_registered_prompts(
        project.config.name, project.prompt_sources.values(), prompts
    )
    previous_prompts = [*_iter_committed_prompts(project), *registered_prompts]
    columns = project.config.dataset.inputs or (dataset.cases[0].inputs if dataset.cases else ())
    extractor = VariableExtractor(prompts, previous_prompts, config.inputs, next(iter(columns), "input"))
    expected_column = project.config.dataset.expected or dataset.expected_column
    return CaseBuilder(extractor, project.config.dataset, expected_column, should_redact=config.redact != "none")


def _iter_committed_prompts(project: Project) -> Iterator[Prompt]:
    """Yield the prompts at git HEAD, which production still runs while the working tree has edits."""
    for source in project.prompt_sources.values():
        repository, path = GitRepository(project.root), project.root / source
        if content := repository.read_file_at("HEAD", repository.find_path_at("HEAD", path)):
            with suppress(UsageError):
                yield parse_prompt(decode_text(content, source)[0], path, source)


def _create_name_redactor(project: Project, models: ModelPool) -> CaseRedactor:
    """`models` must not use the disk cache, because the responses list the names that are redacted."""
    judge = models.get_model(project.config.models.judge)

    async def redact_case(case: Case) -> Case:
        try:
            with disable_tracing():
                return await redact_names(case, judge)
        except UsageError as error:
            raise UsageError(
                f"{error}\nThat model is models.judge, which detects the names and addresses to redact. "
                "With generation.traces.redact: patterns no model is needed, and they are not redacted."
            ) from None

    return redact_case
