"""Claude, through the Messages API."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

from mlflow_prompteval.core import Message, ModelResponse, Request, Settings, ToolCall, Usage, UsageError

from ..prefixes import Prefix
from ..schemas import move_schema_to_prompt
from .base import Headers, RetryableError
from .blocks import Block, build_blocks, build_text_block, omit_empty_fields, omit_none_fields
from .claude_schemas import convert_output_schema
from .claude_stream import accumulate_events
from .hosted import Fallback, Fallbacks, HostedProvider

STOP_REASONS: dict[str, Literal["cut_off", "refusal"]] = {
    "max_tokens": "cut_off",
    "model_context_window_exceeded": "cut_off",
    "pause_turn": "cut_off",
    "refusal": "refusal",
}
STRUCTURED_OUTPUT_UNSUPPORTED_PATTERN = re.compile(
    r"not support (output.?(config.)?format|structured output)"
    r"|(output_config(.format)?|structured outputs?):? (extra inputs|is not supported|are not supported)",
    re.IGNORECASE,
)
MODEL_VERSION_PATTERN = re.compile(r"claude-(?:([a-z]+)-)?(\d)(?:[-.](\d)(?!\d))?")
SAMPLING_FIELDS = frozenset({"temperature", "top_p", "top_k"})
SAMPLING_API_VERSION = "2023-06-01"  # the SDK's default version has none of SAMPLING_FIELDS
FIRST_VERSION_WITHOUT_SAMPLING = (4, 7)
FIRST_VERSION_WITHOUT_FORCED_TOOLS = {"opus": (5, 5), "sonnet": (5, 5), "fable": (5, 1)}
FOREIGN_REASONING_TYPES = (None, "reasoning", "message", "phase")  # the blocks of OpenAI's APIs


class MessagesProvider(HostedProvider):
    """The Messages API, on any platform."""

    sdk_name = "anthropic"
    client_class_name = "AsyncAnthropic"
    path = "/v1/messages"
    supports_cache_breakpoints = True
    non_sdk_fields = SAMPLING_FIELDS | {"anthropic_version"}

    def create_client(self, **options: Any) -> Any:
        return getattr(self.sdk, self.client_class_name)(open_telemetry={"traces": False}, **options)

    def find_unsupported_settings(self, settings: Settings) -> Iterator[tuple[str, str]]:
        family, version = parse_model_version(self.model)
        if settings.seed is not None:
            yield "seed", "the Messages API has no seed"
        if version >= FIRST_VERSION_WITHOUT_SAMPLING:
            for name in sorted(SAMPLING_FIELDS & {*settings.to_dict(), *(settings.extra_body or ())}):
                yield name, "Claude models from 4.7 on have no sampling parameters"
        if (settings.temperature or 0) > 1:
            yield "temperature", f"the Messages API's maximum is 1, not {settings.temperature}"
        if settings.effort and (family, version) == ("haiku", (4, 5)):
            yield "effort", "this model has no effort levels"
        is_forced = settings.tool_choice and settings.tool_choice["type"] in ("any", "tool")
        if is_forced and (first_version := FIRST_VERSION_WITHOUT_FORCED_TOOLS.get(family)) and version >= first_version:
            yield "tool_choice", "this model accepts only `auto` and `none`"

    def list_fallbacks(self, request: Request, error_message: str) -> Iterator[Fallback]:
        if request.settings.output_schema:
            if STRUCTURED_OUTPUT_UNSUPPORTED_PATTERN.search(error_message):
                yield "json_prefill"
            elif re.search(r"(?i)(?<!input_)schema|grammar", error_message):
                yield "schema_in_prompt"

    def build_headers(self, body: dict[str, Any]) -> dict[str, str]:
        needs_version = body.keys() & SAMPLING_FIELDS and "anthropic_version" not in body
        return {"anthropic-version": SAMPLING_API_VERSION} if needs_version else {}

    async def post_body(self, request: Request, body: dict[str, Any]) -> tuple[ModelResponse, Headers]:
        """A long request is streamed, so that the timeout applies between events and the connection is never idle."""
        if not self.is_long_request(request):
            return await super().post_body(request, body)
        with self.translate_errors():
            stream = await self.client.post(
                self.path,
                body=body | {"stream": True},
                cast_to=object,
                options={"headers": self.build_headers(body)},
                stream=True,
                stream_cls=self.sdk.AsyncStream[object],
            )
        try:
            with self.translate_errors():
                async with stream:
                    payload = await accumulate_events(stream)
            if not payload:
                raise RetryableError("failed", f"The stream from {self.endpoint} ended before the response did.")
        except RetryableError as error:
            error.billed_usage = Usage()
            raise
        return self.parse_response(payload), stream.response.headers

    def build_standard_fields(self, request: Request, prefix: Prefix | None, fallbacks: Fallbacks) -> dict[str, Any]:
        schema = request.settings.output_schema
        schema = convert_output_schema(schema) if schema and not fallbacks else None
        if not schema:
            request = move_schema_to_prompt(request)
        if "json_prefill" in fallbacks:
            request = _add_json_prefill(request)
        settings = request.settings
        tools = [dict(tool) for tool in settings.tools or ()]
        system = [build_text_block(request.system)] if request.system else []
        contents = [build_blocks(message) for message in request.messages]
        if request.prefill and "text" in (last_block := contents[-1][-1]):
            last_block["text"] = last_block["text"].rstrip()  # the API rejects the trailing newline that YAML adds
        if prefix:
            _add_cache_breakpoint(prefix, tools, [system, *contents])
        messages = zip(request.messages, map(_normalize_blocks, contents), strict=True)
        return omit_empty_fields(
            model=self.model,
            max_tokens=self.get_max_tokens(request),
            system=_simplify_content(system),
            messages=[{"role": message.role, "content": _simplify_content(content)} for message, content in messages],
            stop_sequences=[sequence for sequence in settings.stop_sequences or () if sequence.strip()],
            thinking=settings.thinking,
            tools=tools,
            output_config=omit_empty_fields(
                effort=settings.effort, format=schema and {"type": "json_schema", "schema": schema}
            ),
        ) | omit_none_fields(temperature=settings.temperature, top_p=settings.top_p, tool_choice=settings.tool_choice)

    def parse_response(self, payload: Any) -> ModelResponse:
        usage_fields = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        usage = Usage(*((payload.get("usage") or {}).get(name) or 0 for name in usage_fields))
        if payload.get("stop_reason") == "schema_enforcement_failed":
            message = "The API could not enforce output_schema on the response."
            raise RetryableError("failed", message, billed_usage=usage)
        blocks = payload["content"]
        tool_blocks = (block for block in blocks if block["type"] == "tool_use")
        thinking_blocks = tuple(block for block in blocks if block["type"] in ("thinking", "redacted_thinking"))
        return ModelResponse(
            "".join(block["text"] for block in blocks if block["type"] == "text"),
            tuple(ToolCall(block["name"], block["input"], block.get("id", "")) for block in tool_blocks),
            STOP_REASONS.get(payload.get("stop_reason"), "end"),
            usage,
            reasoning="\n\n".join(block["thinking"] for block in thinking_blocks if block.get("thinking")),
            reasoning_blocks=thinking_blocks,
        )


class AnthropicProvider(MessagesProvider):
    """Anthropic's own API, which also supports batches."""

    price_provider_id = "anthropic"
    credentials_hint = "ANTHROPIC_API_KEY"

    def __init__(self, model: str) -> None:
        super().__init__(model, os.environ.get("ANTHROPIC_BASE_URL"), "https://api.anthropic.com")

    async def connect(self) -> None:
        await super().connect()
        if not (self.client.api_key or self.client.auth_token or self.client.credentials):
            raise UsageError(f"{self.model} needs an API key. Set ANTHROPIC_API_KEY, or choose another model.")


