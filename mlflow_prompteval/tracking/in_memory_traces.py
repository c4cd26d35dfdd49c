"""Builds the traces that MLflow's scorers and custom graders receive. They are never stored.

Ids and times derive from the content, so that a judge that reads a trace sends the same requests in every run.
"""

from collections.abc import Mapping
from typing import Any

from mlflow.entities import Span, Trace, TraceData

from mlflow_prompteval.core import Request, Trajectory, compute_digest

from .span_builder import SpanSpec, build_spans, get_duration_ms, iter_step_specs
from .trace_builder import SESSION_KEY, build_trace_info
from .turns import build_chat_messages, is_conversation, split_turns

END_TIME_MS = 10**12


def build_in_memory_trace(
    inputs: Mapping[str, Any], output: str, trajectory: Trajectory, request: Request | None = None
) -> Trace:
    """Build one trace of the whole `trajectory`, whose root span has `inputs` and `output`."""
    return _build_trace(inputs, output, trajectory, request, compute_digest([dict(inputs), output], 32), END_TIME_MS)


def build_in_memory_session(
    inputs: Mapping[str, Any], output: str, trajectory: Trajectory, request: Request | None = None
) -> list[Trace]:
    """Build a trace for each turn of a conversation, or else the one trace of `trajectory`."""
    if not is_conversation(trajectory):
        return [build_in_memory_trace(inputs, output, trajectory, request)]
    traces, session_id, end_ms = [], compute_digest([dict(inputs), output], 32), END_TIME_MS
    for turn in reversed(split_turns(trajectory)):
        *user_messages, answer = build_chat_messages(turn)
        turn_inputs = {"messages": user_messages} if user_messages else inputs
        traces.append(_build_trace(turn_inputs, answer["content"], turn, request, session_id, end_ms))
        end_ms = traces[-1].info.request_time - 1
    return traces[::-1]


def _build_trace(
    inputs: Mapping[str, Any],
    output: str,
    trajectory: Trajectory,
    request: Request | None,
    session_id: str,
    end_ms: int,
) -> Trace:
    trace_id = f"tr-{compute_digest([session_id, end_ms], 32)}"
    root = SpanSpec("prompteval", "CHAIN", inputs, output, duration_ms=get_duration_ms(trajectory.response))
    children = [] if trajectory.spans else list(iter_step_specs(trajectory, request))
    spans = build_spans(trace_id, root, children, trajectory.spans, end_ms)
    info = build_trace_info(trace_id, "0", spans[0], trajectory.response, {SESSION_KEY: session_id})
    return Trace(info, TraceData(list(map(Span.from_dict, spans))))
