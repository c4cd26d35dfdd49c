"""Builds a trajectory from a function's return value and its spans."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mlflow_prompteval.core import (
    Message,
    ModelCallError,
    ModelResponse,
    Request,
    Retrieval,
    Step,
    ToolCall,
    Trajectory,
    Usage,
)
from mlflow_prompteval.models.transcripts import MalformedTranscriptError, parse_transcript

from .invocation import FunctionOutput
from .span_steps import derive_steps
from .span_tree import build_span_tree, compute_model_cost, compute_totals


def build_trajectory(output: FunctionOutput, request: Request) -> Trajectory:
    """The return value gives the final output. Where it and the spans record the same thing, it counts once."""
    returned = _parse_return_value(output, request)
    response = replace(returned.response, latency_s=output.latency_s)
    if not output.spans:
        return Trajectory((response,) if len(returned.steps) == 1 else returned.steps, response)
    roots = build_span_tree(output.spans)
    if (totals := compute_totals(roots)) and (totals.token_count or response.usage == Usage()):
        cost_usd = response.cost_usd if totals.cost_usd is None and output.is_model_response else totals.cost_usd
        response = replace(response, usage=totals.usage, cost_usd=cost_usd)
    return Trajectory(_merge_steps(derive_steps(roots), returned), response, spans=tuple(output.spans))


def _merge_steps(span_steps: Sequence[Step], returned: Trajectory) -> tuple[Step, ...]:
    traced = Trajectory(tuple(span_steps), returned.response)
    if len(returned.steps) > 1 and len(returned.tool_calls) > len(traced.tool_calls):
        return (*(step for step in span_steps if isinstance(step, Retrieval)), *returned.steps)
    final = returned.responses[-1]
    if not traced.responses:
        return (*span_steps, final)
    last = traced.responses[-1]
    if (last.text, last.tool_calls) == (final.text, final.tool_calls):
        return tuple(span_steps)
    # The app processed the model's last response, so the output is a step of its own.
    new_calls = tuple(call for call in final.tool_calls if call not in traced.tool_calls)
    return (*span_steps, ModelResponse(final.text, new_calls, final.stop, cost_usd=0.0))


def _parse_return_value(output: FunctionOutput, request: Request) -> Trajectory:
    value = output.value
    if output.is_model_response:
        calls = tuple(ToolCall(**call) for call in value["tool_calls"])
        fields = {"tool_calls": calls, "usage": Usage(**value["usage"]), "reasoning_blocks": ()}
        return Trajectory.from_response(ModelResponse(**value | fields))
    try:
        transcript = parse_transcript(value) if isinstance(value, list | dict) else None
    except MalformedTranscriptError as error:
        if any(message.get("role") == "assistant" for message in _list_messages(value)):
            raise ModelCallError(f"The function returned a malformed message list: {error}.") from None
        transcript = None
    steps = _remove_history(transcript.steps, request) if transcript else []
    if not any(isinstance(step, ModelResponse) for step in steps):
        return Trajectory.from_response(ModelResponse(output.text))
    models = set(filter(None, map(_get_model_name, _list_messages(value))))
    model = models.pop() if len(models) == 1 else None
    return Trajectory.from_steps(
        replace(step, cost_usd=compute_model_cost(step.usage, model)) if isinstance(step, ModelResponse) else step
        for step in steps
    )


def _remove_history(steps: Sequence[Step], request: Request) -> list[Step]:
    """A returned list may repeat the request's messages, which are not steps of this call."""
    user_indices = [index for index, step in enumerate(steps) if isinstance(step, Message)]
    repeated_indices = user_indices[: sum(message.role == "user" for message in request.messages)]
    start = repeated_indices[-1] if repeated_indices else 0
    return [step for step in steps[start:] if not isinstance(step, Message)]


def _list_messages(value: Any) -> list[Mapping[str, Any]]:
    match value:
        case [*items] | {"messages": [*items]}:
            return [item for item in items if isinstance(item, Mapping)]
    return [value]


def _get_model_name(message: Mapping[str, Any]) -> str | None:
    match message:
        case {"model": str(name)} | {"response_metadata": {"model_name": str(name)}}:
            return name
    return None
