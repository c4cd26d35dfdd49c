"""Runs the RunWriter in a child process.

Importing MLflow, creating its database and building traces take seconds of CPU time. In another process they
overlap the model requests and never block the event loop.

The child is a new interpreter that exchanges pickles over its standard streams. `multiprocessing` would have to
fork, which is unsafe or unavailable outside Linux, or import the caller's main module again.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import IO, Any, cast

from mlflow_prompteval.core import PromptEvalError, ServiceError

from .destination import TrackingDestination
from .mlflow_defaults import set_mlflow_defaults
lazy from .run_writer import RunWriter

type RunWriterFactory = Callable[[TrackingDestination, Path], RunWriter]

CHILD_PROGRAM = f"from {__name__} import serve_requests; serve_requests()"
OPEN_METHOD = "open"


def open_run_writer(destination: TrackingDestination, lock_directory: Path) -> RunWriter:
    """Create a writer in this process. Unlike a reference to `RunWriter`, this imports MLflow only when called."""
    return RunWriter(destination, lock_directory)


@contextmanager
def start_writer_process() -> Iterator[RunWriterFactory]:
    """Yield a factory that opens the writer in a child process, or in this one if it has imported MLflow already."""
    if "mlflow" in sys.modules:
        yield open_run_writer
        return
    process = subprocess.Popen(
        [sys.executable, "-P", "-c", CHILD_PROGRAM],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        start_new_session=True,  # Ctrl-C must not reach it: an interrupted job still marks its runs as KILLED.
    )
    try:
        yield _WriterProxy(cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout)).open_writer
    finally:
        process.kill()  # The writer has been closed, so any call that is still blocked can be terminated.
        process.wait()
        with suppress(OSError):
            cast(IO[bytes], process.stdin).close()


class _WriterProxy:
    """Forwards method calls to the child's writer. Calls from several threads run concurrently."""

    def __init__(self, request_stream: IO[bytes], response_stream: IO[bytes]) -> None:
        self._request_stream = request_stream
        self._request_lock = threading.Lock()
        self._request_ids = count()
        self._pending_calls: dict[int, Future[Any]] = {}
        self._has_exited = False
        threading.Thread(target=self._read_responses, args=(response_stream,), daemon=True).start()

    def open_writer(self, destination: TrackingDestination, lock_directory: Path) -> RunWriter:
        self._call_method(OPEN_METHOD, destination, lock_directory)
        return cast(Any, self)  # type: ignore[no-any-return]

    def __getattr__(self, method_name: str) -> Callable[..., Any]:
        return partial(self._call_method, method_name)

    def _call_method(self, method_name: str, /, *args: Any, **kwargs: Any) -> Any:
        request_id, future = next(self._request_ids), Future[Any]()
        request = pickle.dumps((request_id, pickle.dumps((method_name, args, kwargs))))
        with self._request_lock:
            if self._has_exited:
                raise _create_exit_error()
            self._pending_calls[request_id] = future
            with suppress(OSError):  # If the child has exited, `_read_responses` fails the call.
                self._request_stream.write(request)
                self._request_stream.flush()
        is_error, value = pickle.loads(future.result())
        if is_error:
            raise value
        return value

    def _read_responses(self, response_stream: IO[bytes]) -> None:
        with response_stream:
            for request_id, response in _iter_messages(response_stream):
                self._pending_calls.pop(request_id).set_result(response)
        with self._request_lock:
            self._has_exited = True
            for future in self._pending_calls.values():
                future.set_exception(_create_exit_error())


def _create_exit_error() -> ServiceError:
    return ServiceError("The process that writes to MLflow exited. Run the same command again to resume.")


def _iter_messages(stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield each request id and payload, until the other process exits."""
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(stream)


def serve_requests() -> None:
    """The child's entry point. It exits when the parent does, since its standard input then closes."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    response_stream, response_lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)  # keeps the libraries' output out of the responses
    gc.set_threshold(50_000)
    set_mlflow_defaults()
    writer: RunWriter | None = None

    def handle_request(request_id: int, request: bytes) -> None:
        nonlocal writer
        try:
            method_name, args, kwargs = pickle.loads(request)
            if method_name == OPEN_METHOD:
                writer, result = open_run_writer(*args), None
            else:
                result = getattr(writer, method_name)(*args, **kwargs)
            response = pickle.dumps((False, result))
        except (PromptEvalError, OSError) as error:
            response = pickle.dumps((True, error))
        except Exception:  # Other exceptions may not be picklable.
            response = pickle.dumps((True, RuntimeError(traceback.format_exc())))
        with response_lock, suppress(OSError):
            pickle.dump((request_id, response), response_stream)
            response_stream.flush()

    for message in _iter_messages(sys.stdin.buffer):
        threading.Thread(target=handle_request, args=message, daemon=True).start()
    os._exit(0)
