"""Parses an SDK response or a message list, from an application or a recording, into a trajectory."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from mlflow_prompteval.config import decode_json
from mlflow_prompteval.core import Message, ModelResponse, Step, ToolCall, ToolResult, Trajectory, Usage, to_text

from .providers.chat import parse_tool_call
from .providers.claude import STOP_REASONS

ROLES = ("system", "developer", "user", "assistant", "tool", "function")
LANGCHAIN_ROLES = {"system": "system", "human": "user", "ai": "assistant", "tool": "tool"}
# The start of a message list as text, which identifies one that is truncated or written as a Python literal.
MESSAGE_LIST_PATTERN = re.compile(r"""\s*\[\s*\{\s*["']role["']:\s*["'](system|user|assistant)["'],\s*["']content""")


class MalformedTranscriptError(ValueError):
    """A value has the form of a response or a message list, but cannot be parsed as one."""


def parse_trajectory(value: object) -> Trajectory:
    """Like `parse_transcript`, but any other value becomes the text of a single response."""
    text = value.model_dump_json() if isinstance(value, BaseModel) else value
    return parse_transcript(value) or Trajectory.from_response(ModelResponse(to_text(text)))


def parse_transcript(value: object) -> Trajectory | None:
    """Parse an Anthropic, OpenAI or LangChain response or message list: SDK objects, dicts or JSON text.

    Return None if `value` is none of these. System messages are omitted, and the cost is unknown.

    >>> parse_transcript([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]).response.text
    'Hello'
    """
    if (messages := _extract_messages(_decode_text(value) if isinstance(value, str) else _dump_model(value))) is None:
        return None
    steps: list[Step] = []
    call_ids: set[str] = set()
    for number, message in enumerate(messages, 1):
        try:
            for step in _parse_message(message):
                if isinstance(step, ToolResult) and step.call_id not in call_ids:
                    raise ValueError(f"is the result of the tool call '{step.call_id}', which no earlier message made")
                if isinstance(step, ModelResponse):
                    call_ids.update(call.id for call in step.tool_calls)
                    if _continues_response(steps, message):
                        step = _join_responses(steps.pop(), step)
                steps.append(step)
        except ValueError as error:
            raise MalformedTranscriptError(f"message {number} {error}") from None
    if not any(isinstance(step, ModelResponse) for step in steps):
        raise MalformedTranscriptError("the message list has no assistant message")
    return Trajectory.from_steps(steps)


def _decode_text(text: str) -> Any:
    try:
        return decode_json(text) if text.lstrip().startswith(("[", "{")) else None
    except ValueError as error:
        if MESSAGE_LIST_PATTERN.match(text):
            raise MalformedTranscriptError(f"the message list is not valid JSON: {error}") from None
        return None


def _dump_model(value: object) -> Any:
    return value.model_dump(serialize_as_any=True, warnings=False) if isinstance(value, BaseModel) else value


def _extract_messages(value: Any) -> list[Any] | None:
    """The `usage` and stop reason of a whole response are copied to its last message."""
    match value:
        case {"choices": [{"message": {"role": "assistant"} as message} as choice, *_]}:
            return [{**message, "usage": value.get("usage"), "stop_reason": choice.get("finish_reason")}]
        case {"output": [*items]} if messages := _extract_messages(items):
            stop_reason = (value.get("incomplete_details") or {}).get("reason")
            return [*messages, {"type": "totals", "usage": value.get("usage"), "stop_reason": stop_reason}]
        case {"messages": [*items]}:
            messages = _extract_messages(items)
            return messages if "assistant" in map(_get_role, messages or ()) else None
        case [*items]:
            messages = list(map(_dump_model, items))
            return messages if any(map(_is_message, messages)) else None
    return [value] if _is_message(value) and _get_role(value) == "assistant" else None


def _is_message(value: Any) -> bool:
    match value:
        case {"type": "function_call", "name": _, "arguments": _} | {"type": "reasoning", "summary": [*_]}:
            return True
        case {"content": _} | {"tool_calls": _}:
            return _get_role(value) in ROLES
    return False


def _get_role(message: Any) -> Any:
    match message:
        case {"role": role}:
            return role
        case {"type": str(message_type), "additional_kwargs": _}:
            return LANGCHAIN_ROLES.get(message_type)
    return None


def _parse_message(message: Any) -> Iterator[Step]:
    match _get_role(message), message:
        case "system" | "developer", _:
            pass
        case "assistant", _:
            yield _parse_assistant_message(message)
        case "user", {"content": content}:
            blocks = _list_blocks(content)
            for block in (block for block in blocks if block.get("type") == "tool_result"):
                yield _parse_tool_result(block.get("tool_use_id"), block.get("content"), bool(block.get("is_error")))
            if parts := [block for block in blocks if block.get("type") != "tool_result"]:
                yield Message("user", _join_text(parts))
        case "tool" | "function", {"content": content}:
            yield _parse_tool_result(message.get("tool_call_id"), content, message.get("status") == "error")
        case None, _:
            yield from _parse_response_item(message)
        case role, _:
            raise ValueError("has no content" if role in ROLES else f"has the unknown role {role!r:.60}")


def _parse_response_item(item: Any) -> Iterator[Step]:
    match item:
        case {"type": "function_call_output"}:
            yield _parse_tool_result(item.get("call_id"), item.get("output"))
        case {"type": "function_call"}:
            yield ModelResponse("", (parse_call(item),))
        case {"type": "reasoning"}:
            yield ModelResponse("", reasoning=_join_text(_list_blocks(item.get("content") or item.get("summary"))))
        case {"type": "totals"}:
            yield _parse_assistant_message(item)
        case {"type": str(), "id": _}:  # the call of a tool that the provider hosts
            pass
        case _:
            raise ValueError(f"should be a mapping with a role, not {to_text(item):.60}")


def _parse_assistant_message(message: Mapping[str, Any]) -> ModelResponse:
    blocks = _list_blocks(message.get("content"))
    calls = message.get("tool_calls") or [block for block in blocks if block.get("type") == "tool_use"]
    if not isinstance(calls, list | tuple):
        raise ValueError(f"has tool_calls that are not a list: {to_text(calls):.60}")
    refusal = message.get("refusal") or "".join(to_text(block.get("refusal")) for block in blocks)
    stop_reasons = STOP_REASONS | {"length": "cut_off", "max_output_tokens": "cut_off", "content_filter": "refusal"}
    thinking = "".join(to_text(block.get("thinking")) for block in blocks)
    return ModelResponse(
        _join_text(blocks) or to_text(refusal),
        tuple(map(parse_call, filter(None, [*calls, message.get("function_call")]))),
        "refusal" if refusal else stop_reasons.get(to_text(message.get("stop_reason")), "end"),  # type: ignore[arg-type]
        _parse_usage(message.get("usage") or message.get("usage_metadata")),
        reasoning=thinking or to_text(message.get("reasoning_content")),
    )


def parse_call(call: Any) -> ToolCall:
    match call := _dump_model(call):
        case {"function": Mapping() as function}:
            return parse_call({**function, "id": call.get("id")})
        case {"name": str(name)} if name:
            call_id = to_text(call.get("call_id") or call.get("id"))
            arguments = call.get("arguments") or call.get("input") or call.get("args") or {}
            if isinstance(arguments, Mapping):
                return ToolCall(name, arguments, call_id)
            return parse_tool_call({"name": name, "arguments": to_text(arguments)}, call_id)
    raise ValueError(f"has a tool call without a name: {to_text(call):.60}")


def _parse_tool_result(call_id: object, content: Any, is_error: bool = False) -> ToolResult:
    match content:
        case [{"type": "text" | "input_text"}, *_]:
            content = _join_text(_list_blocks(content))
    return ToolResult(to_text(call_id), to_text(content), is_error)


def _parse_usage(usage: Any) -> Usage:
    def get_count(mapping: Any, *names: str) -> int:
        counts = map(mapping.get, names) if isinstance(mapping, Mapping) else ()
        return next((count for count in counts if isinstance(count, int)), 0)

    if not isinstance(usage, Mapping):
        return Usage()
    # OpenAI includes the cached tokens in the input count, and Anthropic does not.
    cached_tokens = get_count(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"), "cached_tokens")
    return Usage(
        get_count(usage, "input_tokens", "prompt_tokens") - cached_tokens,
        get_count(usage, "output_tokens", "completion_tokens"),
        cached_tokens or get_count(usage, "cache_read_input_tokens"),
        get_count(usage, "cache_creation_input_tokens"),
    )


def _list_blocks(content: Any) -> list[Mapping[str, Any]]:
    items = content if isinstance(content, list | tuple) else [] if content is None else [content]
    blocks = [{"type": "text", "text": item} if isinstance(item, str) else _dump_model(item) for item in items]
    if not all(isinstance(block, Mapping) and "type" in block for block in blocks):
        raise ValueError(f"has content that is neither text nor a list of typed blocks: {to_text(content):.60}")
    return blocks


def _join_text(blocks: Sequence[Mapping[str, Any]]) -> str:
    return "".join(to_text(block.get("text")) for block in blocks)


def _continues_response(steps: Sequence[Step], message: Mapping[str, Any]) -> bool:
    """The Responses API splits one response into items, while an Anthropic message has its own `stop_reason`."""
    is_item = message.get("type") == "totals" or (
        message.get("type") in ("message", "function_call", "reasoning") and "stop_reason" not in message
    )
    return is_item and bool(steps) and isinstance(steps[-1], ModelResponse)


def _join_responses(first: Any, second: ModelResponse) -> ModelResponse:
    return replace(
        second,
        text=first.text + second.text,
        tool_calls=first.tool_calls + second.tool_calls,
        stop=first.stop if second.stop == "end" else second.stop,
        reasoning=first.reasoning + second.reasoning,
    )
