"""`dataset build`: adds cases with the config's strategy, validates the dataset, and optionally packages it."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from mlflow_prompteval.core import CaseResult, CaseStatus, UsageError
from mlflow_prompteval.datasets.atomic import lock_build
from mlflow_prompteval.generation.harbor.graders import check_graders_packageable
from mlflow_prompteval.generation.harbor.package import get_tasks_directory, write_tasks
from mlflow_prompteval.generation.job import GenerationJob
from mlflow_prompteval.generation.plan import DEFAULT_CASE_COUNT
from mlflow_prompteval.models import ModelPool
from mlflow_prompteval.reports.dataset_build import BuildReport
from mlflow_prompteval.tracking.guard import guard_mlflow_calls
from mlflow_prompteval.tracking.sync import run_sync

from .dataset_context import DatasetContext
from .dataset_validation import load_and_validate
from .project import Project
lazy from .trace_import import import_traces


def build_dataset(
    config: str | Path | None = None,
    *,
    count: int | None = None,
    run_id: str | None = None,
    dry_run: bool = False,
    harbor: bool = False,
    image: str | None = None,
    budget: float | None = None,
    on_progress: Callable[[str], None] | None = None,
) -> BuildReport:
    """Add cases to the eval's dataset, like `prompteval dataset build`. Existing cases are never modified.

    Args:
        config: The path of eval.yaml or of its directory. Discovered by default.
        count: The number of cases to add. With 0, the dataset is only validated and packaged.
        run_id: A run reference as for `compare`. The new cases target that run's failures.
        dry_run: Only estimate the work, without sending requests or writing files.
        harbor: Also write a Harbor task for each case. Requires `image`.
        image: The container image of the Harbor tasks.
        budget: The spending limit in USD.
        on_progress: Called with each progress message.

    Returns:
        The report, with `created`, `missing`, `validation` and `exit_code`.

    Raises:
        UsageError: An argument, the config or an API key is invalid.
        ServiceError: MLflow or a provider is unavailable.
    """
    coroutine = build_dataset_async(
        config,
        count=count,
        run_id=run_id,
        dry_run=dry_run,
        harbor=harbor,
        image=image,
        budget=budget,
        on_progress=on_progress,
    )
    return run_sync(coroutine)


async def build_dataset_async(
    config: str | Path | None = None,
    *,
    count: int | None = None,
    run_id: str | None = None,
    dry_run: bool = False,
    harbor: bool = False,
    image: str | None = None,
    budget: float | None = None,
    on_progress: Callable[[str], None] | None = None,
) -> BuildReport:
    """The coroutine form of `build_dataset`, with the same arguments, return value and exceptions."""
    context = DatasetContext(config)
    project, strategy = context.project, context.project.config.generation.strategy
    if harbor != bool(image):
        raise UsageError("--harbor and --image go together, as in: --harbor --image my-eval:1")
    _validate_options(context, count, run_id)
    on_progress = on_progress or (lambda message: None)
    # The dataset is loaded under the lock, so that the new cases are planned after those of a concurrent build.
    async with nullcontext() if dry_run or count == 0 else lock_build(project.dataset_path, on_progress):
        dataset = context.load_dataset()
        spec = context.build_spec(dataset)
        if harbor:
            check_graders_packageable(spec)
        if strategy == "from-traces" and count != 0:
            report = BuildReport(await import_traces(project, count, dry_run, budget))
        else:
            failures = _load_failed_results(project, run_id) if run_id else []
            async with ModelPool(project.root, budget_usd=budget) as models:
                job = GenerationJob(spec, dataset, DEFAULT_CASE_COUNT if count is None else count, failures, models)
                report = BuildReport(await (job.estimate_cost() if dry_run else job.generate_cases(on_progress)))
    if strategy == "synthetic" and count:
        report = replace(report, notes=("--count is ignored: the counts come from generation.seeds.",))
    if dry_run:
        return replace(report, notes=(*report.notes, *spec.notes))

    dataset, validation = load_and_validate(context)
    if not image or validation.errors or validation.todos:
        return replace(report, validation=validation, packaging_skipped=harbor)
    write_tasks(spec, dataset.cases, image)
    return replace(report, validation=validation, tasks_directory=get_tasks_directory(spec))


def _validate_options(context: DatasetContext, count: int | None, run_id: str | None) -> None:
    source, strategy = context.project.source, context.project.config.generation.strategy
    if count is not None and count < 0:
        raise UsageError(f"--count must be 0 or more, not {count}.")
    if run_id and strategy != "skill":
        raise UsageError(f"--run-id is for generation.strategy: skill, but this eval's strategy is {strategy}.")
    if strategy == "skill" and not context.prompts:
        raise UsageError(f"{source}: has no prompt to generate cases for. Add 'prompt'.")
    if context.is_mlflow_backed and count != 0:
        raise UsageError(
            f"{source}: dataset.path: cases are added to a file or a directory, not to an "
            "MLflow dataset. Build one, then copy it with: prompteval dataset export"
        )


@guard_mlflow_calls()
def _load_failed_results(project: Project, reference: str) -> list[CaseResult]:
    """Return one failed result for each case that has any, critical cases first. An error is not a failure."""
    case_results = project.load_run(reference).outcomes
    failures = {result.case.id: result for result in case_results if result.status is CaseStatus.FAILED}
    if not failures:
        raise UsageError(f"--run-id: the run {reference} has no failed case to target. Omit --run-id.")
    return sorted(failures.values(), key=lambda result: not result.case.critical)
