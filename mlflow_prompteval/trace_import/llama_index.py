"""Converts the spans of MLflow's LlamaIndex autologging to the shapes that the provider SDKs log."""

from collections.abc import Mapping
from typing import Any

from mlflow_prompteval.core.production_trace import Span


def normalize_llama_index_span(span: Span) -> Span:
    """Return any other span unchanged."""
    if span["message_format"] != "llamaindex":
        return span
    match inputs := span["inputs"]:
        case {"prompt": {"template_vars": _, "kwargs": Mapping() as partial_values}}:  # `predict`, with a template
            return {**span, "type": "CHAIN", "inputs": {**partial_values, **(inputs.get("prompt_args") or {})}}
        case (
            {"messages": request}
            | {"prompt": str(request)}
            | {"kwargs": {"prompt": str(request)}}
            | {"args": [request, *_]}
        ):
            return {**span, "inputs": {"model": None, "messages": request}}
    return span


def normalize_llama_index_message(message: Any) -> Any:
    """Convert a `ChatMessage` to a chat message. Return any other value unchanged."""
    match message:
        case {"role": role, "blocks": list(blocks)}:
            extras = message.get("additional_kwargs") or {}
            tool_fields = {key: extras[key] for key in ("tool_calls", "tool_call_id") if key in extras}
            return {"role": role, "content": list(map(_convert_block, blocks)), **tool_fields}
    return message


def _convert_block(block: Any) -> Any:
    match block:
        case {"block_type": "tool_call", "tool_name": name}:
            return {"id": block.get("tool_call_id"), "name": name, "arguments": block.get("tool_kwargs")}
        case {"block_type": "cache"}:
            return None
        case {"block_type": block_type, **fields}:
            return {"type": block_type, **fields}
    return block
