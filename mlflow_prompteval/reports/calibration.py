"""Renders a calibration for the terminal and for the description of its MLflow run."""

from collections import Counter
from collections.abc import Iterator

from rich.console import Console

from mlflow_prompteval.comparison.calibration import Calibration
from mlflow_prompteval.comparison.formatting import format_percent
from mlflow_prompteval.core import format_plural

from .metrics import format_cost
from .table import Row, Table
from .terminal import print_line, print_table
from .text import format_preview

MAX_DISAGREEMENT_ROWS = 10
METRIC_DESCRIPTIONS = {
    "agreement": "same verdict as people",
    "kappa": "agreement beyond chance: 0 is none, 1 is all",
    "sensitivity": "of people's passes, it passed",
    "specificity": "of people's fails, it failed",
    "original_order/agreement": "asked only in the order given",
    "original_order/kappa": "",
    "swapped_order/agreement": "asked only the other way round",
    "swapped_order/kappa": "",
    "order_consistency": "same choice in both orders",
    "first_position_rate": "chose what it saw first: 50% is no bias",
}


def print_calibration(calibration: Calibration, console: Console) -> None:
    def print_preview(text: str, style: str = "") -> None:
        print_line(format_preview(text, 1000), console, style)

    grader, labels = calibration.grader, format_plural(len(calibration.judgements), "label")
    print_preview(f"{grader.name} ({grader.judge or grader.type}) against {labels} from {calibration.source}", "bold")
    for warning in calibration.warnings:
        print_preview(f"Warning: {warning}", "bold yellow")
    if metric_rows := list(_build_metric_rows(calibration)):
        print_table(Table("Agreement", ["measure", "value", ""], metric_rows, text_column_count=3), console)
    if disagreements := calibration.disagreements:
        listed = disagreements[:MAX_DISAGREEMENT_ROWS]
        rows = [Row([judgement.case_id, judgement.person, judgement.judge, judgement.reason]) for judgement in listed]
        omitted_count = len(disagreements) - len(rows)
        caption = f"{omitted_count:,} more are in --json, and in the run's labels.json." if omitted_count else ""
        title = format_plural(len(disagreements), "disagreement")
        print_table(Table(title, ["case", "people", "judge", "its reason"], rows, 4, caption), console)
    console.print()
    for error, count in Counter(error for _, error in calibration.errors).most_common(3):
        print_preview(f"No verdict on {format_plural(count, 'output')}: {error}", "yellow")
    if count := calibration.skipped:
        print_preview(f"Left out {format_plural(count, 'output')}: unlabelled, or not for this grader.", "dim")
    if calibration.corrects_runs:
        print_preview("Runs that use this judge now also report a pass rate corrected for its errors.")
    logging_status = f"Logged as run {calibration.run_id}" if calibration.run_id else "Nothing was logged"
    print_preview(f"{logging_status}. Spent {format_cost(calibration.spent_usd)}.", "dim")


def render_run_description(calibration: Calibration) -> str:
    """Markdown that contains no user text, and so needs no escaping."""
    lines = [f"| {' | '.join(row.cells)} |" for row in _build_metric_rows(calibration)]
    table = "\n".join(["| Measure | Value | |", "|---|---|---|", *lines])
    return "\n\n".join([*(f"**Warning.** {warning}" for warning in calibration.warnings), table])


def _build_metric_rows(calibration: Calibration) -> Iterator[Row]:
    metrics = calibration.metrics
    for name, description in METRIC_DESCRIPTIONS.items():
        if name in metrics:
            value = f"{metrics[name]:.3f}" if name.endswith("kappa") else format_percent(metrics[name])
            yield Row([name.replace("/", " ").replace("_", " "), value, description])
