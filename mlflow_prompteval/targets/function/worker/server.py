"""The main function of a worker process."""

import asyncio
import atexit
import faulthandler
import io
import os
import pickle
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import IO, NoReturn, cast

from mlflow_prompteval.core import UsageError
from mlflow_prompteval.models.functions import format_exception, load_function, load_module

from ..invocation import FunctionInput, FunctionOutput, InProcessExecutor
from ..span_capture import discard_uncaptured_spans
from ..tool_dispatch import ToolDispatcher, ToolSignature
from .code_digest import compute_code_digest, track_executed_files
from .protocol import HEARTBEAT, LoadedFunction, TargetLoadError, WorkerSpec, read_messages, write_message
from .user_imports import UserModuleFinder


def serve_function() -> None:
    requests, responses = _detach_protocol_streams()
    faulthandler.enable()
    if not (spec := next(read_messages(requests), None)):
        return
    finder = UserModuleFinder(spec.checkout)
    finder.install(spec.import_paths)
    discard_uncaptured_spans()
    preloaded_names, executed_files = set(sys.modules), track_executed_files(finder)
    try:
        executor, tool_signatures = _load_code(spec)
    except UsageError as error:
        write_message(responses, pickle.dumps(TargetLoadError(str(error))))
        _exit_process()
    code_digest = compute_code_digest(spec, finder, preloaded_names, executed_files)
    executed_files.clear()
    write_message(responses, pickle.dumps(LoadedFunction(executor.parameter_names, code_digest, tool_signatures)))

    async def execute(function_input: FunctionInput) -> FunctionOutput:
        output = await executor.execute(function_input)
        # A checkout's files cannot change, and their paths differ from run to run.
        return output if spec.checkout else replace(output, file_digests=executed_files.copy())

    asyncio.run(_serve_calls(spec, execute, requests, responses))


def _detach_protocol_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Move the protocol to private descriptors, so that the app's stdout is stderr and its stdin is empty."""
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    cast(io.TextIOWrapper, sys.stdout).reconfigure(line_buffering=True, errors="backslashreplace")
    return streams


def _load_code(spec: WorkerSpec) -> tuple[InProcessExecutor, dict[str, ToolSignature]]:
    if spec.is_tool_module:
        dispatcher = ToolDispatcher(vars(load_module(spec.location.removesuffix(":"), spec.root, spec.name)))
        return InProcessExecutor(spec.name, dispatcher.call_tool), dispatcher.list_signatures()
    thread_pool = ThreadPoolExecutor(sys.maxsize)  # the parent limits the concurrency
    return InProcessExecutor(spec.name, load_function(spec.location, spec.root), thread_pool), {}


async def _serve_calls(
    spec: WorkerSpec,
    execute: Callable[[FunctionInput], Awaitable[FunctionOutput]],
    requests: IO[bytes],
    responses: IO[bytes],
) -> NoReturn:
    loop, tasks = asyncio.get_running_loop(), set[asyncio.Task[None]]()

    async def run_call(call_id: int, payload: bytes) -> None:
        try:
            output = await execute(pickle.loads(payload))
        except BaseException as error:  # such as a KeyboardInterrupt that the function raises
            output = FunctionOutput(error=format_exception(error))
        write_message(responses, pickle.dumps((call_id, output)))

    def start_call(call_id: int, payload: bytes) -> None:
        tasks.add(task := loop.create_task(run_call(call_id, payload)))
        task.add_done_callback(tasks.discard)

    def read_calls() -> None:
        for message in read_messages(requests):
            if message is None:
                break
            loop.call_soon_threadsafe(start_call, *message)
        _exit_process()

    threading.Thread(target=read_calls, daemon=True).start()
    while True:
        await asyncio.sleep(spec.heartbeat_interval_seconds)
        if tasks:
            write_message(responses, pickle.dumps(HEARTBEAT))


def _exit_process() -> NoReturn:
    """Unlike a normal exit, this does not wait for the app's threads."""
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(0)
