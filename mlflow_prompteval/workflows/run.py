"""The steps of `prompteval run`: resolve the baseline, evaluate, recheck, compare and log."""

import asyncio
import errno
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from rich.console import Console

from mlflow_prompteval.comparison import Comparison
from mlflow_prompteval.comparison.correction import compute_corrected_metrics
from mlflow_prompteval.core import Result, ServiceError, cancel_tasks
from mlflow_prompteval.evaluation import CaseFinished, Event, Notice
from mlflow_prompteval.graders import Grader
from mlflow_prompteval.models import Plan, get_cache_directory, run_in_thread
from mlflow_prompteval.reports.messages import format_pair_title
from mlflow_prompteval.reports.progress import RunProgress
from mlflow_prompteval.reports.report import Report
from mlflow_prompteval.tracking.preflight import is_store_ready
from mlflow_prompteval.tracking.writer_process import RunWriterFactory, open_run_writer

from .background_writer import BackgroundWriter
from .baselines import BaselinePlan, PairOutcome, build_baseline_plan, check_pairs
from .job import Job
from .run_metadata import build_end_metadata, build_start_metadata


async def plan_job(job: Job) -> Plan:
    async def issue_requests() -> None:
        await evaluation.issue_all_requests()
        if baselines.suite_check:
            await baselines.suite_check.issue_requests(evaluation)

    async with job.models:
        baselines = build_baseline_plan(job, lambda: job.project.tracker)
        evaluation = replace(job.create_evaluation(), variants=baselines.variants)
        return await job.models.plan_job(issue_requests, job.options.batch)


async def run_job(job: Job, console: Console, writer_factory: RunWriterFactory = open_run_writer) -> Report:
    writer = BackgroundWriter(partial(writer_factory, job.project.destination, get_cache_directory(job.project.root)))
    unfinished_status = "FAILED"
    try:
        baselines = await run_in_thread(partial(build_baseline_plan, job, writer.get_writer))
        report = await _execute_job(job, baselines, writer, console)
        for targets in (job.targets, *job.baseline_targets):
            targets.discard_checkpoints()
        return report
    except asyncio.CancelledError, KeyboardInterrupt:
        unfinished_status = "KILLED"
        raise
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise ServiceError("The disk is full. Free some disk space, and run the same command again.") from None
    finally:
        job.models.job.exit_stack.close()
        writer.close(unfinished_status)


async def _execute_job(job: Job, baselines: BaselinePlan, writer: BackgroundWriter, console: Console) -> Report:
    def dispatch_event(event: Event) -> None:
        match event:
            case Notice(text):
                progress.print_message(text)
            case CaseFinished(case_result=case_result):
                if not case_result.is_recheck:
                    progress.record_result(case_result)
                if options.traces:
                    writer.enqueue_trace(event)

    options, evaluation = (
        job.options,
        replace(job.create_evaluation(), variants=baselines.variants, on_event=dispatch_event),
    )
    case_count = sum(variant.has_case(case) for variant in evaluation.variants for case in evaluation.cases)
    progress = RunProgress(case_count * options.repeats, console)
    early_stop = options.early_stop and baselines.can_stop_early
    if options.early_stop and not early_stop:
        progress.print_message("--early-stop is ignored: it needs one baseline that decides the gate on every case.")
    # An app that opens a new SQLite store during its creation can corrupt it.
    destination, has_function = (
        job.project.destination,
        any(variant.target.kind == "function" for variant in evaluation.variants),
    )
    must_await_store = not is_store_ready(destination) or (has_function and destination.is_uninitialized)
    startup = writer.start_runs([build_start_metadata(job, variant) for variant in evaluation.variants], options.fresh)

    with progress:
        async with job.models:
            if must_await_store:
                await startup
            task = asyncio.create_task(evaluation.evaluate_variants(batch=options.batch, early_stop=early_stop))
            try:
                experiment_id, results = await asyncio.gather(startup, task)
            finally:
                await cancel_tasks([task])  # Stops the evaluation if `startup` failed.
            correct_metrics = partial(_correct_metrics, writer)
            results = await correct_metrics(job.graders, results)
            outcomes = await check_pairs(baselines, evaluation, results, correct_metrics, options.confirm)
        results = {
            label: replace(result, run_id=await writer.resolve_run_id(result)) for label, result in results.items()
        }
        report = _build_report(job, baselines, results, outcomes, experiment_id)
        for variant in evaluation.variants:
            is_reused = await writer.is_run_reused(variant.label)
            with tempfile.TemporaryDirectory() as artifact_directory:
                outputs = build_end_metadata(job, variant, report, is_reused, Path(artifact_directory))
                await writer.finish_run(variant.label, outputs)
    return report


async def _correct_metrics(
    writer: BackgroundWriter, graders: Sequence[Grader], results: Mapping[str, Result]
) -> dict[str, Result]:
    judge_digests = [grader.info.digest for grader in graders if grader.info.judge]
    error_rates = await writer.load_calibrations(judge_digests) if judge_digests else {}
    return {
        label: replace(result, metrics={**result.metrics, **compute_corrected_metrics(result, error_rates)})
        for label, result in results.items()
    }


def _build_report(
    job: Job, baselines: BaselinePlan, results: dict[str, Result], outcomes: Sequence[PairOutcome], experiment_id: str
) -> Report:
    def add_run_id(result: Result) -> Result:
        return replace(result, run_id=results[result.label].run_id)

    destination = job.project.destination
    comparisons, checks, links = [], {}, {}
    for pair, outcome in zip(baselines.pairs, outcomes, strict=True):
        label, baseline = pair.candidate.label, results[pair.baseline.label] if pair.baseline else None
        if isinstance(outcome, Comparison):
            sides = add_run_id(outcome.baseline_result), add_run_id(outcome.candidate_result)
            comparisons.append(replace(outcome, baseline_result=sides[0], candidate_result=sides[1]))
        else:
            checks[label] = outcome
        key = format_pair_title(label, baseline.label) if baseline and label in links else label
        links[key] = destination.build_run_url(
            experiment_id, results[label].run_id, baseline.run_id if baseline else None
        )
    has_traces = job.options.traces  # Without them, MLflow's per-case view is empty.
    return Report(
        job.project.config.name,
        tuple(results.values()),
        tuple(comparisons),
        checks,
        (*baselines.notes, *job.notes),
        links if has_traces else {},
        destination.ui_command if has_traces else None,
        job.models.spent_usd,
        baselines.suite_change,
    )
