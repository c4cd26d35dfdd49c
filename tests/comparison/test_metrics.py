import csv
import json
from collections import defaultdict
from dataclasses import replace

import pytest
from pytest import approx

from mlflow_prompteval.comparison import attach_metrics, build_confusion_matrix
from mlflow_prompteval.core import Case, CaseResult, Grade, Prompt, Usage
from tests.comparison.factories import (
    EXACT,
    RUBRIC,
    make_answered_result,
    make_case_result,
    make_cases,
    make_result,
    make_run,
    make_scored_run,
    replace_response,
)


def make_classification_run(*rows, graders=(EXACT,)):
    """Each row is (expected, output). An output of None is a model error."""
    case_results = []
    for index, (expected, output) in enumerate(rows):
        case = Case({"text": index}, expected, id=str(index))
        if output is None:
            case_results.append(CaseResult(case, model_error="overloaded"))
        else:
            grade = Grade(output.lower().strip() == expected.lower())
            case_results.append(make_answered_result(case, output, {"exact": grade}))
    return make_result(case_results, graders)


def list_slice_names(dataset, slices=None, **fields):
    metrics = attach_metrics(make_run("P" * len(dataset), dataset, **fields), slices).metrics
    return [name.split("/")[1] for name in metrics if name.startswith("slice/")]


def test_every_case_is_accounted_for():
    metrics = attach_metrics(make_run("PPFEGU")).metrics
    assert [metrics[name] for name in ("cases", "errors", "ungraded", "accuracy")] == [6, 2, 1, 0.4]
    assert metrics["accuracy_low"] < 0.4 < metrics["accuracy_high"]


def test_model_error_does_not_raise_the_grader_mean():
    assert (
        attach_metrics(make_run("PE")).metrics["exact/mean"]
        == attach_metrics(make_run("PF")).metrics["exact/mean"]
        == 0.5
    )


def test_grader_error_is_excluded_from_the_grader_mean():
    rated = make_scored_run(RUBRIC, rubric=[10, 4, 9])
    unrated = replace(make_answered_result(Case({}, id="x"), "hi", {}), grader_errors={"rubric": "no verdict"})
    metrics = attach_metrics(replace(rated, outcomes=(*rated.outcomes, unrated))).metrics
    assert (round(metrics["rubric/mean"], 2), metrics["errors"], metrics["accuracy"]) == (7.67, 1, 0.5)


def test_a_run_that_graded_nothing_has_no_accuracy():
    assert attach_metrics(make_run("UU")).accuracy is None


def test_repeats_give_a_pass_rate_and_do_not_narrow_the_interval():
    metrics = attach_metrics(make_run(["PFP"])).metrics
    assert (metrics["accuracy"], metrics["flaky"], metrics["cases"]) == (approx(2 / 3), 1, 1)
    assert (
        attach_metrics(make_run(["PPP", "FFF"])).metrics["accuracy_low"]
        == attach_metrics(make_run("PF")).metrics["accuracy_low"]
    )


def test_clustered_cases_do_not_narrow_the_interval():
    dataset = make_cases(6, parent_id=["", "c0", "c1", "gone", "gone", "gone"])
    assert (
        attach_metrics(make_run("PPPFFF", dataset)).metrics["accuracy_low"]
        == attach_metrics(make_run("PF")).metrics["accuracy_low"]
    )


def test_cost_token_latency_and_stop_reason_metrics():
    first, second = (make_case_result(case, "P") for case in make_cases(2))
    case_results = [
        replace_response(first, stop="refusal", usage=Usage(10, 1), cost_usd=1, latency_s=1, cached=True),
        replace_response(second, stop="cut_off", usage=Usage(20, 2), cost_usd=2, latency_s=3),
    ]
    run = make_result(replace(result, judge_cost_usd=0.5, judge_spent_usd=0.25) for result in case_results)
    metrics = attach_metrics(run).metrics
    expected = {"cost_usd": 3, "judge_cost_usd": 1, "spent_usd": 2.5, "input_tokens": 30, "output_tokens": 3}
    expected |= {"latency_p50_s": 2, "latency_p95_s": 2.9, "refusals": 1, "cut_off": 1}
    assert {name: metrics[name] for name in expected} == approx(expected)


def test_an_unknown_price_or_latency_is_absent_rather_than_zero():
    assert not {"cost_usd", "spent_usd", "latency_p50_s"} & attach_metrics(make_run("P")).metrics.keys()


def test_graded_model_labelled_cases_are_counted():
    dataset = [replace(case, expected="x") for case in make_cases(3, labelled_by=["model", "", "model"])]
    assert attach_metrics(make_run("PPU", dataset)).metrics["model_labelled"] == 1


def test_early_stopped_run_has_partial_prefix_on_scores():
    full_run = make_run("PF" * 20)
    metrics = attach_metrics(replace(full_run, stopped_early=True, partial=True)).metrics
    assert not {"accuracy", "exact/mean"} & metrics.keys()
    assert metrics["partial_accuracy"] == 0.5
    assert metrics["partial_accuracy_low"] < attach_metrics(full_run).metrics["accuracy_low"]


