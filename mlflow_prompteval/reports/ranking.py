"""The ranking of the runs in a report with several candidates."""

from collections.abc import Sequence

from mlflow_prompteval.core import Result, format_plural

from .analysis import CandidateAnalysis
from .messages import format_verdict_cell
from .metrics import compute_run_score, format_cost, format_latency
from .table import INTERVAL_COLUMN, Row, Table, get_severity


def format_ranking_headline(runs: Sequence[Result], metric: str) -> str:
    best_run, run_count = max(runs, key=lambda run: _compute_rank_key(run, metric)), format_plural(len(runs), "run")
    if not (best_score := compute_run_score(best_run, metric)):
        return "No run has a score."
    if len({len(run.by_case) for run in runs}) > 1:
        return f"These {run_count} cover different cases, so go by their verdicts before their scores."
    labels = [run.label for run in runs if _compute_rank_key(run, metric) == _compute_rank_key(best_run, metric)]
    subject = " and ".join(f"'{label}'" if label.isalpha() else label for label in labels)
    extreme = "highest" if best_score.higher_is_better else "lowest"
    verb = "has" if len(labels) == 1 else "share"
    return f"{subject} {verb} the {extreme} {metric} of {run_count}: {best_score.formatted_value}."


def build_ranking_table(runs: Sequence[Result], analyses: Sequence[CandidateAnalysis]) -> Table:
    metric, include_cost = analyses[0].metric, any(run.metrics.get("cost_usd") for run in runs)
    rows = []
    for run in sorted(runs, key=lambda run: _compute_rank_key(run, metric), reverse=True):
        matches = (analysis for analysis in analyses if analysis.matches_run(run))
        analysis = max(matches, key=lambda analysis: analysis.gate.exit_code if analysis.gate else 0, default=None)
        gate_status = analysis.gate.status if analysis and analysis.gate else None
        score = compute_run_score(run, metric)
        cells = [
            run.label + (" (partial)" if run.partial else ""),
            format_verdict_cell(analysis.verdict, gate_status) if analysis else "baseline",
            score.formatted_value if score else "none",
            score.formatted_interval if score else "",
            format_cost(run.metrics.get("cost_usd")) if include_cost else "",
            format_latency(run.metrics["latency_p50_s"]) if "latency_p50_s" in run.metrics else "",
        ]
        rows.append(Row(cells, get_severity(analysis.verdict if analysis else None), score.plot if score else None))
    columns = ["run", "outcome", metric, INTERVAL_COLUMN, "cost", "latency"]
    return Table("Ranking", columns, rows, text_column_count=2).drop_empty_columns()


def _compute_rank_key(run: Result, metric: str) -> tuple[bool, bool, float]:
    """A partial run is scored on different cases, so it never outranks a complete run."""
    score = compute_run_score(run, metric)
    return score is not None, not run.partial, (score.value if score.higher_is_better else -score.value) if score else 0
