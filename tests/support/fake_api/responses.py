"""Builds a response body in each API's format."""

import json
from dataclasses import replace

from .types import FakeResponse, estimate_tokens
from .validation import THINKING_MODELS, get_model_family


def apply_stop_conditions(call, scripted, thinking_tokens):
    """Truncate the scripted response at the request's stop sequences and output token limit."""
    if not isinstance(scripted, FakeResponse):
        scripted = FakeResponse(scripted if isinstance(scripted, str) else json.dumps(scripted))
    tools = [
        tool if isinstance(tool, tuple | list) else (tool.name, dict(tool.arguments)) for tool in scripted.tool_calls
    ]
    text, reason = scripted.text, "tool_use" if tools else "end_turn"
    for sequence in call.body.get("stop_sequences") or call.body.get("stop") or ():
        if sequence in text:
            text, reason = text.partition(sequence)[0], "stop_sequence"
    token_limits = [call.body.get(name) for name in ("max_tokens", "max_output_tokens", "max_completion_tokens")]
    available_tokens = next(filter(None, token_limits), 128_000) - thinking_tokens
    if estimate_tokens(text) > available_tokens:
        text, reason = text[: 4 * max(available_tokens, 0)], "max_tokens"
    return replace(scripted, text=text, tool_calls=tools, stop_reason=scripted.stop_reason or reason)


def is_thinking_enabled(call):
    return get_model_family(call.model) in THINKING_MODELS and call.body.get("thinking", {}).get("type") != "disabled"


def build_message_body(call, response, usage):
    thinking_block = {"type": "thinking", "thinking": response.reasoning, "signature": "c2ln"}
    content = [thinking_block] if response.reasoning or is_thinking_enabled(call) else []
    if response.text:
        content.append({"type": "text", "text": response.text})
    content += [
        {"type": "tool_use", "id": f"toolu_{index}", "name": name, "input": arguments}
        for index, (name, arguments) in enumerate(response.tool_calls, len(call.tool_results))
    ]
    metadata = {"id": "msg_1", "type": "message", "role": "assistant", "model": call.model}
    return metadata | {"content": content, "stop_reason": response.stop_reason, "stop_sequence": None, "usage": usage}


def build_response_body(call, response, usage):
    is_refusal, is_truncated = response.stop_reason == "refusal", response.stop_reason == "max_tokens"
    part = (
        {"type": "refusal", "refusal": response.text} if is_refusal else {"type": "output_text", "text": response.text}
    )
    summary = [{"type": "summary_text", "text": response.reasoning}] if response.reasoning else []
    output = [
        {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "c2ln"},
        {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]},
        *(
            {"type": "function_call", "call_id": f"call_{index}", "name": name, "arguments": json.dumps(arguments)}
            for index, (name, arguments) in enumerate(response.tool_calls, len(call.tool_results))
        ),
    ]
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 0,
        "model": call.model,
        "status": "incomplete" if is_truncated else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if is_truncated else None,
        "output": output,
        "usage": {
            "input_tokens": usage["input_tokens"],
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": usage["output_tokens"],
        },
    }


def build_completion_body(call, response, usage):
    message = {"role": "assistant", "content": response.text or None, "refusal": None}
    if response.stop_reason == "refusal":
        message |= {"content": None, "refusal": response.text}
    if response.reasoning:
        message["reasoning_content"] = response.reasoning
    if response.tool_calls:
        message["tool_calls"] = [
            {"id": f"call_{index}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for index, (name, arguments) in enumerate(response.tool_calls, len(call.tool_results))
        ]
    reason = {"max_tokens": "length", "tool_use": "tool_calls"}.get(response.stop_reason, "stop")
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 0,
        "model": call.model,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {"prompt_tokens": usage["input_tokens"], "completion_tokens": usage["output_tokens"]},
    }
