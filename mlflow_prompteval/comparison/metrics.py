"""The metrics of one run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from math import comb
from statistics import fmean, quantiles

from mlflow_prompteval.core import CaseResult, GraderInfo, Result, ToolResult, Trajectory, Usage, sum_costs

from .classification import build_confusion_matrix
from .clusters import CaseClusters, list_cases
from .inference import compute_wilson_interval
from .measures import ACCURACY, Measure
from .pairing import list_pass_flags
from .sequential import RateConfidenceSequence
from .slices import SliceColumns, find_slices, get_ignored_columns

PARTIAL_PREFIX = "partial_"  # marks the scores of a run that stopped early, which do not describe the whole dataset
TOKEN_METRICS = tuple(field.name for field in fields(Usage))
LATENCY_PERCENTILES = {f"latency_p{percent}_s": percent for percent in (50, 95, 99)}
CLASS_METRICS = ("precision", "recall", "f1")


def attach_metrics(result: Result, slices: SliceColumns = None) -> Result:
    """Return `result` with its metrics. An unknown one, such as the cost of a model without a price, is omitted."""
    rates = {key: rate for key, repeats in result.by_case.items() if (rate := compute_pass_rate(repeats)) is not None}
    scores = _compute_accuracy_metrics(result, rates) | _compute_class_metrics(result) | _compute_pass_k_metrics(result)
    for name, case_ids in find_slices(list_cases(result), slices, get_ignored_columns(result.model)).items():
        if slice_rates := [rates[case_id] for case_id in case_ids if case_id in rates]:
            scores[f"slice/{name}/accuracy"] = fmean(slice_rates)
    for grader in result.graders:
        scores |= _compute_grader_metrics(result, grader)
    if result.stopped_early:
        scores = {PARTIAL_PREFIX + name: value for name, value in scores.items()}
    metrics = scores | _compute_count_metrics(result, rates) | compute_response_metrics(result.outcomes)
    return replace(result, metrics=metrics)


def _compute_pass_k_metrics(result: Result) -> dict[str, float]:
    """The probability that all (pass^k) or any (pass@k) of k repeats pass, by the unbiased estimators."""
    total = result.repeats
    graded_cases = (repeats for repeats in result.by_case.values() if any(r.passed is not None for r in repeats))
    pass_counts = [sum(bool(repeat.passed) for repeat in repeats) for repeats in graded_cases] if total > 1 else []
    metrics = {}
    for k in range(1, total + 1) if pass_counts else ():
        metrics[f"pass_all/{k}"] = fmean(comb(count, k) / comb(total, k) for count in pass_counts)
        metrics[f"pass_any/{k}"] = fmean(1 - comb(total - count, k) / comb(total, k) for count in pass_counts)
    return metrics


def compute_response_metrics(case_results: Sequence[CaseResult]) -> dict[str, float]:
    """Return cost, token, latency and stop reason metrics. `spent_usd` includes the judges, and `cost_usd` does not."""
    responses = [result.response for result in case_results if result.response]
    stop_counts = Counter(response.stop for response in responses)
    trajectories = [result.trajectory for result in case_results if result.trajectory]
    simulator_responses = [*trajectory.simulator_responses for trajectory in trajectories]
    spent = [trajectory.spent_usd for trajectory in trajectories] + [result.judge_spent_usd for result in case_results]
    spent += [response.spent_usd for response in simulator_responses]
    metrics: dict[str, float | None] = {
        "refusals": stop_counts["refusal"],
        "cut_off": stop_counts["cut_off"],
        **_compute_step_metrics(trajectories),
        "cost_usd": sum_costs(response.cost_usd for response in responses),
        "judge_cost_usd": sum_costs(result.judge_cost_usd for result in case_results),
        "spent_usd": sum_costs(spent),
    }
    if simulator_responses:
        metrics["simulator_cost_usd"] = sum_costs(response.cost_usd for response in simulator_responses)
    if all(response.usage != Usage() for response in responses):  # an empty usage is unknown, not zero
        metrics |= {name: sum(getattr(response.usage, name) for response in responses) for name in TOKEN_METRICS}
    if latencies := [response.latency_s for response in responses if response.latency_s is not None]:
        percentiles = quantiles(latencies, n=100, method="inclusive")
        metrics |= {name: percentiles[percent - 1] for name, percent in LATENCY_PERCENTILES.items()}
    return {name: value for name, value in metrics.items() if value is not None}


def _compute_step_metrics(trajectories: Sequence[Trajectory]) -> dict[str, float | None]:
    steps = [*trajectory.steps for trajectory in trajectories]
    return {
        "steps": len(steps),
        "steps_mean": len(steps) / len(trajectories) if trajectories else None,
        "tool_errors": sum(step.is_error for step in steps if isinstance(step, ToolResult)),
        "limit_reached": sum(trajectory.limit_reached is not None for trajectory in trajectories),
    }


def compute_pass_rate(repeats: Sequence[CaseResult]) -> float | None:
    """Count an error as a failure. Return None for an ungraded case."""
    pass_flags = [passed for repeat in repeats if (passed := repeat.passed) is not None]
    return fmean(pass_flags) if pass_flags else None


def _compute_count_metrics(result: Result, pass_rates: Mapping[str, float]) -> dict[str, float]:
    cases = result.by_case
    return {
        "cases": len(cases),
        "errors": sum(any(map(ACCURACY.has_error, repeats)) for repeats in cases.values()),
        "ungraded": len(cases) - len(pass_rates),
        "flaky": sum(len({*list_pass_flags(cases[key])}) > 1 for key, rate in pass_rates.items() if 0 < rate < 1),
        "model_labelled": sum(cases[key][0].case.is_model_labelled for key in pass_rates),
    }


def _compute_accuracy_metrics(result: Result, pass_rates: Mapping[str, float]) -> dict[str, float]:
    if not pass_rates:
        return {}
    accuracy, clusters = fmean(pass_rates.values()), CaseClusters(list_cases(result))
    if result.stopped_early:
        sampled_rates = clusters.list_sampled_values(clusters.compute_means(pass_rates))
        low, high = RateConfidenceSequence().add_values(sampled_rates).compute_interval(accuracy)
    else:
        # Kish's effective sample size: the number of cases, or fewer if some share a cluster.
        sizes = Counter(clusters.cluster_by_case[case_id] for case_id in pass_rates).values()
        low, high = compute_wilson_interval(accuracy, len(pass_rates) ** 2 / sum(size**2 for size in sizes))
    return {"accuracy": accuracy, "accuracy_low": low, "accuracy_high": high}


def _compute_grader_metrics(result: Result, grader: GraderInfo) -> dict[str, float]:
    """A model error gets the worst score, so that it cannot improve the mean. A grader error is excluded."""
    name, measure = grader.name, Measure.from_grader(grader)
    # If the grader skips some responses, it is unknown whether it would have applied to a missing one.
    applies_to_all = all(name in row.grades or name in row.grader_errors for row in result.outcomes if row.grades)
    observed = [score for row in result.outcomes if (score := measure.get_value(row)) is not None]
    worst_score = (min if grader.higher_is_better else max)([grader.worst_score, *observed])  # may be off the scale
    scores, pass_rates = [], []
    for repeats in result.by_case.values():
        error_count = sum(repeat.response is None for repeat in repeats) if applies_to_all else 0
        grades = [repeat.grades[name] for repeat in repeats if measure.get_value(repeat) is not None]
        if grades or error_count:
            scores.append(fmean([grade.score for grade in grades] + [worst_score] * error_count))
            pass_rates.append(sum(bool(grade.passed) for grade in grades) / (len(grades) + error_count))
    if not scores:
        return {}
    pass_rate = {} if grader.kind == "preference" else {f"{name}/pass_rate": fmean(pass_rates)}
    return {f"{name}/mean": fmean(scores)} | pass_rate


def _compute_class_metrics(result: Result) -> dict[str, float]:
    if not (matrix := build_confusion_matrix(result)):
        return {}
    return {"macro_f1": matrix.macro_f1} | {
        f"class/{score.label}/{metric}": getattr(score, metric) for score in matrix.classes for metric in CLASS_METRICS
    }
