"""Conversations from the real autologging of the Responses API and of LlamaIndex."""

import asyncio

import mlflow
import openai
import pytest
lazy from llama_index.core import PromptTemplate
lazy from llama_index.core.agent.workflow import FunctionAgent
lazy from llama_index.core.llms import ChatMessage, ImageBlock, TextBlock
lazy from llama_index.llms.openai import OpenAI

from tests.support.fake_api import FakeResponse

QUESTION = {"role": "user", "content": "Show my orders"}
TOOL_CALLS = [{"type": "tool_use", "id": f"c{n}", "name": "get_order", "input": {"n": n}} for n in (1, 2)]
TOOL_RESULTS = [{"type": "tool_result", "tool_use_id": f"c{n}", "content": "lamp"} for n in (1, 2)]
PARALLEL_TURNS = [QUESTION, {"role": "assistant", "content": TOOL_CALLS}, {"role": "user", "content": TOOL_RESULTS}]
CHAT_CALLS = [
    {"id": f"c{n}", "type": "function", "function": {"name": "get_order", "arguments": f'{{"n": {n}}}'}} for n in (1, 2)
]


@pytest.fixture
def client(app, api):
    with app.enable_autolog(mlflow.openai), openai.OpenAI() as client:
        yield client


@pytest.fixture
def llm(app, api):
    with app.enable_autolog(mlflow.llama_index):
        yield OpenAI(model="gpt-3.5-turbo", api_base=api.environment["OPENAI_BASE_URL"], max_retries=0)


def test_parallel_tool_calls_and_their_results_are_one_message_each(app, client):
    calls = [{"type": "function_call", "call_id": call["id"], **call["function"]} for call in CHAT_CALLS]
    outputs = [{"type": "function_call_output", "call_id": call["id"], "output": "lamp"} for call in CHAT_CALLS]
    client.responses.create(model="gpt-5", input=[QUESTION, *calls, *outputs])
    responses_id = app.last_trace_id
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "lamp"} for call in CHAT_CALLS]
    messages = [QUESTION, {"role": "assistant", "tool_calls": CHAT_CALLS}, *results]
    client.chat.completions.create(model="gpt-5", messages=messages)
    report = app.import_traces(prompt="{{ chat }}")
    assert {report.import_statuses[id][0] for id in (responses_id, app.last_trace_id)} == {"taken", "duplicate"}
    assert [case.inputs for case in app.load_cases().values()] == [{"chat": PARALLEL_TURNS}]


@pytest.mark.parametrize("reference", [{"previous_response_id": "resp_0"}, {"conversation": "conv_0"}])
def test_a_call_whose_earlier_turns_are_stored_elsewhere_is_unmatched(app, client, reference):
    def send_message(ticket):
        client.responses.create(model="gpt-5", input=f"Classify: {ticket}", **reference)

    send_message("the second")
    mlflow.trace(send_message)("the third")
    statuses = list(app.import_traces().import_statuses.values())
    assert [status for status, _ in statuses] == ["unmatched", "unmatched"]
    assert all("previous_response_id" in reason for _, reason in statuses)


def test_a_previous_response_in_the_same_trace_gives_the_whole_conversation(app, api, client):
    api.responder = lambda call: "A lamp and a desk."
    with mlflow.start_span("chat"):
        first = client.responses.create(model="gpt-5", input=[QUESTION])
        client.responses.create(model="gpt-5", input="Classify: the desk", previous_response_id=first.id)
    prompt = {"messages": [{"role": "user", "content": text} for text in ("{{ history }}", "Classify: {{ ticket }}")]}
    history = [QUESTION, {"role": "assistant", "content": "A lamp and a desk."}]
    assert app.import_inputs(prompt=prompt) == {app.last_trace_id: {"history": history, "ticket": "the desk"}}


def test_llama_index_chat_completion_and_template_calls_are_matched(app, llm):
    llm.chat([ChatMessage(role="system", content="Route it."), ChatMessage(role="user", content="Classify: a")])
    llm.complete("Classify: b")
    llm.complete(prompt="Classify: c")
    llm.predict(PromptTemplate("An older wording: {prompt}").partial_format(prompt="d"))
    llm.chat([ChatMessage(blocks=[TextBlock(text="Classify: e"), ImageBlock(url="data:image/png;base64,aGk=")])])
    # `prompt` is also the name of LlamaIndex's argument, which holds the rendered text.
    assert (
        "an image or a file" in app.import_traces(prompt="Classify: {{ prompt }}").import_statuses[app.last_trace_id][1]
    )
    assert sorted(case.inputs["prompt"] for case in app.load_cases().values()) == list("abcd")


def test_a_llama_index_conversation_keeps_its_tool_calls(app, llm):
    results = [ChatMessage("lamp", role="tool", additional_kwargs={"tool_call_id": f"c{n}"}) for n in (1, 2)]
    calls = ChatMessage(role="assistant", additional_kwargs={"tool_calls": CHAT_CALLS})
    llm.chat([ChatMessage(**QUESTION), calls, *results])
    assert app.import_inputs(prompt="{{ chat }}") == {app.last_trace_id: {"chat": PARALLEL_TURNS}}


def test_a_llama_index_agent_is_matched_by_its_first_call(app, api, llm):
    def get_order(n: int) -> str:
        return "lamp"

    async def run_agent():
        await FunctionAgent(tools=[get_order], llm=llm, streaming=False).run(user_msg="Classify: my lamp")

    responses = iter([FakeResponse(tool_calls=[("get_order", {"n": 1})]), "orders"])
    api.responder = lambda call: next(responses)
    asyncio.run(run_agent())
    assert app.import_inputs() == {app.last_trace_id: {"ticket": "my lamp"}}
