from dataclasses import replace

import pytest

from mlflow_prompteval.comparison import check_gate_config, check_run
from mlflow_prompteval.config.eval_config import GateConfig
from mlflow_prompteval.core import SampleId, UsageError
from mlflow_prompteval.evaluation import RecheckPolicy
from tests.comparison.factories import EXACT, PAIRWISE, RUBRIC, compare_runs, make_case_result, make_cases, make_run
from tests.support.sampling import run_policy

ALL_PASSING = "P" * 20


def apply_gate(status_codes, dataset=None, rechecks=(), **gate):
    return check_run(make_run(status_codes, dataset), GateConfig(**gate), rechecks)


@pytest.mark.parametrize(
    ("status_codes", "gate", "exit_code", "reason"),
    [
        ("PPF", {"min": {"accuracy": 0.9}}, 1, "accuracy is 0.6667, below its gate.min of 0.9."),
        ("PPF", {"min": {"accuracy": 0.6667}}, 1, "accuracy is 0.66667, below its gate.min of 0.6667."),
        ("PU", {"max": {"ungraded": 0}}, 1, "ungraded is 1, above its gate.max of 0."),
        ("P", {"max": {"cost_usd": 2}}, 1, "The price of a model is unknown."),
        ("P", {"max": {"latency_p95_s": 2}}, 1, "not timed"),
        ("P", {"min": {"acuracy": 0}}, 1, "Did you mean 'accuracy'?"),
        ("PE", {}, 3, "1 case got an error: c1."),
        ("PGE", {"max": {"errors": 1}}, 3, "2 cases got an error, and gate.max.errors allows 1: c1, c2."),
        ("E" * 7, {}, 3, "c4 and 2 more."),
        ("UU", {}, 3, "No case was graded."),
        ("EE", {"max": {"errors": 2}}, 3, "No case was graded."),
    ],
)
def test_gate_reports_exit_code_and_reason(status_codes, gate, exit_code, reason):
    gate_result = apply_gate(status_codes, **gate)
    assert (gate_result.exit_code, len(gate_result.reasons)) == (exit_code, 1)
    assert reason in gate_result.reasons[0]


def test_limits_are_inclusive():
    assert apply_gate("P" * 9 + "E", min={"accuracy": 0.9}, max={"errors": 1}).status == "passed"


def test_comparison_limits_apply_only_with_a_baseline():
    assert apply_gate("PF", min={"change": 0}, max={"regressions": 0}).passed
    assert len(compare_runs("PP", "PF", min={"change": 0}, max={"regressions": 0}).reasons) == 2


def test_incomplete_takes_precedence_over_failed_and_both_are_reported():
    gate_result = apply_gate("FE", min={"accuracy": 0.5})
    assert (gate_result.exit_code, len(gate_result.reasons)) == (3, 2)


def test_an_error_on_a_critical_case_is_never_allowed():
    assert apply_gate("PE", make_cases(2, critical=[1]), max={"errors": 5}).status == "incomplete"


def test_baseline_errors_make_a_comparison_incomplete():
    assert compare_runs("PE", "PP").reasons == ["1 case got an error in the baseline: c1."]


def test_a_critical_case_fails_the_gate_even_if_it_failed_before():
    assert compare_runs("FP", "FP", make_cases(2, critical=[0])).reasons == ["1 critical case failed: c0."]


@pytest.mark.parametrize(("status_codes", "exit_code"), [("PPPFF", 0), ("PPFFF", 1), ("EEEEE", 3)])
def test_a_critical_case_fails_on_a_majority(status_codes, exit_code):
    dataset = make_cases(2, critical=[0])
    requests = []

    def sample_case(label, case, sample):
        requests.append((label, case, sample))
        return make_case_result(case, status_codes[sample.number], sample.number)

    policy = run_policy(RecheckPolicy(None, make_run("FF", dataset, label="candidate"), GateConfig()), sample_case)
    assert requests == [("candidate", dataset[0], SampleId(number, is_recheck=True)) for number in range(5)]
    assert apply_gate("FF", dataset, policy.rechecks.candidate).exit_code == exit_code


def test_strict_gate_fails_if_the_interval_includes_a_loss():
    assert compare_runs(ALL_PASSING, ALL_PASSING, strict=True).reasons == [
        "gate.strict: accuracy may have fallen by as much as 16.1 points, and the margin is 2.0 points."
    ]
    assert compare_runs(ALL_PASSING, ALL_PASSING, strict=True, margin=0.2).passed
    assert compare_runs("F" * 20, ALL_PASSING, strict=True).passed


def test_strict_counts_allowed_errors_against_the_candidate():
    assert not compare_runs("P" * 400, "P" * 390 + "E" * 10, strict=True, max={"errors": 10}).passed


def test_every_metric_can_be_limited():
    dataset = [replace(case, expected=case.annotations["to"] * 2) for case in make_cases(4, to="abab")]
    names = ["accuracy_low", "rubric/mean", "macro_f1", "class/aa/recall", "slice/to=b/accuracy", "change"]
    gate = GateConfig(min=dict.fromkeys(names, 0), max={"cost_usd": 1, "latency_p95_s": 1, "regressions": 1})
    check_gate_config(gate, [EXACT, RUBRIC], dataset, 1)
    with pytest.raises(UsageError, match="'macro_f1' is not a metric of this eval"):
        check_gate_config(gate, [RUBRIC], dataset, 1)


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ({"min": {"acuracy": 1}}, "gate.min: 'acuracy' .* Did you mean 'accuracy'"),
        ({"min": {"rubric": 8}}, "Did you mean 'rubric/mean'"),
        ({"min": {"accuracy": 90}}, "For 90%, write 0.9"),
        ({"metric": "rubrik"}, "gate.metric: .* Did you mean 'rubric'"),
        ({"strict": True}, "at least 189 independent cases.* there are 30. Repeats do not count"),
    ],
)
def test_unsatisfiable_gate_is_rejected_by_validation(gate, message):
    with pytest.raises(UsageError, match=message):
        check_gate_config(GateConfig(**gate), [EXACT, RUBRIC], make_cases(30), 10)


def test_strict_gate_counts_clusters():
    check_gate_config(GateConfig(strict=True), [EXACT], make_cases(189), 1)
    with pytest.raises(UsageError, match="there are 188"):
        check_gate_config(GateConfig(strict=True), [EXACT], make_cases(189, parent_id=["c1"] + [""] * 188), 1)


def test_unknown_slice_and_accuracy_of_preferences_are_rejected():
    with pytest.raises(UsageError, match="Did you mean 'topic'"):
        check_gate_config(GateConfig(), [EXACT], make_cases(1, topic="a"), 1, ["topics"])
    with pytest.raises(UsageError, match="neither passes nor fails"):
        check_gate_config(GateConfig(metric="accuracy"), [PAIRWISE], make_cases(1), 1)


def test_small_limit_is_not_formatted_as_zero():
    assert compare_runs("PP", "PP", max={"accuracy": 0.000001}).reasons == [
        "accuracy is 1, above its gate.max of 0.000001."
    ]
