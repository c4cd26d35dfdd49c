import json
from dataclasses import replace
from pathlib import Path

import pytest
from pytest import approx

from mlflow_prompteval.comparison import MetricChange, attach_metrics, compare_results
from mlflow_prompteval.config.eval_config import GateConfig
from mlflow_prompteval.core import Attachment, Case, Prompt, UsageError
from tests.comparison.factories import (
    EXACT,
    PAIRWISE,
    RUBRIC,
    compare_runs,
    make_cases,
    make_result,
    make_run,
    make_scored_run,
    replace_response,
)

FORMAT = replace(EXACT, name="format")


@pytest.mark.parametrize(
    ("old", "new", "verdict", "exit_code"),
    [
        ("F" * 10 + "P" * 20, "P" * 30, "better", 0),
        ("P" * 30, "F" * 10 + "P" * 20, "worse", 1),
        ("P" * 30, "P" * 30, "inconclusive", 0),
        ("P" * 200, "P" * 200, "equivalent", 0),
        ("P" * 2000, "F" * 5 + "P" * 1995, "worse", 1),
    ],
    ids=["gain", "loss", "too few to tell", "within the margin", "a loss within the margin"],
)
def test_verdicts(old, new, verdict, exit_code):
    comparison = compare_runs(old, new)
    assert (comparison.verdict, comparison.scores["exact"].verdict, comparison.exit_code) == (
        verdict,
        verdict,
        exit_code,
    )
    assert len(comparison.reasons) == exit_code


def test_worse_verdict_has_a_reason():
    assert compare_runs("P" * 20, "PF" * 10).reasons == ["The candidate is worse: accuracy fell from 100.0% to 50.0%."]


def test_small_loss_is_formatted_with_enough_digits():
    assert "from 100.0% to 99.9%" in compare_runs("P" * 10_000, "FFFF" + "P" * 9996).reasons[0]
    assert "from 0.5 to 0.4996" in compare_runs("P" * 5000 + "F" * 5000, "F" * 4 + "P" * 4996 + "F" * 5000).reasons[0]


def test_errors_cannot_make_a_candidate_better():
    comparison = compare_runs("F" * 8 + "P" * 22, "P" * 15 + "E" * 15)
    assert attach_metrics(comparison.candidate_result).accuracy == 0.5
    assert (comparison.verdict, comparison.exit_code, comparison.passed) == ("inconclusive", 3, False)
    assert (len(comparison.improvements), len(comparison.errors), comparison.regressions) == (8, 15, [])
    assert (comparison.change, comparison.cases_to_settle) == (approx(8 / 15), None)
    assert comparison.scores["exact"].verdict == "inconclusive"


@pytest.mark.parametrize("error", "EG")
def test_an_error_is_neither_a_regression_nor_an_improvement(error):
    comparison = compare_runs("PFP", "P" + error * 2)
    assert (comparison.change, comparison.improvements, comparison.regressions, comparison.errors) == (
        0,
        [],
        [],
        ["c1", "c2"],
    )


def test_baseline_errors_count_as_passes():
    old, new = "F" * 5 + "E" * 5, "P" * 5 + "F" * 5
    assert compare_runs(old, new, max={"errors": 5}).verdict == "inconclusive"
    assert compare_runs(old, "P" * 10, max={"errors": 5}).verdict == "better"


def test_equivalence_requires_the_worst_case_interval_within_the_margin():
    assert compare_runs("P" * 400, "P" * 399 + "E").verdict == "equivalent"
    assert compare_runs("P" * 400, "P" * 390 + "E" * 10).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("model", "verdict"),
    [("claude-haiku-5-5", "equivalent"), ("python:app.py:f", "inconclusive"), ("recorded:out", "inconclusive")],
)
def test_identical_requests_are_equivalent_only_for_model_targets(model, verdict):
    same = make_run("PF", model=model)
    assert compare_results(same, same, GateConfig()).verdict == verdict


def test_requests_differ_with_the_model_or_the_only_input():
    assert compare_results(make_run("P"), make_run("P", model="claude-other"), GateConfig()).verdict == "inconclusive"
    old, new = (make_run("P", [Case({name: name}, id="c")], prompt=Prompt.from_text("Be brief.")) for name in "ab")
    assert compare_results(old, new, GateConfig()).verdict == "inconclusive"


def test_cases_pair_by_id_in_any_order():
    comparison = compare_runs(make_run("PFP"), make_run("PFF", make_cases(3)[::-1]))
    assert (comparison.regressions, comparison.improvements, comparison.paired) == (["c0"], [], 3)


