"""Behaviour of real services that differs from the common case: usage, errors, schemas and long requests."""

import socket

import pytest
from pydantic import BaseModel

from mlflow_prompteval import evaluate
from mlflow_prompteval.core import Message, ModelCallError, Request, Usage, UsageError
from mlflow_prompteval.models import generate_structured_response, retries
from mlflow_prompteval.models.providers import keepalive
from tests.models.helpers import APIS, gather_responses, make_request, make_requests, run_with_models, send_request
from tests.support.fake_api import FakeApiError, FakeResponse, server, streaming

CHAT_MODEL = "openai-chat:llama3"
CHAT_PAYLOAD = {"choices": [{"message": {"content": "Yes"}}]}
ID_SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}


class Verdict(BaseModel):
    passed: bool


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(retries, "INITIAL_BACKOFF_SECONDS", 0.001)


@pytest.fixture
def script_payloads(api, monkeypatch):
    """Make an OpenAI API return these bodies in order, and the last one from then on."""

    def script_payloads(api_name, *payloads):
        def build_body(*_):
            return payloads[min(len(api.calls), len(payloads)) - 1]

        monkeypatch.setitem(server.OPENAI_BODY_BUILDERS, api_name, build_body)

    return script_payloads


@pytest.mark.parametrize("name", ["claude-sonnet-4-6", "openai:gpt-5", "openai-chat:gpt-5"])
def test_budget_holds_when_responses_are_as_long_as_allowed(api, name):
    api.responder = lambda call: "word" * 100_000

    async def send_all(models):
        await gather_responses(models.get_model(name), make_requests(8))
        return models.spent_usd

    assert 0.3 < run_with_models(send_all, budget_usd=0.7) <= 0.7


def test_billed_failures_count_against_the_budget(api):
    api.responder = lambda call: FakeResponse("word" * 1000, "schema_enforcement_failed")

    with pytest.raises(ModelCallError, match="over budget"):
        send_request(make_request("Hi", max_tokens=1000), "claude-sonnet-4-6", budget_usd=0.03)
    assert len(api.calls) == 2


def test_commentary_is_reasoning_and_is_passed_back_with_its_phase(api, script_payloads):
    items = [
        {"type": "message", "role": "assistant", "phase": phase, "content": [{"type": "output_text", "text": text}]}
        for phase, text in [("commentary", "Checking."), ("final_answer", "billing")]
    ]
    script_payloads("responses", {"output": items})
    response = send_request(make_request("Hi"), "openai:gpt-5")
    send_request(Request((Message("user", "Hi"), response.to_message(), Message("user", "Why?"))), "openai:gpt-5")

    assert (response.text, response.reasoning) == ("billing", "Checking.")
    assert api.calls[1].messages[1:3] == [items[0], items[1] | {"content": "billing"}]


def test_cache_writes_are_priced(script_payloads):
    usage = {"input_tokens": 10_000, "input_tokens_details": {"cache_write_tokens": 10_000}, "output_tokens": 0}
    script_payloads("responses", {"output": [], "usage": usage})

    assert send_request(make_request("Hi"), "openai:gpt-6.3-astra").cost_usd == pytest.approx(0.10)


@pytest.mark.parametrize(("total_tokens", "output_tokens"), [(135, 103), (41, 9)])
def test_reasoning_tokens_are_counted_once(script_payloads, total_tokens, output_tokens):
    details = {"prompt_tokens_details": {"cached_tokens": 2, "cache_write_tokens": 10}}
    usage = {"prompt_tokens": 32, "completion_tokens": 9, "total_tokens": total_tokens, **details}
    script_payloads("chat", CHAT_PAYLOAD | {"usage": usage})

    assert send_request(make_request("Hi"), CHAT_MODEL).usage == Usage(20, output_tokens, 2, 10)


def test_unknown_token_counts_are_omitted_from_the_metrics(store):
    result = evaluate("{{ text }}", [{"text": "Hi", "expected": "Hi"}], model=lambda prompt: prompt, name="echo")

    assert "accuracy" in result.metrics
    assert "output_tokens" not in result.metrics


def test_missing_tool_call_ids_are_generated(script_payloads):
    calls = [{"function": {"name": "find", "arguments": "{}"}}] * 2
    script_payloads("chat", {"choices": [{"message": {"tool_calls": calls}}]})

    assert len({call.id for call in send_request(make_request("Hi"), CHAT_MODEL).tool_calls} - {""}) == 2


@pytest.mark.parametrize(
    ("message", "error_type"), [("Your input was flagged for violence", ModelCallError), ("Forbidden", UsageError)]
)
def test_only_a_moderation_403_is_a_case_error(api, message, error_type):
    api.responder = lambda call: FakeApiError(403, message)

    with pytest.raises(error_type, match=message):
        send_request(make_request("Hi"), CHAT_MODEL)


@pytest.mark.parametrize(
    "failure",
    [
        {"error": {"code": 502, "message": "Upstream is down"}},
        {"error": {"code": "503", "message": "Busy"}},
        {"error": {"code": "server_error", "message": "Failed"}},
        {"choices": [{"error": {"code": 502}, "message": {"content": "Half a"}}]},
    ],
)
def test_transient_error_with_status_200_is_retried(script_payloads, failure):
    script_payloads("chat", failure, CHAT_PAYLOAD)

    assert send_request(make_request("Hi"), CHAT_MODEL).text == "Yes"


