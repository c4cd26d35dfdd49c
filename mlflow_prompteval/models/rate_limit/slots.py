import asyncio
import math
from collections import deque

from .token_bucket import get_loop_time
from .window import ConcurrencyWindow

INITIAL_PROBE_DELAY_SECONDS, MAX_PROBE_DELAY_SECONDS = 1.0, 120.0
PROBE_BACKOFF_FACTOR = 1.5
ROUND_TRIP_SECONDS = 0.2
MAX_SLOT_COUNT = 64  # above it, a rate limit is far likelier, and testing for slots would double the rejections


class SlotLimit:
    """Tests whether rejections come from a server with a fixed number of slots, and keeps the window at that number.

    The requests still in flight at a rejection are the estimate. A rejection below it refutes it, and so does an
    accepted probe above it. A lower request rate would only leave such a server's slots idle.
    """

    def __init__(self, window: ConcurrencyWindow) -> None:
        self._window = window
        self._slot_count: int | None = None
        self._estimated_at = self._probing_since = math.inf
        self._probe_delay = INITIAL_PROBE_DELAY_SECONDS
        self._probe_timer: asyncio.TimerHandle | None = None
        self._release_times: deque[float] = deque(maxlen=4 * MAX_SLOT_COUNT)
        self.was_refuted = False

    def record_rejection(self, sent_at: float, in_flight_at_send: int, in_flight_count: int) -> bool:
        """Return whether a full server explains the rejection. `in_flight_count` excludes the rejected request."""
        self._release_times.append(get_loop_time())
        other_count = max(in_flight_at_send, in_flight_count)  # a later request may have overtaken this one
        if self._slot_count is None:
            self._slot_count, self._estimated_at = in_flight_count, get_loop_time()
        elif sent_at <= self._estimated_at:  # the earlier estimate included this request
            self._slot_count = min(self._slot_count, in_flight_count)
        elif other_count < self._slot_count:
            is_near_estimate = other_count >= 0.9 * self._slot_count  # a probe may have raised it wrongly
            self._slot_count = other_count if is_near_estimate else 0
        elif sent_at >= self._probing_since:
            self._probe_delay = min(self._probe_delay * PROBE_BACKOFF_FACTOR, MAX_PROBE_DELAY_SECONDS)
        if not 0 < self._slot_count <= MAX_SLOT_COUNT:
            self.discard_estimate()
            return False
        self._stop_probe(self._slot_count)
        self._probe_timer = asyncio.get_running_loop().call_later(self._probe_delay, self._start_probe)
        return True

    def record_success(self, sent_at: float, in_flight_at_send: int) -> None:
        if self._slot_count and sent_at > self._estimated_at and in_flight_at_send >= self._slot_count:
            # A probe proves nothing if another request ended while it was on its way to the server.
            if not any(0 < time - sent_at < ROUND_TRIP_SECONDS for time in self._release_times):
                self.discard_estimate()
            elif sent_at >= self._probing_since and self._slot_count >= 10:  # a busy server frees slots all the time
                self._slot_count += 1
                self._start_probe()
        self._release_times.append(get_loop_time())

    def discard_estimate(self) -> None:
        self.was_refuted, self._slot_count = True, None
        self._probe_delay = INITIAL_PROBE_DELAY_SECONDS
        self._stop_probe(math.inf)

    def _start_probe(self) -> None:
        """Allow one more request until the next rejection."""
        assert self._slot_count
        self._probing_since = get_loop_time()
        self._window.set_ceiling(self._slot_count + 1)

    def _stop_probe(self, ceiling: float) -> None:
        if self._probe_timer:
            self._probe_timer.cancel()
        self._probing_since = math.inf
        self._window.set_ceiling(ceiling)
