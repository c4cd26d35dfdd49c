"""The gate: the conditions that fail a build, or leave it incomplete."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from mlflow_prompteval.config.eval_config import GateConfig
from mlflow_prompteval.core import CaseResult, Result, format_plural
from mlflow_prompteval.core.result import group_by_case

from .formatting import describe_decrease, format_id_list, format_score_difference
from .limits import check_limits
from .measures import ACCURACY
from .paired_statistics import PairedStatistics
from .pairing import list_pass_flags
from .rechecks import RecheckAnalysis, RecheckGroup, filter_graded_results, find_critical_failures
from .scores import Estimate
from .slices import SliceColumns
from .types import GateResult, Rechecks


def check_run(
    result: Result, gate: GateConfig, rechecks: Sequence[CaseResult] = (), slices: SliceColumns = None
) -> GateResult:
    """Apply `gate` to a run that has no baseline."""
    return _build_gate_result(
        [*_check_run_completeness(result, gate), *_check_error_count(rechecks, gate, " when rechecked")],
        [*_check_critical_cases(result, rechecks), *check_limits(result, gate, None, slices)],
    )


def check_comparison(
    analysis: RecheckAnalysis, candidate: Result, rechecks: Rechecks, slices: SliceColumns
) -> GateResult:
    statistics, gate = analysis.first_pass, analysis.gate
    baseline = [result for pair in statistics.pairs for result in pair.baseline]
    kinds = [pair.kind for pair in analysis.pairs]
    counts = {"regressions": kinds.count("regression"), "improvements": kinds.count("improvement")}
    change = {"change": statistics.overall.score.change} if statistics.overall else {}
    incomplete_reasons = [
        *_check_run_completeness(candidate, gate),
        *_check_error_count(baseline, gate, " in the baseline"),
        *_check_recheck_errors(analysis, rechecks),
        *_check_comparable_cases(statistics),
    ]
    failure_reasons = [
        *_check_regressions(statistics, gate),
        *_check_confirmed_losses(analysis),
        *_check_critical_cases(candidate, rechecks.candidate),
        *check_limits(candidate, gate, {**counts, **change}, slices),
    ]
    return _build_gate_result(incomplete_reasons, failure_reasons)


def _build_gate_result(incomplete_reasons: Sequence[str], failure_reasons: Sequence[str]) -> GateResult:
    reasons = (*incomplete_reasons, *failure_reasons)
    return GateResult("incomplete" if incomplete_reasons else "failed" if failure_reasons else "passed", reasons)


def _check_run_completeness(result: Result, gate: GateConfig) -> list[str]:
    reasons = list(_check_error_count(result.outcomes, gate, ""))
    if not reasons and not any(case_result.grades for case_result in result.outcomes):
        return ["No case was graded. Give the cases expected values, or add a grader that applies to them."]
    return reasons


def _check_error_count(case_results: Iterable[CaseResult], gate: GateConfig, suffix: str) -> Iterator[str]:
    cases = {result.case.id: result.case for result in case_results if ACCURACY.has_error(result)}
    max_errors = gate.max.get("errors", 0)
    if len(cases) > max_errors:
        suffix += f", and gate.max.errors allows {max_errors:g}" if max_errors else ""
        yield f"{format_plural(len(cases), 'case')} got an error{suffix}: {format_id_list(list(cases))}."
    elif case_ids := [case.id for case in cases.values() if case.critical]:
        yield f"{format_plural(len(case_ids), 'critical case')} got an error{suffix}: {format_id_list(case_ids)}."


def _check_comparable_cases(statistics: PairedStatistics) -> Iterator[str]:
    if not statistics.pairs:
        yield "The two runs have no case in common: every case was added, removed or edited."
    elif not statistics.overall:
        yield f"No case was graded for {statistics.metric} in both runs."


def _check_critical_cases(result: Result, rechecks: Sequence[CaseResult]) -> Iterator[str]:
    rechecks_by_case = group_by_case(filter_graded_results(rechecks))
    failures = []
    for repeats in find_critical_failures(result):
        case_id = repeats[0].case.id
        samples = repeats + rechecks_by_case.get(case_id, [])
        failure_count = sum(not sample.passed for sample in samples)
        if case_id not in rechecks_by_case or 2 * failure_count > len(samples):
            failures.append(case_id if len(samples) == 1 else f"{case_id} ({failure_count} of {len(samples)} samples)")
    if failures:
        yield f"{format_plural(len(failures), 'critical case')} failed: {format_id_list(failures)}."


def _check_regressions(statistics: PairedStatistics, gate: GateConfig) -> Iterator[str]:
    if overall := statistics.overall:
        if overall.score.verdict == "worse":
            yield f"The candidate is worse: {statistics.metric} {describe_decrease(overall.score)}."
        elif gate.strict:
            yield from _check_non_inferiority(overall, gate.margin)
    for name, score in statistics.grader_scores.items():
        is_primary_metric = overall and overall.score == replace(score, name=statistics.metric)
        if score.verdict == "worse" and not is_primary_metric:
            yield f"The candidate is worse by the grader {name}, which {describe_decrease(score)}."
    for score in statistics.slice_scores:
        if score.verdict == "worse":
            yield f"The candidate is worse where {score.name}: {statistics.metric} {describe_decrease(score)}."


def _check_recheck_errors(analysis: RecheckAnalysis, rechecks: Rechecks) -> list[str]:
    """`gate.max.errors` does not excuse an error that leaves a regression undecided."""
    reasons = list(_check_error_count(rechecks.baseline + rechecks.candidate, analysis.gate, " when rechecked"))
    case_ids = [pair.case.id for pair in analysis.filter_flips("regression", "unconfirmed") if pair.has_recheck_error]
    if case_ids and not reasons:
        return [
            f"An error ended the rechecks of {format_plural(len(case_ids), 'regression')}: {format_id_list(case_ids)}."
        ]
    return reasons


def _check_confirmed_losses(analysis: RecheckAnalysis) -> Iterator[str]:
    if analysis.net_confirmed_loss:
        case_ids = [pair.case.id for pair in analysis.filter_flips("regression", "confirmed")]
        gains = format_plural(len(case_ids) - analysis.net_confirmed_loss, "confirmed improvement")
        yield f"{format_plural(len(case_ids), 'confirmed regression')} against {gains}: {format_id_list(case_ids)}."
    else:
        yield from (_describe_pooled_loss(group) for group in analysis.groups if group.confirmation == "confirmed")


def _describe_pooled_loss(group: RecheckGroup) -> str:
    old = {pair.case.id: list_pass_flags(pair.baseline_rechecks) for pair in group.flips}
    new = {pair.case.id: list_pass_flags(pair.candidate_rechecks) for pair in group.flips}
    gains = {case_id: sum(new[case_id]) - sum(old[case_id]) for case_id in old}
    declined_ids = sorted((case_id for case_id in gains if gains[case_id] < 0), key=gains.__getitem__)
    before, after = (list(chain.from_iterable(flags.values())) for flags in (old, new))
    condition = f" where {group.slice_name}" if group.slice_name else ""
    return (
        f"Rechecks confirm a loss{condition}: on {format_plural(len(old), 'flipped case')}, the baseline "
        f"passed {sum(before):,} of {len(before):,} new samples and the candidate {sum(after):,} of "
        f"{len(after):,}. The pass rate fell on {format_id_list(declined_ids)}."
    )


def _check_non_inferiority(overall: Estimate, margin: float) -> Iterator[str]:
    score = overall.score
    max_loss = margin * (score.scale[1] - score.scale[0])
    if score.verdict != "equivalent" and overall.worst_case_low < -max_loss:
        loss, limit = (format_score_difference(score, value) for value in (-overall.worst_case_low, max_loss))
        verb = "fallen" if score.higher_is_better else "risen"
        yield f"gate.strict: {score.name} may have {verb} by as much as {loss}, and the margin is {limit}."
