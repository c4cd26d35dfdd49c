"""Derives the steps of a trajectory from an app's spans."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mlflow_prompteval.core import Document, ModelResponse, Retrieval, Step, ToolCall, ToolResult, to_text
from mlflow_prompteval.models.providers.chat import parse_tool_call
from mlflow_prompteval.models.transcripts import MalformedTranscriptError, parse_transcript

from .span_tree import MODEL_SPAN_TYPES, SpanNode, compute_totals

DOCUMENT_TEXT_KEYS = ("page_content", "content", "text")


def derive_steps(roots: Sequence[SpanNode]) -> list[Step]:
    builder = _StepBuilder()
    for node in sorted(_select_step_nodes(roots), key=lambda node: node.span["start_time_unix_nano"]):
        match node.span_type:
            case "TOOL":
                builder.add_tool_span(node)
            case "RETRIEVER":
                builder.steps.append(_parse_retrieval(node))
            case _:
                builder.add_model_span(node)
    return builder.steps


def _select_step_nodes(nodes: Sequence[SpanNode], ancestors: tuple[SpanNode, ...] = ()) -> Iterator[SpanNode]:
    for node in nodes:
        if _is_step(node, ancestors):
            yield node
        yield from _select_step_nodes(node.children, (*ancestors, node))


def _is_step(node: SpanNode, ancestors: tuple[SpanNode, ...]) -> bool:
    """A decorator and autolog, or a framework and its SDK, may each trace the same operation."""
    match node.span_type:
        case "RETRIEVER":  # the outermost has the final ranking
            return not node.error and all(ancestor.span_type != "RETRIEVER" for ancestor in ancestors)
        case "TOOL":
            parent = ancestors[-1] if ancestors else None
            is_duplicate = parent and parent.span_type == "TOOL" and _get_tool_name(parent) == _get_tool_name(node)
            return not (is_duplicate or node.span["name"].endswith(".list_tools"))  # an MCP client's tool discovery
        case span_type if span_type in MODEL_SPAN_TYPES:  # the innermost has the provider's own response
            return not (node.error or any(child.span_type in MODEL_SPAN_TYPES for child in node.iter_descendants()))
    return False


class _StepBuilder:
    """A tool call appears once, although both the model's span and the tool's span record it."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._pending_calls: list[ToolCall] = []

    def add_model_span(self, node: SpanNode) -> None:
        if self._pending_calls:  # the results of untraced tools appear only in the next request
            self._add_results_from_request(node.inputs)
        response = _parse_model_output(node.outputs)
        if totals := compute_totals([node]):
            response = replace(response, usage=totals.usage, cost_usd=totals.cost_usd)
        latency_s = (node.span["end_time_unix_nano"] - node.span["start_time_unix_nano"]) / 1e9
        self.steps.append(replace(response, latency_s=latency_s))
        self._pending_calls += response.tool_calls

    def add_tool_span(self, node: SpanNode) -> None:
        name, arguments = _get_tool_name(node), _get_tool_arguments(node)
        indices = [index for index, call in enumerate(self._pending_calls) if call.name == name]
        if indices:  # a span's arguments may include defaults that the model omitted
            index = max(indices, key=lambda index: _score_arguments(self._pending_calls[index].arguments, arguments))
            call = self._pending_calls.pop(index)
        else:
            call = ToolCall(name, arguments, f"call_{len(self.steps)}")
            self.steps.append(ModelResponse("", (call,), cost_usd=0.0))
        match node.outputs:
            case {"type": "tool", "content": content} | content:  # LangChain wraps a result in a message
                self.steps.append(ToolResult(call.id, node.error or to_text(content), bool(node.error)))

    def _add_results_from_request(self, inputs: Any) -> None:
        messages = (inputs.get("messages") or inputs.get("input")) if isinstance(inputs, Mapping) else None
        results = {step.call_id: step for step in _parse_steps(messages) if isinstance(step, ToolResult)}
        self.steps += [results[call.id] for call in self._pending_calls if call.id in results]
        self._pending_calls = [call for call in self._pending_calls if call.id not in results]


def _score_arguments(requested: Mapping[str, Any], received: Mapping[str, Any]) -> tuple[bool, int]:
    matches = [received.get(name) == value for name, value in requested.items()]
    return all(matches), sum(matches)


def _get_tool_name(node: SpanNode) -> str:
    match node.inputs:
        case {"call": {"tool_name": str(name)}}:
            return name
    return to_text(node.get_attribute("gen_ai.tool.name") or node.span["name"])


def _get_tool_arguments(node: SpanNode) -> Mapping[str, Any]:
    match node.inputs:
        case {"call": {"tool_name": _, "args": arguments}}:
            return parse_tool_call({"name": "", "arguments": to_text(arguments)}, "").arguments
        case Mapping() as arguments:
            return arguments
        case None:
            return {}
        case value:
            return {"input": value}


def _parse_steps(value: Any) -> Sequence[Step]:
    with suppress(MalformedTranscriptError):  # a span's format is the app's choice, and no reason to fail its case
        if not isinstance(value, str) and (trajectory := parse_transcript(value)):
            return trajectory.steps
    return ()


def _parse_model_output(outputs: Any) -> ModelResponse:
    match outputs:
        case {"generations": [[{"message": message}, *_], *_]}:  # LangChain
            return _parse_model_output(message)
        case {"parts": [*parts]} if all(isinstance(part, Mapping) for part in parts):  # Pydantic AI
            text = "".join(to_text(part.get("content")) for part in parts if part.get("part_kind") == "text")
            calls = [
                parse_tool_call(
                    {"name": part["tool_name"], "arguments": to_text(part.get("args"))}, part.get("tool_call_id", "")
                )
                for part in parts
                if part.get("part_kind") == "tool-call"
            ]
            return ModelResponse(text, tuple(calls))
    responses = [step for step in _parse_steps(outputs) if isinstance(step, ModelResponse)]
    return responses[-1] if responses else ModelResponse(to_text(outputs))


def _parse_retrieval(node: SpanNode) -> Retrieval:
    match node.inputs:
        case {"query": query}:
            pass
        case Mapping() as inputs:
            query = next((value for value in inputs.values() if isinstance(value, str)), inputs)
        case query:
            pass
    match node.outputs:
        case [*items] | {"documents": [*items]} | {"results": [*items]}:
            pass
        case item:
            items = [item] if item else []
    return Retrieval(to_text(query), tuple(map(_parse_document, items)))


def _parse_document(item: Any) -> Document:
    """A document without an id is identified by its text, so that a list of ids is read as one."""
    if not isinstance(item, Mapping):
        return Document(to_text(item), to_text(item))
    text = to_text(next((item[key] for key in DOCUMENT_TEXT_KEYS if key in item), item))
    metadata = item["metadata"] if isinstance(item.get("metadata"), Mapping) else {}
    ids = (item.get("id"), *(source.get(key) for key in ("doc_uri", "id", "source") for source in (metadata, item)))
    return Document(to_text(next((value for value in ids if value is not None), text)), text)
