"""The Responses API's wire format."""

import json
from collections.abc import Iterator
from typing import Any

from mlflow_prompteval.core import Message, ModelResponse

from . import chat
from .blocks import Block, build_blocks

# Stored among the reasoning blocks, since the API expects a message's phase to be passed back with its text.
FINAL_ANSWER_MARKER = {"type": "phase", "phase": "final_answer"}


def build_input_items(message: Message) -> Iterator[Block]:
    """Convert `message`. Reasoning, tool calls and tool results are separate items in this API."""
    parts, tool_calls, fields = [], [], {}
    for block in chat.unnest_result_files(build_blocks(message)):
        match block.get("type"):
            case "tool_result":
                output = chat.format_tool_result(block)
                yield {"type": "function_call_output", "call_id": block["tool_use_id"], "output": output}
            case "tool_use":
                function = {"name": block["name"], "arguments": json.dumps(block["input"])}
                tool_calls.append({"type": "function_call", "call_id": block["id"], **function})
            case "reasoning" | "message":
                yield block
            case "phase":
                fields["phase"] = block["phase"]
            case "thinking" | "redacted_thinking" | None:
                pass  # another API's reasoning
            case _:
                parts.append(_convert_part(block, message.role))
    if parts:
        if message.role == "assistant":
            fields["type"] = "message"  # optional for OpenAI, but llama.cpp's server requires it
        content = parts[0]["text"] if len(parts) == 1 and "text" in parts[0] else parts
        yield {"role": message.role, "content": content, **fields}
    yield from tool_calls


def parse_response(payload: Any) -> ModelResponse:
    items, usage = payload["output"], payload.get("usage") or {}
    reasoning_items = [item for item in items if item["type"] == "reasoning" or item.get("phase") == "commentary"]
    answers = [item for item in items if item["type"] == "message" and item not in reasoning_items]
    parts = [part for item in answers for part in item["content"]]
    reasoning_parts = [part for item in reasoning_items for part in item.get("content") or item.get("summary") or ()]
    markers = [FINAL_ANSWER_MARKER] if any(item.get("phase") == "final_answer" for item in answers) else []
    incomplete_reason = (payload.get("incomplete_details") or {}).get("reason")
    is_refusal = incomplete_reason == "content_filter" or any(part["type"] == "refusal" for part in parts)
    return ModelResponse(
        "".join(part.get("text") or part.get("refusal") or "" for part in parts),
        tuple(chat.parse_tool_call(item, item.get("call_id")) for item in items if item["type"] == "function_call"),
        "refusal" if is_refusal else "cut_off" if incomplete_reason else "end",
        chat.parse_usage(usage, "input_tokens", "output_tokens"),
        reasoning="\n\n".join(part["text"] for part in reasoning_parts if part.get("text")),
        reasoning_blocks=(*reasoning_items, *markers),
    )


def _convert_part(block: Block, role: str) -> Block:
    match block["type"]:
        case "text":
            return {"type": "input_text" if role == "user" else "output_text", "text": block["text"]}
        case "image":
            return {"type": "input_image", "image_url": chat.build_file_url(block)}
        case "document":
            return {"type": "input_file", "filename": "document.pdf", "file_data": chat.build_file_url(block)}
    return block
