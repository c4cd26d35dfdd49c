import csv
import itertools
import json
import random
from pathlib import Path

import mlflow
import pytest
import yaml
from mlflow.entities import AssessmentSource
from sklearn.metrics import cohen_kappa_score

from mlflow_prompteval import calibrate, evaluate
from mlflow_prompteval.comparison.calibration import compute_cohens_kappa
from mlflow_prompteval.comparison.correction import ErrorRates, compute_corrected_metrics
from mlflow_prompteval.core import (
    Case,
    CaseResult,
    Grade,
    GraderInfo,
    ModelResponse,
    Prompt,
    Result,
    Trajectory,
    UsageError,
)
from tests.graders.helpers import extract_section
from tests.graders.simulation import PARAMETER_GRID, simulate_coverage
from tests.support.cli import run_cli
from tests.support.fake_api import FakeApiError

JUDGE = {"type": "judge", "name": "polite", "criteria": "Polite."}
HUMAN_SOURCE = AssessmentSource("HUMAN", "labeller")


def make_rows(true_passes, false_fails, true_fails, false_passes):
    labelled_outputs = [("kind", "pass")] * true_passes + [("terse", "yes")] * false_fails
    labelled_outputs += [("terse", "FALSE")] * true_fails + [("kind", "0")] * false_passes
    return [
        {"id": f"c{index}", "q": f"q{index}", "output": output, "label": label}
        for index, (output, label) in enumerate(labelled_outputs)
    ]