def test_added_removed_and_edited_cases_are_unpaired():
    old = make_cases(8, topic=["a"] * 8)
    new = [
        replace(old[1], expected="other"),
        replace(old[2], inputs={"text": "other"}),
        replace(old[3], annotations={"topic": "b"}),
        replace(old[4], note="new", critical=True, annotations={"topic": "a", "labelled_by": "model"}),
        replace(old[5], annotations={"topic": "a", "added": "column"}),
        replace(old[6], annotations={}),
        replace(old[7], id="new"),
    ]
    comparison = compare_runs(make_run("P" * 8, old), make_run("P" * 7, new))
    assert (sorted(comparison.unpaired), comparison.paired) == (["c0", "c1", "c2", "c3", "c6", "c7", "new"], 2)


def test_emptied_cell_is_an_edit_but_a_file_format_change_is_not():
    in_csv = [Case({"Text": "a\r\nb", "n": "42"}, "7", case_id) for case_id in "xy"]
    in_json = [Case({"text": "a\nb", "n": 42}, 7, "x"), Case({"text": "a\nb"}, 7, "y")]
    assert compare_runs(make_run("PP", in_csv), make_run("PP", in_json)).unpaired == ["y"]


def test_new_recorded_output_is_not_an_edit():
    old, new = (make_run("P", make_cases(1, out=[text]), model="recorded:out") for text in ("first", "second"))
    assert compare_runs(old, new).paired == 1


def test_a_stored_attachment_pairs_with_the_live_one():
    image = Attachment("a.png", "image/png", "0" * 64, Path("a.png"))
    stored, live, redrawn = (
        make_run("P", [Case({"text": value}, id="c")]) for value in (str(image), image, replace(image, sha256="1" * 64))
    )
    assert (compare_runs(stored, live).paired, compare_runs(stored, redrawn).paired) == (1, 0)


def test_no_pairs_is_incomplete():
    comparison = compare_runs(make_run("P"), make_run("P", [Case({}, id="other")]))
    assert (comparison.exit_code, comparison.change, comparison.interval, comparison.verdict) == (
        3,
        None,
        None,
        "inconclusive",
    )
    assert "no case in common" in comparison.reasons[0]


def test_runs_with_different_graders_are_rejected():
    with pytest.raises(UsageError, match="'exact' was changed, 'rubric' was added"):
        compare_runs(make_run("P"), make_run("P", graders=(replace(EXACT, digest="other"), RUBRIC)))


def test_with_repeats_a_regression_is_a_lost_majority():
    comparison = compare_runs(["PPP", "PPF", "PPP", "FFF", "PPP"], ["PFP", "PFF", "FFF", "PPF", "PEP"])
    assert (comparison.regressions, comparison.improvements, comparison.errors) == (["c1", "c2"], ["c3"], ["c4"])
    assert comparison.flaky == ["c0", "c1", "c3"]
    assert comparison.change == approx(-1 / 5)
    assert [pair.get_representative_result("candidate").repeat for pair in comparison.pairs] == [0, 1, 0, 0, 1]


def test_repeats_are_not_extra_cases():
    assert compare_runs(["P" * 20] * 3, ["F" * 20] * 3).interval == compare_runs("PPP", "FFF").interval


def test_cluster_is_one_unit_of_analysis():
    old, new = "F" * 10 + "P" * 10, "P" * 20
    comparison = compare_runs(
        old, new, make_cases(20, parent_id=["", *(f"c{index}" for index in range(9)), *[""] * 10])
    )
    assert compare_runs(old, new).verdict == "better"
    assert (comparison.verdict, comparison.interval) == (
        "inconclusive",
        compare_runs("F" + "P" * 10, "P" * 11).interval,
    )
    assert (len(comparison.improvements), comparison.paired) == (10, 20)
    assert "11 clusters of 20 cases" in comparison.notes[0]


def test_parent_cycle_is_one_cluster():
    assert (
        compare_runs("FFF", "PPP", make_cases(3, parent_id=["c1", "c2", "c1"])).interval
        == compare_runs("F", "P").interval
    )


def test_rubric_score_decrease_fails_although_all_cases_pass():
    comparison = compare_runs(
        make_scored_run(RUBRIC, rubric=[9] * 8 + [10] * 2), make_scored_run(RUBRIC, rubric=[8] * 7 + [7] * 3)
    )
    assert (comparison.metric, comparison.regressions, comparison.change) == ("rubric", [], approx(-1.5))
    assert comparison.reasons == ["The candidate is worse: rubric fell from 9.20 to 7.70."]


