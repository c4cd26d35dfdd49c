from collections.abc import Iterator, Sequence
from math import ceil

from mlflow_prompteval.config.eval_config import GateConfig
from mlflow_prompteval.core import Result, format_plural

from .causes import find_common_cause
from .comparison import Comparison
from .formatting import describe_decrease
from .gate import check_comparison
from .metrics import compute_response_metrics
from .paired_statistics import compute_paired_statistics
from .pairing import is_flaky
from .rechecks import RecheckAnalysis
from .scores import Estimate
from .slices import SliceColumns
from .types import CasePair, MetricChange, Rechecks

SECONDARY_METRICS = (
    *("cost_usd", "steps", "tool_errors", "limit_reached"),
    *("output_tokens", "latency_p50_s", "latency_p95_s", "refusals", "cut_off"),
)


def compare_results(
    baseline: Result, candidate: Result, gate: GateConfig, rechecks: Rechecks | None = None, slices: SliceColumns = None
) -> Comparison:
    """Pair the cases, compute the statistics and apply `gate`. Raises `UsageError` if the graders differ."""
    rechecks = rechecks or Rechecks()
    statistics = compute_paired_statistics(baseline, candidate, gate, slices)
    analysis = RecheckAnalysis.from_rechecks(statistics, gate, rechecks)
    pairs = analysis.pairs
    return Comparison(
        baseline_result=baseline,
        candidate_result=candidate,
        metric=statistics.metric,
        score=statistics.overall.score if statistics.overall else None,
        scores=statistics.grader_scores,
        slices=tuple(statistics.slice_scores),
        gate=check_comparison(analysis, candidate, rechecks, slices),
        pairs=tuple(pairs),
        flaky=[pair.case.id for pair in pairs if is_flaky(pair)],
        unpaired=statistics.unpaired,
        rechecks=rechecks,
        cases_to_settle=_estimate_required_cases(statistics.overall, gate.margin),
        cause=find_common_cause(pairs, candidate, statistics.slice_case_ids),
        shifts=tuple(_compute_metric_changes(pairs, candidate.repeats / baseline.repeats)),
        notes=(*_build_score_notes(statistics.overall), *_build_recheck_notes(analysis)),
    )


def _estimate_required_cases(overall: Estimate | None, margin: float) -> int | None:
    if not overall or (score := overall.score).verdict != "inconclusive":
        return None
    low, high = (bound / (score.scale[1] - score.scale[0]) for bound in score.gain_interval)
    if low > 0 or -margin <= low <= high <= margin:
        return None  # Errors make the verdict inconclusive, not the sample size.
    cluster_count = overall.discordant_pairs.estimate_required_pairs(margin)
    return cluster_count and ceil(cluster_count * score.paired / overall.discordant_pairs.pair_count)


def _compute_metric_changes(pairs: Sequence[CasePair], repeat_ratio: float) -> Iterator[MetricChange]:
    """Use only the cases without a model error on either side, so that an error does not appear as a saving."""
    complete_pairs = [pair for pair in pairs if all(result.response for result in pair.baseline + pair.candidate)]
    before = compute_response_metrics([result for pair in complete_pairs for result in pair.baseline])
    after = compute_response_metrics([result for pair in complete_pairs for result in pair.candidate])
    if before.get("steps_mean") == after.get("steps_mean") == 1:  # single calls
        del before["steps"]
    for name in SECONDARY_METRICS:
        if name in before and name in after and (before[name] or after[name]):
            is_total = not name.startswith("latency_")
            rescaled = before[name] * repeat_ratio if is_total and repeat_ratio != 1 else before[name]
            yield MetricChange(name, rescaled, after[name])


def _build_score_notes(overall: Estimate | None) -> Iterator[str]:
    if not overall:
        return
    if (cluster_count := overall.discordant_pairs.pair_count) < overall.score.paired:
        clusters, cases = format_plural(cluster_count, "cluster"), format_plural(overall.score.paired, "case")
        yield f"Cases are clustered by parent_id, so the change is over {clusters} of {cases}."
    if overall.score.verdict == "inconclusive" and overall.score.gain_interval[0] > 0:
        yield "The gain does not hold if the errors count against the candidate."


def _build_recheck_notes(analysis: RecheckAnalysis) -> Iterator[str]:
    statistics = analysis.first_pass
    slices = {score.name: score for score in statistics.slice_scores}
    for group in analysis.groups:
        if group.slice_name and not any(pair.baseline_rechecks for pair in group.flips):
            change = f"{statistics.metric} {describe_decrease(slices[group.slice_name])}"
            yield f"Where {group.slice_name}, {change}. Among this many slices that may be chance."
    if any(not pair.baseline_rechecks for pair in analysis.filter_flips("regression", "unconfirmed")):
        yield "The regressions are unconfirmed: they were not rechecked, so some of them may be noise."
    if analysis.filter_flips("regression", "confirmed") and analysis.is_loss_offset:
        yield "The gains offset the confirmed regressions. To fail on any regression, set gate.max.regressions to 0."
