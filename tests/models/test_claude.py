import socket

import pytest
lazy import mlflow

from mlflow_prompteval.core import ModelCallError, ServiceError, Usage, UsageError
from mlflow_prompteval.models import retries
from tests.models.helpers import (
    HAIKU,
    gather_responses,
    make_request,
    make_requests,
    run_with_models,
    send_request,
    send_requests,
)
from tests.support.fake_api import FakeApiError, FakeResponse

INSTRUCTIONS = "Follow this rule with care.\n" * 300


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(retries, "INITIAL_BACKOFF_SECONDS", 0.001)


def test_default_max_tokens_allows_for_thinking(api):
    api.thinking_tokens = 5000
    response = send_request(make_request("Hi"))

    assert (response.text, response.stop, response.usage) == ("ok", "end", Usage(1, 5001))
    assert send_request(make_request("Hi", max_tokens=10)).stop == "cut_off"
    thinking_request = make_request("Hi", thinking={"type": "enabled", "budget_tokens": 20_000})
    assert send_request(thinking_request, "claude-haiku-4-5").text == "ok"


def test_prefill_is_continued_by_models_that_support_it(api):
    prefilled = make_request("Hi", prefill="Answer:\n")

    assert send_request(prefilled, "claude-haiku-4-5").text == "ok"
    assert api.calls[0].prefill == "Answer:"
    with pytest.raises(ModelCallError, match="does not support assistant message prefill"):
        send_request(prefilled)


def test_newline_works_as_a_stop_sequence(api):
    api.responder = lambda call: "billing\nbecause END of it"

    assert send_request(make_request("Hi", stop_sequences=["\n", "END"])).text == "billing"


def test_invalid_request_fails_only_its_own_case(api):
    api.responder = lambda call: FakeApiError(400, "prompt is too long") if call.text == "case 1" else "ok"
    first, second, third = send_requests(make_requests(3))

    assert (first.text, str(second), third.text) == ("ok", "HTTP 400: prompt is too long", "ok")
    assert len(api.calls) == 3


def test_unencodable_text_is_a_case_error(api):
    with pytest.raises(ModelCallError, match="not valid text"):
        send_request(make_request("half a pair: \ud83d"))


@pytest.mark.parametrize(
    "failure",
    [
        FakeApiError(500),
        FakeApiError(529),
        FakeApiError(429, headers={"retry-after-ms": "1"}),
        FakeResponse("{", "schema_enforcement_failed"),
    ],
)
def test_transient_failure_is_retried(api, failure):
    api.responder = lambda call: failure if len(api.calls) < 3 else "ok"

    assert send_request(make_request("Hi")).text == "ok"


def test_sdk_does_not_add_its_own_retries(api):
    api.responder = lambda call: FakeApiError(500, "Oops")

    with pytest.raises(ModelCallError, match=r"HTTP 500: Oops \(tried 4 times\)"):
        send_request(make_request("Hi"))
    assert len(api.calls) == 4


@pytest.mark.parametrize(
    "error",
    [
        FakeApiError(429, "Limit reached", "enforced_spend_limit_reached"),
        FakeApiError(400, "Your credit balance is too low"),
        FakeApiError(400, "You have reached your specified workspace API usage limits"),
        FakeApiError(402),
    ],
)
def test_spend_limit_stops_the_job_immediately(api, error):
    api.responder = lambda call: error

    with pytest.raises(UsageError, match="spend limit"):
        send_requests(make_requests(200))
    assert len(api.calls) <= 8


def test_unknown_model_stops_the_job(api):
    with pytest.raises(UsageError, match="has no model 'claude-hiaku'"):
        send_requests(make_requests(200), "claude-hiaku")
    assert len(api.validation_errors) <= 8


def test_missing_api_key_error_names_the_variable(api, monkeypatch, tmp_path):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("HOME", str(tmp_path))  # where the SDK would find a profile
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)

    with pytest.raises(UsageError, match="Set ANTHROPIC_API_KEY"):
        send_request(make_request("Hi"))


def test_rejected_api_key_is_redacted(api, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-mistyped")

    with pytest.raises(UsageError, match="Check ANTHROPIC_API_KEY") as exception_info:
        send_request(make_request("Hi"))
    assert "mistyped" not in str(exception_info.value)


def test_unreachable_api_stops_the_job_and_redacts_the_password(api, monkeypatch):
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))  # reserves the port without listening on it
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://me:hunter2@127.0.0.1:{reserved_socket.getsockname()[1]}")
        with pytest.raises(ServiceError, match="Cannot reach") as exception_info:
            send_requests(make_requests(100))
    assert "hunter2" not in str(exception_info.value)


def test_base_url_without_a_scheme_is_rejected(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "localhost:8080")

    with pytest.raises(UsageError, match="must be an http"):
        send_request(make_request("Hi"))


@pytest.mark.parametrize(
    "build_request",
    [
        lambda index: make_request(f"Ticket {index}", system=INSTRUCTIONS),
        lambda index: make_request(f"{INSTRUCTIONS}Ticket: {index}"),
        lambda index: make_request(f"Ticket {index}", system=f"{INSTRUCTIONS}Customer {index}"),
        lambda index: make_request(f"{INSTRUCTIONS.replace(chr(10), ' ')}{index or ''}"),
        lambda index: make_request(
            f"{index}", tools=[{"name": "look", "description": INSTRUCTIONS, "input_schema": {}}]
        ),
    ],
)
def test_shared_prefix_is_written_once_and_read_by_later_requests(api, build_request):
    requests = [build_request(index) for index in range(12)]
    api.responder = lambda call: f"{call.system}|{call.text}"[-40:]
    api.latency = 0.01

    async def run_job(models):
        models.register_prefixes(HAIKU, requests)
        return await gather_responses(models.get_model(HAIKU), requests)

    first, *rest = responses = run_with_models(run_job)

    assert first.usage.cache_write_tokens > 2000
    assert all(response.usage.cache_read_tokens == first.usage.cache_write_tokens for response in rest)
    expected_texts = [f"{request.system or ''}|{request.messages[0].text}"[-40:] for request in requests]
    assert [response.text for response in responses] == expected_texts
    assert all(response.cached for response in send_requests(requests))  # the cache key ignores the breakpoint


def test_two_versions_of_a_long_prompt_have_separate_prefixes(api):
    versions = [f"{INSTRUCTIONS[:3000]}{edit}\n{INSTRUCTIONS * 2}" for edit in ("Be brief.", "Be kind.")]
    responses = send_requests([make_request(f"{version}Ticket {index}") for index in range(10) for version in versions])

    assert all(response.usage.cache_read_tokens > 4900 for response in responses[4:])


def test_prefix_is_detected_without_being_registered(api):
    responses = send_requests([make_request(f"Output {index}", system=INSTRUCTIONS) for index in range(10)])

    assert sum(response.usage.cache_read_tokens > 0 for response in responses) == 8


def test_requests_without_a_shared_prefix_do_not_write_the_prompt_cache(api):
    responses = send_requests([make_request(f"Document {index}: {INSTRUCTIONS}") for index in range(5)])

    assert not any(response.usage.cache_write_tokens for response in responses)


@pytest.mark.parametrize(("name", "flavor"), [(HAIKU, "anthropic"), ("openai-chat:gpt-5", "openai")])
def test_mlflow_autolog_does_not_trace_model_requests(api, store, name, flavor):
    autolog = getattr(mlflow, flavor).autolog
    autolog()
    try:
        send_request(make_request("Hi"), name)
    finally:
        autolog(disable=True)

    mlflow.flush_trace_async_logging()
    assert store.search_traces(locations=["0"]) == []
