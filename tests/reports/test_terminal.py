import re
from dataclasses import replace

import pytest
from rich.cells import cell_len

from mlflow_prompteval.comparison import Rechecks, compare_results
from mlflow_prompteval.config.eval_config import GateConfig
from mlflow_prompteval.core import Case, CaseResult, Grade, GraderInfo, ModelResponse, Trajectory
from mlflow_prompteval.models import ModelPlan, Plan
from mlflow_prompteval.reports.plan import print_plan
from mlflow_prompteval.reports.terminal import print_report
from tests.support.reports import (
    COMPARISON_URL,
    UI_COMMAND,
    load_bbh_runs,
    make_case_result,
    make_report,
    make_report_with_text,
    make_result,
    make_run,
    normalize_whitespace,
    simulate_banking77_run,
)


@pytest.fixture
def render_report(capture_output):
    return lambda report, **options: capture_output(print_report, report.document, **options)


@pytest.fixture
def render_runs(render_report):
    """Returns the terminal report of the runs, with normalized whitespace."""
    return lambda *runs: normalize_whitespace(render_report(make_report(*runs)))


def find_overlong_lines(text):
    return [
        line for line in text.splitlines() if cell_len(line) > 80 and line.strip() not in (COMPARISON_URL, UI_COMMAND)
    ]


def make_rated_run(label, scores, names=("tone",)):
    case_results = [
        CaseResult(
            Case({"question": index}, id=str(index)),
            0,
            Trajectory.from_response(ModelResponse("Hi")),
            dict.fromkeys(names, Grade(score >= 7, score, "Curt.")),
        )
        for index, score in enumerate(scores)
    ]
    return make_result(
        label, case_results, graders=tuple(GraderInfo(name, "rubric", "d", "rating", (1, 10)) for name in names)
    )


def test_report_starts_with_the_verdict_then_the_regressions_and_ends_with_the_link_and_command(
    render_report, shared_data
):
    text = render_report(make_report(*load_bbh_runs(shared_data, "word_sorting")))

    assert re.match(
        r"WORSE 'cot' is worse than 'direct'\. Accuracy went from 50\.4% to 40\.4% on 250 cases\. "
        r"Change: -10\.0 points \(95% interval -1\d\.\d to -\d\.\d\)\. "
        r"44 regressions, 19 improvements.* 43 of the 44 [^.]*\. "
        r"! The regressions are unconfirmed[^.]*\. Regressions .* Improvements .* Gate failed",
        normalize_whitespace(text),
    )
    assert [line.strip() for line in text.splitlines()[-3::2]] == [COMPARISON_URL, UI_COMMAND]
    assert not find_overlong_lines(text) and len(text.splitlines()) < 70
    assert text.count("Gate") == 1


def test_shared_feedback_is_a_footnote_and_redundant_feedback_is_omitted(render_runs):
    cases = [Case({"question": index}, "yes", f"case-{index}") for index in range(3)]
    grades = [Grade(False, reason="Nothing matches the pattern.", answer="")] * 2 + [
        Grade(False, reason="Expected yes, got no.")
    ]
    candidate = [
        CaseResult(case, 0, Trajectory.from_response(ModelResponse("no")), {"exact": grade})
        for case, grade in zip(cases, grades, strict=True)
    ]

    text = render_runs(
        make_result("v1", [make_case_result(case, "yes") for case in cases]), make_result("v2", candidate)
    )

    assert text.count("✗ v2 no [1] case-") == 2
    assert "✗ v2 no [1] Nothing matches the pattern." in text and text.count("Nothing matches the pattern.") == 1
    assert "Expected yes" not in text


def test_recorded_output_columns_are_not_shown_as_inputs(render_runs):
    case = Case({"question": "Why?", "a": "yes", "b": "no", "c": "no"}, "yes", "only")
    runs = [
        make_result(name, [make_case_result(case, case.inputs[name])], "", model=f"recorded:{name}") for name in "abc"
    ]

    assert render_runs(*runs).count("input Why? expected") == 2


@pytest.mark.parametrize("width", [30, 80, 200])
def test_console_width_does_not_wrap_the_link_or_widen_the_report(render_report, width):
    text = render_report(make_report_with_text("長い言葉" * 40), width=width)

    assert COMPARISON_URL in text and UI_COMMAND in text
    assert not find_overlong_lines(text)


def test_a_flip_shows_its_input_expected_value_and_both_outputs(render_runs):
    text = render_runs(make_run("v1", "+-"), make_run("v2", "-+"))

    assert "Regressions (1) case-0 input question 0 expected yes ✓ v1 yes ✗ v2 no" in text
    assert "Improvements (1) case-1 input question 1 expected yes ✗ v1 no ✓ v2 yes" in text


