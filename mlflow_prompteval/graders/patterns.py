"""Runs users' regular expressions in a worker process, with a timeout."""

import asyncio
import atexit
import pickle
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

from mlflow_prompteval.core import GraderError

from . import pattern_worker
from .values import format_value

TIMEOUT_SECONDS = 2.0
# A pattern that keeps timing out gets less time, so that it cannot cost TIMEOUT_SECONDS on each of many cases.
REDUCED_TIMEOUT_SECONDS = 0.1
MAX_FULL_TIMEOUTS = 3


class PatternRunner:
    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(max_workers=1)  # serializes the requests of all event loops
        self._process: Popen[bytes] | None = None
        self._timeout_counts = Counter[str]()
        atexit.register(self._stop_process)

    async def apply_pattern[T](self, function: Callable[[str, Any], T], pattern: str, value: Any) -> T:
        """Call a function of `pattern_worker`. Raise GraderError if it times out."""
        return await asyncio.wrap_future(self._executor.submit(self._send_request, function.__name__, pattern, value))

    def _send_request(self, function_name: str, pattern: str, value: Any) -> Any:
        if self._process is None or self._process.poll() is not None:
            self._stop_process()
            command = [sys.executable, "-P", pattern_worker.__file__]
            self._process = Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
        assert self._process.stdin and self._process.stdout
        timeout = TIMEOUT_SECONDS if self._timeout_counts[pattern] < MAX_FULL_TIMEOUTS else REDUCED_TIMEOUT_SECONDS
        try:
            self._process.stdin.write(pickle.dumps((function_name, pattern, value, timeout)))
            self._process.stdin.flush()
            result = pickle.load(self._process.stdout)
        except EOFError, OSError:
            self._stop_process()
            self._timeout_counts[pattern] += 1
            raise GraderError(
                f"Matching {format_value(pattern)} timed out. Remove any nested repetition, such as (a+)+."
            ) from None
        if isinstance(result, Exception):
            raise result
        return result

    def _stop_process(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(OSError), process:
                process.kill()


apply_pattern = PatternRunner().apply_pattern
