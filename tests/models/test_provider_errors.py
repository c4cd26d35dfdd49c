"""Unusual response bodies, malformed settings, and redaction in error messages."""

import pytest

from mlflow_prompteval.core import ModelCallError, UsageError
from mlflow_prompteval.models import retries
from tests.models.helpers import make_request, send_request
from tests.support.fake_api import FakeApiError, responses, server


def receive_chat_payload(monkeypatch, payload):
    monkeypatch.setitem(server.OPENAI_BODY_BUILDERS, "chat", lambda *args: payload)
    monkeypatch.setattr(retries, "INITIAL_BACKOFF_SECONDS", 0.001)
    return send_request(make_request("Hi"), "openai-chat:llama3")


def test_api_key_is_redacted_inside_other_text(api):
    api.responder = lambda call: FakeApiError(400, f"Bearer%20{api.key}_old")

    with pytest.raises(ModelCallError, match=r"Bearer%20\*\*\*_old"):
        send_request(make_request("Hi"))


def test_api_key_with_a_line_break_stops_the_job(api, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-first\nsecond")

    with pytest.raises(UsageError, match=r"line break.*Check ANTHROPIC_API_KEY"):
        send_request(make_request("Hi"))


@pytest.mark.parametrize("password", ["hunter/2", "9/hunter", "9?hunter", "9#hunter"])
def test_unescaped_password_in_the_base_url_is_not_shown(api, monkeypatch, password):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", api.url.replace("//", f"//127.0.0.1:{password}@"))

    with pytest.raises(UsageError, match="percent-encoded") as exception_info:
        send_request(make_request("Hi"))
    assert "hunter" not in str(exception_info.value)


def test_request_above_the_whole_rate_limit_is_not_retried(api):
    api.responder = lambda call: FakeApiError(429, "Request too large for gpt-5 on tokens per min")

    with pytest.raises(ModelCallError, match="too large"):
        send_request(make_request("Hi"), "openai:gpt-5")
    assert len(api.calls) == 1


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        ({"error": {"message": "Upstream is down"}}, "HTTP 200: Upstream is down"),
        ({"choices": [{"message": {"content": "Half a"}, "finish_reason": "error"}]}, "failed while generating"),
    ],
)
def test_gateway_failure_is_an_error_and_not_a_response(api, monkeypatch, payload, message):
    with pytest.raises(ModelCallError, match=message):
        receive_chat_payload(monkeypatch, payload)


def test_chat_content_parts_are_split_into_text_and_reasoning(api, monkeypatch):
    parts = [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "Yes"}]
    payload = {"choices": [{"message": {"content": parts}}], "usage": {"prompt_tokens": None}}
    response = receive_chat_payload(monkeypatch, payload)

    assert (response.text, response.reasoning, response.reasoning_blocks) == ("Yes", "Hm", (parts[0],))


@pytest.mark.parametrize(
    ("fields", "reasoning"),
    [
        ({"reasoning": "Hm"}, "Hm"),
        ({"reasoning": "Hm", "reasoning_content": "Hm"}, "Hm"),
        ({"reasoning_details": [{"type": "reasoning.encrypted", "data": "c2ln"}]}, ""),
    ],
)
def test_chat_reasoning_is_read_from_each_known_field(api, monkeypatch, fields, reasoning):
    response = receive_chat_payload(monkeypatch, {"choices": [{"message": {"content": "Yes", **fields}}]})

    assert (response.text, response.reasoning, response.reasoning_blocks) == ("Yes", reasoning, (fields,))


def test_redacted_thinking_is_kept_as_a_block_without_text(api, monkeypatch):
    block = {"type": "redacted_thinking", "data": "c2ln"}
    monkeypatch.setattr(responses, "build_message_body", lambda *args: {"content": [block]})
    response = send_request(make_request("Hi"))

    assert (response.reasoning, response.reasoning_blocks) == ("", (block,))
