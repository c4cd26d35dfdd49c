from collections import Counter
from dataclasses import replace

import pytest

from mlflow_prompteval.comparison import Rechecks
from mlflow_prompteval.config.eval_config import GateConfig
from mlflow_prompteval.evaluation import RecheckPolicy
from tests.comparison.factories import compare_runs, compare_with_rechecks, make_cases, make_run

ALL_PASSING = "P" * 20
ONE_FAILING = "F" + ALL_PASSING[1:]


def count_rounds(comparison):
    return Counter(result.case.id for result in comparison.rechecks.baseline)


def test_one_real_regression_is_confirmed_and_fails_the_gate():
    comparison = compare_with_rechecks(ALL_PASSING, ONE_FAILING)
    assert (comparison.verdict, comparison.regressions, comparison.flaky) == ("inconclusive", ["c0"], [])
    assert comparison.reasons == ["1 confirmed regression against 0 confirmed improvements: c0."]
    assert comparison.evidence == {"c0": "confirmed: failed 6 of 6; the baseline passed 6 of 6"}
    assert (comparison.exit_code, comparison.unconfirmed, comparison.notes) == (1, [], ())


def test_dismissed_flip_is_flaky_and_rechecks_do_not_change_the_score():
    comparison = compare_with_rechecks(ALL_PASSING, ONE_FAILING, recheck_codes={("candidate", "c0"): "P"})
    assert (comparison.regressions, comparison.flaky, comparison.passed, comparison.change) == ([], ["c0"], True, -0.05)


def test_each_case_stops_at_its_own_decision():
    comparison = compare_with_rechecks(ALL_PASSING, "FF" + ALL_PASSING[2:], recheck_codes={("candidate", "c1"): "P"})
    assert count_rounds(comparison) == {"c0": 5, "c1": 2}
    assert (comparison.regressions, comparison.flaky, comparison.passed) == (["c0"], ["c1"], False)


def test_regression_is_rechecked_although_the_total_rose():
    old, new = "PP" + "F" * 30, "FF" + "P" * 30
    comparison = compare_with_rechecks(old, new, recheck_codes={("candidate", "c1"): "P"})
    assert (comparison.verdict, comparison.regressions, comparison.flaky) == ("better", ["c0"], ["c1"])
    assert set(count_rounds(comparison)) == {"c0", "c1"}
    assert comparison.passed
    assert "gate.max.regressions" in comparison.notes[0]


def test_only_the_improvements_that_the_gate_needs_are_confirmed():
    comparison = compare_with_rechecks("PFFF" + ALL_PASSING, "FPPP" + ALL_PASSING)
    assert (comparison.passed, comparison.improvements, comparison.unconfirmed) == (
        True,
        ["c1", "c2", "c3"],
        ["c2", "c3"],
    )


def test_flaky_improvements_do_not_hide_a_regression():
    recheck_codes = {("baseline", f"c{index}"): "P" for index in (1, 2, 3)}
    comparison = compare_with_rechecks("PFFF" + ALL_PASSING, "FPPP" + ALL_PASSING, recheck_codes=recheck_codes)
    assert (comparison.passed, comparison.regressions, comparison.flaky) == (False, ["c0"], ["c1", "c2", "c3"])


def test_small_losses_are_confirmed_by_the_pooled_test():
    recheck_codes = {("candidate", f"c{index}"): "PFPPF" for index in range(3)}
    comparison = compare_with_rechecks(ALL_PASSING, "FFF" + ALL_PASSING[3:], recheck_codes=recheck_codes)
    assert (comparison.regressions, comparison.passed) == ([], False)
    assert comparison.reasons[0].endswith("The pass rate fell on c0, c1, c2.")


@pytest.mark.parametrize(("old", "new"), [(ALL_PASSING, "F" * 5 + "P" * 15), ("P" * 40 + "FF", "F" * 40 + "PP")])
def test_clearly_worse_verdict_lists_its_flips_as_unconfirmed(old, new):
    comparison = compare_with_rechecks(old, new)
    assert (comparison.verdict, comparison.rechecks) == ("worse", Rechecks())
    assert comparison.unconfirmed == comparison.regressions + comparison.improvements != []


def test_borderline_worse_verdict_fails_but_lists_no_flaky_case():
    recheck_codes = {("candidate", f"c{index}"): "P" for index in range(1, 10)}
    comparison = compare_with_rechecks(
        "P" * 10 + "FF" + ALL_PASSING, "F" * 10 + "PP" + ALL_PASSING, None, recheck_codes
    )
    assert (comparison.verdict, comparison.passed, comparison.regressions) == ("worse", False, ["c0"])


def test_deterministic_flip_is_confirmed_without_samples():
    comparison = compare_runs(ALL_PASSING, ONE_FAILING, rechecks=Rechecks(is_deterministic=True))
    assert (comparison.exit_code, comparison.evidence) == (1, {"c0": "confirmed: both sides are deterministic"})


def test_allowed_errors_do_not_excuse_an_undecided_regression():
    recheck_codes = {("candidate", "c0"): "E"}
    comparison = compare_with_rechecks(ALL_PASSING, ONE_FAILING, recheck_codes=recheck_codes, max={"errors": 5})
    assert (comparison.exit_code, comparison.reasons) == (3, ["An error ended the rechecks of 1 regression: c0."])


def test_max_regressions_replaces_the_tests_for_a_loss():
    assert compare_with_rechecks(ALL_PASSING, "FF" + ALL_PASSING[2:], max={"regressions": 2}).passed
    assert compare_with_rechecks(ALL_PASSING, "FF" + ALL_PASSING[2:], max={"regressions": 1}).reasons == [
        "regressions is 2, above its gate.max of 1."
    ]


def test_flip_is_rechecked_before_it_exceeds_max_regressions():
    comparison = compare_with_rechecks("PFF", "FPP", recheck_codes={("candidate", "c0"): "P"}, max={"regressions": 0})
    assert (comparison.passed, comparison.flaky) == (True, ["c0"])


def test_rechecks_decide_a_slice_that_is_inconclusive_after_correction():
    dataset = make_cases(60, topic=["refunds"] * 10 + ["other"] * 50)
    old, new = "P" * 10 + "F" * 50, "F" * 4 + "P" * 56
    unchecked = compare_runs(old, new, dataset)
    assert unchecked.passed
    assert "topic=refunds" in unchecked.notes[0]
    comparison = compare_with_rechecks(old, new, dataset)
    assert {result.case.id for result in comparison.rechecks.candidate} == {"c0", "c1", "c2", "c3"}
    assert comparison.reasons[0].startswith("Rechecks confirm a loss where topic=refunds")


def test_recheck_errors_do_not_dismiss_a_regression():
    comparison = compare_with_rechecks(ALL_PASSING, "F" + ALL_PASSING[1:], recheck_codes={("candidate", "c0"): "E"})
    assert (comparison.regressions, comparison.reasons) == (["c0"], ["1 case got an error when rechecked: c0."])


def test_without_rechecks_flips_are_listed_but_do_not_fail_the_gate():
    comparison = compare_runs(ALL_PASSING, "F" + ALL_PASSING[1:])
    assert (comparison.regressions, comparison.passed) == (["c0"], True)
    assert comparison.evidence == {"c0": "unconfirmed"}
    assert "not rechecked" in comparison.notes[0]


@pytest.mark.parametrize("side", [0, 1])
def test_a_recording_is_not_rechecked(side):
    runs = [make_run(ALL_PASSING), make_run("F" + ALL_PASSING[1:])]
    runs[side] = replace(runs[side], model="recorded:out")
    assert RecheckPolicy(*runs, GateConfig()).take_trial() is None