def test_the_input_shown_is_what_the_prompt_used(render_runs):
    case = Case({"question": "Why?", "channel": "email", "output": "no"}, "yes", "c")

    assert "input Why? expected" in render_runs(make_result("v1", [make_case_result(case, "no")]))
    assert "input question: Why? ↵ channel: email expected" in render_runs(
        make_result("v1", [make_case_result(case, "no")], "Hi")
    )


def test_a_long_list_is_truncated_with_critical_cases_first_and_lists_omitted_ids(render_runs):
    cases = [Case({"question": index}, "yes", f"case-{index}", critical=index == 29) for index in range(30)]
    text = render_runs(
        *(make_result(output, [make_case_result(case, output) for case in cases]) for output in ("yes", "no"))
    )

    assert "Regressions (30) case-29 (critical)" in text
    assert text.count("✗ no") == 6
    assert "Also: case-5, case-6, case-7, case-8, case-9 and 19 more." in text
    assert "--report report.html" in text


def test_long_outputs_are_shown_where_they_differ(render_runs):
    case = Case({"question": "?"}, "same " * 300 + "RIGHT" + " same" * 300, "long")
    wrong = case.expected.replace("RIGHT", "WRONG")

    assert "WRONG" in render_runs(
        make_result("v1", [make_case_result(case, case.expected)]), make_result("v2", [make_case_result(case, wrong)])
    )


def test_errors_are_grouped_and_the_score_that_counts_them_is_given(render_runs):
    text = render_runs(make_run("v1", "+" * 22 + "-" * 8), make_run("v2", "!" * 15 + "+" * 15))

    assert text.startswith("INCONCLUSIVE")
    assert "on 15 cases graded on both sides" in text
    assert "With errors counted as failures, accuracy is 73.3% for v1 and 50.0% for v2." in text
    assert text.count("529 overloaded") == 1
    assert "Regressions" not in text


def test_a_single_run_has_its_score_interval_and_failures(render_runs):
    text = render_runs(make_run("v1", "+++-??"))

    assert text.startswith("v1: accuracy 75.0% (95% interval 30.1 to 95.4) on 4 cases. 3 passed, 1 failed.")
    assert "2 cases are ungraded" in text
    assert "Failures (1) case-3" in text


def test_a_run_that_graded_nothing_shows_no_score(render_runs):
    assert render_runs(make_run("v1", "??")).startswith("v1 has no score")


def test_one_failure_among_thousands_is_not_rounded_to_100_percent(render_runs):
    assert "accuracy 99.9%" in render_runs(make_run("v1", "+" * 2500 + "-"))


def test_partial_runs_are_marked(render_runs):
    assert "Partial run: v1 covers only 2 cases" in render_runs(make_run("v1", "+-", partial=True))
    early_stop_fields = {"partial": True, "stopped_early": True}
    text = render_runs(make_run("v1", "-" * 20, **early_stop_fields), make_run("v2", "+" * 20, **early_stop_fields))
    assert "Partial run: v2 stopped early, after 20 cases" in text


def test_cases_on_one_side_only_are_named(render_runs):
    assert "Not compared: 1 case added, removed or edited: case-2." in render_runs(
        make_run("a", "++"), make_run("b", "+++")
    )


def test_scores_on_model_labelled_references_are_counted(render_runs):
    cases = [
        Case({"question": index}, "yes", str(index), {"labelled_by": labeller})
        for index, labeller in enumerate(["model", "model", ""])
    ]

    assert "2 scores rest on model-labelled" in render_runs(
        make_result("v1", [make_case_result(case, "yes") for case in cases])
    )


def test_the_corrected_pass_rate_is_shown_when_it_is_known(render_runs):
    run = make_rated_run("v1", [10, 4, 9])
    corrected = {
        f"tone/corrected_pass_rate{suffix}": rate for suffix, rate in (("", 0.6), ("_low", 0.4), ("_high", 0.8))
    }

    assert "Corrected" not in render_runs(run)
    assert "pass rate on tone is 60.0% (95% interval 40.0 to 80.0)" in render_runs(
        replace(run, metrics={**run.metrics, **corrected})
    )


def test_ratings_show_as_scores_with_the_judges_reason(render_runs):
    assert render_runs(make_rated_run("v1", [10, 4, 9])).startswith("v1: tone 7.67 on 3 cases")
    assert "tone 4: Curt." in render_runs(make_rated_run("v1", [10, 4, 9]))
    assert "The tone score went from 9.00 to 7.50" in render_runs(
        make_rated_run("v1", [9] * 20), make_rated_run("v2", [7, 8] * 10)
    )
    assert render_runs(make_rated_run("v1", [10, 4, 9], names=("tone", "facts"))).startswith("v1: score 7.67")


def test_decreased_ratings_are_shown_although_every_case_still_passes(render_runs):
    text = render_runs(make_rated_run("v1", [10] * 12), make_rated_run("v2", [9] * 10 + [7, 10]))

    assert "0 regressions" in text
    assert "Lower scores, largest fall first (11) 10 input 10 ✓ v1 Hi (tone 10) ✓ v2 Hi (tone 7) 0 " in text


