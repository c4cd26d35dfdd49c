import asyncio
import math
import random
from collections.abc import Awaitable, Callable

from mlflow_prompteval.core import ModelCallError, ServiceError

from .providers.base import RESUME_HINT, RetryableError
from .rate_limit import get_loop_time

MAX_ATTEMPTS_BY_KIND = {"rate_limited": 12, "overloaded": 7, "failed": 4, "unreachable": 7}
INITIAL_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 0.5, 8.0
OUTAGE_TIMEOUT_SECONDS = 90  # rate limits are per minute, so a longer failure is an outage
RETRY_TIMEOUT_SECONDS = 300


class RetryPolicy:
    """Retries one model's requests. Raises `ModelCallError` to give up on one, and `ServiceError` for an outage."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._has_connected = False
        self._failing_since, self._last_success_at = math.inf, -math.inf

    async def call_with_retries[T](self, operation: Callable[[bool], Awaitable[T]]) -> T:
        """Call `operation(is_retry)` until it no longer raises `RetryableError`."""
        failure_times: list[float] = []
        is_retry = False
        while True:
            try:
                result = await operation(is_retry)
            except RetryableError as error:
                is_retry = True
                if error.is_server_full and (error.retry_after or 0) <= OUTAGE_TIMEOUT_SECONDS:
                    await asyncio.sleep(max(error.retry_after or 0, INITIAL_BACKOFF_SECONDS))
                    continue
                failure_times.append(get_loop_time())
                await asyncio.sleep(self._compute_delay(error, failure_times))
            else:
                self._has_connected, self._failing_since, self._last_success_at = True, math.inf, get_loop_time()
                return result

    def _compute_delay(self, error: RetryableError, failure_times: list[float]) -> float:
        attempt_count, now = len(failure_times), failure_times[-1]
        self._has_connected |= error.kind != "unreachable"
        self._failing_since = min(self._failing_since, now)
        backoff = min(INITIAL_BACKOFF_SECONDS * 2 ** (attempt_count - 1), MAX_BACKOFF_SECONDS) * random.uniform(0.75, 1)
        # A `retry_after` near zero would exhaust the attempts before the server had recovered.
        delay = backoff if error.retry_after is None else max(min(backoff, 1), error.retry_after)
        max_attempts = MAX_ATTEMPTS_BY_KIND[error.kind] if self._has_connected else 3
        if error.kind in ("rate_limited", "overloaded") and self._last_success_at > failure_times[-max_attempts:][0]:
            max_attempts *= 3  # other requests are succeeding, so this one is only contending for capacity
        is_exhausted = attempt_count >= max_attempts or now - failure_times[0] > RETRY_TIMEOUT_SECONDS
        if error.kind == "unreachable" and is_exhausted:
            reason = f"Cannot reach {self._model} ({error}). Check the network and the base URL"
        elif delay > OUTAGE_TIMEOUT_SECONDS:
            reason = f"{self._model} requires a retry delay of {delay:,.0f} s ({error})"
        elif attempt_count >= 3 and now - self._failing_since > OUTAGE_TIMEOUT_SECONDS:
            reason = f"Every request to {self._model} has failed for over {OUTAGE_TIMEOUT_SECONDS} s ({error})"
        elif is_exhausted:
            raise ModelCallError(f"{error} (tried {attempt_count} times)")
        else:
            return delay
        raise ServiceError(f"{reason}. {RESUME_HINT}")