def test_default_slices_are_the_categorical_columns():
    dataset = make_cases(
        6,
        channel=["email", "chat"] * 3,
        tags=[["a", "b"], ["a"], ["b"], [], "", None],
        label=["yes", "no"] * 3,
        old_output=["Yes", "yes", "no"] * 2,
        replayed=["p", "q"] * 3,
        constant=["same"] * 6,
        essay=["long " * 20, "text " * 20] * 3,
        parent_id=["c0", "c1"] * 3,
    )
    dataset = [replace(case, expected=case.annotations["label"]) for case in dataset]
    assert list_slice_names(dataset, model="recorded:replayed") == ["channel=chat", "channel=email", "tags=a", "tags=b"]
    assert list_slice_names(dataset, ["label"]) == ["label=no", "label=yes"]
    assert list_slice_names(dataset, []) == []


def test_a_slice_has_its_own_accuracy():
    metrics = attach_metrics(make_run("PPFE", make_cases(4, channel=["a", "b", "b", "b"]))).metrics
    assert (metrics["slice/channel=a/accuracy"], metrics["slice/channel=b/accuracy"]) == (1, approx(1 / 3))


def test_precision_recall_and_confusion():
    rows = [("Bug", "bug "), ("Bug", "billing"), ("Bug", "no idea"), ("billing", "billing"), ("billing", None)]
    matrix = build_confusion_matrix(make_classification_run(*rows))
    assert matrix.columns == ["Bug", "billing", "(error)", "(other)"]
    assert matrix.list_misclassifications() == [("Bug", "(other)", 1), ("Bug", "billing", 1), ("billing", "(error)", 1)]
    metrics = attach_metrics(make_classification_run(*rows)).metrics
    assert [metrics[f"class/Bug/{name}"] for name in ("precision", "recall", "f1")] == approx([1, 1 / 3, 0.5])
    assert metrics["macro_f1"] == approx(0.5)


def test_a_small_sample_is_a_classification_if_the_prompt_lists_its_labels():
    sample = make_classification_run(("bug", "billing"), ("billing", "billing"))
    assert build_confusion_matrix(sample) is None
    listing = replace(sample, prompt=Prompt.from_text("Bug, Billing or Other? {{ text }}"))
    assert build_confusion_matrix(listing).list_misclassifications() == [("bug", "billing", 1)]


def test_the_extracted_answer_is_the_prediction():
    run = make_classification_run(*[("a", "a"), ("b", "b")] * 2)
    verbose = make_answered_result(run.outcomes[0].case, "I say b", {"exact": Grade(False, answer="b")})
    matrix = build_confusion_matrix(replace(run, outcomes=(verbose, *run.outcomes[1:])))
    assert matrix.list_misclassifications() == [("a", "b", 1)]


@pytest.mark.parametrize(
    "run",
    [
        make_classification_run(*[(f"city {index}", "Rome") for index in range(30)]),
        make_classification_run(*[(str(index % 20), "1") for index in range(100)]),
        make_classification_run(*[("yes", "yes")] * 6),
        make_classification_run(*[("long " * 30, ""), ("text " * 30, "")] * 3),
        make_classification_run(*[("a", "a"), ("b", "a")] * 3, graders=(replace(EXACT, type="contains"),)),
    ],
    ids=["answers that do not recur", "sums", "one label", "prose", "no exact grader"],
)
def test_other_evals_get_no_classification_metrics(run):
    assert build_confusion_matrix(run) is None
    assert "macro_f1" not in attach_metrics(run).metrics


def test_77_labels_agree_with_scikit_learn(shared_data):
    f1_score = pytest.importorskip("sklearn.metrics").f1_score
    with (shared_data / "banking77" / "test.csv").open(newline="", encoding="utf-8") as file:
        labels = [row["category"] for row in csv.DictReader(file)]
    predictions = [labels[index - 40] if index % 7 == 0 else label for index, label in enumerate(labels)]
    matrix = build_confusion_matrix(make_classification_run(*zip(labels, predictions, strict=True)))
    assert len(matrix.labels) == len(matrix.list_misclassifications()) == 77
    assert matrix.macro_f1 == approx(f1_score(labels, predictions, average="macro"))


def test_pass_k_uses_the_unbiased_estimators_and_counts_an_error_as_a_failure():
    metrics = attach_metrics(make_run(["PPP", "PPE", "FFF", "UUU"])).metrics
    assert [metrics[f"pass_all/{k}"] for k in (1, 2, 3)] == pytest.approx([5 / 9, 4 / 9, 1 / 3])
    assert [metrics[f"pass_any/{k}"] for k in (1, 2, 3)] == pytest.approx([5 / 9, 2 / 3, 2 / 3])
    assert "pass_all/1" not in attach_metrics(make_run("PF")).metrics


def test_pass_k_reproduces_the_published_tau_bench_values(shared_data):
    codes = defaultdict(str)
    for line in (shared_data / "tau-bench" / "gpt-4o-airline.jsonl").read_text().splitlines():
        trial = json.loads(line)
        codes[trial["task_id"]] += "P" if trial["reward"] == 1 else "F"
    metrics = attach_metrics(make_run(list(codes.values()))).metrics
    assert [round(metrics[f"pass_all/{k}"], 3) for k in (1, 2, 3, 4)] == [0.420, 0.273, 0.220, 0.200]
