import asyncio
import math
from collections.abc import Iterator
from contextlib import contextmanager

from ..target import TargetCall

NOTICE_DELAY_SECONDS = 15.0


class SlowCallMonitor:
    """Names each case that is still running after a delay, and again whenever its running time has doubled."""

    def __init__(self, target_name: str, timeout_seconds: float) -> None:
        self._target_name = target_name
        self._delay_seconds = min(NOTICE_DELAY_SECONDS, timeout_seconds / 2)
        self._next_notice_time = -math.inf

    @contextmanager
    def monitor_call(self, call: TargetCall) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        started_at = loop.time()
        timer: asyncio.TimerHandle

        def report_call() -> None:
            nonlocal timer
            # An app whose every call is slow gets one notice for each delay, not one for each case.
            if (now := loop.time()) < self._next_notice_time:
                timer = loop.call_at(self._next_notice_time, report_call)
                return
            self._next_notice_time = now + self._delay_seconds
            elapsed_seconds = now - started_at
            call.report_progress(
                f"Case {call.case.id} is still running in {self._target_name}, after {elapsed_seconds:.0f} s."
            )
            timer = loop.call_later(elapsed_seconds, report_call)

        timer = loop.call_later(self._delay_seconds, report_call)
        try:
            yield
        finally:
            timer.cancel()
