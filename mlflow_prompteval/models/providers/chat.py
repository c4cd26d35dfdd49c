"""The Chat Completions wire format."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from mlflow_prompteval.config import decode_json
from mlflow_prompteval.core import Message, ModelResponse, Request, ToolCall, Usage

from .base import RetryableError
from .blocks import Block, build_blocks, omit_empty_fields

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")  # each server has its own name
FOREIGN_REASONING_TYPES = ("redacted_thinking", "reasoning", "message", "phase")  # the other APIs' blocks


def build_chat_messages(request: Request) -> list[Block]:
    system = [{"role": "system", "content": request.system}] if request.system else []
    return [*system, *(*_convert_message(message) for message in request.messages)]


def build_chat_tools(request: Request) -> list[Block]:
    return [{"type": "function", "function": build_function_definition(tool)} for tool in request.settings.tools or ()]


def parse_chat_response(payload: Any) -> ModelResponse:
    choice, usage = payload["choices"][0], payload.get("usage") or {}
    message, finish_reason = choice["message"], choice.get("finish_reason")
    if finish_reason == "error":  # how a gateway reports an upstream failure during generation
        raise RetryableError("failed", "The model failed while generating its response.", billed_usage=Usage())
    is_refusal = message.get("refusal") or finish_reason == "content_filter"
    reasoning, reasoning_blocks = _parse_reasoning(message)
    return ModelResponse(
        join_text(message.get("content")) or message.get("refusal") or "",
        tuple(parse_tool_call(call["function"], call.get("id")) for call in message.get("tool_calls") or ()),
        "refusal" if is_refusal else "cut_off" if finish_reason == "length" else "end",
        parse_usage(usage, "prompt_tokens", "completion_tokens"),
        reasoning=reasoning,
        reasoning_blocks=reasoning_blocks,
    )


def parse_usage(usage: Block, input_name: str, output_name: str) -> Usage:
    """Read either OpenAI API's usage, whose input count includes the prompt cache's reads and writes."""
    input_tokens, output_tokens = usage.get(input_name) or 0, usage.get(output_name) or 0
    details = usage.get(f"{input_name}_details") or {}
    read_tokens, write_tokens = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
    if input_tokens:  # xAI and Gemini count reasoning tokens in the total, but not in the output
        output_tokens = max(output_tokens, (usage.get("total_tokens") or 0) - input_tokens)
    return Usage(max(input_tokens - read_tokens - write_tokens, 0), output_tokens, read_tokens, write_tokens)


def format_tool_result(block: Block) -> str:
    """OpenAI's APIs have no `is_error` field, so the text marks a failure."""
    text = join_text(block.get("content"))
    return f"Error: {text}" if block.get("is_error") and not text.lower().startswith("error") else text


def unnest_result_files(blocks: list[Block]) -> list[Block]:
    """Append the files in tool results to the message itself, since a tool result is sent as text."""
    contents = [block.get("content") for block in blocks if block.get("type") == "tool_result"]
    parts = [part for content in contents if isinstance(content, list | tuple) for part in content]
    return [*blocks, *(part for part in parts if part.get("type") in ("image", "document"))]


def build_function_definition(tool: Mapping[str, Any]) -> Block:
    schema = tool.get("input_schema")
    return omit_empty_fields(name=tool.get("name"), description=tool.get("description"), parameters=schema)


def parse_tool_call(function: Mapping[str, str], call_id: str | None) -> ToolCall:
    """Arguments that are not a JSON object are the model's mistake, so they are graded and not raised as an error."""
    try:
        arguments = decode_json(function["arguments"] or "{}")
    except ValueError:
        arguments = None
    arguments = arguments if isinstance(arguments, dict) else {"unparsed": function["arguments"]}
    return ToolCall(function["name"], arguments, call_id or "")


def build_file_url(block: Block) -> str:
    source = block["source"]
    return str(source.get("url") or f"data:{source['media_type']};base64,{source['data']}")


def join_text(content: str | list[Block] | None) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


def _parse_reasoning(message: Block) -> tuple[str, tuple[Block, ...]]:
    """The blocks are the `thinking` content parts, then one block without a `type` that holds the message's fields."""
    parts = message["content"] if isinstance(message.get("content"), list) else []
    blocks = [part for part in parts if part.get("type") == "thinking"]
    fields = {name: message[name] for name in REASONING_FIELDS if message.get(name)}
    text = next((value for value in fields.values() if isinstance(value, str)), "")
    text = text or "".join(join_text(block.get("thinking")) for block in blocks)
    return text, tuple(filter(None, [*blocks, fields]))


def _convert_message(message: Message) -> Iterator[Block]:
    parts, tool_calls, reasoning_fields = [], [], {}
    for block in unnest_result_files(build_blocks(message)):
        match block.get("type"):
            case "tool_result":
                yield {"role": "tool", "tool_call_id": block["tool_use_id"], "content": format_tool_result(block)}
            case "tool_use":
                function = {"name": block["name"], "arguments": json.dumps(block["input"])}
                tool_calls.append({"type": "function", "id": block["id"], "function": function})
            case "image":
                parts.append({"type": "image_url", "image_url": {"url": build_file_url(block)}})
            case "document":
                parts.append({"type": "file", "file": {"filename": "document.pdf", "file_data": build_file_url(block)}})
            case None if block.keys() <= set(REASONING_FIELDS):
                reasoning_fields = block
            case block_type if block_type in FOREIGN_REASONING_TYPES or "signature" in block:
                pass
            case _:
                parts.append(block)
    if parts or tool_calls or reasoning_fields:
        content = parts[0]["text"] if len(parts) == 1 and "text" in parts[0] else parts
        fields = omit_empty_fields(content=content, tool_calls=tool_calls) or {"content": ""}
        yield {"role": message.role, **fields, **reasoning_fields}
