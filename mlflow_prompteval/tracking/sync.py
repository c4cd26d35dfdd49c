"""Calls async code from synchronous code, preserving the caller's active MLflow run."""

import asyncio
import contextvars
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .destination import capture_active_run


def run_sync[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` to completion, on a new thread if an event loop is already running, as in a notebook."""
    if asyncio._get_running_loop() is None:
        return asyncio.run(coroutine)
    loop, context = asyncio.new_event_loop(), contextvars.copy_context()
    context.run(capture_active_run)
    task = loop.create_task(coroutine, context=context)

    async def await_task() -> T:
        return await task

    def run_loop() -> T:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.run(await_task())

    with ThreadPoolExecutor(1) as executor:
        try:
            return executor.submit(run_loop).result()
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(task.cancel)
            raise
