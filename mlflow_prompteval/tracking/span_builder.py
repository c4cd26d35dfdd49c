"""Builds the spans of a trace as dicts in the format of MLflow's `Span.to_dict`, which are far cheaper than spans."""

import base64
import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mlflow_prompteval.core import Message, ModelResponse, Request, Retrieval, ToolExchange, ToolResult, Trajectory
from mlflow_prompteval.core.response import Usage

type SpanDict = dict[str, Any]

NANOSECONDS_PER_MILLISECOND = 10**6
INVALID_CHARACTER_PATTERN = re.compile("[\x00\ud800-\udfff]")
# MLflow would copy these to the trace, and put the eval's traces into the app's own sessions.
TRACE_LEVEL_ATTRIBUTES = ("session.id", "gen_ai.conversation.id", "user.id")

_encode_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


@dataclass(frozen=True, slots=True)
class SpanSpec:
    """A span without ids and timestamps. The values of `attributes` are not encoded yet."""

    name: str
    span_type: str
    inputs: object
    outputs: object
    attributes: Mapping[str, object] = field(default_factory=dict)
    duration_ms: int = 1  # Distinct start times preserve the order of the steps.
    error: str | None = None


def build_spans(
    trace_id: str, root: SpanSpec, children: Sequence[SpanSpec], app_spans: Sequence[Mapping[str, Any]], end_ms: int
) -> list[SpanDict]:
    """Return the root span, followed by `app_spans` or else by `children` in sequence, which end at `end_ms`."""
    if app_spans:
        start_ms = min(int(span["start_time_unix_nano"]) for span in app_spans) // NANOSECONDS_PER_MILLISECOND
        end_ms = max(int(span["end_time_unix_nano"]) for span in app_spans) // NANOSECONDS_PER_MILLISECOND + 1
    else:
        start_ms = end_ms - max(root.duration_ms, sum(child.duration_ms for child in children))
    root_span = _build_span(trace_id, 0, root, start_ms, end_ms)
    if app_spans:
        return [root_span, *_reparent_spans(app_spans, root_span)]
    spans = [root_span]
    for index, child in enumerate(children, 1):
        spans.append(_build_span(trace_id, index, child, start_ms, start_ms + child.duration_ms))
        start_ms += child.duration_ms
    return spans


def iter_step_specs(trajectory: Trajectory, request: Request | None) -> Iterator[SpanSpec]:
    """Yield a span for each model response, tool call and retrieval.

    A model span's inputs are only the messages since the previous response, so the total size is linear in the steps.
    """
    starts_with_message = bool(trajectory.steps) and isinstance(trajectory.steps[0], Message)
    messages: list[Any] = request.to_chat_messages() if request and not starts_with_message else []
    tools = request.settings.tools if request else None
    exchanges = iter(trajectory.tool_exchanges)
    for step in trajectory.steps:
        match step:
            case Message():
                messages.append({"role": step.role, "content": step.text})
            case ToolResult():
                messages.append({"role": "tool", "tool_call_id": step.call_id, "content": step.content})
            case Retrieval():
                yield _build_retriever_spec(step)
            case ModelResponse():
                yield _build_model_spec(step, messages, tools)
                yield from (_build_tool_spec(next(exchanges)) for _ in step.tool_calls)
                messages, tools = [], None


def convert_usage(usage: Usage) -> dict[str, int]:
    """Return MLflow's token counts, whose input includes the prompt cache. Empty if the usage is unknown."""
    input_tokens = usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens
    tokens = {"input_tokens": input_tokens, "output_tokens": usage.output_tokens}
    return tokens | {"total_tokens": sum(tokens.values())} if any(tokens.values()) else {}


def get_duration_ms(response: ModelResponse | None) -> int:
    return round(1000 * ((response and response.latency_s) or 0))


def get_current_time_ms() -> int:
    return time.time_ns() // NANOSECONDS_PER_MILLISECOND


def encode_value(value: object) -> str:
    return sanitize_text(_encode_json(value))


def sanitize_text(text: str) -> str:
    """Replace NUL and lone surrogates, which databases reject. The run's artifacts keep the exact text."""
    return text if text.isascii() and "\x00" not in text else INVALID_CHARACTER_PATTERN.sub("\ufffd", text)


