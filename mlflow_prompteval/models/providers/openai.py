"""OpenAI's two APIs. Ollama, vLLM and most gateways also implement Chat Completions."""

import os
import re
from collections.abc import Iterator
from typing import Any

from mlflow_prompteval.core import ModelCallError, Request, Settings

from ..prefixes import Prefix
from ..schemas import move_schema_to_prompt
from . import chat, responses
from .blocks import omit_empty_fields, omit_none_fields
from .hosted import Fallback, Fallbacks, HostedProvider

MAX_STOP_SEQUENCES = 4
MODELS_WITHOUT_STOP = ("gpt-6-luna", "gpt-6.3-astra")
OPENAI_MODEL_PATTERN = re.compile(r"(ft:)?(gpt-\d|o\d)")
ALWAYS_REASONING_MODEL_PATTERN = re.compile(r"(ft:)?(o\d|gpt-5(?!\.|-chat))")


class OpenAIProvider(HostedProvider):
    required_modules = ("openai",)
    required_packages = '"openai[aiohttp]"'
    sdk_name = price_provider_id = "openai"
    credentials_hint = "OPENAI_API_KEY"

    def __init__(self, model: str) -> None:
        super().__init__(model, os.environ.get("OPENAI_BASE_URL"), "https://api.openai.com/v1")

    def create_client(self, **options: Any) -> Any:
        # The SDK requires an API key, which a self-hosted server seldom has.
        api_key = os.environ.get("OPENAI_API_KEY") or (options["base_url"] and "no-key-set")
        return self.sdk.AsyncOpenAI(api_key=api_key, **options)

    def find_unsupported_settings(self, settings: Settings) -> Iterator[tuple[str, str]]:
        if settings.thinking and settings.thinking.get("type") != "disabled":
            yield "thinking", "OpenAI's APIs control reasoning with `effort`"
        # Behind another base URL, the model's name does not determine what the server accepts.
        if self.endpoint.startswith("https://api.openai.com/") and ALWAYS_REASONING_MODEL_PATTERN.match(self.model):
            for name in ("temperature", "top_p"):
                if getattr(settings, name) not in (None, 1):
                    yield name, "this reasoning model accepts only the default"

    def list_fallbacks(self, request: Request, error_message: str) -> Iterator[Fallback]:
        if request.settings.output_schema:  # servers without structured outputs have no common error message
            yield "schema_in_prompt"

    def _prepare_request(self, request: Request, fallbacks: Fallbacks) -> Request:
        if request.prefill:
            raise ModelCallError("OpenAI's APIs cannot continue a prefill. End the prompt with a user message.")
        return move_schema_to_prompt(request) if "schema_in_prompt" in fallbacks else request


class ChatCompletionsProvider(OpenAIProvider):
    path = "/chat/completions"
    initial_concurrency = 4  # a local server may take minutes per request
    parse_response = staticmethod(chat.parse_chat_response)

    def build_standard_fields(self, request: Request, prefix: Prefix | None, fallbacks: Fallbacks) -> dict[str, Any]:
        request = self._prepare_request(request, fallbacks)
        settings, schema = request.settings, request.settings.output_schema
        # OpenAI's models require the newer parameter, which other servers may ignore.
        is_openai_model = bool(OPENAI_MODEL_PATTERN.match(self.model))
        uses_newer_limit = is_openai_model != ("other_limit_parameter" in fallbacks)
        # `CachedModel` applies all stop sequences to the response, so omitting some only costs tokens.
        stop = (settings.stop_sequences or [])[: MAX_STOP_SEQUENCES if is_openai_model else None]
        return omit_empty_fields(
            model=self.model,
            messages=chat.build_chat_messages(request),
            stop=None if "no_stop" in fallbacks or self.model.startswith(MODELS_WITHOUT_STOP) else stop,
            reasoning_effort=settings.effort,
            tools=chat.build_chat_tools(request),
            response_format=schema and {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}},
            # There is no default limit, since vLLM rejects one above its context size.
            **{"max_completion_tokens" if uses_newer_limit else "max_tokens": settings.max_tokens},
        ) | omit_none_fields(
            temperature=settings.temperature,
            top_p=settings.top_p,
            seed=settings.seed,
            **_convert_tool_choice(settings, is_nested=True),
        )

    def list_fallbacks(self, request: Request, error_message: str) -> Iterator[Fallback]:
        if request.settings.stop_sequences and re.search(r"(?i)\bstop", error_message):
            yield "no_stop"
        # Only a rejection of the parameter itself: a server that rejects its value may ignore the other parameter.
        is_unsupported = re.search(
            r"(?i)unsupported|not supported|not support|unknown|unrecognized|extra", error_message
        )
        if request.settings.max_tokens and is_unsupported and re.search(r"max_(completion_)?tokens", error_message):
            yield "other_limit_parameter"
        yield from super().list_fallbacks(request, error_message)


class ResponsesProvider(OpenAIProvider):
    path = "/responses"
    parse_response = staticmethod(responses.parse_response)

    def find_unsupported_settings(self, settings: Settings) -> Iterator[tuple[str, str]]:
        yield from super().find_unsupported_settings(settings)
        if settings.seed is not None:
            yield "seed", "the Responses API has no seed, but `openai-chat:` has"

    def build_standard_fields(self, request: Request, prefix: Prefix | None, fallbacks: Fallbacks) -> dict[str, Any]:
        request = self._prepare_request(request, fallbacks)
        settings, schema, tools = request.settings, request.settings.output_schema, request.settings.tools or ()
        return omit_empty_fields(
            model=self.model,
            instructions=request.system,
            input=[*responses.build_input_items(message) for message in request.messages],
            max_output_tokens=self.get_max_tokens(request),
            reasoning=omit_empty_fields(effort=settings.effort),
            tools=[{"type": "function", "strict": False, **chat.build_function_definition(tool)} for tool in tools],
            text=schema and {"format": {"type": "json_schema", "name": "reply", "schema": schema, "strict": False}},
        ) | omit_none_fields(
            store=(settings.extra_body or {}).get("store", False),
            temperature=settings.temperature,
            top_p=settings.top_p,
            **_convert_tool_choice(settings, is_nested=False),
        )


def _convert_tool_choice(settings: Settings, is_nested: bool) -> dict[str, Any]:
    """Chat Completions nests a tool's name under `function`, and the Responses API does not."""
    if not (choice := settings.tool_choice):
        return {}
    tool_choice: object = "required" if choice["type"] == "any" else choice["type"]
    if choice["type"] == "tool":
        function = {"name": choice["name"]}
        tool_choice = {"type": "function", **({"function": function} if is_nested else function)}
    is_serial = choice.get("disable_parallel_tool_use")
    return {"tool_choice": tool_choice, "parallel_tool_calls": None if is_serial is None else not is_serial}
