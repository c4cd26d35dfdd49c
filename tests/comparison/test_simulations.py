"""Quick versions of benchmarks/simulations.py, through the real gate."""

import pytest

from benchmarks import simulations


@pytest.mark.parametrize(("case_count", "trial_count"), [(30, 500), (50, 500), (200, 200)])
def test_false_positive_rate_is_bounded_for_an_unchanged_model(case_count, trial_count):
    assert 0 < simulations.estimate_false_positive_rate(trial_count, case_count) <= 0.06


def test_false_positive_rate_is_bounded_with_graders_and_slices():
    assert 0 < simulations.estimate_false_positive_rate(300, 50, grader_count=3, columns=(4, 8)) <= 0.06


@pytest.mark.parametrize(("case_count", "trial_count"), [(30, 400), (50, 400), (200, 200)])
def test_early_stop_error_rate_is_bounded_for_an_unchanged_model(case_count, trial_count):
    assert simulations.estimate_early_stop_error_rate(trial_count, case_count) <= 0.06


def test_rechecks_distinguish_regressions_from_flaky_cases():
    rates = simulations.simulate_changed_cases(60, broken_count=5)
    assert rates["failed"] >= 0.98
    assert rates["recall"] >= 0.9
    assert rates["extra_calls"] <= 0.5


def test_one_broken_case_fails_the_gate():
    assert simulations.simulate_changed_cases(60, broken_count=1)["failed"] >= 0.9


@pytest.mark.parametrize("fixed_count", [0, 30])
def test_noise_is_not_listed_as_a_regression(fixed_count):
    assert simulations.simulate_changed_cases(60, 0, fixed_count)["false_regressions"] <= 0.1


def test_a_partial_loss_fails_the_gate():
    assert simulations.estimate_partial_regression_power(150) >= 0.93


def test_a_loss_in_one_slice_fails_the_gate():
    assert simulations.estimate_slice_regression_power(20) >= 0.9


def test_rubric_score_decrease_fails_the_gate():
    assert simulations.estimate_rubric_regression_power(100, case_count=10) >= 0.9


def test_early_stop_needs_under_a_third_of_the_calls_on_date_understanding(shared_data):
    rates = simulations.simulate_bbh_early_stop(60, shared_data / "bbh" / "date_understanding.jsonl")
    assert rates["better"] == 1
    assert rates["call_fraction"] <= 0.3
