import threading
from itertools import count
from pathlib import Path

import pytest

from mlflow_prompteval import UsageError, compare, evaluate, plan, run
from mlflow_prompteval.core import ToolResult
from tests.support.evals import run_git
from tests.support.fake_api import FakeApiError, FakeResponse

ADD_TOOL = {"name": "add", "input_schema": {"type": "object", "properties": {"a": {}, "b": {}}, "required": ["a", "b"]}}
PROMPT = {"messages": [{"role": "user", "content": "{{ question }}"}], "tools": [ADD_TOOL]}
CASES = [{"question": "Sum?", "expected": "3,7"}]
pytestmark = pytest.mark.usefixtures("store")


def add(a, b):
    return a + b


def respond_with_sums(call):
    calls = [("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": 4})]
    return ",".join(call.tool_results) or FakeResponse(tool_calls=calls, reasoning="Two sums.")


@pytest.fixture(autouse=True)
def adding_model(api):
    api.responder = respond_with_sums


@pytest.fixture
def write_tool_eval(write_file):
    def write_tool_eval(**tools):
        write_file("prompt.yaml", PROMPT)
        write_file("cases.yaml", CASES)
        write_file("arithmetic.py", "OFFSET = 0\n")
        write_file(
            "tools.py",
            "import pathlib, arithmetic\n"
            "def add(a, b):\n"
            f"    pathlib.Path({str(Path('called').resolve())!r}).touch()\n"
            "    return a + b + arithmetic.OFFSET\n",
        )
        tools = {"functions": "python:tools.py", **tools}
        write_file("eval.yaml", {"name": "sums", "prompt": "prompt.yaml", "dataset": "cases.yaml", "tools": tools})

    return write_tool_eval


def evaluate_loop(tools=None, prompt=PROMPT, cases=CASES, **options):
    return evaluate(prompt, cases, tools=tools or {"functions": [add]}, traces=False, **options)


def list_tool_results(result):
    return [step for step in result.outcomes[0].trajectory.steps if isinstance(step, ToolResult)]


@pytest.mark.parametrize("model", ["claude-haiku-5-5", "openai:gpt-5", "openai-chat:gpt-5"])
def test_parallel_calls_run_concurrently_and_a_rerun_sends_nothing(api, model):
    barrier = threading.Barrier(2, timeout=10)

    def add_together(a, b):
        barrier.wait()
        return a + b

    for _ in range(2):
        result = evaluate_loop({"functions": {"add": add_together}}, model=model)
        assert (result.accuracy, len(api.calls)) == (1, 2)
    trajectory = result.outcomes[0].trajectory
    assert result.metrics["input_tokens"] == sum(response.usage.input_tokens for response in trajectory.responses)


def test_changed_tool_result_sends_only_the_later_steps(api):
    evaluate_loop()
    result = evaluate_loop({"functions": {"add": lambda a, b: a * b}})
    first, second = result.outcomes[0].trajectory.responses
    assert (second.text, len(api.calls)) == ("2,12", 3)
    assert result.metrics["spent_usd"] == pytest.approx(result.metrics["cost_usd"] - first.cost_usd)


def test_failed_step_resumes_from_the_cached_ones(api):
    api.responder = lambda call: FakeApiError(400) if call.tool_results else respond_with_sums(call)
    assert evaluate_loop().metrics["errors"] == 1
    api.responder = respond_with_sums
    assert (evaluate_loop().accuracy, len(api.calls)) == (1, 3)


def test_exception_and_unknown_tool_go_to_the_model_as_errors(api):
    calls = [("add", {"a": 1, "b": "x"}), ("remove", {})]
    api.responder = lambda call: "Sorry" if call.tool_results else FakeResponse(tool_calls=calls)
    result = evaluate_loop(tools={"functions": {"add": add, "remove": pytest.fail}})
    exception, unknown = api.calls[-1].messages[-1]["content"]
    assert exception["is_error"] and exception["content"].startswith("TypeError: unsupported operand")
    assert unknown["is_error"] and unknown["content"].startswith("There is no tool 'remove'")
    assert result.metrics["errors"] == 0


def test_reaching_max_steps_is_graded_and_marked(api):
    api.responder = lambda call: FakeResponse(tool_calls=[("add", {"a": 1, "b": 2})])
    result = evaluate_loop({"functions": [add], "max_steps": 3})
    (outcome,) = result.outcomes
    assert (outcome.status, outcome.trajectory.limit_reached, len(api.calls)) == ("failed", "max_steps", 3)
    assert (len(list_tool_results(result)), result.metrics["limit_reached"]) == (2, 1)