@pytest.mark.parametrize("parameter", ["stop", "max_tokens"])
def test_rejected_parameter_is_replaced_and_not_sent_again(api, parameter):
    error = FakeApiError(400, f"Unsupported parameter: '{parameter}' is not supported with this model.")
    api.responder = lambda call: error if parameter in call.body else "one END two"
    requests = make_requests(3, max_tokens=50, stop_sequences=["END"])
    responses = run_with_models(lambda models: gather_responses(models.get_model(CHAT_MODEL), requests), concurrency=1)

    assert ([response.text for response in responses], len(api.calls)) == (["one "] * 3, 4)
    assert 50 in (api.calls[-1].body.get(name) for name in ("max_tokens", "max_completion_tokens"))


def test_fifth_stop_sequence_is_applied_to_the_response(api):
    api.responder = lambda call: "one E two"

    assert send_request(make_request("Hi", stop_sequences=list("ABCDE")), "openai-chat:gpt-4.1").text == "one "
    assert len(api.calls[0].body["stop"]) == 4


@pytest.mark.parametrize(
    ("name", "message"),
    [(CHAT_MODEL, "Bad request"), ("openai:gpt-5", "Invalid schema"), ("claude-haiku-5-5", "Schema is too complex")],
)
def test_rejected_schema_is_given_in_the_prompt_and_the_response_validated(api, name, message):
    texts = iter(["Sure!", '{"passed": true}'])
    api.responder = lambda call: FakeApiError(400, message) if call.schema else next(texts)
    verdict = run_with_models(
        lambda models: generate_structured_response(models.get_model(name), make_request("Hi"), Verdict)
    )

    assert (verdict.passed, len(api.calls)) == (True, 3)
    assert '"passed"' in api.calls[1].text


def test_claude_schema_keeps_definitions_and_simple_patterns(api):
    properties = {"id": {"$ref": "#/definitions/Id"}, "definitions": {"type": "string", "pattern": "^(?!x)"}}
    schema = {"type": "object", "properties": properties, "definitions": {"Id": {"type": "string", "pattern": "^a+$"}}}
    send_request(make_request("Hi", output_schema=schema))

    sent_schema = api.calls[0].schema
    assert sent_schema["$defs"] == {"Id": {"type": "string", "pattern": "^a+$"}}
    assert sent_schema["properties"] == {
        "id": {"$ref": "#/$defs/Id"},
        "definitions": {"type": "string", "description": "{pattern: ^(?!x)}"},
    }


@pytest.mark.parametrize(
    "field_schema",
    [
        {"type": ["object", "null"], "additionalProperties": {"type": "string"}},
        {"type": "object", "properties": {"id": {"type": "string"}}, "additionalProperties": {}},
        {"type": "object", "patternProperties": {"^a": {"type": "string"}}, "additionalProperties": False},
        {"allOf": [ID_SCHEMA, ID_SCHEMA]},
        {"$ref": "#"},
        {"$ref": "#/$defs/Tree"},
        True,
    ],
)
def test_schema_that_claude_cannot_enforce_is_given_in_the_prompt(api, field_schema):
    schema = {"type": "object", "properties": {"field": field_schema}}
    if field_schema == {"$ref": "#/$defs/Tree"}:
        schema["$defs"] = {"Tree": {"type": "array", "items": field_schema}}
    send_request(make_request("Hi", output_schema=schema))

    assert (api.request_count, api.calls[0].schema) == (1, None)
    assert '"field"' in api.calls[0].text


@pytest.mark.parametrize("name", [name for name in APIS if not name.startswith("openai")])
def test_long_claude_request_is_streamed_with_the_same_result(api, cloud_environment, monkeypatch, name):
    streamed_messages, build_events = [], streaming.build_events
    monkeypatch.setattr(streaming, "build_events", lambda body: streamed_messages.append(body) or build_events(body))
    api.responder = lambda call: FakeResponse("Done.", tool_calls=[("find", {"id": 7}), ("list", {})], reasoning="Hmm.")
    short, long = (send_request(make_request("Hi", max_tokens=limit), name) for limit in (100, 64_000))

    assert len(streamed_messages) == 1
    assert (long.to_message(), long.usage, long.stop) == (short.to_message(), short.usage, short.stop)


@pytest.mark.parametrize("last_events", [[], [{"type": "error", "error": {"type": "overloaded_error"}}]])
def test_interrupted_stream_is_retried(api, monkeypatch, last_events):
    def build_events(body, build_events=streaming.build_events):
        events = list(build_events(body))
        return [*events[:3], *last_events] if len(api.calls) == 1 else events

    monkeypatch.setattr(streaming, "build_events", build_events)

    assert (send_request(make_request("Hi", max_tokens=64_000)).text, len(api.calls)) == ("ok", 2)


@pytest.mark.parametrize("name", ["claude-haiku-5-5", CHAT_MODEL])
def test_connections_use_tcp_keepalive(api, monkeypatch, name):
    options = []

    def create_socket(address_info, create_socket=keepalive.create_socket):
        connection = create_socket(address_info)
        options.append(bool(connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)))
        return connection

    monkeypatch.setattr(keepalive, "create_socket", create_socket)
    send_request(make_request("Hi"), name)

    assert options == [True]