def test_a_grader_can_be_worse_while_accuracy_is_better():
    old = make_scored_run(EXACT, RUBRIC, exact=[0] * 10 + [1] * 10, rubric=[9] * 20)
    comparison = compare_runs(old, make_scored_run(EXACT, RUBRIC, exact=[1] * 20, rubric=[8] * 20))
    assert (comparison.verdict, comparison.scores["exact"].verdict, comparison.exit_code) == ("better", "better", 1)
    assert comparison.reasons == ["The candidate is worse by the grader rubric, which fell from 9.00 to 8.00."]


def test_graders_are_holm_adjusted():
    ones = [1] * 40
    old = make_scored_run(EXACT, FORMAT, exact=ones, format=[0] * 5 + ones[5:])
    new = make_scored_run(EXACT, FORMAT, exact=ones[5:] + [0] * 5, format=ones)
    assert [(score.verdict, score.p_value) for score in compare_runs(old, new).scores.values()] == [
        ("inconclusive", 1 / 16)
    ] * 2
    assert compare_runs(old, new, metric="exact").verdict == "worse"


def test_several_rubrics_are_averaged():
    tone = replace(RUBRIC, name="tone")
    comparison = compare_runs(
        make_scored_run(RUBRIC, tone, rubric=[9], tone=[9]), make_scored_run(RUBRIC, tone, rubric=[8], tone=[6])
    )
    assert (comparison.metric, comparison.change) == ("score", approx(-2))


def test_a_few_lost_preferences_do_not_outweigh_many_won():
    comparison = compare_runs(
        make_scored_run(PAIRWISE, pairwise=[0.5] * 30), make_scored_run(PAIRWISE, pairwise=[1] * 24 + [0] * 6)
    )
    assert (comparison.metric, comparison.verdict, comparison.passed) == ("pairwise", "better", True)
    assert (len(comparison.improvements), len(comparison.regressions)) == (24, 6)


def test_custom_score_may_exceed_its_scale():
    comparison = compare_runs(make_scored_run(EXACT, exact=[250] * 12), make_scored_run(EXACT, exact=[100] * 12))
    score = comparison.scores["exact"]
    assert (score.verdict, score.change, score.is_rate) == ("worse", approx(-150), False)


def test_a_gain_overall_does_not_hide_a_loss_in_a_slice():
    dataset = make_cases(60, topic=["refunds"] * 10 + ["other"] * 50)
    comparison = compare_runs("P" * 10 + "F" * 50, "F" * 8 + "P" * 52, dataset)
    assert (comparison.verdict, comparison.slices[0].name, comparison.exit_code) == ("better", "topic=refunds", 1)
    assert comparison.reasons == ["The candidate is worse where topic=refunds: accuracy fell from 100.0% to 20.0%."]


def test_cases_to_settle_gives_a_conclusive_sample_size():
    old, new = "FFFP" + "P" * 26, "PPPF" + "P" * 26
    factor = compare_runs(old, new).cases_to_settle // 30
    assert compare_runs(old * factor, new * factor).verdict == "better"
    assert compare_runs(old * (factor // 3), new * (factor // 3)).verdict == "inconclusive"
    assert compare_runs("PP", "PP").cases_to_settle == 189
    assert compare_runs("PP", "PP", margin=0).cases_to_settle is None


def test_shifts_exclude_cases_with_a_model_error():
    def make_priced_run(status_codes, **response_fields):
        case_results = make_run(status_codes).outcomes
        return make_result(
            result if result.error else replace_response(result, **response_fields) for result in case_results
        )

    comparison = compare_runs(make_priced_run("PPP", cost_usd=1), make_priced_run("PPE", cost_usd=2, stop="cut_off"))
    assert comparison.shifts == (MetricChange("cost_usd", 2, 4), MetricChange("cut_off", 0, 2))


@pytest.mark.parametrize(("old", "new"), [("P", "P"), ("E", "E"), ("U", "U"), ("PPFU", "FPEU"), ("FFFF", "PPPP")])
def test_json_round_trips_and_has_only_finite_numbers(old, new):
    comparison = compare_runs(old, new)
    document = comparison.to_dict()
    assert json.loads(json.dumps(document, allow_nan=False)) == document
    assert document.keys() >= {"baseline", "candidate", "verdict", "passed", "reasons", "interval", "scores"}
    json.dumps(attach_metrics(comparison.candidate_result).metrics, allow_nan=False)


def test_a_dataframe_has_a_row_for_each_pair():
    frame = compare_runs("PF", "FP").to_pandas()
    assert frame[["case_id", "kind", "candidate_output"]].to_numpy().tolist() == [
        ["c0", "regression", "F c0"],
        ["c1", "improvement", "P c1"],
    ]
