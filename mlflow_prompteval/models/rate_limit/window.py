import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

JITTER_SECONDS = 0.05


class ConcurrencyWindow:
    """Limits the number of requests in flight. The size is fixed if `initial_size` equals `max_size`.

    Otherwise it triples per round trip while the server runs requests in parallel, and shrinks when it queues them.
    """

    def __init__(self, initial_size: int, max_size: int) -> None:
        self.size, self._max_size, self.is_fixed = initial_size, max_size, initial_size == max_size
        self.min_latency = math.inf
        self._ceiling = math.inf
        self._active_count = 0
        self._waiters: dict[bool, deque[asyncio.Future[None]]] = {True: deque(), False: deque()}

    @asynccontextmanager
    async def acquire_slot(self, has_priority: bool) -> AsyncIterator[None]:
        waiter = asyncio.get_running_loop().create_future()
        self._waiters[has_priority].append(waiter)
        self._grant_slots()
        try:
            await waiter
            yield
        finally:
            if not waiter.cancelled():
                self._active_count -= 1
                self._grant_slots()

    def record_response(
        self, latency: float, in_flight_at_send: int, in_flight_count: int, overtaken_count: int, max_rate: float
    ) -> None:
        """`overtaken_count` earlier requests are still in flight. The headers allow `max_rate` requests per second."""
        # The first response, or one whose request ran alone, is no evidence that the server runs requests in parallel.
        shows_parallelism = in_flight_at_send and math.isfinite(self.min_latency)
        # At size 1 there is no queueing, so a slow response means that the baseline latency has increased.
        self.min_latency = latency if in_flight_at_send < self.size == 1 else min(self.min_latency, latency)
        if self.is_fixed:
            return
        # A slow response may only be a long one: if it overtook earlier requests, it was not queued.
        if latency < 1.5 * self.min_latency + JITTER_SECONDS or overtaken_count > in_flight_count / 8:
            if 2 * (in_flight_count + 1) >= self.size:
                required_size = 2 * max_rate * latency if math.isfinite(max_rate) else 0
                increased_size = self.size + 2 if shows_parallelism else 2
                self.size = min(max(self.size, increased_size, int(required_size)), self._max_size)
        elif latency > 3 * self.min_latency + JITTER_SECONDS:
            self.size = max(self.size - 1, 1)

    def set_ceiling(self, ceiling: float) -> None:
        """Limit the requests in flight without changing `size`."""
        self._ceiling = ceiling
        self._grant_slots()

    def halve_size(self) -> None:
        if not self.is_fixed:
            self.size = max(self.size // 2, 1)

    def _grant_slots(self) -> None:
        size = min(self.size, self._ceiling)
        while self._active_count < size and (queue := self._waiters[True] or self._waiters[False]):
            if not (waiter := queue.popleft()).cancelled():
                waiter.set_result(None)
                self._active_count += 1
