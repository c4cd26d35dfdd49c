import json
from collections import Counter
from pathlib import Path

import pytest

from tests.support.cli import run_cli
from tests.support.evals import list_runs, list_traces, make_prompt, respond_from_prompt, write_cases, write_eval
from tests.support.fake_api import FakeApiError

pytestmark = pytest.mark.usefixtures("store", "model")


def test_comparison_lists_regressions_and_improvements():
    write_eval(make_prompt(wrong_cases=range(12)), make_prompt(wrong_cases=[0, 20]))
    cli_result = run_cli("run", "--json")
    (comparison,) = cli_result.json["comparisons"]
    assert [(run["label"], run["metrics"]["accuracy"]) for run in cli_result.json["runs"]] == [
        ("v1", 0.6),
        ("v2", pytest.approx(28 / 30)),
    ]
    assert (cli_result.exit_code, comparison["verdict"], comparison["paired"]) == (0, "better", 30)
    assert comparison["regressions"] == ["c20"]
    assert comparison["improvements"] == [f"c{index}" for index in range(1, 12)]


def test_report_starts_with_the_verdict_and_ends_with_the_mlflow_link(store):
    write_eval(make_prompt(), make_prompt(wrong_cases=range(10)))
    cli_result = run_cli("run")
    lines = [line for line in cli_result.stdout.splitlines() if line.strip()]
    baseline_id, candidate_id = (run.info.run_id for run in list_runs(store))
    assert cli_result.exit_code == 1
    assert "worse" in lines[0].lower()
    assert f"evaluation-runs/{baseline_id}/details?compare=true&compareRuns={candidate_id}" in "".join(lines[-4:])
    assert "mlflow ui" in "".join(lines[-4:])
    assert all(len(line) <= 80 for line in lines if "http" not in line)


def test_errors_never_produce_a_better_verdict():
    write_eval(make_prompt(wrong_cases=range(8)), make_prompt(error_cases=range(15, 30)))
    cli_result = run_cli("run", "--json")
    (comparison,) = cli_result.json["comparisons"]
    assert (cli_result.exit_code, cli_result.json["runs"][1]["metrics"]["accuracy"]) == (3, 0.5)
    assert comparison["verdict"] != "better"
    assert (len(comparison["errors"]), len(comparison["improvements"]), comparison["regressions"]) == (15, 8, [])


def test_a_target_that_always_raises_fails_even_a_negative_check():
    Path("app.py").write_text("def answer(prompt):\n    print('noise')\n    raise RuntimeError('down')\n")
    graders = [{"type": "not_contains", "value": "sorry"}]
    write_eval(make_prompt(), models={"target": "python:app.py:answer"}, graders=graders, case_count=3)
    cli_result = run_cli("run", "--json")
    assert (cli_result.exit_code, cli_result.json["runs"][0]["metrics"]["errors"]) == (3, 3)


def test_unchanged_rerun_sends_no_request_and_logs_no_run(store, model):
    write_eval(make_prompt(wrong_cases=[1]), make_prompt(wrong_cases=[2, 3]))
    first = run_cli("run", "--json").json
    call_count = len(model.calls)
    second = run_cli("run", "--json").json
    assert len(model.calls) == call_count
    assert [run["run_id"] for run in second["runs"]] == [run["run_id"] for run in first["runs"]]
    assert (len(list_runs(store)), second["spent_usd"]) == (2, 0)
    assert second["comparisons"] == first["comparisons"]


def test_fresh_bypasses_the_response_cache(store, model):
    write_eval(make_prompt(), case_count=4)
    run_cli("run")
    run_cli("run", "--fresh")
    assert (len(model.calls), len(list_runs(store))) == (8, 2)


def test_rerun_retries_only_the_requests_that_failed(model):
    write_eval(make_prompt(), case_count=10)
    model.responder = lambda call: FakeApiError(400, "No") if call.text.endswith("q3") else respond_from_prompt(call)
    assert run_cli("run").exit_code == 3
    model.responder = respond_from_prompt
    assert (run_cli("run").exit_code, len(model.calls)) == (0, 11)


def test_changed_code_is_a_new_run_and_unchanged_code_is_not(store):
    write_eval(make_prompt(), models={"target": "python:app.py:answer"}, case_count=3)
    for output in ("'a1'", "'a1'", "'a2' # edited"):
        Path("app.py").write_text(f"def answer(prompt):\n    return {output}\n")
        run_cli("run")
    assert [len(list_traces(store, run.info.run_id)) for run in list_runs(store)] == [3, 3]


