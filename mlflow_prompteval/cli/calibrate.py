"""`prompteval calibrate`"""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option
lazy from rich.progress import Progress

lazy from mlflow_prompteval.reports.calibration import print_calibration
lazy from mlflow_prompteval.reports.plan import print_plan
lazy from mlflow_prompteval.tracking.sync import run_sync
lazy from mlflow_prompteval.workflows.calibration import CalibrationJob
lazy from mlflow_prompteval.workflows.project import Project

from .options import BudgetOption, ConfigArgument, ConfigOption, DryRunOption, FreshOption, JsonOption
from .output import create_console, print_json, redirect_stdout_to_stderr


def calibrate_judge(
    config: ConfigArgument = None,
    config_option: ConfigOption = None,
    labels: Annotated[str | None, Option(metavar="NAME", help="The column or feedback with people's labels.")] = None,
    outputs: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="The outputs that were labelled. Twice for pairwise.")
    ] = None,
    dataset: Annotated[Path | None, Option(help="Read the columns from this dataset, not the config's.")] = None,
    run: Annotated[
        list[str] | None, Option(metavar="RUN", help="Use the feedback on this run's traces. Repeatable.")
    ] = None,
    grader: Annotated[str | None, Option(metavar="NAME", help="The judge to calibrate, if there are several.")] = None,
    pass_at: Annotated[float | None, Option(help="The lowest passing score, if labels are scores.")] = None,
    budget: BudgetOption = None,
    fresh: FreshOption = False,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Measure a judge against people's labels."""
    with redirect_stdout_to_stderr():
        job = CalibrationJob.from_project(
            Project.from_config(config or config_option),
            grader=grader,
            labels=labels,
            outputs=outputs or (),
            dataset=dataset,
            runs=run or (),
            pass_at=pass_at,
        )
    if dry_run:
        with redirect_stdout_to_stderr():
            plan = run_sync(job.plan_calls(fresh))
        print_json(plan.to_dict()) if as_json else print_plan(plan, create_console())
        return
    console = create_console(stderr=True)
    progress = Progress(console=console, transient=True, disable=not console.is_interactive)
    with redirect_stdout_to_stderr(), progress:
        task_id = progress.add_task("Judging", total=len(job.labelled_examples))
        calibration = run_sync(job.run_calibration(budget, fresh, lambda: progress.advance(task_id)))
    print_json(calibration.to_dict()) if as_json else print_calibration(calibration, create_console())
    raise Exit(calibration.exit_code)
