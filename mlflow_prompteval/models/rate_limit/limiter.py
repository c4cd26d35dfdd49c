import asyncio
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

from mlflow_prompteval.core import Usage

from ..providers.base import Headers, RetryableError
from .header_limits import HeaderLimits, QuotaAmounts, compute_quota_amounts
from .slots import SlotLimit
from .throttle import AdaptiveThrottle
from .token_bucket import get_loop_time
from .window import JITTER_SECONDS, ConcurrencyWindow


class Permit(NamedTuple):
    sequence_number: int
    sent_at: float
    in_flight_at_send: int
    reserved_amounts: QuotaAmounts
    cumulative_amounts: QuotaAmounts


class RateLimiter:
    """Limits one model's requests. Each acquires a `window` slot and a permit, then records its success or failure."""

    def __init__(self, initial_concurrency: int, max_concurrency: int) -> None:
        self.window = ConcurrencyWindow(initial_concurrency, max_concurrency)
        self._header_limits, self._throttle = HeaderLimits(), AdaptiveThrottle()
        self._slot_limit = SlotLimit(self.window)
        self._send_times: list[float] = []  # of the requests in flight, in ascending order
        self._sent_count_at_halving = 0  # failures of requests up to this sequence number are already accounted for
        self._lock = asyncio.Lock()

    async def acquire_permit(self, estimate_usage: Callable[[], Usage]) -> Permit:
        async with self._lock:
            while True:
                amounts = compute_quota_amounts(estimate_usage())
                if (delay := max(self._throttle.compute_delay(), self._header_limits.compute_delay(amounts))) <= 1e-4:
                    break
                await asyncio.sleep(min(delay, 0.25))  # a response that arrives meanwhile may shorten the delay
        self._throttle.record_request()
        self._send_times.append(sent_at := get_loop_time())
        cumulative_amounts = self._header_limits.reserve_quota(amounts)
        return Permit(self._throttle.sent_count, sent_at, len(self._send_times) - 1, amounts, cumulative_amounts)

    def record_success(self, permit: Permit, usage: Usage, headers: Headers) -> None:
        self._release_permit(permit, usage)
        self._header_limits.update_from_headers(headers, permit.cumulative_amounts, is_rejected=False)
        max_rate = self._header_limits.compute_request_rate(compute_quota_amounts(usage))
        latency, in_flight_count = get_loop_time() - permit.sent_at, len(self._send_times)
        overtaken_count = bisect_left(self._send_times, permit.sent_at - JITTER_SECONDS)
        self.window.record_response(latency, permit.in_flight_at_send, in_flight_count, overtaken_count, max_rate)
        self._slot_limit.record_success(permit.sent_at, permit.in_flight_at_send)
        if not self.window.is_fixed:
            self._throttle.set_initial_rate(3 * self.window.size / max(self.window.min_latency, 1e-3))

    def record_failure(self, permit: Permit, error: RetryableError | None, is_retry: bool) -> None:
        """Sets `error.is_server_full`."""
        self._release_permit(permit, Usage())
        if not error or error.kind == "failed":
            return
        if error.kind == "rate_limited":
            self._header_limits.update_from_headers(error.headers, permit.cumulative_amounts, is_rejected=True)
            self._throttle.record_retry_after(error.retry_after)
        error.is_server_full = self._is_server_full(permit, error)
        if error.is_server_full:
            return
        if error.kind == "rate_limited":
            self._throttle.record_rejection(permit.sequence_number, error.retry_after, is_retry)
        # A retry that is also rejected at the lower rate suggests a concurrency limit.
        if (is_retry or error.kind != "rate_limited") and permit.sequence_number > self._sent_count_at_halving:
            self._sent_count_at_halving = self._throttle.sent_count
            self.window.halve_size()

    def _is_server_full(self, permit: Permit, error: RetryableError) -> bool:
        if self.window.is_fixed or error.kind == "unreachable" or error.billed_usage:  # the last is a timeout
            return False
        if error.kind == "rate_limited" and (self._slot_limit.was_refuted or self._header_limits.is_known):
            self._slot_limit.discard_estimate()
            return False
        return self._slot_limit.record_rejection(permit.sent_at, permit.in_flight_at_send, len(self._send_times))

    def _release_permit(self, permit: Permit, usage: Usage) -> None:
        self._header_limits.reconcile_quota(permit.reserved_amounts, compute_quota_amounts(usage))
        self._send_times.remove(permit.sent_at)
