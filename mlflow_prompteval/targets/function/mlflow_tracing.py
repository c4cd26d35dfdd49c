"""Redirects an app's MLflow tracing to memory. MLflow has no public way to do this for one context only."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import wraps
from typing import Any, Protocol

import mlflow
from mlflow.entities import Experiment, LiveSpan, TraceInfo, TraceLocation, TraceState
from mlflow.tracing.provider import _IsolatedRandomIdGenerator, get_context_api, provider
from mlflow.tracing.trace_manager import InMemoryTraceManager
from mlflow.tracing.utils import generate_trace_id_v3
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

EMPTY_CONTEXT = Context()
DEFAULT_EXPERIMENT_ID = "0"


class SpanSink(Protocol):
    def add_span(self, span: LiveSpan) -> None: ...


type SinkGetter = Callable[[], SpanSink | None]


def redirect_tracing(get_sink: SinkGetter) -> ContextVar[Any]:
    """Wherever `get_sink` returns a sink, send spans to it. Return the variable that holds the active span."""
    tracer_provider = TracerProvider(  # An app's sampling ratio and `random.seed` must not lose spans.
        ALWAYS_ON, Resource.get_empty(), shutdown_on_exit=False, id_generator=_IsolatedRandomIdGenerator()
    )
    tracer_provider.add_span_processor(_CaptureProcessor(get_sink))

    def redirect_function(owner: object, name: str, replacement: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @wraps(original)
        def dispatch_call(*args: Any, **kwargs: Any) -> Any:
            return (replacement if get_sink() else original)(*args, **kwargs)

        setattr(owner, name, dispatch_call)

    redirect_function(provider, "get_or_init_tracer", tracer_provider.get_tracer)
    redirect_function(mlflow, "set_experiment", _create_detached_experiment)
    redirect_function(mlflow.tracking.fluent, "set_experiment", _create_detached_experiment)
    context_api = get_context_api()
    span_variable: ContextVar[Any] = getattr(context_api, "_RUNTIME_CONTEXT", context_api)._current_context
    return span_variable


def serialize_spans(spans: Sequence[LiveSpan]) -> list[dict[str, Any]]:
    """Return the spans as dicts in start order. One that is still open ends now."""
    span_dicts = json.loads(json.dumps([span.to_dict() for span in list(spans)], default=_encode_attribute))
    span_ids = {span["span_id"] for span in span_dicts}
    for span in span_dicts:
        span["end_time_unix_nano"] = span["end_time_unix_nano"] or time.time_ns()
        if span["parent_span_id"] not in span_ids:
            span["parent_span_id"] = None
    return sorted(span_dicts, key=lambda span: span["start_time_unix_nano"])


def _encode_attribute(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else str(value)


def _create_detached_experiment(
    experiment_name: str | None = None, experiment_id: str | None = None, **_: object
) -> Experiment:
    """Replaces `set_experiment`, which would write to the app's store and change the process's active experiment."""
    return Experiment(experiment_id or DEFAULT_EXPERIMENT_ID, experiment_name or "Default", "", "active")


class _CaptureProcessor(SpanProcessor):
    """Registers spans with MLflow's trace manager, on which its span API depends, and exports none."""

    def __init__(self, get_sink: SinkGetter) -> None:
        self._get_sink = get_sink

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        manager = InMemoryTraceManager.get_instance()
        with manager._lock:  # `on_end` may remove the trace on another thread
            if not (trace_id := manager.get_mlflow_trace_id_from_otel_id(span.context.trace_id)):
                trace_id = generate_trace_id_v3(span)
                location = TraceLocation.from_experiment_id(DEFAULT_EXPERIMENT_ID)
                trace_info = TraceInfo(trace_id, location, time.time_ns() // 10**6, TraceState.IN_PROGRESS)
                manager.register_trace(span.context.trace_id, trace_info)
            manager.register_span(live_span := LiveSpan(span, trace_id))
        if sink := self._get_sink():
            sink.add_span(live_span)

    def on_end(self, span: ReadableSpan) -> None:
        manager = InMemoryTraceManager.get_instance()
        with manager._lock:
            if not manager.has_open_spans(span.context.trace_id):
                manager.pop_trace(span.context.trace_id)
