"""`optimize` through the command line, with the target and the proposer at the loopback API."""

import re
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from benchmarks.optimization import run_optimizer
from benchmarks.simulated_tasks import NULL_TASK, TASKS
from mlflow_prompteval import history, optimize
from mlflow_prompteval.config.prompts import load_prompt
from tests.support import cli
from tests.support.cli import run_cli
from tests.support.evals import list_runs, write_cases, write_eval
from tests.support.fake_api import FakeApiError

START = "Answer. Question: {{ question }}"
IMPROVED = "Answer precisely. Question: {{ question }}"


def get_question_number(call):
    return int(re.findall(r"q(\d+)", call.text)[-1])


def configure_api(api, proposal=IMPROVED, improving_text="precisely"):
    """The target knows a third of the answers, and all of them once its request contains `improving_text`."""

    def respond(call):
        if call.schema:
            return proposal if isinstance(proposal, FakeApiError) else {"diagnosis": "Vague.", "instruction": proposal}
        number = get_question_number(call)
        return f"a{number}" if improving_text in str(call.body) or number % 3 == 0 else "no idea"

    api.responder = respond


@pytest.fixture(autouse=True)
def default_eval(api, store):
    write_eval(START, case_count=60)
    configure_api(api)


def test_better_finalist_is_written_registered_and_logged(api, store):
    result = run_cli("optimize", "--json")

    report = result.json
    assert (result.exit_code, report["verdict"], report["output"]) == (0, "better", "prompt.optimized.md")
    assert 0 < report["interval"][0] <= report["change"]
    assert report["call_count"] == len(api.calls)
    assert (Path("prompt.md").read_text(), Path(report["output"]).read_text()) == (START + "\n", IMPROVED + "\n")
    [version] = store.search_prompt_versions("quiz")
    assert (version.template, version.aliases) == (IMPROVED, [])
    parent, *children = list_runs(store)
    assert {child.data.tags["mlflow.parentRunId"] for child in children} == {report["run_id"]}
    scores = sorted(
        (point.step, point.value) for point in store.get_metric_history(parent.info.run_id, "selection_score")
    )
    assert scores[0][1] < scores[-1][1] == 1
    assert f"+{IMPROVED}" in Path(store.download_artifacts(parent.info.run_id, "prompt.diff")).read_text()
    assert history("quiz").empty


def test_the_search_never_sees_a_test_case(api):
    report = optimize()

    test_questions = {case.inputs["question"] for case in report.result.splits.test}
    questions_by_call = [set(re.findall(r"q\d+", call.text)) for call in api.calls]
    first_test_call = next(index for index, questions in enumerate(questions_by_call) if questions & test_questions)
    assert len(api.calls) - first_test_call == 2 * len(test_questions)
    assert not any(call.schema for call in api.calls[first_test_call:])


def test_rerun_sends_nothing_replaces_no_file_and_counts_the_use_of_the_test_set(api):
    assert "used 0 times before" in run_cli("optimize").stdout
    call_count = len(api.calls)

    assert "used 1 time before" in run_cli("optimize").stdout
    assert len(api.calls) == call_count
    assert Path("prompt.optimized-2.md").exists()


def test_proposal_that_loses_a_variable_costs_no_call_and_no_improvement_is_a_result(api, store):
    configure_api(api, "Answer precisely.")

    result = run_cli("optimize", "--json")

    assert (result.exit_code, result.json["verdict"], result.json["output"]) == (0, "inconclusive", None)
    assert result.json["rejected_count"] > 0
    assert not any("precisely" in call.text for call in api.calls)
    assert store.get_prompt("quiz") is None