def test_repeats_are_stored_as_separate_rows(store, model):
    request_counts = Counter()

    def fail_second_request(call):
        request_counts[call.text] += 1
        return "no" if request_counts[call.text] == 2 and "new" in call.text else respond_from_prompt(call)

    model.responder = fail_second_request
    write_eval(make_prompt(), make_prompt(prefix="new"), case_count=1)
    report = run_cli("run", "--repeats", 3, "--json").json
    run_id = report["runs"][1]["run_id"]
    table = json.loads(Path(store.download_artifacts(run_id, "results.json")).read_text())
    assert [row[table["columns"].index("repeat")] for row in table["data"]] == [0, 1, 2]
    assert report["runs"][1]["metrics"]["accuracy"] == pytest.approx(2 / 3)
    assert (report["comparisons"][0]["flaky"], report["comparisons"][0]["regressions"]) == (["c0"], [])


def test_a_few_real_regressions_are_confirmed_and_stored_for_compare(model):
    write_eval(make_prompt(), make_prompt(wrong_cases=[3, 4]))
    run_result = run_cli("run", "--json")
    call_count = len(model.calls)
    compare_result = run_cli("compare", "v1", "v2", "--json")
    assert (run_result.exit_code, run_result.json["comparisons"][0]["verdict"]) == (1, "inconclusive")
    assert 60 < call_count <= 60 + 2 * 2 * 5
    assert (compare_result.exit_code, compare_result.json, len(model.calls)) == (
        1,
        run_result.json["comparisons"][0],
        call_count,
    )
    assert run_result.json["runs"][1]["metrics"]["accuracy"] == pytest.approx(28 / 30)


def test_a_flip_that_does_not_recur_is_flaky(model):
    seen_prompts = set()

    def fail_first_request(call):
        is_first_request = call.text not in seen_prompts
        seen_prompts.add(call.text)
        return (
            "no" if is_first_request and "new" in call.text and call.text.endswith("q3") else respond_from_prompt(call)
        )

    model.responder = fail_first_request
    write_eval(make_prompt(), make_prompt(prefix="new"))
    cli_result = run_cli("run", "--json")
    (comparison,) = cli_result.json["comparisons"]
    assert (cli_result.exit_code, comparison["regressions"], comparison["flaky"]) == (0, [], ["c3"])


def test_no_confirm_lists_flips_without_rechecks(model):
    write_eval(make_prompt(), make_prompt(wrong_cases=[3, 4]))
    cli_result = run_cli("run", "--no-confirm", "--json")
    assert (cli_result.exit_code, len(model.calls)) == (0, 60)
    assert cli_result.json["comparisons"][0]["regressions"] == ["c3", "c4"]


def test_a_critical_case_fails_the_gate_with_no_baseline():
    write_eval(make_prompt(wrong_cases=[2]))
    write_cases(critical=lambda index: "yes" if index == 2 else "")
    cli_result = run_cli("run")
    assert cli_result.exit_code == 1
    assert "critical" in cli_result.stdout.lower()


@pytest.mark.parametrize(("gate", "exit_code"), [({"min": {"accuracy": 0.9}}, 1), ({"max": {"cost_usd": 2}}, 0)])
def test_gate_limits_determine_the_exit_code(gate, exit_code):
    write_eval(make_prompt(wrong_cases=range(4)), gate=gate)
    assert run_cli("run").exit_code == exit_code


def test_early_stop_saves_calls_and_marks_the_run(store, model):
    write_eval(make_prompt(wrong_cases=range(0, 300, 2)), make_prompt(), case_count=300)
    report = run_cli("run", "--early-stop", "--json").json
    assert report["comparisons"][0]["verdict"] == "better"
    assert len(model.calls) == 2 * report["comparisons"][0]["paired"] < 200
    assert all("accuracy" not in run.data.metrics for run in list_runs(store))
    assert "partial" in run_cli("promote", "v2").stderr


def test_a_matrix_compares_prompts_on_the_same_model():
    write_eval(
        make_prompt(wrong_cases=[1]),
        make_prompt(),
        models={"target": ["claude-haiku-5-5", "claude-sonnet-5-6"]},
        case_count=5,
    )
    report = run_cli("run", "--json").json
    labels = {run["run_id"]: run["label"] for run in report["runs"]}
    assert [
        (labels[comparison["baseline"]], labels[comparison["candidate"]]) for comparison in report["comparisons"]
    ] == [("v1/claude-haiku-5-5", "v2/claude-haiku-5-5"), ("v1/claude-sonnet-5-6", "v2/claude-sonnet-5-6")]


def test_model_precedence_is_flag_then_prompt_file_then_config(model):
    write_eval(make_prompt(), case_count=1)
    Path("p.yaml").write_text(f"model: claude-opus-5-6\nmessages: [{{role: user, content: '{make_prompt()}'}}]")
    Path("eval.yaml").write_text(Path("eval.yaml").read_text().replace("prompt.md", "p.yaml"))
    run_cli("run")
    run_cli("run", "--model", "claude-sonnet-5-6")
    assert [call.model for call in model.calls] == ["claude-opus-5-6", "claude-sonnet-5-6"]


