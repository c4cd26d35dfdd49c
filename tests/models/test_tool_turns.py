"""Passing a response back to its model, with the results of its tool calls."""

from dataclasses import replace

import pytest

from mlflow_prompteval.core import Message, ModelCallError, Request
from tests.models.helpers import APIS, HAIKU, make_request, send_request
from tests.support.fake_api import FakeResponse

pytestmark = pytest.mark.usefixtures("cloud_environment")
PROTOCOLS = [HAIKU, "openai:gpt-5", "openai-chat:gpt-5"]


@pytest.fixture(autouse=True)
def parallel_calls(api):
    calls = FakeResponse("Checking.", tool_calls=[("find", {"id": 1}), ("find", {"id": 2})], reasoning="Look up both.")
    api.responder = lambda call: " | ".join(call.tool_results) or calls


def build_next_request(response, call_ids):
    results = tuple(
        {"type": "tool_result", "tool_use_id": call_id, "content": f"result {index}", "is_error": index == 1}
        for index, call_id in enumerate(call_ids)
    )
    return Request((Message("user", "Hi"), response.to_message(), Message("user", results)))


@pytest.mark.parametrize("name", APIS)
def test_parallel_calls_are_passed_back_with_their_reasoning(name):
    for is_cached in (False, True):
        response = send_request(make_request("Hi"), name)
        answer = send_request(build_next_request(response, [call.id for call in response.tool_calls]), name)

        error_prefix = "Error: " if name.startswith("openai") else ""
        assert (answer.text, answer.cached) == (f"result 0 | {error_prefix}result 1", is_cached)


@pytest.mark.parametrize("name", PROTOCOLS)
def test_fake_api_rejects_an_invalid_tool_turn(name):
    response = send_request(make_request("Hi"), name)
    call_ids = [call.id for call in response.tool_calls]
    invalid_requests = {
        "Expected one tool result": build_next_request(response, call_ids[:1]),
        "No tool call found": build_next_request(response, [*call_ids, "unknown"]),
        "must be passed back": build_next_request(replace(response, reasoning_blocks=()), call_ids),
    }

    for message, request in invalid_requests.items():
        with pytest.raises(ModelCallError, match=message):
            send_request(request, name)


@pytest.mark.parametrize(("source", "name"), list(zip(PROTOCOLS, [*PROTOCOLS[1:], HAIKU], strict=True)))
def test_reasoning_of_another_api_is_not_sent(api, source, name):
    response = send_request(make_request("Hi"), source)
    send_request(build_next_request(response, [call.id for call in response.tool_calls]), name)

    assert "Look up both." not in str(api.calls[-1].body)