def test_few_shot_examples_come_from_the_feedback_set_and_keep_the_settings(api):
    Path("prompt.yaml").write_text(
        "system: Answer.\nmessages: [{role: user, content: '{{ question }}'}]\nmax_tokens: 900\n"
    )
    Path("eval.yaml").write_text("{name: quiz, prompt: prompt.yaml, dataset: cases.csv}")
    configure_api(api, "Answer well.", improving_text="'assistant'")

    report = optimize()

    prompt = load_prompt(report.output)
    questions = {message.text for message in prompt.messages[:-1] if message.role == "user"}
    assert len(questions) == 4
    assert questions <= {case.inputs["question"] for case in report.result.splits.feedback}
    assert (prompt, prompt.settings.max_tokens) == (report.result.finalist, 900)


@pytest.mark.parametrize("max_calls", [100, 130])
def test_max_calls_counts_retries_and_the_final_test_is_reserved(api, max_calls):
    respond, retried_numbers = api.responder, set()

    def fail_once(call):
        if not call.schema and (number := get_question_number(call)) % 20 == 0 and number not in retried_numbers:
            retried_numbers.add(number)
            return FakeApiError(500, "Try again")
        return respond(call)

    api.responder = fail_once
    result = run_cli("optimize", "--json", "--max-calls", max_calls)

    assert result.exit_code == 0
    assert result.json["call_count"] == len(api.calls) <= max_calls
    assert max_calls < 130 or result.json["verdict"] == "better"


def test_budget_is_never_exceeded(api):
    spent_usd = optimize().spent_usd
    shutil.rmtree(".prompteval")

    report = optimize(budget=0.7 * spent_usd)

    assert 0 < report.spent_usd <= 0.7 * spent_usd


def test_failing_proposer_is_an_error(api):
    configure_api(api, FakeApiError(400, "Not allowed"))

    result = run_cli("optimize")

    assert result.exit_code == 3
    assert "The proposer claude-haiku-5-5 failed" in result.stderr


@pytest.mark.parametrize(
    ("case_count", "arguments", "message"),
    [
        (12, [], "at least 30 independent cases, and there are 12"),
        (60, ["--max-calls", 20], "--max-calls 20 is too low"),
        (60, ["--output", "prompt.md"], "optimize replaces no file"),
        (60, ["--output", "better.json"], "must end in .md"),
        (60, ["--model", "recorded:question"], "one target that reads the prompt"),
    ],
)
def test_usage_error_comes_before_any_call(api, case_count, arguments, message):
    write_cases(case_count)

    result = run_cli("optimize", *arguments)

    assert (result.exit_code, api.calls) == (2, [])
    assert message in " ".join(result.stderr.split())


def test_cases_with_one_parent_stay_in_one_set():
    write_cases(120, parent_id=lambda number: f"parent{number // 2}")

    parents = [{case.annotations["parent_id"] for case in cases} for cases in optimize().result.splits]

    assert sum(map(len, parents)) == len(set().union(*parents)) == 60


def test_killed_search_resumes_without_sending_a_finished_request_again(api):
    respond, is_proposing = api.responder, threading.Event()

    def kill_on_proposal(call):
        if call.schema:
            process.kill()
            process.wait()
            is_proposing.set()
        return respond(call)

    api.responder = kill_on_proposal
    process = subprocess.Popen([cli.CLI_EXECUTABLE, "optimize"], stderr=subprocess.DEVNULL)
    assert is_proposing.wait(120)
    api.responder = respond

    assert optimize().verdict == "better"
    target_requests = [call.text for call in api.calls if not call.schema]
    assert len(target_requests) == len(set(target_requests))


def test_example_finds_a_better_prompt_with_no_key(api):
    shutil.copytree(Path(__file__).parents[2] / "examples/optimize", "example")

    result = run_cli("optimize", "example", "--json")

    assert (result.json["verdict"], api.calls) == ("better", [])


def test_noise_is_rarely_called_better_and_a_real_gain_is_found():
    assert sum(run_optimizer(NULL_TASK, seed, 300, case_count=90)[0] for seed in range(40)) <= 2
    is_better, score, call_count = run_optimizer(TASKS["uniform"], 0, 1000)
    assert (is_better, score > 0.8, call_count <= 1000) == (True, True, True)
