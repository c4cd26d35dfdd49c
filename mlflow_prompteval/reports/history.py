"""Renders the history of an eval's scores, or of one case. Rows are ordered oldest first."""

from collections.abc import Collection, Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any

from rich.console import Console

from mlflow_prompteval.comparison.slices import get_ignored_columns
from mlflow_prompteval.core import format_plural, to_text

from .cases import format_inputs, get_case_status, select_used_inputs
from .messages import format_verdict_cell
from .metrics import get_estimate
from .table import Row, Table, get_severity
from .templating import render_template
from .terminal import print_line, print_table
from .text import format_preview

type HistoryRow = Mapping[str, Any]

RUN_COLUMNS = ("run", "when", "prompt", "model")
SPARKLINE_CHARACTERS = "▁▂▃▄▅▆▇█"
PARTIAL_RUN_MARKER, DATASET_CHANGED_MARKER = "~", "*"
MARKER_LEGEND = {
    PARTIAL_RUN_MARKER: "~ a partial run.",
    DATASET_CHANGED_MARKER: "* the dataset differs from the run before.",
}
NO_RUNS_MESSAGE = "No runs yet. Make one with: prompteval run"


def print_history(rows: Sequence[HistoryRow], console: Console) -> None:
    if not rows:
        print_line(NO_RUNS_MESSAGE, console)
        return
    print_table(_build_history_table(rows), console)
    model = rows[-1]["model"]
    if len(chart_rows := [row for row in _select_chart_rows(rows) if row["model"] == model]) > 1:
        scores = [row["accuracy"] for row in chart_rows]
        minimum, score_range, max_index = min(scores), (max(scores) - min(scores)) or 1, len(SPARKLINE_CHARACTERS) - 1
        sparkline = "".join(
            SPARKLINE_CHARACTERS[round((score - minimum) / score_range * max_index)] for score in scores
        )
        first, last = (_format_metric(row, "accuracy") for row in (chart_rows[0], chart_rows[-1]))
        qualifier = f" on {model}" if _has_multiple_models(rows) else ""
        print_line(f"\nAccuracy{qualifier}: {first} {sparkline} {last}", console)


def render_history_html(name: str, rows: Sequence[HistoryRow]) -> str:
    """A page with the chart and the table, which can also be displayed in a notebook."""
    points = [(row["name"], get_estimate(row, "accuracy"), row) for row in _select_chart_rows(rows)]
    context = {"name": name, "points": points, "include_model": _has_multiple_models(rows)}
    return render_template("history.html", table=_build_history_table(rows), empty_message=NO_RUNS_MESSAGE, **context)


def _select_chart_rows(rows: Sequence[HistoryRow]) -> list[HistoryRow]:
    """A partial run is scored on different cases, so the trend excludes it."""
    return [row for row in rows if "accuracy" in row and not row["partial"]]


def _build_history_table(rows: Sequence[HistoryRow]) -> Table:
    # Ratings have their own columns, because their means can change while accuracy does not.
    ratings = sorted({name for row in rows for name, value in row.items() if name.endswith("/mean") and value > 1})
    complete_pairs = pairwise(row for row in rows if not row["partial"])
    changed_ids = {new["run_id"] for old, new in complete_pairs if old["dataset_digest"] != new["dataset_digest"]}
    table_rows, legend, include_model = [], {}, _has_multiple_models(rows)
    for row in rows:
        is_changed = row["run_id"] in changed_ids
        marker = PARTIAL_RUN_MARKER if row["partial"] else DATASET_CHANGED_MARKER if is_changed else ""
        legend[marker] = MARKER_LEGEND.get(marker, "")
        cells = [*_format_run_cells(row, include_model), format_verdict_cell(row["verdict"], row["gate"])]
        cells += [marker + _format_metric(row, "accuracy"), *(_format_metric(row, name) for name in ratings)]
        severity = get_severity(row["verdict"] if row["gate"] in (None, "passed") else row["gate"])
        score = get_estimate(row, "accuracy")
        table_rows.append(Row(cells, severity, score.plot if score else None))
    columns = [*RUN_COLUMNS, "outcome", "accuracy", *(name.removesuffix("/mean") for name in ratings)]
    caption = " ".join(filter(None, legend.values()))
    return Table(_format_title(rows), columns, table_rows, len(RUN_COLUMNS) + 1, caption).drop_empty_columns()