def parse_model_version(model: str) -> tuple[str, tuple[int, int]]:
    """Return the family and version, as in `("haiku", (4, 5))`. A name without a version has version 0.0."""
    if not (match := MODEL_VERSION_PATTERN.search(model)):
        return "", (0, 0)
    return match[1] or "", (int(match[2]), int(match[3] or 0))


def _normalize_blocks(blocks: list[Block]) -> list[Block]:
    """Remove other APIs' reasoning, and fill in an empty error result, both of which the API rejects."""
    return [
        block | {"content": "Error"} if block.get("is_error") and not block.get("content") else block
        for block in blocks
        if block.get("type") not in FOREIGN_REASONING_TYPES
    ]


def _add_json_prefill(request: Request) -> Request:
    """For models without structured outputs. JSON strings contain no raw newline, so the stop sequence is safe."""
    settings = replace(request.settings, stop_sequences=["\n```"])
    return replace(request, messages=(*request.messages, Message("assistant", "```json")), settings=settings)


def _add_cache_breakpoint(prefix: Prefix, tools: list[Block], contents: list[list[Block]]) -> None:
    """Put the cache breakpoint at the end of the prefix, splitting a text block if it ends inside one."""
    positions = [(content, index) for content in contents for index in range(len(content))]
    if offset := prefix.character_count:
        content, index = positions[prefix.part_count]
        text = content[index]["text"]
        content[index : index + 1] = build_text_block(text[:offset]), build_text_block(text[offset:])
    elif prefix.part_count:
        content, index = positions[prefix.part_count - 1]
    elif tools:
        content, index = tools, -1
    else:
        return
    if content[index].get("type") not in ("thinking", "redacted_thinking"):  # which must be passed back unchanged
        content[index]["cache_control"] = {"type": "ephemeral"}


def _simplify_content(content: list[Block]) -> str | list[Block]:
    return content[0]["text"] if len(content) == 1 and content[0].keys() == {"type", "text"} else content
