"""Normalizes the request in a span, from any provider's format to the Messages API format."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mlflow_prompteval.core import to_text
from mlflow_prompteval.core.production_trace import MODEL_SPAN_TYPES, Span
from mlflow_prompteval.models.transcripts import MalformedTranscriptError, parse_call, parse_transcript

from .llama_index import normalize_llama_index_message

type Turn = dict[str, Any]

ATTACHMENT_URI_PREFIX = "mlflow-attachment://"  # MLflow's reference to an image or file, also used here as a marker
_ROLE_ALIASES = {
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["user", "human", "tool", "function_call_output"], "user"),
    **dict.fromkeys(["assistant", "ai", "chatbot", "model", "function_call", "reasoning"], "assistant"),
}
_RESPONSES_API_ITEM_TYPES = ("function_call", "function_call_output", "reasoning")


@dataclass(frozen=True, slots=True)
class ModelCall:
    span_id: str
    system: str
    turns: list[Turn]
    lacks_history: bool = False  # the provider stored earlier turns, which the trace does not have


def extract_model_calls(spans: Sequence[Span]) -> list[ModelCall]:
    """Return the calls whose messages were recorded. A `previous_response_id` is resolved within `spans`."""
    calls = []
    histories: dict[str, list[Turn]] = {}  # by response id
    for span in filter(_is_model_call, spans):
        request = span["inputs"] if isinstance(span["inputs"], Mapping) else {"messages": span["inputs"]}
        messages = request.get("messages") or request.get("input") or request.get("prompt")
        new_turns = [{"role": "user", "content": messages}] if isinstance(messages, str) else parse_turns(messages)
        history = _resolve_history(request, messages, histories)
        if history is not None and not new_turns:
            continue
        turns = [*(history or ()), *(new_turns or ())]
        system = span["instructions"] or request.get("system") or request.get("instructions")
        system_parts = [_parse_content(system), *(turn["content"] for turn in turns if turn["role"] == "system")]
        system_prompt = "\n\n".join(map(to_text, filter(None, system_parts)))
        dialogue = [turn for turn in turns if turn["role"] != "system"]
        calls.append(ModelCall(span["id"], system_prompt, dialogue, lacks_history=history is None))
        match span["outputs"]:
            case {"id": str(response_id), "output": list()} if history is not None:
                with suppress(MalformedTranscriptError):
                    if trajectory := parse_transcript(span["outputs"]):
                        content = trajectory.response.to_message().content
                        histories[response_id] = [*turns, {"role": "assistant", "content": _parse_content(content)}]
    return calls


def _is_model_call(span: Span) -> bool:
    inputs = span["inputs"]
    is_sdk_call = isinstance(inputs, Mapping) and "model" in inputs and span["type"] != "EMBEDDING"
    return is_sdk_call or isinstance(inputs, list) or span["type"] in MODEL_SPAN_TYPES


def _resolve_history(
    request: Mapping[str, Any], messages: Any, histories: Mapping[str, list[Turn]]
) -> list[Turn] | None:
    """Return the turns that the Responses API prepends to `messages`, or None if they are unknown."""
    items = messages if isinstance(messages, list) else ()
    has_references = any(isinstance(item, Mapping) and item.get("type") == "item_reference" for item in items)
    if has_references or (request.get("conversation") and "model" in request):
        return None
    response_id = request.get("previous_response_id")
    return histories.get(to_text(response_id)) if response_id else []


def parse_turns(messages: Any) -> list[Turn] | None:
    """Return None unless `messages` is a list of chat messages."""
    match messages:
        case [list() as single_batch]:
            return parse_turns(single_batch)
        case [_, *_]:
            messages = list(map(normalize_llama_index_message, messages))
            if all(map(_get_role, messages)):
                turns = ({"role": _get_role(message), "content": _parse_message(message)} for message in messages)
                return _merge_tool_turns([turn for turn in turns if turn["content"] or turn["role"] == "user"])
    return None


def _merge_tool_turns(turns: list[Turn]) -> list[Turn]:
    """The Messages API needs one response's text and calls in one message, and all their results in the next."""
    merged: list[Turn] = []
    for turn in turns:
        if merged and merged[-1]["role"] == turn["role"]:
            contents = [merged[-1]["content"], turn["content"]]
            has_blocks = [isinstance(content, list) for content in contents]
            if all(has_blocks) or (any(has_blocks) and turn["role"] == "assistant"):
                merged[-1] = {"role": turn["role"], "content": _parse_content(contents)}
                continue
        merged.append(turn)
    return merged


def _get_role(message: Any) -> str | None:
    match message:
        case {"role": str(role)} if message.keys() & {"content", "parts", "tool_calls"}:
            return _ROLE_ALIASES.get(role)
        case {"type": str(role)} if "content" in message or role in _RESPONSES_API_ITEM_TYPES:
            return _ROLE_ALIASES.get(role)
    return None


def _parse_message(message: Mapping[str, Any]) -> str | list[dict[str, Any]]:
    match message:
        case {"tool_call_id": str(call_id), "content": result} | {"call_id": call_id, "output": result}:
            return _parse_content({"tool_use_id": call_id, "content": result})
        case {"type": "function_call" | "reasoning"}:
            return _parse_content(message)
    return _parse_content([message.get("content") or message.get("parts"), message.get("tool_calls")])


def _parse_content(content: Any) -> str | list[dict[str, Any]]:
    """Return the content blocks, or one string if all of them are text."""
    blocks: list[dict[str, Any]] = []
    for block in _iter_content_blocks(content):
        # LangChain and LlamaIndex list a call both in the content and in `tool_calls`.
        if not (block["type"] == "tool_use" and block["id"] and block in blocks):
            blocks.append(block)
    if all(block["type"] == "text" for block in blocks):
        return "\n\n".join(block["text"] for block in blocks)
    return blocks


def _iter_content_blocks(content: Any) -> Iterator[dict[str, Any]]:
    match content:
        case None | "" | {"type": "thinking" | "redacted_thinking" | "reasoning"}:
            return
        case list() | tuple():
            for item in content:
                yield from _iter_content_blocks(item)
        case str(text) | {"text": str(text)} | {"type": "text", "content": str(text)}:
            yield {"type": "text", "text": text}
        case {"function": {"name": str(name)}} | {"name": str(name)} if name and _is_tool_call(content):
            call = parse_call(content)
            yield {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
        case {"tool_use_id": call_id, "content": result} | {"id": call_id, "response": result}:
            error_flag = {"is_error": True} if content.get("is_error") else {}
            yield {"type": "tool_result", "tool_use_id": call_id, "content": _parse_content(result), **error_flag}
        case {"type": str(block_type)} if re.search("image|document|file|audio|video|blob|uri", block_type):
            yield {"type": "text", "text": ATTACHMENT_URI_PREFIX}
        case _:
            yield {"type": "text", "text": to_text(content)}


def _is_tool_call(block: Mapping[str, Any]) -> bool:
    """A tool's result may also be an object with an id and a name."""
    return bool(block.keys() & {"id", "call_id"} and block.keys() & {"function", "arguments", "input", "args"})