def print_case_history(rows: Sequence[HistoryRow], variables: Collection[str], console: Console) -> None:
    """`variables` are those of the newest prompt."""
    repeats_by_run = [list(repeats) for _, repeats in groupby(rows, lambda row: row["run_id"])]
    run_rows = [_select_representative_repeat(repeats) for repeats in repeats_by_run]
    include_model, newest = _has_multiple_models(run_rows), run_rows[-1]
    # Use one model only: a case that passes on one model and fails on another has not regressed.
    transition = _describe_last_transition([row for row in run_rows if row["model"] == newest["model"]])
    subject = f"On {newest['model']}, case" if include_model else "Case"
    print_line(f"{subject} {format_preview(newest['case_id'])} {transition}", console, "bold")
    inputs = select_used_inputs(newest["inputs"], variables, get_ignored_columns(*(row["model"] for row in run_rows)))
    print_line(f"input: {format_preview(format_inputs(inputs))}", console)
    if newest["expected"] is not None:
        print_line(f"expected: {format_preview(to_text(newest['expected']))}", console)
    table_rows = []
    for row, repeats in zip(run_rows, repeats_by_run, strict=True):
        status, output = _get_row_status(row), format_preview(row["error"] or row["output"], 80)
        result = f"{status} {_count_passes(repeats)}/{len(repeats)}" if len(repeats) > 1 else status
        table_rows.append(Row([*_format_run_cells(row, include_model), result, output], get_severity(status)))
    table = Table(_format_title(run_rows), [*RUN_COLUMNS, "result", "output"], table_rows, len(RUN_COLUMNS) + 2)
    print_table(table.drop_empty_columns(), console)


def _select_representative_repeat(repeats: Sequence[HistoryRow]) -> HistoryRow:
    """A repeat with an error if there is one, else a repeat that agrees with the majority."""
    majority_passed = 2 * _count_passes(repeats) > len(repeats)
    return min(repeats, key=lambda row: (not row["error"], row["passed"] != majority_passed))


def _describe_last_transition(rows: Sequence[HistoryRow]) -> str:
    """Errors are skipped, because an error is neither a regression nor a fix."""
    graded_rows = [row for row in rows if _get_row_status(row) in ("passed", "failed")]
    streaks = [list(streak) for _, streak in groupby(graded_rows, _get_row_status)]
    if not streaks:
        return "has never been graded."
    passed = graded_rows[-1]["passed"]
    if len(streaks) == 1:
        return f"has {'always' if passed else 'never'} passed."
    verb = "was fixed" if passed else "broke"
    return f"{verb} in {_format_run_name(streaks[-1][0])}, after {_format_run_name(streaks[-2][-1])}."


def _count_passes(repeats: Sequence[HistoryRow]) -> int:
    return sum(bool(row["passed"]) for row in repeats)


def _get_row_status(row: HistoryRow) -> str:
    return get_case_status(row["passed"], row["error"])


def _format_run_name(row: HistoryRow) -> str:
    return f"{row['name']} (run {row['run_id'][:8]})"


def _format_run_cells(row: HistoryRow, include_model: bool) -> list[str]:
    timestamp = f"{row['time'].astimezone():%b %d %H:%M}"
    return [row["run_id"][:8], timestamp, row["name"], row["model"] if include_model else ""]


def _has_multiple_models(rows: Sequence[HistoryRow]) -> bool:
    return any(row["model"] != rows[0]["model"] for row in rows)


def _format_title(rows: Sequence[HistoryRow]) -> str:
    qualifier = "" if not rows or _has_multiple_models(rows) else f" on {rows[0]['model']}"
    return format_plural(len(rows), "run") + qualifier


def _format_metric(row: HistoryRow, metric: str) -> str:
    score = get_estimate(row, metric, is_rate=metric == "accuracy")
    return score.formatted_value if score else ""
