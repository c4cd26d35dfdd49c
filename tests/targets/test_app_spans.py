"""Apps that trace themselves with MLflow, return SDK objects or render the prompt at run time."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import replace
from multiprocessing.pool import ThreadPool

import anthropic
import mlflow
import pytest
from mlflow.entities import Span

from mlflow_prompteval import evaluate
from mlflow_prompteval.core import (
    Case,
    Document,
    Message,
    ModelCallError,
    ModelResponse,
    Prompt,
    Request,
    Retrieval,
    ToolCall,
    Usage,
    UsageError,
    gather_or_cancel,
)
from mlflow_prompteval.models.prices import compute_cost
from mlflow_prompteval.targets import render_partially
from tests.support.fake_api import FakeResponse
from tests.targets.helpers import CALL, run_target, run_with_targets

MODEL = "claude-haiku-5-5"


@mlflow.trace(span_type="TOOL")
def look_up(order):
    if order == "missing":
        raise LookupError("no such order")
    return f"shipped {order}"


def record_usage(span, input_tokens, output_tokens, **attributes):
    span.set_attribute("mlflow.chat.tokenUsage", {"input_tokens": input_tokens, "output_tokens": output_tokens})
    span.set_attributes({f"mlflow.llm.{name}": value for name, value in attributes.items()})


def call_model(cost_usd):
    with mlflow.start_span("model", span_type="LLM") as span:
        record_usage(span, 10, 5, cost={"total_cost": cost_usd})


def summarize_exchanges(trajectory):
    return [(call.name, call.arguments, result and result.content) for call, result in trajectory.tool_exchanges]


def respond_with_tool_call(call):
    return (
        f"It is {call.tool_results[0]}" if call.tool_results else FakeResponse(tool_calls=[("look_up", {"order": "7"})])
    )


def test_spans_give_documents_tool_calls_and_errors():
    @mlflow.trace(span_type="RETRIEVER")
    def search(query):
        with mlflow.start_span("candidates", span_type="RETRIEVER") as span:
            span.set_outputs([{"id": "discarded"}])
        return [mlflow.entities.Document("One", id="d1"), {"content": "Two", "metadata": {"doc_uri": "d2"}}, "d3"]

    @mlflow.trace
    def answer(ticket):
        search(ticket)
        with pytest.raises(LookupError):
            look_up("missing")
        return look_up("7")

    trajectory = run_target(answer)

    documents = (Document("d1", "One"), Document("d2", "Two"), Document("d3", "d3"))
    assert [step for step in trajectory.steps if isinstance(step, Retrieval)] == [Retrieval("Help", documents)]
    assert summarize_exchanges(trajectory) == [
        ("look_up", {"order": "missing"}, "LookupError: no such order"),
        ("look_up", {"order": "7"}, "shipped 7"),
    ]
    assert [result.is_error for _, result in trajectory.tool_exchanges] == [True, False]
    assert trajectory.steps[-1].text == trajectory.response.text == "shipped 7"
    assert (trajectory.response.usage, trajectory.response.cost_usd) == (Usage(), None)
    root, *children = map(Span.from_dict, trajectory.spans)
    assert (root.name, root.parent_id, children[0].parent_id) == ("answer", None, root.span_id)


def test_spans_from_threads_belong_to_the_case_that_started_them():
    app_variable = ContextVar("app_variable", default="unset")

    @mlflow.trace
    async def answer(index):
        app_variable.set("set")
        await asyncio.get_running_loop().run_in_executor(None, look_up, index)
        await asyncio.wrap_future(executor.submit(look_up, index))
        await asyncio.to_thread(pool.map, look_up, [index])
        (thread := threading.Thread(target=look_up, args=[index])).start()
        await asyncio.to_thread(thread.join)
        return executor.submit(app_variable.get).result()

    def run_cases(targets):
        calls = [replace(CALL, case=Case({"index": index})) for index in range(6)]
        return gather_or_cancel(map(targets.get_target(answer).run_case, calls))

    with ThreadPoolExecutor(1) as executor, ThreadPool(1) as pool:
        trajectories = run_with_targets(run_cases)

    for index, trajectory in enumerate(trajectories):
        assert trajectory.tool_calls == (ToolCall("look_up", {"order": index}),) * 4
        assert {span["parent_span_id"] for span in trajectory.spans[1:]} == {trajectory.spans[0]["span_id"]}
        assert trajectory.response.text == "unset"


@pytest.mark.parametrize(("parent_tokens", "expected_cost"), [((20, 10), 0.5), ((10, 5), 0.5), ((25, 10), None)])
def test_usage_that_a_parent_span_repeats_counts_once(parent_tokens, expected_cost):
    def answer():
        with mlflow.start_span("agent", span_type="AGENT") as span:
            record_usage(span, *parent_tokens)
            call_model(0.25)
            call_model(0.25)
        return "done"

    response = run_target(answer).response

    assert (response.usage, response.cost_usd) == (Usage(max(parent_tokens[0], 20), 10), expected_cost)


def test_cost_is_unknown_if_one_model_has_no_price():
    def answer():
        call_model(0.25)
        with mlflow.start_span("model", span_type="CHAT_MODEL") as span:
            record_usage(span, 1, 1, model="in-house-model")
        return "done"

    response = run_target(answer).response

    assert (response.usage, response.cost_usd) == (Usage(11, 6), None)


@pytest.fixture
def new_tracer_provider():
    """MLflow's tracer provider keeps the tracking URI that was set when it was created."""
    mlflow.tracing.reset()
    yield
    mlflow.tracing.reset()


