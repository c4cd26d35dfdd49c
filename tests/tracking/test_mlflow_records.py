"""Stored runs, as read through MLflow's API."""

import json
from pathlib import Path

import mlflow
import pytest

import mlflow_prompteval as pe
from tests.support.cli import run_cli
from tests.support.evals import list_runs, list_traces, make_prompt, write_cases, write_eval
from tests.support.fake_api import FakeResponse

pytestmark = pytest.mark.usefixtures("store", "model")


def test_run_stores_params_metrics_tags_and_artifacts(store):
    write_eval(make_prompt(wrong_cases=range(4)), make_prompt(wrong_cases=[5]), case_count=6)
    run_cli("run")
    baseline, candidate = list_runs(store)
    params, metrics, tags = candidate.data.params, candidate.data.metrics, candidate.data.tags
    assert {"prompt_digest", "dataset_digest"} < params.keys()
    names = ("prompt_name", "prompt_version", "model", "graders", "repeats")
    assert [params[name] for name in names] == ["quiz", "2", "claude-haiku-5-5", "exact", "1"]
    assert [metrics[name] for name in ("cases", "errors", "regressions", "improvements")] == [6, 0, 1, 4]
    assert metrics["accuracy_low"] < metrics["accuracy"] == metrics["exact/mean"] < metrics["accuracy_high"]
    assert (metrics["change"], metrics["cost_usd"]) == (pytest.approx(0.5), metrics["spent_usd"])
    names = ("format", "label", "verdict", "baseline")
    assert [tags[f"prompteval.{name}"] for name in names] == ["1", "v2", "inconclusive", baseline.info.run_id]
    assert f"compareRuns={candidate.info.run_id}" in tags["mlflow.note.content"]
    artifacts = {file.path for file in store.list_artifacts(candidate.info.run_id)}
    assert artifacts == {"results.json", "run.json", "prompt.txt", "report.html", "comparisons"}
    assert store.get_run(candidate.info.run_id).inputs.dataset_inputs[0].dataset.digest == params["dataset_digest"]

    matches = mlflow.search_runs(experiment_names=["quiz"], filter_string="metrics.accuracy > 0.5")
    assert list(matches.run_id) == [candidate.info.run_id]


def test_mlflow_comparison_pairs_every_case(store):
    write_eval(make_prompt(wrong_cases=[0, 1]), make_prompt(wrong_cases=[2]), case_count=0)
    Path("cases.csv").write_text("question,expected\nq0,a0\nq1,a1\nq2,a2\nq2,a2\nq3,a3\n")
    baseline_id, candidate_id = (run["run_id"] for run in run_cli("run", "--repeats", 2, "--json").json["runs"])
    comparison = mlflow.genai.compare_evaluations(candidate_id, baseline_id)
    assert comparison.scorers["exact"].n_paired == 10


def test_each_case_has_a_graded_trace(store):
    write_eval(make_prompt(wrong_cases=[1], error_cases=[2]), case_count=3)
    run_id = run_cli("run", "--json").json["runs"][0]["run_id"]
    traces = {trace.info.tags["prompteval.case_id"]: trace for trace in list_traces(store, run_id)}
    grades = {
        case_id: {entry.name: entry.value for entry in trace.info.assessments} for case_id, trace in traces.items()
    }
    assert grades == {
        "c0": {"passed": True, "exact": True, "expected_response": "a0"},
        "c1": {"passed": False, "exact": False, "expected_response": "a1"},
        "c2": {"passed": False, "exact": False, "expected_response": "a2"},
    }
    (span,) = traces["c1"].data.spans
    assert (span.inputs, span.outputs) == ({"case_id": "c1", "question": "q1"}, "no idea")
    assert traces["c2"].info.state == "ERROR"


def test_version_is_registered_only_when_text_settings_or_model_change(store):
    write_cases(1)
    chat = {"system": "Be brief.", "messages": [{"role": "user", "content": make_prompt()}], "max_tokens": 900}
    variants = [
        (make_prompt(), None),
        (chat, None),
        (chat | {"max_tokens": 901}, None),
        (make_prompt(), "claude-opus-5-6"),
    ]
    results = [pe.evaluate(text, "cases.csv", model=model, name="quiz", fresh=True) for text, model in variants * 2]
    assert [store.get_run(result.run_id).data.params["prompt_version"] for result in results] == list("12341234")
    version = mlflow.genai.load_prompt("prompts:/quiz/1", cache_ttl_seconds=0)
    assert version.format(question="q0").endswith("Question: q0")
    assert version.tags["mlflow.prompt.run_ids"] == f"{results[0].run_id},{results[4].run_id}"
    assert pe.evaluate("prompts:/quiz/2", "cases.csv", name="quiz").prompt.digest == results[1].prompt.digest


