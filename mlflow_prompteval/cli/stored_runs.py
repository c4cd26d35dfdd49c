"""`prompteval compare`, `history` and `promote`"""

from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

lazy from mlflow_prompteval.reports.files import check_report_path, write_report_file
lazy from mlflow_prompteval.reports.history import print_case_history, print_history, render_history_html
lazy from mlflow_prompteval.workflows.stored_runs import StoredRuns

from .options import ConfigOption, JsonOption, ReportOption, RunArgument
from .output import create_console, output_report_and_exit, print_json, print_output

NameOption = Annotated[str | None, Option("--name", help="The eval's name, if it has no config.")]


def compare_runs(
    baseline: RunArgument,
    candidate: RunArgument,
    config: ConfigOption = None,
    name: NameOption = None,
    report_paths: ReportOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare two stored runs. Calls no model and logs nothing."""
    store = StoredRuns.from_config(config, name)
    for path in report_paths or ():
        check_report_path(path, store.source_paths)
    report = store.compare_runs(baseline, candidate)
    output_report_and_exit(report, report.comparisons[0].to_dict() if as_json else None, report_paths or ())


def show_history(
    config: ConfigOption = None,
    name: NameOption = None,
    case: Annotated[str | None, Option(metavar="ID", help="Show the results of one case in each run.")] = None,
    filter_string: Annotated[str, Option("--filter", help="Only runs that match this MLflow filter.")] = "",
    limit: Annotated[int, Option(min=1, help="The number of runs to show, counted from the newest.")] = 30,
    include_reruns: Annotated[bool, Option("--all", help="Also list runs that repeat a variant and suite.")] = False,
    chart: Annotated[Path | None, Option(metavar="FILE", help="Also write an HTML page with a chart.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show the scores across versions."""
    store = StoredRuns.from_config(config, name)
    if chart:
        if chart.suffix.lower() != ".html":
            raise BadParameter("the chart is an HTML page, so the file name must end in .html.", param_hint="--chart")
        check_report_path(chart, store.source_paths)
    runs = store.list_runs(filter_string, limit, include_reruns)
    rows = runs if case is None else store.list_case_rows(runs, case)
    if as_json:
        print_json(rows)
    elif case is None:
        print_history(rows, create_console())
    else:
        print_case_history(rows, store.tracker.load_header(rows[-1]["run_id"]).prompt.variables, create_console())
    if chart:
        write_report_file(chart, render_history_html(store.tracker.destination.eval_name or "", runs))


def promote_run(
    run: RunArgument,
    config: ConfigOption = None,
    name: NameOption = None,
    force: Annotated[bool, Option("--force", help="Even if it failed, or is incomplete or partial.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Move the alias `champion` to a run's prompt version."""
    champion = StoredRuns.from_config(config, name).promote_run(run, force)
    message = "prompts:/{prompt_name}@champion is now version {prompt_version}, on {model}.".format_map(champion)
    print_output(as_json, champion, [message])
