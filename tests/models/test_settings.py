"""Sampling settings, `tool_choice` and `extra_body`: from a prompt file to the wire, and through the registry."""

from pathlib import Path

import anthropic
import openai
import pytest

from mlflow_prompteval.config.prompts import parse_prompt_mapping
from mlflow_prompteval.core import Settings, UsageError
from mlflow_prompteval.models import ModelPool, build_sdk_arguments
from mlflow_prompteval.tracking.registry import PromptRegistry
from tests.models.helpers import HAIKU, gather_responses, make_request, run_with_models, send_request
from tests.support.cli import run_cli
from tests.support.evals import write_cases
from tests.support.fake_api import FakeApiError

pytestmark = pytest.mark.usefixtures("cloud_environment")
TOOLS = [{"name": "find", "input_schema": {"type": "object"}}]
OLDER_CLAUDE, LOCAL_MODEL = "claude-haiku-4-5", "local:some/model"
SAMPLING_MODELS = [
    OLDER_CLAUDE,
    "vertex:claude-haiku-4-5@20251001",
    "bedrock:us.anthropic.claude-haiku-4-5-20251001-v1:0",
    "bedrock:anthropic.claude-haiku-4-5",
    "openai:gpt-4.1",
    "openai-chat:llama3",
]


def parse_prompt(**settings):
    return parse_prompt_mapping({"messages": [{"role": "user", "content": "{{ text }}"}], **settings}, "prompt.yaml")


@pytest.mark.parametrize("name", SAMPLING_MODELS)
def test_settings_are_sent_even_when_zero(api, name):
    send_request(make_request("Hi", temperature=0, top_p=0.5, extra_body={"top_k": 3}), name)

    assert api.calls[0].body.items() >= {"temperature": 0, "top_p": 0.5, "top_k": 3}.items()


def test_each_setting_changes_the_cache_key_and_the_digest(api):
    variants = [{}, {"temperature": 0}, {"top_p": 0}, {"seed": 0}, {"extra_body": {"min_p": 0}}]
    for settings in variants:
        send_request(make_request("Hi", **settings), "openai-chat:llama3")

    assert len(api.calls) == len({parse_prompt(**settings).digest for settings in variants}) == len(variants)
    assert api.calls[3].body["seed"] == 0


def test_batch_sends_sampling_settings(api):
    async def run_batch(models):
        request = make_request("Hi", temperature=0)
        await models.fill_cache_by_batch(lambda: gather_responses(models.get_model(OLDER_CLAUDE), [request]), print)

    run_with_models(run_batch)

    assert [(call.api, call.body["temperature"]) for call in api.calls] == [("batch", 0)]


@pytest.mark.parametrize(
    ("name", "choice", "expected"),
    [
        (OLDER_CLAUDE, "required", {"tool_choice": {"type": "any"}}),
        (OLDER_CLAUDE, "find", {"tool_choice": {"type": "tool", "name": "find"}}),
        ("openai:gpt-5", "find", {"tool_choice": {"type": "function", "name": "find"}}),
        ("openai:gpt-5", "none", {"tool_choice": "none"}),
        ("openai-chat:gpt-5", "find", {"tool_choice": {"type": "function", "function": {"name": "find"}}}),
        (
            "openai-chat:gpt-5",
            {"type": "any", "disable_parallel_tool_use": True},
            {"tool_choice": "required", "parallel_tool_calls": False},
        ),
    ],
)
def test_tool_choice_is_translated(api, name, choice, expected):
    send_request(make_request("Hi", **parse_prompt(tools=TOOLS, tool_choice=choice).settings.to_dict()), name)

    assert api.calls[0].body.items() >= expected.items()


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        (HAIKU, {"temperature": 0}, "`temperature`"),
        ("bedrock:us.anthropic.claude-opus-4-8", {"extra_body": {"top_k": 1}}, "`top_k`"),
        (OLDER_CLAUDE, {"temperature": 1.5}, "maximum is 1"),
        (OLDER_CLAUDE, {"seed": 0}, "`seed`"),
        ("claude-opus-5-6", {"tools": TOOLS, "tool_choice": {"type": "any"}}, "`tool_choice`"),
        ("openai:gpt-5", {"seed": 1}, "`seed`"),
        ("openai-chat:gpt-5", {"thinking": {"type": "adaptive"}}, "`thinking`"),
        ("openai-chat:gpt-5", {"extra_body": {"n": 5}}, "--repeats"),
        ("openai:gpt-5", {"effort": "low", "extra_body": {"reasoning": {"effort": "high"}}}, "reasoning.effort"),
        (LOCAL_MODEL, {"temperature": 1, "seed": 1}, "`seed`"),
        (LOCAL_MODEL, {"extra_body": {"enable_shell": True}}, "enable_shell"),
    ],
)
def test_unsupported_setting_is_an_error_before_any_call(api, name, settings, message):
    with pytest.raises(UsageError, match=message):
        send_request(make_request("Hi", **settings), name)
    assert api.request_count == 0


