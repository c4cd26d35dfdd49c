"""The steps of `prompteval optimize`: validate, search, test, write and log."""

import json
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from mlflow_prompteval.core import UsageError, compute_digest
from mlflow_prompteval.evaluation import Event, Notice
from mlflow_prompteval.optimization import Optimizer
from mlflow_prompteval.reports.html import render_html
from mlflow_prompteval.reports.optimization import OptimizationReport
from mlflow_prompteval.reports.terminal import print_line
from mlflow_prompteval.targets import TargetSpec
from mlflow_prompteval.tracking import storage_keys
from mlflow_prompteval.tracking.guard import guard_mlflow_calls
from mlflow_prompteval.tracking.sync import run_sync
lazy from mlflow_prompteval.tracking import optimization as optimization_runs

from .job import Job
from .optimized_file import choose_output_path, write_prompt_file
from .options import RunOptions
from .project import Project


def optimize(
    config: str | Path | None = None,
    *,
    model: TargetSpec | None = None,
    max_calls: int | None = None,
    budget: float | None = None,
    seed: int = 0,
    output: str | Path | None = None,
    concurrency: int | None = None,
) -> OptimizationReport:
    """Search for a better prompt, and test one finalist on held-out cases, like `prompteval optimize`.

        report = optimize("eval.yaml", max_calls=2000)
        report.verdict, report.interval, report.output

    Args:
        config: The path of eval.yaml or of its directory. Discovered by default. Its last prompt is the starting point.
        model: Overrides the target of the prompt and the config.
        max_calls: The maximum number of requests to the target, the judges and the proposer together.
        budget: The spending limit in USD. With neither limit, the search runs at most 1,500 cases.
        seed: Seeds the search. The test set does not depend on it.
        output: A new file for a better prompt. Defaults to `NAME.optimized` beside the starting prompt.
        concurrency: The number of concurrent requests per model. Adaptive by default.

    Returns:
        The report. Finding no improvement is a result: its `output` is then None.

    Raises:
        UsageError: An argument or the eval is invalid, or there are too few cases or calls.
        ServiceError: The proposer, a provider or MLflow failed. Repeating the call resumes the search.
    """
    project = Project.from_config(config)
    options = RunOptions.parse_mapping({"model": model, "budget": budget, "concurrency": concurrency}, "arguments")
    prompts = list(project.load_prompts().items())[-1:]
    if not prompts:
        raise UsageError(f"{project.source}: names no prompt to optimise. Add `prompt: FILE`.")
    job = Job.from_project(project, options, dict(prompts))
    return run_sync(_optimize_job(job, max_calls, seed, Path(output) if output else None))


async def _optimize_job(job: Job, max_calls: int | None, seed: int, output: Path | None) -> OptimizationReport:
    project, console = job.project, Console(stderr=True)

    def print_notice(event: Event) -> None:
        if isinstance(event, Notice):
            print_line(event.text, console, "dim")

    async with job.models:
        evaluation = replace(job.create_evaluation(), on_event=print_notice)
        start, *others = evaluation.variants
        if others or start.target.kind == "recording":
            raise UsageError(
                "optimize needs one target that reads the prompt: a model or a function. Choose it with --model."
            )
        output = choose_output_path(output, start.prompt, _get_source_path(project, start.label))
        optimizer = Optimizer(evaluation, job.models.get_model(project.config.models.judge), max_calls, seed)
        # This also finds an unreachable store before any request is sent.
        previous_test_count = optimization_runs.count_test_set_uses(project.tracker, project.config.name)
        result = await optimizer.optimize_prompt()
    report = OptimizationReport(
        project.config.name, result, optimizer.meter.sent_count, job.models.spent_usd, previous_test_count
    )
    if result.is_improvement:
        with guard_mlflow_calls():
            tracker = project.tracker
            version = tracker.registry.register_prompt(
                report.name, result.finalist, start.target.name, tracker.experiment_id
            )
        report = replace(report, output=output, prompt_version=version)
    params = {
        "model": start.target.name,
        "proposer": project.config.models.judge,
        "seed": str(seed),
        "max_calls": str(max_calls),
    }
    report = replace(report, run_id=_log_report(project, report, params))
    if report.output:  # Last, since the same command could not resume once the file exists.
        write_prompt_file(result.finalist, report.output)
    if not report.exit_code:
        job.targets.discard_checkpoints()
    return report


def _get_source_path(project: Project, label: str) -> Path:
    """A registry prompt or an inline one has no file, so its output goes beside the config."""
    source = project.prompt_sources.get(label)
    return path if isinstance(source, str) and (path := project.root / source).is_file() else project.root / "prompt.md"


def _log_report(project: Project, report: OptimizationReport, params: dict[str, str]) -> str:
    result, records = report.result, report.result.records
    metrics = {"call_count": report.call_count, "change": report.change, "spent_usd": report.spent_usd}
    artifacts = {
        "optimization.json": json.dumps(report.to_dict(), indent=2),
        "prompt.diff": report.format_diff(result.finalist),
    }
    tags = {storage_keys.VERDICT_TAG: report.verdict, storage_keys.DESCRIPTION_TAG: "\n\n".join(report.format_lines())}
    if report.test_report:
        artifacts["report.html"] = render_html(report.test_report.document)
    if report.test_report and not report.exit_code:
        tags[optimization_runs.TESTED_EVAL_TAG] = report.name
    params |= {
        "prompt_digest": result.start.digest,
        "test_digest": compute_digest(sorted(case.id for case in result.splits.test)),
    }
    parent = optimization_runs.OptimizationRun(
        f"optimize {report.name}",
        params,
        {name: value for name, value in metrics.items() if value is not None},
        artifacts,
        tags,
    )
    children = [
        optimization_runs.OptimizationRun(
            f"candidate {index}",
            {
                "prompt_digest": record.prompt.digest,
                "change": record.change,
                "accepted": str(record.is_accepted).lower(),
            },
            {
                optimization_runs.SCORE_METRIC: record.selection_score,
                "cases": record.case_count,
                "call_count": record.call_count,
            },
            {"prompt.txt": record.prompt.text, "prompt.diff": report.format_diff(record.prompt)},
        )
        for index, record in enumerate(records)
    ]
    scores = {record.call_count: record.selection_score for record in records if record.is_accepted}
    return optimization_runs.log_optimization(project.tracker, parent, children, scores)
