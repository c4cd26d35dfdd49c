"""Builds the tables of a section. The caller omits a table that has no rows."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from mlflow_prompteval.comparison import Comparison, ConfusionMatrix, PairedScore
from mlflow_prompteval.comparison.formatting import format_percent, format_score_value
from mlflow_prompteval.core import Result

from . import metrics
from .metrics import format_cost, format_count, format_latency
from .table import INTERVAL_COLUMN, IntervalPlot, Row, Table, get_severity
from .text import format_preview

SECONDARY_METRICS: dict[str, tuple[str, Callable[[float], str]]] = {
    "cost_usd": ("cost", format_cost),
    "steps": ("steps", format_count),
    "tool_errors": ("tool errors", format_count),
    "limit_reached": ("reached a limit", format_count),
    "output_tokens": ("output tokens", format_count),
    "latency_p50_s": ("median latency", format_latency),
    "latency_p95_s": ("95th percentile latency", format_latency),
    "refusals": ("refusals", format_count),
    "cut_off": ("responses cut off", format_count),
}
SLICE_METRIC_PATTERN = re.compile(r"(?:partial_)?slice/(.*)/accuracy", re.DOTALL)
# Request ids and token counts, which would put equal errors in separate groups.
VARIABLE_TOKEN_PATTERN = re.compile(r"\b(?=\w*\d)\w{4,}")


def build_change_table(title: str, scores: Sequence[PairedScore], labels: Iterable[str]) -> Table:
    """Paired changes, plotted on one axis as fractions of their own scales."""
    normalized_changes = [
        [value / ((score.scale[1] - score.scale[0]) or 1) for value in (score.change, *score.interval)]
        for score in scores
    ]
    axis_limit = max((abs(value) for values in normalized_changes for value in values), default=0) or 1
    rows = []
    for score, values in zip(scores, normalized_changes, strict=True):
        means = [format_score_value(mean, score.is_rate) for mean in (score.baseline, score.candidate)]
        change = [metrics.format_change(score), metrics.format_change_interval(score)]
        severity = "plain" if score.verdict == "inconclusive" else get_severity(score.verdict)
        plot = IntervalPlot(*(0.5 + value / axis_limit / 2 for value in (*values, 0)))
        rows.append(Row([score.name, score.verdict, format_count(score.paired), *means, *change], severity, plot))
    return Table(title, ["", "verdict", "cases", *labels, "change", INTERVAL_COLUMN], rows, text_column_count=2)


def build_usage_change_table(comparison: Comparison, labels: Iterable[str]) -> Table:
    rows = []
    for change in comparison.shifts:
        name, format_value = SECONDARY_METRICS[change.name]
        relative_change = f"{change.candidate / change.baseline - 1:+z,.0%}" if change.baseline else ""
        rows.append(Row([name, format_value(change.baseline), format_value(change.candidate), relative_change]))
    return Table("Beside the score", ["", *labels, "change"], rows, can_truncate=False)


def build_usage_table(run: Result) -> Table:
    rows = [
        Row([name, format_value(run.metrics[metric])])
        for metric, (name, format_value) in SECONDARY_METRICS.items()
        if run.metrics.get(metric) and not (metric == "steps" and run.metrics["steps_mean"] == 1)
    ]
    return Table("Beside the score", ["", ""], rows, can_truncate=False)


def build_accuracy_table(run: Result) -> Table:
    score = metrics.get_estimate(run.metrics, "accuracy")
    rows = [Row([run.label, score.formatted_value, score.formatted_interval], plot=score.plot)] if score else []
    return Table("Score", ["", "accuracy", INTERVAL_COLUMN], rows)


def build_grader_table(run: Result) -> Table:
    means = {grader.name: metrics.compute_run_score(run, grader.name) for grader in run.graders}
    rows = [Row([name, mean.formatted_value]) for name, mean in means.items() if mean]
    return Table("Graders", ["", "mean"], rows if len(rows) > 1 else [])


def build_slice_table(run: Result) -> Table:
    slices = [(value, match[1]) for key, value in run.metrics.items() if (match := SLICE_METRIC_PATTERN.fullmatch(key))]
    rows = [Row([name, format_percent(rate)], plot=IntervalPlot(rate, rate, rate)) for rate, name in sorted(slices)]
    return Table("Weakest slices", ["", "accuracy"], rows)


def build_class_table(matrix: ConfusionMatrix) -> Table:
    rows = [
        Row([score.label, format_count(score.support), *map(format_percent, (score.precision, score.recall, score.f1))])
        for score in sorted(matrix.classes, key=lambda score: score.f1)
    ]
    columns = ["", "cases", "precision", "recall", "F1"]
    return Table("Weakest classes", columns, rows, caption=f"Macro F1 is {format_percent(matrix.macro_f1)}.")


def build_misclassification_table(matrix: ConfusionMatrix) -> Table:
    rows = [Row([label, answer, format_count(count)]) for label, answer, count in matrix.list_misclassifications()]
    return Table("Commonest confusions", ["expected", "answered", "times"], rows, text_column_count=2)


def build_confusion_table(matrix: ConfusionMatrix) -> Table:
    rows = [
        Row([label, *(format_count(matrix.counts.get((label, column), 0)) for column in matrix.columns)])
        for label in matrix.labels
    ]
    return Table("Confusion matrix", ["expected \\ answered", *matrix.columns], rows)


def build_error_table(runs_by_label: dict[str, Result]) -> Table:
    """Errors grouped by run and message, most frequent first."""
    groups: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for label, run in runs_by_label.items():
        for case_result in run.outcomes:
            if error := case_result.error:
                groups[label, VARIABLE_TOKEN_PATTERN.sub("", error)][case_result.case.id] = error
    rows = [
        Row([label, format_preview(next(iter(errors.values())), 300), next(iter(errors)), format_count(len(errors))])
        for (label, _), errors in sorted(groups.items(), key=lambda group: -len(group[1]))
    ]
    return Table("Errors", ["run", "message", "first case", "cases"], rows, text_column_count=3)