def test_repeats_and_rechecks_are_counted_beside_the_output(render_report):
    case = Case({"question": "?"}, "yes", "c")
    baseline, candidate = (
        make_result(label, [make_case_result(case, output, index) for index, output in enumerate(outputs)], repeats=3)
        for label, outputs in (("v1", ["yes"] * 3), ("v2", ["yes", "no", "no"]))
    )
    rechecks = Rechecks(
        *(
            tuple(replace(make_case_result(case, output, index), is_recheck=True) for index in range(5))
            for output in ("yes", "no")
        )
    )
    comparison = compare_results(baseline, candidate, GateConfig(), rechecks)

    text = normalize_whitespace(render_report(replace(make_report(baseline, candidate), comparisons=(comparison,))))

    assert "✗ v2 no (passed 1 of 3 repeats; confirmed: failed 7 of 8; the baseline passed 8 of 8)" in text


def test_runs_with_equal_labels_are_named_by_side(render_runs):
    text = render_runs(make_run("prompt", "+" * 12), make_run("prompt", "-" * 12, run_id="other"))

    assert "The candidate is worse than the baseline" in text


def test_runs_with_equal_labels_and_different_models_are_named_by_model(render_runs):
    text = render_runs(make_run("prompt", "+" * 12, model="gpt-6"), make_run("prompt", "-" * 12, model="gpt-5"))

    assert "gpt-5 is worse than gpt-6." in text


def test_a_matrix_starts_with_a_ranking_in_which_a_partial_run_comes_last(render_report):
    runs = [
        make_run("v1@haiku", "++++--"),
        make_run("v2@haiku", "+-----"),
        make_run("v1@sonnet", "+++++-"),
        make_run("v2@sonnet", "++", partial=True),
    ]
    text = render_report(make_report(*runs))

    assert text.startswith("These 4 runs cover different cases")
    assert render_report(make_report(*runs[:3])).startswith("v1@sonnet has the highest accuracy of 3 runs: 83.3%")
    ranked = re.findall(r"^  (v\d@\w+)", text, re.MULTILINE)[:4]
    assert ranked == ["v1@sonnet", "v1@haiku", "v2@haiku", "v2@sonnet"]


def test_a_few_labels_get_the_whole_confusion_matrix(render_runs):
    answers = [("spam", "spam"), ("spam", "ham"), ("spam", "ham"), ("ham", "ham"), ("ham", "eh?")]
    run = make_result(
        "v1",
        [
            make_case_result(Case({"question": index}, expected, str(index)), output)
            for index, (expected, output) in enumerate(answers)
        ],
    )

    assert "ham spam (other) ham 1 0 1 spam 2 1 0" in render_runs(run)
    assert "spam 3 100.0% 33.3% 50.0%" in render_runs(run)


def test_77_labels_get_the_weakest_classes_and_most_common_misclassifications(render_report, shared_data):
    text = render_report(make_report(simulate_banking77_run(shared_data, "v1", 0.8)))

    assert "Macro F1" in text and "Commonest confusions" in text and "71 more" in text
    assert len(text.splitlines()) < 80
    assert not find_overlong_lines(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\x1b]0;title\x07\x9b2J\r", r"\x1b]0;title\x07\x9b2J"),
        ("[red]a[/blue]:smile:", "[red]a[/blue]:smile:"),
        ("a\u202eb\ud83d", r"a\u202eb\ud83d"),
    ],
)
def test_control_characters_and_markup_in_user_text_are_escaped(render_report, text, expected):
    output = render_report(make_report_with_text(text), force_terminal=True)

    assert expected in output
    assert re.sub(r"\x1b\[[\d;]*m|\n", "", output).isprintable()


def test_plan_shows_calls_cache_hits_and_known_or_unknown_cost(capture_output):
    priced = {"claude": ModelPlan(1200, 30, 0.42)}

    assert "1,200 calls, for about $0.42" in capture_output(print_plan, Plan(priced))
    assert "claude 1,200 30 $0.42" in normalize_whitespace(capture_output(print_plan, Plan(priced)))
    assert "unknown price" in capture_output(print_plan, Plan({**priced, "gateway": ModelPlan(5, 0, None)}))
    assert "no calls" in capture_output(print_plan, Plan({}))


def test_ranking_drops_intervals_before_wrapping_a_label(render_report):
    names = [f"{prompt}/claude-sonnet-5-6-20270101" for prompt in ("first", "second", "third")]
    runs = [make_run(name, status_codes) for name, status_codes in zip(names, ["++-", "+!-", "+++"], strict=True)]

    ranking = render_report(make_report(*runs)).partition("─")[0]

    assert all(f"  {name} " in ranking for name in names) and "95% interval" not in ranking