def test_truncated_call_is_not_executed(api):
    api.responder = lambda call: FakeResponse(tool_calls=[("add", {"a": 1})], stop_reason="max_tokens")
    assert list_tool_results(evaluate_loop()) == []


def test_forced_tool_choice_applies_to_the_first_step_only(api):
    evaluate_loop(prompt=PROMPT | {"tool_choice": {"type": "any"}})
    assert [call.body["tool_choice"]["type"] for call in api.calls] == ["any", "auto"]


def test_canned_results_are_not_an_input(api):
    cases = [{"question": "Sum?", "canned": '{"add": {"sum": 9}}', "expected": '{"sum": 9},{"sum": 9}'}]
    assert evaluate_loop({"results": "canned"}, {"system": "Add.", "tools": [ADD_TOOL]}, cases).accuracy == 1
    assert api.calls[0].text == "Sum?"


def test_batch_rounds_call_each_tool_once(api):
    counter = count()
    result = evaluate_loop({"functions": {"add": lambda a, b: next(counter)}}, batch=True)
    assert sorted(result.outcomes[0].output.split(",")) == ["0", "1"]
    assert (next(counter), [call.api for call in api.calls]) == (2, ["batch", "batch"])


def test_dry_run_calls_no_tool_and_follows_cached_steps(write_tool_eval):
    write_tool_eval()
    assert (plan().calls, plan().is_lower_bound) == (1, True)
    run(traces=False)
    Path("called").unlink()
    assert (plan().calls, plan().cached, plan().is_lower_bound) == (0, 2, False)
    assert not Path("called").exists()


def test_edit_to_a_module_that_the_tools_import_is_compared_with_the_committed_one(write_tool_eval, write_file):
    write_tool_eval()
    run_git("init", "-b", "main")
    run_git("add", "*.py", "*.yaml")
    run_git("commit", "-m", "Add the eval")
    write_file("arithmetic.py", "OFFSET = 100\n")
    assert [result.accuracy for result in run(traces=False).runs] == [1, 0]


def test_tool_settings_and_code_are_part_of_the_run_identity(store):
    results = [
        evaluate_loop(),
        evaluate_loop({"functions": [add], "max_steps": 5}),
        evaluate_loop({"functions": {"add": lambda a, b: b + a}}),
    ]
    assert len({result.run_id for result in results}) == 3
    assert store.get_run(results[1].run_id).data.params["tools.max_steps"] == "5"
    assert [compare(results[0].run_id, result.run_id).verdict for result in results[1:]] == ["inconclusive"] * 2


@pytest.mark.parametrize(
    ("tools", "prompt_tools", "cause"),
    [
        ({"functions": {"ad": add}}, [ADD_TOOL], "no function for the tool 'add'. Did you mean 'ad'"),
        ({"functions": {"add": lambda a: a}}, [ADD_TOOL], "add.*no parameter 'b'"),
        ({"functions": {"add": lambda a, b, c: a}}, [ADD_TOOL], "add.*requires 'c'"),
        ({"functions": "tools.py"}, [ADD_TOOL], "should be python:FILE.py"),
        ({"functions": "python:absent.py"}, [ADD_TOOL], "absent.py"),
        ({"max_steps": 3}, [ADD_TOOL], "needs 'functions'"),
        ({"results": "questoin"}, [ADD_TOOL], "Did you mean 'question'"),
        ({"results": "question"}, [ADD_TOOL], "should map tool names to results"),
        (None, None, "defines no tools"),
        (None, [ADD_TOOL, ADD_TOOL], "'add' is defined twice"),
        (None, [ADD_TOOL | {"name": "add two"}], "letters, digits"),
        (None, [ADD_TOOL | {"input_schema": {"type": "objekt"}}], "not a valid JSON Schema"),
        (None, [ADD_TOOL | {"input_schema": {"type": "string"}}], "type: object"),
    ],
)
def test_invalid_tools_are_an_error_before_any_call(api, tools, prompt_tools, cause):
    with pytest.raises(UsageError, match=cause):
        evaluate_loop(tools, PROMPT | {"tools": prompt_tools})
    assert api.calls == []
