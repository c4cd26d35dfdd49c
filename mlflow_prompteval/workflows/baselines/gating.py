"""Decides the gate of each pair, after the first pass."""

from collections.abc import Mapping

from mlflow_prompteval.comparison import Rechecks
from mlflow_prompteval.core import Result, gather_or_cancel
from mlflow_prompteval.evaluation import Evaluation

from .pairs import PairOutcome, VariantPair, add_reasons, get_gate
from .plan import BaselinePlan
from .suite_check import MetricCorrector


async def check_pairs(
    plan: BaselinePlan,
    evaluation: Evaluation,
    results: Mapping[str, Result],
    correct_metrics: MetricCorrector,
    confirm: bool,
) -> list[PairOutcome]:
    """Return an outcome for each of `plan.pairs`. The earlier suite is applied only if they all pass."""

    async def check_pair(pair: VariantPair) -> PairOutcome:
        pair_results = results
        if pair.needs_regrading(evaluation):
            pair_results = await correct_metrics(evaluation.graders, await pair.regrade_results(evaluation, results))
        rechecks = await pair.run_rechecks(evaluation, pair_results) if confirm else Rechecks()
        return pair.apply_gate(evaluation, pair_results, rechecks)

    outcomes = await gather_or_cancel(map(check_pair, plan.pairs))
    if plan.suite_check and all(get_gate(outcome).passed for outcome in outcomes):
        failures = await plan.suite_check.find_failures(evaluation, results, correct_metrics)
        for index, pair in enumerate(plan.pairs):
            if reasons := failures.pop(pair.candidate.label, None):
                outcomes[index] = add_reasons(outcomes[index], reasons)
    return outcomes