def test_callers_mlflow_state_is_unchanged_and_the_app_writes_nothing(store, new_tracer_provider):
    def answer(question):
        mlflow.set_experiment("prod")
        return look_up(question)

    experiment_id = store.create_experiment("mine")
    with mlflow.start_span("caller", trace_destination=mlflow.entities.MlflowExperimentLocation(experiment_id)):
        result = evaluate(None, [{"question": "7", "expected": "shipped 7"}], model=answer, traces=False)
        look_up("after")

    assert result.outcomes[0].trajectory.tool_calls == (ToolCall("look_up", {"order": "7"}),)
    assert store.get_experiment_by_name("prod") is None
    mlflow.flush_trace_async_logging(terminate=True)
    (trace,) = store.search_traces(locations=[experiment.experiment_id for experiment in store.search_experiments()])
    assert [(span.name, span.inputs) for span in trace.data.spans] == [
        ("caller", None),
        ("look_up", {"order": "after"}),
    ]


PYDANTIC_AI_APP = f"""
import mlflow
from pydantic_ai import Agent

mlflow.pydantic_ai.autolog()
mlflow.anthropic.autolog()
agent = Agent("anthropic:{MODEL}")

@agent.tool_plain
def look_up(order: str, verbose: bool = False) -> str:
    return f"shipped {{order}}"

async def answer(prompt):
    return (await agent.run(prompt)).output
"""
SDK_APP = f"""
import anthropic

def answer(messages):
    import mlflow
    mlflow.anthropic.autolog()
    client = anthropic.Anthropic()
    tools = [{{"name": "look_up", "input_schema": {{"type": "object"}}}}]
    options = {{"model": "{MODEL}", "max_tokens": 99, "tools": tools}}
    response = client.messages.create(messages=messages, **options)
    result = {{"type": "tool_result", "tool_use_id": response.content[-1].id, "content": "shipped 7"}}
    messages += [{{"role": "assistant", "content": response.content}}, {{"role": "user", "content": [result]}}]
    return client.messages.create(messages=messages, **options)
"""


@pytest.mark.parametrize(
    "source",
    [PYDANTIC_AI_APP, PYDANTIC_AI_APP.replace("mlflow.anthropic.autolog()", ""), SDK_APP],
    ids=["framework-and-sdk-autolog", "framework-autolog", "sdk-autolog-imported-late"],
)
def test_autologged_agent_in_a_worker_counts_each_call_once(api, write_file, tmp_path, source):
    write_file("app.py", source)
    api.responder = respond_with_tool_call

    trajectory = run_target("python:app.py:answer")

    assert summarize_exchanges(trajectory) == [("look_up", {"order": "7"}, "shipped 7")]
    first, second = trajectory.responses
    assert second.text == trajectory.response.text == "It is shipped 7"
    assert trajectory.response.usage.output_tokens == first.usage.output_tokens + second.usage.output_tokens
    assert second.usage.output_tokens == 4  # the fake API counts four characters as a token
    assert trajectory.response.cost_usd == pytest.approx(
        compute_cost(trajectory.response.usage, MODEL, "anthropic", "")
    )
    assert not (tmp_path / "mlflow.db").exists()


