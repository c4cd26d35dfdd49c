"""Collects the MLflow spans of each function call in memory. MLflow is imported only by an app that uses it."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any
lazy from multiprocessing.pool import ThreadPool

lazy from . import mlflow_tracing


class CaptureScope:
    """The lifetime of a target. Once it is closed, a thread that outlives its finished call traces as usual."""

    def __init__(self) -> None:
        self.is_closed = False

    @contextmanager
    def capture_spans(self) -> Iterator[SpanCapture]:
        _install_hooks()
        capture = SpanCapture(self)
        with _current_capture.set(capture), _detach_from_active_span():
            yield capture

    def close(self) -> None:
        self.is_closed = True


class SpanCapture:
    """The spans of one call."""

    def __init__(self, scope: CaptureScope) -> None:
        self._scope = scope
        self._spans: list[Any] | None = []  # None once they are exported

    @property
    def is_active(self) -> bool:
        return self._spans is not None or not self._scope.is_closed

    def add_span(self, span: Any) -> None:
        if (spans := self._spans) is not None:
            spans.append(span)

    def export_spans(self) -> list[dict[str, Any]]:
        spans, self._spans = self._spans, None
        return mlflow_tracing.serialize_spans(spans) if spans else []


_current_capture = ContextVar[SpanCapture | None]("current_capture", default=None)
_span_variables: list[ContextVar[Any]] = []  # MLflow's active span, once MLflow is imported
_default_capture: SpanCapture | None = None


def discard_uncaptured_spans() -> None:
    """Also keep spans that belong to no call, such as those at import time, from being written. For a worker only."""
    global _default_capture
    _default_capture = SpanCapture(CaptureScope())
    _default_capture.export_spans()
    _install_hooks()


def _get_active_capture() -> SpanCapture | None:
    capture = _current_capture.get()
    return capture if capture and capture.is_active else _default_capture


@contextmanager
def _detach_from_active_span() -> Iterator[None]:
    """The app's spans must not become children of a span that the caller of `evaluate` has open."""
    with _set_variables([(variable, mlflow_tracing.EMPTY_CONTEXT) for variable in _span_variables]):
        yield


@contextmanager
def _set_variables(values: Sequence[tuple[ContextVar[Any], Any]]) -> Iterator[None]:
    tokens = [variable.set(value) for variable, value in values]
    try:
        yield
    finally:
        for token in tokens:
            token.var.reset(token)


def _install_hooks() -> None:
    """The hooks stay installed, for threads that outlive a cancelled job. They affect no other context."""
    _register_import_hook()
    if "mlflow" in sys.modules and not _span_variables:
        import_module("mlflow")  # waits for another thread that is importing it
        _instrument_mlflow()


@cache
def _register_import_hook() -> None:
    sys.meta_path.insert(0, _MlflowImportHook())


class _MlflowImportHook:
    """Instruments MLflow before the statement that first imports it returns."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "mlflow" or not ((spec := PathFinder.find_spec(name)) and spec.loader):
            return None
        execute_module = spec.loader.exec_module

        def execute_and_instrument(module: ModuleType) -> None:
            execute_module(module)
            _instrument_mlflow()

        spec.loader.exec_module = execute_and_instrument  # type: ignore[method-assign]
        return spec


@cache
def _instrument_mlflow() -> None:
    _span_variables.append(mlflow_tracing.redirect_tracing(_get_active_capture))
    _propagate_capture(ThreadPoolExecutor, "submit")  # which `run_in_executor` calls
    for method_name in ("apply_async", "_map_async", "imap", "imap_unordered"):
        _propagate_capture(ThreadPool, method_name)
    start_thread = threading.Thread.start

    @wraps(start_thread)
    def start_with_capture(thread: threading.Thread) -> None:
        if _current_capture.get():
            thread.run = _bind_capture(thread.run)  # type: ignore[method-assign]
        start_thread(thread)

    threading.Thread.start = start_with_capture  # type: ignore[method-assign, assignment]


def _propagate_capture(pool_class: type, method_name: str) -> None:
    """A pool's threads serve many calls, so each task takes the capture of the call that submitted it."""
    submit_task = getattr(pool_class, method_name)

    @wraps(submit_task)
    def submit_with_capture(pool: object, /, *args: Any, **kwargs: Any) -> Any:
        if args:
            return submit_task(pool, _bind_capture(args[0]), *args[1:], **kwargs)
        return submit_task(pool, **kwargs | {"func": _bind_capture(kwargs["func"])})

    setattr(pool_class, method_name, submit_with_capture)


def _bind_capture(function: Callable[..., Any]) -> Callable[..., Any]:
    """Only the capture and the active span are propagated, so the app's own context variables behave as usual."""
    capture = _current_capture.get()
    active_spans = [(variable, variable.get()) for variable in _span_variables]

    def call_with_capture(*args: Any, **kwargs: Any) -> Any:
        if not (capture or _current_capture.get()):
            return function(*args, **kwargs)
        with _set_variables([(_current_capture, capture), *active_spans]):
            return function(*args, **kwargs)

    return call_with_capture