def test_unsupported_setting_stops_the_run_before_other_models_are_called(api, store, write_file):
    write_cases(2)
    write_file("prompt.yaml", {"messages": [{"role": "user", "content": "{{ question }}"}], "temperature": 0})
    write_file("eval.yaml", {"name": "quiz", "prompt": "prompt.yaml", "dataset": "cases.csv"})
    result = run_cli("run", "--model", OLDER_CLAUDE, "--model", HAIKU)

    assert (result.exit_code, api.request_count) == (2, 0)
    assert "temperature" in result.stderr


def test_setting_that_the_server_rejects_stops_the_job(api):
    api.responder = lambda call: FakeApiError(400, "Unsupported parameter: 'temperature'.")

    with pytest.raises(UsageError, match="rejected the prompt's `temperature`"):
        send_request(make_request("Hi", temperature=0), "openai:gpt-5")


def test_budget_refuses_a_field_that_changes_the_price():
    with pytest.raises(UsageError, match="service_tier changes the price"):
        ModelPool(Path(), budget_usd=1).check_settings("openai:gpt-5", Settings(extra_body={"service_tier": "fast"}))


@pytest.mark.parametrize(
    ("settings", "is_deterministic"),
    [({}, True), ({"temperature": 0, "top_p": 0.5}, True), ({"temperature": 0.1}, False), ({"top_p": 0.5}, False)],
)
def test_local_model_is_deterministic_only_while_greedy(settings, is_deterministic):
    assert ModelPool(Path()).is_deterministic(LOCAL_MODEL, Settings(**settings)) == is_deterministic


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"temperature": -1}, "temperature"),
        ({"top_p": float("nan")}, "top_p"),
        ({"seed": True}, "seed"),
        ({"tool_choice": "auto"}, "needs 'tools'"),
        ({"tools": TOOLS, "tool_choice": "fnd"}, "Did you mean 'find'"),
    ],
)
def test_invalid_setting_in_a_prompt_file_is_named(settings, message):
    with pytest.raises(UsageError, match=message):
        parse_prompt(**settings)


def test_registry_keeps_every_setting(store):
    registry = PromptRegistry(store)
    prompt = parse_prompt(temperature=0, top_p=1, seed=7, tools=TOOLS, tool_choice="any", extra_body={"top_k": 3})
    versions = [registry.register_prompt("quiz", prompt, OLDER_CLAUDE, "0") for _ in range(2)]
    store.create_prompt_version("quiz", "{{ text }}", model_config={"temperature": 0.5, "presence_penalty": 1})

    assert (versions, registry.load_prompt("prompts:/quiz/1").digest) == ([1, 1], prompt.digest)
    assert registry.load_prompt("prompts:/quiz/2").settings == Settings(
        temperature=0.5, extra_body={"presence_penalty": 1}
    )


@pytest.mark.parametrize(
    ("name", "get_resource"),
    [
        (OLDER_CLAUDE, lambda: anthropic.Anthropic().messages),
        ("bedrock:us.anthropic.claude-haiku-4-5-20251001-v1:0", lambda: anthropic.AnthropicBedrock().messages),
        ("openai:gpt-4.1", lambda: openai.OpenAI().responses),
        ("openai-chat:gpt-4.1", lambda: openai.OpenAI().chat.completions),
    ],
)
def test_sdk_arguments_send_the_same_body_as_the_eval(api, monkeypatch, name, get_resource):
    settings = {"temperature": 0, "tools": TOOLS, "tool_choice": {"type": "auto"}, "extra_body": {"top_k": 3}}
    request = make_request("Hi", "Be brief.", **settings)
    with monkeypatch.context() as patch:
        for variable in (*api.environment, "ANTHROPIC_VERTEX_PROJECT_ID"):
            patch.delenv(variable)
        arguments = build_sdk_arguments(name, request)
    get_resource().create(**arguments)
    send_request(request, name)

    assert api.calls[0].body == api.calls[1].body
