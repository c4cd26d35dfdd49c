"""The three hosted protocols against a real server and a real model, which decodes greedily."""

from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from typing import Literal

import pytest
from pydantic import BaseModel

from mlflow_prompteval import Case, calibrate, evaluate
from mlflow_prompteval.core import Message, ModelResponse, Request, Settings, ToolCall
from mlflow_prompteval.models import generate_structured_response
from mlflow_prompteval.redaction import redact_names
from tests.models.helpers import make_request, run_with_models, send_request
from tests.support.llama_server import build_model, run_llama_server

MODELS = ["claude-smol", "openai:smol", "openai-chat:smol"]
pytestmark = [pytest.mark.heavy, pytest.mark.parametrize("name", MODELS)]
CITY_SCHEMA = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
WEATHER_TOOL = {"name": "get_weather", "description": "Get the weather in a city.", "input_schema": CITY_SCHEMA}
CAPITAL_GRAMMAR = r'''root ::= "{\"city\": \"" ("Paris" | "Rome") "\"}"'''
VERDICT_GRAMMAR = r'''root ::= "{\"reason\": \"" [A-Za-z .]{1,24} "\", \"passed\": " ("true" | "false") "}"'''
NAMES_GRAMMAR = r'''root ::= "{\"names\": [\"" [A-Za-z ]{1,24} "\"], \"addresses\": []}"'''


class Capital(BaseModel):
    city: Literal["Paris", "Rome"]


@pytest.fixture(scope="session")
def get_server_url(tmp_path_factory):
    """Returns the URL of the server with a given grammar, starting it on first use."""
    build_model(model_path := tmp_path_factory.mktemp("llama") / "model.gguf")
    with ExitStack() as stack:
        stack.callback(model_path.unlink)
        yield cache(lambda grammar: stack.enter_context(run_llama_server(model_path, grammar)))


@pytest.fixture(autouse=True)
def use_grammar(get_server_url, monkeypatch, name):
    """The server ignores an output schema except on Chat Completions, and a model this small needs a constraint.

    So the other protocols get a server whose grammar fixes the JSON's shape, and the model fills in the values.
    """

    def use_grammar(grammar):
        url = get_server_url(None if name == "openai-chat:smol" else grammar)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")

    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused-key")
    use_grammar(None)
    return use_grammar


def test_few_shot_conversation_gets_a_text_response(name):
    turns = [("user", "Capital of Italy?"), ("assistant", "Rome"), ("user", "Capital of France?")]
    request = Request(tuple(Message(*turn) for turn in turns), "Answer in one word.", Settings(max_tokens=16))
    response = send_request(request, name)

    assert ("Paris" in response.text, response.stop) == (True, "end")
    assert response.usage.output_tokens > 0
    # On the Messages API, this limit selects streaming.
    assert send_request(replace(request, settings=Settings(max_tokens=30_000)), name).text == response.text


def test_sampling_settings_are_accepted(name):
    def generate_text(**settings):
        return send_request(make_request("Tell me a story.", max_tokens=6, **settings), name).text

    assert generate_text(temperature=1, extra_body={"top_k": 1}) == generate_text() != ""


def test_tool_call_is_parsed_and_its_result_is_accepted(name):
    def build_exchange(response, result_text, question):
        result = {"type": "tool_result", "tool_use_id": response.tool_calls[0].id, "content": result_text}
        return response.to_message(), Message("user", (result,)), Message("user", question)

    def build_example(call_id, question):
        return build_exchange(ModelResponse("", (ToolCall("get_weather", {"city": "Rome"}, call_id),)), "Dry", question)

    messages = Message("user", "Weather in Rome?"), *build_example("a", "Weather in Rome?")
    messages += build_example("b", "Weather in Paris?")
    settings = Settings(max_tokens=40, tools=[WEATHER_TOOL])
    response = send_request(Request(messages, settings=replace(settings, tool_choice={"type": "any"})), name)

    assert response.tool_calls == (ToolCall("get_weather", {"city": "Paris"}),), response.text

    messages = Message("user", "Weather in Paris?"), *build_exchange(response, "17 degrees", "How many degrees is it?")
    assert "17" in send_request(Request(messages, settings=Settings(max_tokens=24)), name).text


def test_structured_response_is_valid(name, use_grammar):
    use_grammar(CAPITAL_GRAMMAR)
    request = make_request("What is the capital of France?", max_tokens=32)
    capital = run_with_models(lambda models: generate_structured_response(models.get_model(name), request, Capital))

    assert capital.city == "Paris"


def test_judge_grades_a_case_and_is_calibrated(name, store, use_grammar):
    use_grammar(VERDICT_GRAMMAR)
    judge = {"type": "judge", "criteria": "The reply is polite.", "model": name}
    cases = [{"question": "Hi", "reply": "Hello, thank you!", "polite": "yes"}]
    result = evaluate("{{ question }}", cases, model="recorded:reply", graders=[judge], name="judged")
    calibration = calibrate(name="judged", grader=judge, dataset=cases, outputs="reply", labels="polite")

    assert not result.outcomes[0].grader_errors
    assert calibration.metrics["agreement"] == result.accuracy


def test_name_is_redacted(name, use_grammar):
    use_grammar(NAMES_GRAMMAR)
    case = Case({"ticket": "My name is Maria Lopez."})
    redacted = run_with_models(lambda models: redact_names(case, models.get_model(name)))

    assert "Lopez" not in redacted.inputs["ticket"]
