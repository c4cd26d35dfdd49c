"""Converts responses and trajectories to and from JSON-compatible data."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

from mlflow_prompteval.core import Attachment, ContentPart, Document, Message, Retrieval, Step, ToolResult, Trajectory
from mlflow_prompteval.core.response import ModelResponse, ToolCall, Usage

_build_usage = lru_cache(1024)(Usage)  # Rows with equal token counts share one object.


def serialize_trajectory(trajectory: Trajectory) -> dict[str, Any] | None:
    """Return everything except the final response, or None if the response is all that there is."""
    extras = {
        "limit_reached": trajectory.limit_reached,
        "simulator_responses": list(map(_serialize_step, trajectory.simulator_responses)),
        "spans": trajectory.spans,
    }
    if trajectory.steps == (trajectory.response,) and not any(extras.values()):
        return None
    return {"steps": list(map(_serialize_step, trajectory.steps))} | {
        key: value for key, value in extras.items() if value
    }


def deserialize_trajectory(data: Mapping[str, Any] | None, response: ModelResponse) -> Trajectory:
    if data is None:
        return Trajectory.from_response(response)
    return Trajectory(
        tuple(map(_deserialize_step, data["steps"])),
        response,
        limit_reached=data.get("limit_reached"),
        simulator_responses=tuple(deserialize_response(step, "") for step in data.get("simulator_responses", ())),
        spans=tuple(data.get("spans", ())),
    )


def serialize_response(response: ModelResponse) -> dict[str, Any]:
    usage = response.usage
    details: dict[str, Any] = {
        "stop": response.stop,
        "tokens": [usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens],
        "cost_usd": response.cost_usd,
        "latency_s": response.latency_s,
        "cached": response.cached,
    }
    if response.tool_calls:  # Otherwise the output column equals the text.
        details["text"] = response.text
        details["tool_calls"] = [{"name": call.name, "arguments": call.arguments} for call in response.tool_calls]
    if any(call.id for call in response.tool_calls):  # Earlier readers of this format reject other keys in a call.
        details["tool_call_ids"] = [call.id for call in response.tool_calls]
    if response.reasoning:
        details["reasoning"] = response.reasoning
    if response.reasoning_blocks:
        details["reasoning_blocks"] = response.reasoning_blocks
    return details


def deserialize_response(details: Mapping[str, Any], output: str) -> ModelResponse:
    return ModelResponse(
        text=details.get("text", output),
        tool_calls=_deserialize_tool_calls(details) if "tool_calls" in details else (),
        stop=details["stop"],
        usage=_build_usage(*details["tokens"]),
        cost_usd=details["cost_usd"],
        latency_s=details["latency_s"],
        cached=details["cached"],
        reasoning=details.get("reasoning", ""),
        reasoning_blocks=tuple(details.get("reasoning_blocks", ())),
    )


def _deserialize_tool_calls(details: Mapping[str, Any]) -> tuple[ToolCall, ...]:
    calls: Iterable[Any] = zip_longest(details["tool_calls"], details.get("tool_call_ids", ()), fillvalue="")
    return tuple(ToolCall(call["name"], call["arguments"], call_id) for call, call_id in calls)


def _serialize_step(step: Step) -> dict[str, Any]:
    match step:
        case ModelResponse():
            return {"type": "response", "text": step.text, **serialize_response(step)}
        case Message(role, content):
            parts = content if isinstance(content, str) else list(map(_serialize_content_part, content))
            return {"type": "message", "role": role, "content": parts}
        case ToolResult(call_id, text, is_error):
            return {"type": "tool_result", "call_id": call_id, "content": text, "is_error": is_error}
        case Retrieval(query, documents):
            entries = [{"id": document.id, "text": document.text} for document in documents]
            return {"type": "retrieval", "query": query, "documents": entries}


def _deserialize_step(data: Mapping[str, Any]) -> Step:
    match data["type"]:
        case "response":
            return deserialize_response(data, "")
        case "message":
            content = data["content"]
            return Message(
                data["role"], content if isinstance(content, str) else tuple(map(_deserialize_content_part, content))
            )
        case "tool_result":
            return ToolResult(data["call_id"], data["content"], data["is_error"])
        case _:
            return Retrieval(data["query"], tuple(Document(entry["id"], entry["text"]) for entry in data["documents"]))


def _serialize_content_part(part: ContentPart) -> Any:
    """An attachment becomes a list, which no other part is. Its content is not stored."""
    return [part.name, part.media_type, part.sha256] if isinstance(part, Attachment) else part


def _deserialize_content_part(data: Any) -> ContentPart:
    if not isinstance(data, list):
        part: ContentPart = data
        return part
    name, media_type, sha256 = data
    return Attachment(name, media_type, sha256, Path(name))