def test_prompt_too_long_for_the_registry_still_runs(store):
    write_cases(1)
    result = pe.evaluate(make_prompt(prefix="é" * 20_000 + "x" * 90_000), "cases.csv")
    assert (result.accuracy, "prompt_version" in store.get_run(result.run_id).data.params) == (1, False)


def test_edge_case_strings_round_trip(model):
    texts = ["007", "N/A", "None", "42", "1e3", "2024-01-02", "nul\x00", "half \ud83d", "a@b (c), 5%/../"]
    model.responder = lambda call: FakeResponse(
        texts[int(call.text)], tool_calls=[("f", {"x": 1})] * (call.text == "0")
    )
    cases = [
        pe.Case({"n": str(index)}, text, annotations={"kind": texts[-1 - index % 2]})
        for index, text in enumerate(texts)
    ]
    result = pe.evaluate("{{ n }}", cases * 4)
    assert result.accuracy == 1
    assert pe.load_run(result.run_id).outcomes == result.outcomes


def test_environment_overrides_config(store, monkeypatch):
    write_eval(make_prompt(), case_count=1, mlflow={"experiment": "configured", "tracking_uri": "sqlite:///other.db"})
    run_cli("run")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "chosen")
    run_cli("run")
    assert len(list_runs(store, "configured")) == len(list_runs(store, "chosen")) == 1
    assert not Path("other.db").exists()


def test_deleted_experiment_error_includes_restore_command(store):
    store.delete_experiment(store.create_experiment("quiz"))
    write_eval(make_prompt())
    cli_result = run_cli("run")
    assert (cli_result.exit_code, "experiments restore" in cli_result.stderr) == (2, True)


def test_format_1_run_loads(store):
    run_id = store.create_run("0", tags={"prompteval.format": "1", "prompteval.label": "v2"}).info.run_id
    store.log_artifacts(run_id, str(Path(__file__).parent / "format_1"))
    store.set_terminated(run_id)
    result = pe.load_run(run_id)
    assert (result.label, result.prompt.variables, result.accuracy) == ("v2", ("question",), 1 / 3)
    assert [(row["output"], row["status"]) for row in result.to_rows()] == [
        ("a0", "passed"),
        ("no idea", "failed"),
        (None, "model_error"),
    ]


def test_newer_format_raises_upgrade_error(store):
    write_cases(1)
    run_id = pe.evaluate(make_prompt(), "cases.csv").run_id
    table = json.loads(Path(store.download_artifacts(run_id, "results.json")).read_text())
    table["data"][0][table["columns"].index("format")] = 2
    table["columns"][table["columns"].index("annotations")] = "renamed"
    store.log_dict(run_id, table, "results.json")
    with pytest.raises(pe.PromptEvalError, match=r"results\.json is in format 2.*Upgrade"):
        pe.load_run(run_id)
    with pytest.raises(pe.PromptEvalError, match=r"results\.json is in format 2.*Upgrade"):
        pe.case_history("prompteval")
    store.set_tag(run_id, "prompteval.format", "3")
    with pytest.raises(pe.PromptEvalError, match=r"format 3.*Upgrade"):
        pe.load_run(run_id)


def test_run_in_newer_format_is_not_overwritten(store):
    write_cases(1)
    run_id = pe.evaluate(make_prompt(), "cases.csv").run_id
    store.set_tag(run_id, "prompteval.format", "2")
    store.log_dict(run_id, {"format": 2}, "run.json")
    assert pe.evaluate(make_prompt(), "cases.csv").run_id != run_id
    assert json.loads(Path(store.download_artifacts(run_id, "run.json")).read_text()) == {"format": 2}


def test_confusion_table_lists_most_frequent_error_first(store):
    pairs = ["ab", "ba", "ba", "aa", "aa", "aa"]
    cases = [{"q": f"q{index}", "expected": pair[0], "output": pair[1]} for index, pair in enumerate(pairs)]
    result = pe.evaluate("a or b? {{ q }}", cases, model="recorded:output")
    table = store.load_table(store.get_run(result.run_id).info.experiment_id, "confusions.json")
    assert table.to_numpy().tolist() == [["b", "a", 2], ["a", "b", 1], ["a", "a", 3]]
