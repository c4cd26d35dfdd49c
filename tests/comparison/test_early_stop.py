from random import Random

import pytest

from mlflow_prompteval.comparison import EarlyStop, check_run
from mlflow_prompteval.config.eval_config import GateConfig
from mlflow_prompteval.evaluation import EarlyStopPolicy
from tests.comparison.factories import EXACT, compare_runs, make_case_result, make_cases, make_result, make_run
from tests.support.sampling import run_policy


def run_until_stop(old, new, dataset=None, **gate):
    """Return the comparison of a run that stopped early, or None if it ran every case."""
    dataset, status_codes = dataset or make_cases(len(old)), {"old": old, "new": new}
    policy = EarlyStopPolicy({("old", "new"): EarlyStop(GateConfig(**gate), [EXACT], dataset)}, ["old", "new"])
    run_policy(policy, lambda label, case, _: make_case_result(case, status_codes[label][int(case.id[1:])]))
    if len(policy.results["new"]) == len(dataset):
        return None
    runs = (make_result(case_results, partial=True, stopped_early=True) for case_results in policy.results.values())
    return compare_runs(*runs, **gate)


def test_case_order_is_shuffled_with_critical_cases_first_and_clusters_contiguous():
    dataset = make_cases(40, critical=[7, 30], parent_id=[""] * 38 + ["c3", "c3"])
    order = [case.id for case in EarlyStop(GateConfig(), [EXACT], dataset).case_order]
    assert sorted(order) == sorted(case.id for case in dataset)
    assert {*order[:2]} == {"c7", "c30"}
    assert order[order.index("c3") :][:3] == ["c3", "c38", "c39"]
    assert order[2:] != sorted(order[2:], key=lambda case_id: int(case_id[1:]))


@pytest.mark.parametrize(
    ("old", "new", "verdict"), [("FP", "PP", "better"), ("PP", "FP", "worse"), ("PF", "PF", "equivalent")]
)
def test_early_stop_verdict_matches_the_final_comparison(old, new, verdict):
    comparison = run_until_stop(old * 500, new * 500)
    assert comparison.verdict == verdict
    assert comparison.paired < 500


def test_random_runs_stop_only_with_a_conclusive_verdict():
    random = Random(0)
    comparisons = []
    for _ in range(40):
        parents = [random.choice(["", "", f"c{random.randrange(index + 1)}"]) for index in range(150)]
        dataset = make_cases(150, critical=random.sample(range(150), 3), parent_id=parents)
        old, new = (random.choices("PFEU", [random.random() * 90, 20, 1, 2], k=150) for _ in range(2))
        comparisons.append(run_until_stop(old, new, dataset))
    assert {comparison.verdict for comparison in comparisons if comparison} == {"better", "worse"}


def test_sequential_interval_is_wider_than_fixed_sample_interval():
    old, new = "F" * 6 + "P" * 24, "P" * 30
    assert compare_runs(old, new).verdict == "better"
    assert compare_runs(make_run(old), make_run(new, stopped_early=True)).verdict == "inconclusive"


def test_improved_critical_cases_do_not_trigger_a_stop():
    assert run_until_stop("F" * 30 + "P" * 70, "P" * 100, make_cases(100, critical=range(30))) is None


def test_errors_that_could_hide_a_loss_prevent_a_stop():
    assert run_until_stop("FP" * 100, "PE" * 100) is None


def test_declining_slice_prevents_a_stop():
    old, new = "PFF" * 60, "FPP" * 60
    assert run_until_stop(old, new).verdict == "better"
    assert run_until_stop(old, new, make_cases(180, topic="abb" * 60)) is None


def test_min_accuracy_is_checked_against_the_lower_bound():
    old, new = "F" * 200, "PPPPF" * 40
    comparison = run_until_stop(old, new, min={"accuracy": 0.6})
    assert comparison.passed
    assert comparison.paired > run_until_stop(old, new).paired
    assert run_until_stop(old, new, min={"accuracy": 0.79}) is None
    assert check_run(make_run("P" * 10, stopped_early=True), GateConfig(min={"accuracy": 0.9})).reasons == (
        "The run stopped early, before it could show that accuracy meets its gate.min of 0.9.",
    )


def test_whole_dataset_limit_allows_a_stop_only_for_a_loss():
    gate = {"max": {"refusals": 0, "errors": 3}}
    assert EarlyStop(GateConfig(**gate), [EXACT], make_cases(1)).blocking_limits == ["gate.max.refusals"]
    assert run_until_stop("F" * 100, "P" * 100, **gate) is None
    assert run_until_stop("P" * 100, "F" * 100, **gate).verdict == "worse"
