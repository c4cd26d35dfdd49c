"""`prompteval run`"""

from typing import Annotated

from typer import Option

lazy from mlflow_prompteval.reports.files import check_report_path
lazy from mlflow_prompteval.reports.plan import print_plan
lazy from mlflow_prompteval.tracking.sync import run_sync
lazy from mlflow_prompteval.tracking.writer_process import start_writer_process
lazy from mlflow_prompteval.workflows.job import Job
lazy from mlflow_prompteval.workflows.options import RunOptions
lazy from mlflow_prompteval.workflows.project import Project
lazy from mlflow_prompteval.workflows.run import plan_job, run_job

from .options import BudgetOption, ConfigArgument, ConfigOption, DryRunOption, FreshOption, JsonOption, ReportOption
from .output import create_console, output_report_and_exit, print_json, redirect_stdout_to_stderr


def run_eval(
    config: ConfigArgument = None,
    config_option: ConfigOption = None,
    model: Annotated[list[str] | None, Option("--model", "-m", help="Run on this model. Repeatable.")] = None,
    baseline: Annotated[str | None, Option(help="A run as for compare, git:REF, or none.")] = None,
    repeats: Annotated[int, Option(min=1, help="Run each case this many times.")] = 1,
    limit: Annotated[int | None, Option(min=1, help="Only the first cases. The run is partial.")] = None,
    concurrency: Annotated[int | None, Option(min=1, help="Concurrent requests. Adaptive by default.")] = None,
    budget: BudgetOption = None,
    fresh: FreshOption = False,
    batch: Annotated[bool, Option("--batch", help="Use Message Batches: half price, slower.")] = False,
    early_stop: Annotated[bool, Option("--early-stop", help="Stop once the verdict is clear.")] = False,
    no_traces: Annotated[bool, Option("--no-traces", help="Log no trace for each case.")] = False,
    no_confirm: Annotated[bool, Option("--no-confirm", help="Do not recheck flipped cases.")] = False,
    report_paths: ReportOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Evaluate each prompt version, compare it with the baseline, and apply the gate."""
    options = RunOptions(
        model=[*(model or ())],
        baseline=baseline,
        repeats=repeats,
        limit=limit,
        concurrency=concurrency,
        budget=budget,
        fresh=fresh,
        batch=batch,
        early_stop=early_stop,
        traces=not no_traces,
        confirm=not no_confirm,
    )
    project = Project.from_config(config or config_option)
    for path in report_paths or ():
        check_report_path(path, project.source_paths)
    if dry_run:
        with redirect_stdout_to_stderr():
            plan = run_sync(plan_job(Job.from_project(project, options)))
        print_json(plan.to_dict()) if as_json else print_plan(plan, create_console())
        return
    with redirect_stdout_to_stderr(), start_writer_process() as open_recorder:
        report = run_sync(run_job(Job.from_project(project, options), create_console(stderr=True), open_recorder))
    output_report_and_exit(report, report.to_dict() if as_json else None, report_paths or ())