def write_eval(cases, graders=(JUDGE,), **config):
    with Path("cases.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(cases[0]))
        writer.writeheader()
        writer.writerows(cases)
    config = {"name": "replies", "dataset": "cases.csv", "graders": list(graders), **config}
    Path("eval.yaml").write_text(yaml.safe_dump(config))


@pytest.fixture
def judge(api):
    def pass_kind_outputs(call):
        is_kind = extract_section(call.text, "output").startswith("kind")
        verdict = {"score": 9 if is_kind else 2} if "score" in call.schema["properties"] else {"passed": is_kind}
        return {"reason": "As it [b]reads\x1b[2J.", **verdict}

    api.responder = pass_kind_outputs
    return api


def test_column_labels_are_measured_and_logged(judge, store):
    write_eval([*make_rows(9, 1, 7, 3), {"id": "new", "q": "q", "output": "kind", "label": ""}])
    report = run_cli("calibrate", "--labels", "label", "--json").json
    expected = {"cases": 20, "agreement": 0.8, "kappa": 0.6, "sensitivity": 0.9, "specificity": 0.7}
    assert {name: report["metrics"][name] for name in expected} == pytest.approx(expected)
    assert [row["case_id"] for row in report["disagreements"]] == ["c9", "c17", "c18", "c19"]
    assert (report["skipped"], report["warnings"]) == (1, [])
    assert not any("<reference" in call.text or "label" in call.text for call in judge.calls)

    run = store.get_run(report["run_id"])
    assert run.data.metrics["kappa"] == pytest.approx(0.6)
    assert "prompteval.label" not in run.data.tags
    assert run_cli("compare", "latest", "latest").exit_code == 2

    rerun = run_cli("calibrate", "--labels", "label")
    assert (rerun.exit_code, len(judge.calls)) == (0, 20)
    assert all(text in rerun.stdout for text in ("80.0%", "0.600", "4 disagreements", r"[b]reads\x1b"))


@pytest.mark.parametrize(
    ("counts", "warning"),
    [((5, 5, 5, 5), "no better than chance"), ((9, 0, 0, 9), "no better than chance"), ((4, 1, 0, 0), "Every label")],
)
def test_uninformative_judge_warns_and_corrects_no_run(judge, store, counts, warning):
    write_eval(make_rows(*counts))
    assert warning in " ".join(run_cli("calibrate", "--labels", "label").stdout.split())
    result = evaluate(None, "cases.csv", model="recorded:output", graders=[JUDGE], name="replies")
    assert "polite/corrected_pass_rate" not in result.metrics


def test_later_runs_with_the_same_judge_are_corrected(judge, store):
    calibrate(name="replies", grader=JUDGE, dataset=make_rows(18, 2, 14, 6), labels="label")
    cases = [{"q": f"new{index}", "output": "kind" if index < 6 else "terse"} for index in range(10)]

    def evaluate_metrics(spec):
        return evaluate(None, cases, model="recorded:output", graders=[spec], name="replies").metrics

    metrics = evaluate_metrics(JUDGE)
    assert metrics["polite/corrected_pass_rate"] == pytest.approx((0.6 + 0.7 - 1) / (0.7 + 0.9 - 1))
    assert metrics["polite/corrected_pass_rate_low"] < 0.5 < metrics["polite/corrected_pass_rate_high"]
    assert "polite/corrected_pass_rate" not in evaluate_metrics(JUDGE | {"criteria": "Brief."})


def test_human_scores_use_the_rubric_threshold(judge, store):
    cases = [{"q": "a", "output": "kind", "score": 7}, {"q": "b", "output": "terse", "score": "4"}]
    options = {"name": "replies", "grader": "rubric", "dataset": cases, "labels": "score"}
    assert calibrate(**options).metrics["agreement"] == 1
    assert calibrate(**options, pass_at=4).metrics["agreement"] == 0.5


def test_explicit_output_column_overrides_reference_name_detection(judge, store):
    write_eval([{"q": "q", "answer": "kind", "ideal": "Gladly.", "label": "pass"}])
    report = calibrate(outputs="answer", labels="label")
    assert (report.metrics["agreement"], extract_section(judge.calls[0].text, "reference")) == (1, "Gladly.")


def test_model_labels_are_excluded(judge, store):
    write_eval(
        [row | {"labelled_by": labeller} for row, labeller in zip(make_rows(2, 0, 0, 0), ["model", ""], strict=True)]
    )
    assert [judgement.case_id for judgement in calibrate(labels="label").judgements] == ["c1"]


def test_per_case_threshold_applies_to_human_scores(judge, store):
    cases = [{"q": "a", "output": "kind", "score": 8, "mark": pass_at} for pass_at in (8, 10)]
    grader = {"type": "rubric", "pass_at": "{{ mark }}"}
    report = calibrate(name="replies", grader=grader, dataset=cases, labels="score")
    assert [(judgement.person, judgement.judge) for judgement in report.judgements] == [
        ("pass", "pass"),
        ("fail", "fail"),
    ]


def test_function_grader_receives_no_label_and_corrects_no_run(store):
    def reject_visible_label(output, annotations):
        return output == "kind" and "label" not in annotations

    report = calibrate(name="replies", grader=reject_visible_label, dataset=make_rows(9, 0, 9, 0), labels="label")
    assert (report.metrics["agreement"], report.beats_chance, report.corrects_runs) == (1, True, False)


def test_preference_label_must_identify_an_output_column(api, store):
    api.responder = lambda call: {"reason": "", "winner": "A"}

    def parse_label(label, outputs):
        cases = [{"q": "q", **dict(zip(outputs, "xy", strict=True)), "won": label}]
        report = calibrate(name="replies", grader="pairwise", dataset=cases, labels="won", outputs=outputs)
        return report.judgements[0].person

    assert parse_label("Candidate", ["baseline", "candidate"]) == parse_label("A", ["b", "a"]) == "second"
    with pytest.raises(UsageError, match="Write 1, 2, tie, or one of: old, new"):
        parse_label("better", ["old", "new"])


def test_judge_error_is_not_a_disagreement_and_exits_3(judge, store):
    write_eval(make_rows(2, 0, 2, 0))
    responder = judge.responder
    judge.responder = lambda call: FakeApiError(400, "too long") if "q0" in call.text else responder(call)
    invocation = run_cli("calibrate", "--labels", "label", "--json")
    assert (invocation.exit_code, invocation.json["metrics"]["agreement"]) == (3, 1)
    assert [row["case_id"] for row in invocation.json["errors"]] == ["c0"]


def test_calibration_without_verdicts_is_not_logged(api, store):
    write_eval(make_rows(1, 0, 1, 0))
    api.responder = lambda call: "GRID: C"
    invocation = run_cli("calibrate", "--labels", "label")
    assert (invocation.exit_code, "Nothing was logged" in invocation.stdout) == (3, True)
    assert not store.search_runs([store.get_experiment_by_name("replies").experiment_id])


def test_missing_prompt_variable_is_rejected(api):
    Path("prompt.md").write_text("Answer {{ question }}")
    write_eval(make_rows(1, 0, 1, 0), prompt="prompt.md")
    invocation = run_cli("calibrate", "--labels", "label")
    assert (invocation.exit_code, "The prompt names 'question'" in invocation.stderr) == (2, True)


def test_dry_run_sends_no_request_and_writes_no_file(judge):
    write_eval(make_rows(2, 0, 2, 0))
    assert run_cli("calibrate", "--labels", "label", "--dry-run", "--json").json["calls"] == 4
    assert not judge.calls
    assert sorted(path.name for path in Path().iterdir()) == ["cases.csv", "eval.yaml"]


@pytest.mark.parametrize(
    ("graders", "arguments", "message"),
    [
        ([JUDGE], "", "Name the column"),
        ([JUDGE], "--labels lable", "Did you mean 'label'?"),
        ([JUDGE], "--labels q", 'Case c0: the label "q0" is not understood'),
        ([JUDGE], "--labels note", "has a label in the column note"),
        ([JUDGE], "--labels label --grader polit", "Did you mean 'polite'?"),
        ([JUDGE], "--run latest --outputs output", "Leave out --outputs"),
        ([JUDGE, "rubric"], "--labels label", "several judges"),
        (["exact"], "--labels label", "no judge"),
        (["pairwise"], "--labels label", "two columns"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_request(api, graders, arguments, message):
    write_eval(make_rows(1, 0, 1, 0), graders)
    invocation = run_cli("calibrate", *arguments.split())
    assert (invocation.exit_code, api.calls) == (2, [])
    assert message in " ".join(invocation.stderr.split())


def get_traces(store, run_id):
    experiment = store.get_run(run_id).info.experiment_id
    traces = store.search_traces(locations=[experiment], run_id=run_id, include_spans=False)
    return {trace.info.tags["prompteval.case_id"]: trace.info for trace in traces}


def log_recorded_run(store, count):
    cases = [
        {"id": f"c{index}", "q": f"q{index}", "output": "kind" if index % 2 else "terse"} for index in range(count)
    ]
    result = evaluate("{{ q }}", cases, model="recorded:output", graders=[JUDGE], name="replies")
    return result, get_traces(store, result.run_id)


def test_labels_are_read_from_trace_feedback(judge, store):
    result, traces = log_recorded_run(store, 5)
    for case_id, values in {"c0": [False], "c1": [True, False, "yes"], "c2": [True, False]}.items():
        for value in values:
            mlflow.log_feedback(trace_id=traces[case_id].trace_id, name="polite", value=value, source=HUMAN_SOURCE)
    judge_feedback = next(feedback for feedback in traces["c3"].assessments if feedback.name == "polite")
    mlflow.override_feedback(
        trace_id=judge_feedback.trace_id, assessment_id=judge_feedback.assessment_id, value=False, source=HUMAN_SOURCE
    )

    judge.calls.clear()
    Path(".prompteval").rename("another-machine")
    report = calibrate(name="replies", grader=JUDGE, runs=result)
    assert [(judgement.case_id, judgement.person, judgement.judge) for judgement in report.judgements] == [
        ("c0", "fail", "fail"),
        ("c1", "pass", "pass"),
        ("c3", "fail", "pass"),
    ]
    assert not judge.calls

    calibrate(name="replies", grader=JUDGE | {"criteria": "Warm."}, runs="latest")
    assert ["Warm." in call.text for call in judge.calls] == [True] * 3


def test_rejudging_requires_the_original_attachment(judge, store):
    Path("cat.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    Path("prompt.md").write_text("Describe {{ photo }}")
    cases = [{"id": "c0", "photo": "cat.png", "output": "kind"}]
    write_eval(cases, prompt="prompt.md", models={"target": "recorded:output"})
    trace = get_traces(store, run_cli("run", "--json").json["runs"][0]["run_id"])["c0"]
    mlflow.log_feedback(trace_id=trace.trace_id, name="ok", value=True, source=HUMAN_SOURCE)

    assert run_cli("calibrate", "--run", "latest", "--fresh").exit_code == 0
    assert judge.calls[1].messages == judge.calls[0].messages

    Path("cat.png").write_bytes(b"\x89PNG\r\n\x1a\ndog")
    assert run_cli("calibrate", "--run", "latest").exit_code == 0
    invocation = run_cli("calibrate", "--run", "latest", "--fresh")
    assert (invocation.exit_code, "needs the file cat.png" in invocation.stdout, len(judge.calls)) == (3, True, 2)


def test_labels_sampled_by_judge_verdict_correct_no_run(judge, store):
    result, traces = log_recorded_run(store, 24)
    for index in [*range(0, 24, 2), 1, 3]:
        mlflow.log_feedback(
            trace_id=traces[f"c{index}"].trace_id, name="ok", value=bool(index % 2), source=HUMAN_SOURCE
        )
    report = calibrate(name="replies", grader=JUDGE, runs=result)
    assert (report.beats_chance, report.corrects_runs) == (True, False)
    assert "not a fair sample" in report.warnings[0]


def test_pairwise_feedback_compares_the_run_with_its_baseline(api, store):
    api.responder = lambda call: {"reason": "", "winner": "A"}
    cases = [{"id": "c0", "q": "q", "old": "terse", "new": "kind"}]
    old = evaluate("{{ q }}", cases, model="recorded:old", name="replies", graders=["json"])
    new = evaluate("{{ q }}", cases, model="recorded:new", name="replies", graders=["pairwise"], baseline=old)
    mlflow.log_feedback(
        trace_id=get_traces(store, new.run_id)["c0"].trace_id, name="better", value=True, source=HUMAN_SOURCE
    )
    report = calibrate(name="replies", grader="pairwise", runs=new)
    assert report.judgements[0].orders == ("first", "second")
    assert (report.metrics["first_position_rate"], report.metrics["order_consistency"]) == (1, 0)


@pytest.mark.parametrize(
    ("subset", "model", "case_count", "correct_count", "consistent_count", "kappa"),
    [
        ("natural", "GPT-4/Vanilla", 100, 95, 95, 0.898),
        ("natural", "ChatGPT/Vanilla", 100, 80, 71, 0.603),
        ("neighbor", "GPT-4/Vanilla", 134, 104, 125, 0.547),
        ("neighbor", "ChatGPT/Vanilla", 134, 30, 96, -0.586),
    ],
)
def test_llmbar_published_metrics_are_reproduced(
    api, store, shared_data, subset, model, case_count, correct_count, consistent_count, kappa
):
    """The fake judge replays the verdicts that LLMBar's authors recorded."""
    path = shared_data / "llmbar" / f"{subset}.jsonl"
    recorded = {}
    for row in map(json.loads, path.read_bytes().splitlines()):
        verdicts = row["judges"][model]
        recorded[row["output_1"], row["output_2"]] = {1: "A", 2: "B"}.get(verdicts["original"], "tie")
        recorded[row["output_2"], row["output_1"]] = {1: "B", 2: "A"}.get(verdicts["swapped"], "tie")
    api.responder = lambda call: {
        "reason": "",
        "winner": recorded[extract_section(call.text, "output_a"), extract_section(call.text, "output_b")],
    }
    grader = {"type": "pairwise", "inputs": ["input"]}
    report = calibrate(name="llmbar", grader=grader, dataset=path, labels="label", outputs=["output_1", "output_2"])
    metrics = report.metrics
    assert metrics["cases"] == case_count
    assert round(metrics["original_order/agreement"] * case_count) == correct_count
    assert round(metrics["order_consistency"] * case_count) == consistent_count
    assert round(metrics["original_order/kappa"], 3) == kappa
    assert report.beats_chance is (kappa > 0)


def test_kappa_matches_scikit_learn():
    rng = random.Random(1)
    pairs = [(rng.choice(["first", "second"]), rng.choice(["first", "second", "tie"])) for _ in range(50)]
    assert compute_cohens_kappa(pairs)[0] == pytest.approx(cohen_kappa_score(*zip(*pairs, strict=True)))
    assert compute_cohens_kappa([("pass", "pass")]) is None


def test_correction_matches_the_published_formula():
    corrected = ErrorRates(180, 20, 140, 60).correct_pass_rate(0.4, 1000)
    assert corrected == pytest.approx((0.166667, 0.056351, 0.262733), abs=1e-6)


def test_errors_never_increase_the_corrected_rate():
    info, rates = GraderInfo("polite", "judge", "d"), {"d": ErrorRates(90, 10, 90, 10)}
    graded = [
        CaseResult(
            Case({}, id=str(index)), 0, Trajectory.from_response(ModelResponse("")), {"polite": Grade(index % 2)}
        )
        for index in range(10)
    ]
    failed = [CaseResult(Case({}, id=f"e{index}"), model_error="down") for index in range(10)]
    all_metrics = [
        compute_corrected_metrics(Result("", Prompt(), "", (info,), tuple(case_results)), rates)
        for case_results in (graded, graded + failed)
    ]
    assert [metrics["polite/corrected_pass_rate"] for metrics in all_metrics] == pytest.approx([0.5, 0.25])


@pytest.mark.parametrize(("true_rate", "error_rates", "sizes"), list(itertools.product(*PARAMETER_GRID)))
def test_corrected_interval_covers_the_true_rate(true_rate, error_rates, sizes):
    assert simulate_coverage(true_rate, *error_rates, *sizes) >= 0.93