def test_returned_sdk_response_gives_tool_calls_tokens_and_cost(api):
    api.responder = respond_with_tool_call

    def answer(messages):
        with anthropic.Anthropic() as client:
            return client.messages.create(model=MODEL, max_tokens=99, messages=messages)

    response = run_target(answer).response

    assert response.tool_calls == (ToolCall("look_up", {"order": "7"}),)
    assert response.cost_usd == compute_cost(response.usage, MODEL, "anthropic", "") > 0


def test_returned_message_list_excludes_the_history_and_does_not_repeat_traced_tools():
    def answer(messages):
        call = {"id": "1", "function": {"name": "look_up", "arguments": '{"order": "7"}'}}
        return [
            *messages,
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": look_up("7")},
            {"role": "assistant", "content": "Shipped."},
        ]

    request = Request((Message("user", "Hi"), Message("assistant", "Hello"), Message("user", "Where is 7?")))
    trajectory = run_target(answer, replace(CALL, request=request))

    assert summarize_exchanges(trajectory) == [("look_up", {"order": "7"}, "shipped 7")]
    assert [response.text for response in trajectory.responses] == ["", "Shipped."]


def test_malformed_message_list_is_a_case_error():
    with pytest.raises(ModelCallError, match="malformed message list: message 1 has a tool call without a name"):
        run_target(lambda: [{"role": "assistant", "tool_calls": [{"id": "1"}]}])


def test_render_supplies_variables_that_have_no_column(store):
    prompt, cases = "{{ context }} | {{ question }}", [{"question": "Why?", "expected": "{{ question }} | Why?"}]

    result = evaluate(prompt, cases, model=lambda render: render(context="{{ question }}")[0]["content"])
    incomplete = evaluate(prompt, cases, model=lambda render: render(contxt="typo"))

    assert result.accuracy == 1
    assert "render() needs a value for context" in incomplete.outcomes[0].error
    with pytest.raises(UsageError, match="is not an input"):
        evaluate(prompt, cases, model=lambda **arguments: "no render parameter")


def test_render_keeps_the_later_turns_of_a_conversation():
    prompt = Prompt((Message("user", "{{ ticket }}"),), system="Use {{ context }}")
    request = render_partially(prompt, CALL.case)
    request = replace(
        request, messages=(*request.messages, Message("assistant", "Yes?"), Message("user", "{{ context }}"))
    )

    def answer(render):
        return " | ".join(message["content"] for message in render(context="the manual"))

    trajectory = run_target(answer, replace(CALL, prompt=prompt, request=request))

    assert trajectory.response.text == "Use the manual | Help | Yes? | {{ context }}"


def test_langchain_model_span_gives_its_message():
    def answer():
        with mlflow.start_span("ChatAnthropic", span_type="CHAT_MODEL") as span:
            content = [{"type": "tool_use", "id": "1", "name": "look_up", "input": {"order": "7"}}]
            span.set_outputs(
                {"generations": [[{"message": {"type": "ai", "content": content, "additional_kwargs": {}}}]]}
            )
        return look_up("7")

    assert [call.id for call in run_target(answer).tool_calls] == ["1"]


def test_budget_stops_new_cases_once_the_apps_cost_reaches_it(store):
    def answer(question):
        questions.append(question)
        call_model(0.1)
        return "yes"

    questions, cases = [], [{"question": f"q{index}", "expected": "yes"} for index in range(20)]

    result = evaluate(None, cases, model=answer, budget=0.45, traces=False)

    assert len(questions) == 5
    assert (result.metrics["cost_usd"], result.metrics["input_tokens"]) == (pytest.approx(0.5), 50)
    assert sum("over budget" in (outcome.error or "") for outcome in result.outcomes) == 15


def test_failed_calls_are_charged_to_the_budget():
    def answer():
        call_model(1)
        raise RuntimeError("after the model call")

    async def run_cases(targets):
        return await asyncio.gather(*map(targets.get_target(answer).run_case, [CALL] * 2), return_exceptions=True)

    first, second = map(str, run_with_targets(run_cases, budget_usd=1))

    assert "after the model call" in first and "over budget" in second


def test_unknown_cost_is_absent_from_the_metrics(store):
    result = evaluate(None, [{"question": "q", "expected": "yes"}], model=lambda: ModelResponse("yes"), traces=False)

    assert result.accuracy == 1
    assert result.metrics.keys().isdisjoint({"cost_usd", "input_tokens", "output_tokens"})