def test_recorded_outputs_need_no_prompt(model):
    write_cases(4, old=lambda index: f"a{index}", new=lambda index: "a0")
    Path("eval.yaml").write_text("{name: quiz, dataset: cases.csv, models: {target: [recorded:old, recorded:new]}}")
    assert run_cli("run", "--json").json["comparisons"][0]["regressions"] == ["c1", "c2", "c3"]
    assert not model.calls


def test_pairwise_judges_the_candidate_against_the_baseline(model):
    write_eval(
        make_prompt(),
        make_prompt(wrong_cases=[1]),
        case_count=3,
        graders=[{"type": "pairwise", "criteria": "Correct."}],
    )
    model.responder = lambda call: {"verdict": "unreadable"} if call.schema else respond_from_prompt(call)
    (comparison,) = run_cli("run", "--json").json["comparisons"]
    assert comparison["errors"] == ["c1"]  # The identical outputs tie without a judge.


def test_a_batch_is_half_price(model):
    write_eval(make_prompt(), case_count=5)
    batched = run_cli("run", "--batch", "--json").json["runs"][0]["metrics"]
    direct = run_cli("run", "--fresh", "--json").json["runs"][0]["metrics"]
    assert Counter(call.api for call in model.calls) == {"batch": 5, "messages": 5}
    assert batched["spent_usd"] == pytest.approx(direct["spent_usd"] / 2)


def test_exhausted_budget_makes_the_run_incomplete():
    write_eval(make_prompt())
    cli_result = run_cli("run", "--budget", 0.00001, "--json")
    assert cli_result.exit_code == 3
    assert cli_result.json["spent_usd"] <= 0.00001


def test_dry_run_sends_no_request_and_writes_no_file(model, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///new.db")
    write_eval(make_prompt(), case_count=7)
    paths_before = set(tmp_path.rglob("*"))
    cli_result = run_cli("run", "--dry-run", "--json")
    assert (cli_result.exit_code, cli_result.json["calls"], model.calls) == (0, 7, [])
    assert set(tmp_path.rglob("*")) == paths_before


def test_reports_are_written_even_when_the_gate_fails():
    write_eval(make_prompt(), make_prompt(wrong_cases=range(10)))
    assert run_cli("run", "--report", "out/r.md", "--report", "r.xml", "--report", "r.html").exit_code == 1
    assert all("c7" in Path(name).read_text() for name in ("out/r.md", "r.xml", "r.html"))


def test_invalid_api_key_stops_the_run_and_a_valid_key_resumes_it(store, model, monkeypatch):
    write_eval(make_prompt())
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-wrong-secret")
    cli_result = run_cli("run")
    assert cli_result.exit_code == 2
    assert "ANTHROPIC_API_KEY" in cli_result.stderr
    assert "wrong-secret" not in cli_result.stderr
    monkeypatch.setenv("ANTHROPIC_API_KEY", model.key)
    assert run_cli("run").exit_code == 0
    assert [run.info.status for run in list_runs(store)] == ["FINISHED"]


def test_init_writes_an_eval_that_runs_and_overwrites_nothing(model):
    model.responder = lambda call: "Positive"
    assert run_cli("init").exit_code == 0
    assert run_cli("run", "--json").json["runs"][0]["metrics"]["accuracy"] == pytest.approx(2 / 6)
    Path("prompt.md").write_text("mine")
    assert (run_cli("init").exit_code, Path("prompt.md").read_text()) == (2, "mine")


@pytest.mark.parametrize(
    ("task", "accuracies", "regressions", "improvements"),
    [
        ("date_understanding", [63.6, 87.2], 10, 69),
        ("word_sorting", [50.4, 40.4], 44, 19),
        ("snarks", [61.2, 59.6], 35, 32),
        ("causal_judgement", [63.6, 54.0], 46, 28),
    ],
)
def test_big_bench_hard_reproduces_the_published_accuracies(
    shared_data, model, task, accuracies, regressions, improvements
):
    cases = shared_data / "bbh" / f"{task}.jsonl"
    prompts = {style: shared_data / "bbh" / "prompts" / f"{task}.{style}.txt" for style in ("direct", "cot")}
    recorded = {
        file.read_text().rstrip("\n").replace("{{input}}", row["input"]): row[style]
        for row in map(json.loads, cases.read_text().splitlines())
        for style, file in prompts.items()
    }
    model.responder = lambda call: recorded[call.text]
    config = {
        "name": task,
        "prompts": {style: str(file) for style, file in prompts.items()},
        "dataset": str(cases),
        "graders": [{"type": "exact", "extract": r"(?s)^(?:.*the answer is )?(.*?)\.?\s*$"}],
    }
    Path("eval.yaml").write_text(json.dumps(config))
    report = run_cli("run", "--json", "--no-traces").json
    (comparison,) = report["comparisons"]
    assert [round(100 * run["metrics"]["accuracy"], 1) for run in report["runs"]] == accuracies
    assert (len(comparison["regressions"]), len(comparison["improvements"])) == (regressions, improvements)
