"""The parent's handle on one worker process."""

import asyncio
import pickle
import signal
import sys
import threading
import weakref
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from typing import IO, Any, cast

from ..invocation import FunctionInput, FunctionOutput
from .protocol import HEARTBEAT, LoadedFunction, TargetLoadError, WorkerSpec, read_messages, write_message

EXIT_TIMEOUT_SECONDS = 2.0
MIN_LOAD_TIMEOUT_SECONDS = 120.0  # importing a framework can take longer than any one case
MIN_HEARTBEAT_FRACTION = 0.8
MIN_PIPE_CAPACITY_BYTES = 4096
PACKAGE_PARENT_DIRECTORY = Path(__file__).parents[4]

# Ctrl-C is the parent's to handle. The worker imports the parent's copy of this package.
WORKER_SCRIPT = f"""
import signal, sys
signal.signal(signal.SIGINT, lambda *_: None)
sys.path.insert(0, sys.argv.pop())
import mlflow_prompteval
del sys.path[0]
from {__package__}.server import serve_function
serve_function()
"""
# Its stdin closes when the parent dies. A thread in the worker could not run while the function holds the GIL.
WATCHDOG_SCRIPT = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.stdin.read()
try:
    os.kill(int(sys.argv[1]), getattr(signal, "SIGKILL", signal.SIGTERM))
except OSError:
    pass
"""


class AmbiguousFailureError(Exception):
    """The worker crashed or was blocked, and another call may have been the cause."""


@dataclass
class _PendingCall:
    future: asyncio.Future[FunctionOutput | None]  # None if the worker exited
    has_shared_worker: bool


class WorkerProcess:
    def __init__(self, spec: WorkerSpec) -> None:
        self._spec = spec
        command = [sys.executable, "-P", "-c", WORKER_SCRIPT, str(PACKAGE_PARENT_DIRECTORY)]
        self._process = Popen(command, stdin=PIPE, stdout=PIPE, cwd=spec.working_directory)
        command = [sys.executable, "-I", "-S", "-c", WATCHDOG_SCRIPT, str(self._process.pid)]
        watchdog = Popen(command, stdin=PIPE, stdout=DEVNULL)
        self._outbox = SimpleQueue[bytes | None]()
        self.kill = weakref.finalize(self, _kill_processes, self._outbox, watchdog, self._process)
        self._stdin, self._stdout = cast(IO[bytes], self._process.stdin), cast(IO[bytes], self._process.stdout)
        self._pending_calls: dict[int, _PendingCall] = {}
        self._call_count = self._heartbeat_count = 0
        self.is_available = True  # false once it has exited, or has abandoned a call that may still be running

    def load_function(self) -> LoadedFunction:
        """Block until the worker has imported the user's code."""
        timeout_seconds = max(self._spec.timeout_seconds, MIN_LOAD_TIMEOUT_SECONDS)
        timer = threading.Timer(min(timeout_seconds, threading.TIMEOUT_MAX), self._process.kill)
        timer.daemon = True
        timer.start()
        try:
            write_message(self._stdin, pickle.dumps(self._spec))
            message = next(read_messages(self._stdout), None)
            if isinstance(message, LoadedFunction):
                return message
            exit_status = self._format_exit_status()
            timed_out = timer.finished.is_set()
            cause = f"took more than {timeout_seconds:g} s" if timed_out else f"ended the process with {exit_status}"
            raise message or TargetLoadError(f"{self._spec.name}: loading the code {cause}.")
        except BaseException:
            self.kill()
            raise
        finally:
            timer.cancel()
            timer.join()

    async def execute(self, function_input: FunctionInput) -> FunctionOutput:
        try:
            payload = pickle.dumps(function_input)
        except Exception as error:
            return FunctionOutput(error=f"The case's inputs cannot be sent to the worker process: {error}")
        call_id, call = self._register_call()
        initial_heartbeat_count, timeout_seconds = self._heartbeat_count, self._spec.timeout_seconds
        message = pickle.dumps((call_id, payload))
        if call.has_shared_worker or len(message) > MIN_PIPE_CAPACITY_BYTES:
            self._outbox.put(message)
        else:  # The pipe is empty, so this cannot block.
            write_message(self._stdin, message)
        try:
            async with asyncio.timeout(timeout_seconds):
                if output := await call.future:
                    return output
            if call.has_shared_worker:
                raise AmbiguousFailureError
            return FunctionOutput(error=f"{self._spec.name} ended its process with {self._format_exit_status()}.")
        except TimeoutError:
            self.is_available = False
            # Missing heartbeats show that some call blocked the event loop or held the GIL, and so delayed the others.
            responsive_seconds = (
                self._heartbeat_count - initial_heartbeat_count
            ) * self._spec.heartbeat_interval_seconds
            if call.has_shared_worker and responsive_seconds < MIN_HEARTBEAT_FRACTION * timeout_seconds:
                raise AmbiguousFailureError from None
            return FunctionOutput(error=f"{self._spec.name} timed out after {timeout_seconds:g} s (timeout_seconds).")
        finally:
            if not self.is_available and all(call.future.done() for call in self._pending_calls.values()):
                self.kill()

    def close(self) -> None:
        """Let an idle worker run the app's exit handlers."""
        if self.is_available and not self._pending_calls:
            self._outbox.put(None)
            write_message(self._stdin, pickle.dumps(None))
            with suppress(TimeoutExpired):
                self._process.wait(EXIT_TIMEOUT_SECONDS)
        self.is_available = False
        self.kill()
        if not self._call_count:  # otherwise the reading thread closes it
            self._stdout.close()

    def _register_call(self) -> tuple[int, _PendingCall]:
        loop = asyncio.get_running_loop()
        if not self._call_count:  # Pipes block, so each direction has a thread.
            threading.Thread(target=self._write_calls, daemon=True).start()
            threading.Thread(target=self._read_outputs, args=(loop,), daemon=True).start()
        self._call_count += 1
        if len(self._pending_calls) == 1:  # any more are already marked
            next(iter(self._pending_calls.values())).has_shared_worker = True
        call = self._pending_calls[self._call_count] = _PendingCall(loop.create_future(), bool(self._pending_calls))
        return self._call_count, call

    def _write_calls(self) -> None:
        for message in iter(self._outbox.get, None):
            write_message(self._stdin, message)

    def _read_outputs(self, loop: asyncio.AbstractEventLoop) -> None:
        with self._stdout, suppress(RuntimeError):  # the loop is closed
            for message in read_messages(self._stdout):
                if message is HEARTBEAT:
                    self._heartbeat_count += 1
                else:
                    loop.call_soon_threadsafe(self._resolve_call, *message)
            loop.call_soon_threadsafe(self._handle_exit)

    def _resolve_call(self, call_id: int, output: FunctionOutput | None) -> None:
        if not (future := self._pending_calls.pop(call_id).future).done():
            future.set_result(output)

    def _handle_exit(self) -> None:
        self.is_available = False
        for call_id in list(self._pending_calls):
            self._resolve_call(call_id, None)

    def _format_exit_status(self) -> str:
        with suppress(TimeoutExpired):
            self._process.wait(EXIT_TIMEOUT_SECONDS)
        self.kill()
        status = self._process.returncode
        return f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exit status {status}"


def _kill_processes(outbox: SimpleQueue[bytes | None], *processes: Popen[Any]) -> None:
    outbox.put(None)
    for process in processes:
        process.kill()
        process.wait()
        with suppress(OSError):
            cast(IO[bytes], process.stdin).close()
