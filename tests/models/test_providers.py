import base64
import json
import sys
from pathlib import Path

import pytest

from mlflow_prompteval.core import Attachment, Message, ModelCallError, Request, ToolCall, UsageError
from tests.models.helpers import APIS, HAIKU, make_request, send_request
from tests.support.fake_api import FakeResponse

pytestmark = pytest.mark.usefixtures("cloud_environment")
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
parametrize_providers = pytest.mark.parametrize("name", APIS)


@parametrize_providers
def test_conversation_is_sent_unchanged_and_priced(api, name):
    messages = [("user", 'Say "hi"\n'), ("assistant", "hi"), ("user", "Again, in 日本語")]
    response = send_request(Request(tuple(Message(*message) for message in messages), "Be brief."), name)

    (call,) = api.calls
    assert (call.api, call.system) == (APIS[name], "Be brief.")
    assert [(message["role"], message["content"]) for message in call.messages[-3:]] == messages
    assert (response.text, response.usage.output_tokens) == ("ok", 1)
    assert response.cost_usd > 0


@parametrize_providers
def test_refusal_and_truncation_are_responses(api, name):
    api.responder = lambda call: FakeResponse("No.", "refusal") if call.text == "Harm" else "x" * 100
    refusal = send_request(make_request("Harm"), name)

    assert (refusal.stop, refusal.text) == ("refusal", "No.")
    assert send_request(make_request("Ramble", max_tokens=16), name).stop == "cut_off"


@parametrize_providers
def test_stop_sequences_and_output_schema_are_applied(api, name):
    api.responder = lambda call: "one END two"

    assert send_request(make_request("Hi", stop_sequences=["END"]), name).text == "one "
    send_request(make_request("Hi", output_schema=SCHEMA), name)
    assert api.calls[-1].schema["required"] == ["id"]


@parametrize_providers
def test_tool_calls_are_parsed(api, name):
    api.responder = lambda call: FakeResponse(tool_calls=[("find", {"id": "007"})])
    response = send_request(make_request("Hi", tools=[{"name": "find", "input_schema": SCHEMA}]), name)

    assert response.tool_calls == (ToolCall("find", {"id": "007"}),)
    assert json.dumps(SCHEMA) in json.dumps(api.calls[0].body["tools"])


@parametrize_providers
def test_tool_call_ids_and_reasoning_are_parsed_and_cached(api, name):
    api.responder = lambda call: FakeResponse("Done.", tool_calls=[("find", {})] * 2, reasoning="Look it up.")
    summary = [{"type": "summary_text", "text": "Look it up."}]
    thinking_block = {"type": "thinking", "thinking": "Look it up.", "signature": "c2ln"}
    id_prefix, expected_block = {
        "responses": ("call", {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "c2ln"}),
        "chat": ("call", {"reasoning_content": "Look it up."}),
    }.get(APIS[name], ("toolu", thinking_block))

    for is_cached in (False, True):
        response = send_request(make_request("Hi"), name)

        assert (response.cached, response.text, response.reasoning) == (is_cached, "Done.", "Look it up.")
        assert [call.id for call in response.tool_calls] == [f"{id_prefix}_0", f"{id_prefix}_1"]
        assert response.reasoning_blocks == (expected_block,)


@pytest.mark.parametrize(
    ("name", "expected_result"),
    [
        (HAIKU, {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "Sent"}]}),
        ("openai:gpt-5", {"type": "function_call_output", "call_id": "t1", "output": "Sent"}),
        ("openai-chat:gpt-5", {"role": "tool", "tool_call_id": "t1", "content": "Sent"}),
    ],
)
def test_earlier_tool_calls_are_converted_to_each_api_format(api, name, expected_result):
    messages = (
        Message("user", "Where is it?"),
        Message("assistant", ({"type": "tool_use", "id": "t1", "name": "find", "input": {}},)),
        Message("user", ({"type": "tool_result", "tool_use_id": "t1", "content": "Sent"},)),
    )
    send_request(Request(messages), name)

    _, tool_call, tool_result = api.calls[0].messages
    assert '"find"' in json.dumps(tool_call)
    assert tool_result == expected_result


@parametrize_providers
@pytest.mark.parametrize(
    ("media_type", "block_types"), [("image/png", ["image"]), ("application/pdf", ["document", "file"])]
)
def test_attachment_is_sent_and_cached_by_content_hash(api, name, media_type, block_types):
    def make_file_request(file_name, sha256):
        Path(file_name).write_bytes(b"file bytes")
        return make_request(("What is this?", Attachment(file_name, media_type, sha256, Path(file_name))))

    send_request(make_file_request("a", "1"), name)

    _, file = api.calls[0].messages[0]["content"]
    assert any(block_type in file["type"] for block_type in block_types)
    assert base64.b64encode(b"file bytes").decode() in json.dumps(file)
    assert send_request(make_file_request("renamed", "1"), name).cached
    assert not send_request(make_file_request("a", "2"), name).cached


@parametrize_providers
def test_rejected_api_key_stops_the_job_and_is_redacted(api, name):
    key, api.key = api.key, "another"

    with pytest.raises(UsageError, match="denied access") as exception_info:
        send_request(make_request("Hi"), name)
    assert key not in str(exception_info.value)


def test_claude_uses_vertex_without_anthropic_credentials(api, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    send_request(make_request("Hi"))

    assert api.calls[0].api == "vertex"


def test_self_hosted_server_needs_no_api_key_and_has_no_price(api, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    api.key = "no-key-set"
    response = send_request(make_request("Hi", max_tokens=5), "openai-chat:llama3.2:1b")

    assert (response.text, response.cost_usd) == ("ok", None)
    assert api.calls[0].body["max_tokens"] == 5


@pytest.mark.parametrize("name", ["openai:gpt-5", "openai-chat:gpt-5"])
def test_openai_apis_reject_a_prefill(name):
    with pytest.raises(ModelCallError, match="cannot continue a prefill"):
        send_request(make_request("Hi", prefill="Answer:"), name)


@pytest.mark.parametrize(
    ("name", "module", "command"),
    [
        ("openai:gpt-5", "openai", 'pip install "openai[aiohttp]"'),
        ("bedrock:model", "boto3", 'pip install "anthropic[bedrock]"'),
        ("vertex:model", "google.auth", 'pip install "anthropic[vertex]"'),
        ("local:some/model", "mistralrs", "pip install mistralrs huggingface-hub"),
    ],
)
def test_missing_dependency_error_gives_the_install_command(monkeypatch, name, module, command):
    monkeypatch.setitem(sys.modules, module, None)

    with pytest.raises(UsageError) as exception_info:
        send_request(make_request("Hi"), name)
    assert command in str(exception_info.value)


@pytest.mark.parametrize(
    ("name", "suggestion"),
    [("opnai:gpt-5", "Did you mean 'openai'"), ("gpt-5", "openai:ID"), ("recorded:", "recorded:COLUMN")],
)
def test_invalid_model_name_error_suggests_a_fix(name, suggestion):
    with pytest.raises(UsageError, match=suggestion):
        send_request(make_request("Hi"), name)
