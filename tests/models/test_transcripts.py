import json

import anthropic
import openai
import pytest

from mlflow_prompteval.core import Message, ModelResponse, ToolCall, ToolResult, Trajectory, Usage
from mlflow_prompteval.models.transcripts import MalformedTranscriptError, parse_trajectory, parse_transcript
from tests.support.fake_api import FakeResponse

USER, ANSWER = {"role": "user", "content": "Add"}, {"role": "assistant", "content": "3"}
FUNCTION = {"name": "add", "arguments": '{"a": 1}'}
MESSAGE_LISTS = {
    "anthropic": [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "add", "input": {"a": 1}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "3"}]},
    ],
    "chat": [
        {"role": "assistant", "content": None, "tool_calls": [{"id": "c", "type": "function", "function": FUNCTION}]},
        {"role": "tool", "tool_call_id": "c", "content": [{"type": "text", "text": "3"}]},
    ],
    "responses": [
        {"type": "reasoning", "id": "r", "summary": []},
        {"type": "function_call", "id": "item", "call_id": "c", **FUNCTION},
        {"type": "function_call_output", "call_id": "c", "output": "3"},
    ],
}


@pytest.mark.parametrize("encode", [list, json.dumps, lambda messages: {"messages": messages}])
@pytest.mark.parametrize("api_name", MESSAGE_LISTS)
def test_every_message_format_gives_the_same_steps(api_name, encode):
    messages = [{"role": "system", "content": "Be exact."}, USER, *MESSAGE_LISTS[api_name], ANSWER]
    assert parse_transcript(encode(messages)).steps == (
        Message("user", "Add"),
        ModelResponse("", (ToolCall("add", {"a": 1}),)),
        ToolResult("c", "3"),
        ModelResponse("3"),
    )


@pytest.mark.parametrize(
    "send_request",
    [
        lambda: anthropic.Anthropic().messages.create(model="claude-haiku-5-5", max_tokens=99, messages=[USER]),
        lambda: openai.OpenAI().chat.completions.create(model="gpt-5", messages=[USER]),
        lambda: openai.OpenAI().responses.create(model="gpt-5", input=[USER]),
    ],
)
def test_sdk_response_is_one_step_with_usage(api, send_request):
    api.responder = lambda call: FakeResponse("Adding.", tool_calls=[("add", {"a": 1})], reasoning="Easy.")
    (response,) = parse_transcript(send_request()).steps
    assert (response.text, response.tool_calls) == ("Adding.", (ToolCall("add", {"a": 1}),))
    assert response.usage.input_tokens > 0 < response.usage.output_tokens


@pytest.mark.parametrize("value", ["hello", "[1, 2", '[{"role": "user", "name": "Bo"}]', '{"messages": []}', "[]"])
def test_other_values_stay_text(value):
    assert parse_transcript(value) is None
    assert parse_trajectory(value).response.text == value


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([USER], "no assistant message"),
        ([USER, 5, ANSWER], "message 2 should be a mapping"),
        ([USER, {"role": "bot", "content": "Hi"}], "message 2 has the unknown role 'bot'"),
        ([{"role": "user"}, ANSWER], "message 1 has no content"),
        ([{"role": "assistant", "content": 5}], "neither text nor"),
        ([{"role": "assistant", "tool_calls": [{"function": {}}]}], "tool call without a name"),
        ([ANSWER, {"role": "tool", "tool_call_id": "x", "content": ""}], "tool call 'x', which no earlier"),
        (json.dumps([USER, ANSWER])[:-5], "not valid JSON"),
        (str([USER, ANSWER]), "not valid JSON"),
    ],
)
def test_malformed_transcript_error_names_the_cause(value, cause):
    with pytest.raises(MalformedTranscriptError, match=cause):
        parse_transcript(value)


def test_result_is_paired_with_the_latest_call_of_its_id():
    first, second, third = (ToolCall(name, {}, "same") for name in "abc")
    results = [ToolResult("same", "1"), ToolResult("same", "2")]
    trajectory = Trajectory.from_steps([ModelResponse("", (first,)), ModelResponse("", (second, third)), *results])
    assert trajectory.tool_exchanges == ((first, None), (second, results[0]), (third, results[1]))


def test_totals_cover_every_step_and_spending_only_the_uncached_ones():
    cached = ModelResponse("a", usage=Usage(1, 2), cost_usd=1.0, latency_s=1.0, cached=True)
    sent = ModelResponse("b", usage=Usage(3, 4), cost_usd=2.0, latency_s=0.5)
    trajectory = Trajectory.from_steps([cached, sent])
    assert trajectory.response == ModelResponse("b", usage=Usage(4, 6), cost_usd=3.0, latency_s=1.5)
    assert trajectory.spent_usd == 2.0
    assert Trajectory.from_steps([ModelResponse("unpriced"), sent]).response.cost_usd is None