def _build_model_spec(
    response: ModelResponse, messages: list[Any], tools: Sequence[Mapping[str, Any]] | None
) -> SpanSpec:
    """Inputs and outputs are in the Chat Completions format, which MLflow's UI renders as a chat."""
    message: dict[str, Any] = {"role": "assistant", "content": response.text}
    if response.tool_calls:
        message["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": _encode_json(call.arguments)},
            }
            for call in response.tool_calls
        ]
    if response.reasoning:
        message["reasoning"] = response.reasoning
    attributes = {
        "mlflow.chat.tokenUsage": convert_usage(response.usage),
        "mlflow.llm.cost": response.cost_usd and {"total_cost": response.cost_usd},
        "mlflow.chat.tools": tools and list(map(_convert_tool_definition, tools)),
    }
    return SpanSpec(
        "model",
        "CHAT_MODEL",
        inputs={"messages": messages},
        outputs={"choices": [{"index": 0, "message": message, "finish_reason": response.stop}]},
        attributes={name: value for name, value in attributes.items() if value},
        duration_ms=max(1, get_duration_ms(response)),
    )


def _convert_tool_definition(tool: Mapping[str, Any]) -> dict[str, Any]:
    function = {
        "name": tool.get("name"),
        "description": tool.get("description"),
        "parameters": tool.get("input_schema"),
    }
    return {"type": "function", "function": function}


def _build_tool_spec(exchange: ToolExchange) -> SpanSpec:
    call, result = exchange
    error = result.content if result and result.is_error else None
    return SpanSpec(call.name, "TOOL", call.arguments, result and result.content, error=error)


def _build_retriever_spec(retrieval: Retrieval) -> SpanSpec:
    documents = [
        {"id": document.id, "page_content": document.text, "metadata": {"doc_uri": document.id}}
        for document in retrieval.documents
    ]
    return SpanSpec("retriever", "RETRIEVER", {"query": retrieval.query}, documents)


def _build_span(trace_id: str, index: int, spec: SpanSpec, start_ms: int, end_ms: int) -> SpanDict:
    """The span with `index` 0 is the root. Ids are deterministic, so writing a trace again changes nothing."""
    trace_bytes = bytes.fromhex(trace_id.removeprefix("tr-"))
    root_number, end_ns = int.from_bytes(trace_bytes[-8:]), end_ms * NANOSECONDS_PER_MILLISECOND
    attributes = {
        "mlflow.traceRequestId": trace_id,
        "mlflow.spanType": spec.span_type,
        "mlflow.spanInputs": spec.inputs,
        "mlflow.spanOutputs": spec.outputs,
        **spec.attributes,
    }
    status, events = {"code": "STATUS_CODE_OK", "message": ""}, []
    if spec.error is not None:
        status = {"code": "STATUS_CODE_ERROR", "message": sanitize_text(spec.error)}
        event_attributes = {"exception.message": status["message"]}  # MLflow's judges read a tool's failure from this.
        events = [{"name": "exception", "time_unix_nano": end_ns, "attributes": event_attributes}]
    return {
        "trace_id": _encode_id(trace_bytes),
        "span_id": _encode_id((root_number ^ index).to_bytes(8)),
        "parent_span_id": _encode_id(trace_bytes[-8:]) if index else None,
        "name": sanitize_text(spec.name),
        "kind": "SPAN_KIND_INTERNAL",
        "start_time_unix_nano": start_ms * NANOSECONDS_PER_MILLISECOND,
        "end_time_unix_nano": end_ns,
        "events": events,
        "status": status,
        "attributes": {name: encode_value(value) for name, value in attributes.items()},
        "links": [],
    }


def _reparent_spans(spans: Sequence[Mapping[str, Any]], root_span: SpanDict) -> Iterator[SpanDict]:
    """Move `spans`, which may belong to several traces, into the trace of `root_span`."""
    span_ids = {span["span_id"] for span in spans}
    for span in spans:
        attributes = {
            f"app.{name}" if name in TRACE_LEVEL_ATTRIBUTES else name: value
            for name, value in span["attributes"].items()
        }
        attributes["mlflow.traceRequestId"] = root_span["attributes"]["mlflow.traceRequestId"]
        parent_id = span["parent_span_id"] if span["parent_span_id"] in span_ids else root_span["span_id"]
        overrides = {"trace_id": root_span["trace_id"], "parent_span_id": parent_id, "attributes": attributes}
        yield _sanitize_strings({**span, **overrides})


def _sanitize_strings(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sanitize_strings(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_sanitize_strings, value))
    return sanitize_text(value) if isinstance(value, str) else value


def _encode_id(id_bytes: bytes) -> str:
    return base64.b64encode(id_bytes).decode()
