import math
from collections import deque
from typing import NamedTuple

from .token_bucket import TokenBucket, get_loop_time

BURST_SIZE = 32
RATE_SAMPLE_SIZE = 64  # the number of accepted requests over which the limit is measured
RATE_DECREASE_FACTOR = 0.88
MIN_RATE, LOW_RATE = 0.05, 5  # requests per second
REJECTION_WINDOW_SIZE = 6  # the number of rate decreases over which their effect is measured


class Rejection(NamedTuple):
    time: float
    accepted_count: int  # the total of accepted requests before it
    is_persistent: bool  # it hit a retry or closely followed others, so `retry_after` understates the limit


def _compute_accepted_rate(earlier: Rejection, later: Rejection) -> float:
    return (later.accepted_count - earlier.accepted_count + 1) / max(later.time - earlier.time, 1e-3)


class AdaptiveThrottle:
    """Infers from rejections a rate limit that no header reports, or that other clients share.

    The server's bucket is empty at each rejection, so the requests accepted between two rejections measure its rate.
    The throttle drops slightly below that rate, then increases, slowly at first, to probe for more capacity.
    """

    def __init__(self) -> None:
        self.sent_count = self._rejected_count = self._sent_count_at_decrease = 0
        self._recent_send_times: deque[float] = deque()
        self._peak_rate = BURST_SIZE  # the most requests sent in one second
        self._rejections: deque[Rejection] = deque()
        self._window: deque[Rejection] = deque(maxlen=REJECTION_WINDOW_SIZE)
        self._max_accepted_rate = 0.0  # over any full `_window`
        self._bucket: TokenBucket | None = None
        self._confirmed_rate = 0.0  # the rate after the last decrease that followed an accepted request
        self._rejected_rate = 0.0  # the rate before the last decrease
        self._paused_until = -math.inf

    def compute_delay(self) -> float:
        return max(self._paused_until - get_loop_time(), self._bucket.compute_delay(1) if self._bucket else 0)

    def record_request(self) -> None:
        self.sent_count += 1
        self._recent_send_times.append(now := get_loop_time())
        while self._recent_send_times[0] < now - 1:
            self._recent_send_times.popleft()
        self._peak_rate = max(self._peak_rate, len(self._recent_send_times))
        if bucket := self._bucket:
            bucket.level -= 1
            if self._rejections and bucket.level < 1:
                self._set_rate(bucket.rate * (1 + self._compute_rate_increase(bucket.rate)), bucket.level)

    def set_initial_rate(self, rate: float) -> None:
        """Until the first rejection, keep a growing concurrency window from being sent, and rejected, in one burst."""
        if not self._rejections:
            self._bucket = self._bucket or TokenBucket(rate, BURST_SIZE, BURST_SIZE)
            self._bucket.rate = rate

    def record_retry_after(self, seconds: float | None) -> None:
        if seconds and seconds > 1:  # servers round any short delay up to one second, so that delays only its request
            self._paused_until = max(self._paused_until, get_loop_time() + seconds)

    def record_rejection(self, sequence_number: int, retry_after: float | None, is_retry: bool) -> None:
        self._rejected_count += 1
        if sequence_number > self._sent_count_at_decrease:  # otherwise it was sent before the last decrease
            latest = Rejection(get_loop_time(), sequence_number - self._rejected_count, is_retry or self._is_dense())
            min_rate = 0.5 / max(retry_after or 0, 1)
            if self._bucket and retry_after is not None and not latest.is_persistent:
                min_rate = min(self._bucket.rate, 1 / max(retry_after, 1e-3))
            elif self._rejections and latest.accepted_count > self._rejections[-1].accepted_count:
                min_rate = MIN_RATE  # the server is accepting requests, so this is no outage
            self._decrease_rate(latest, min_rate)

    def _is_dense(self) -> bool:
        """Return whether about every other request has been rejected since the rate was last decreased twice."""
        accepted_count = self.sent_count - self._rejected_count
        return len(self._window) >= 2 and accepted_count - self._window[-2].accepted_count <= 4

    def _decrease_rate(self, latest: Rejection, min_rate: float) -> None:
        rejections = self._rejections
        if self._is_throttling_ineffective(latest):
            rejections.clear()
            self._window.clear()
            self._max_accepted_rate = 0.0
        if not (self._bucket and rejections):
            rate = self._confirmed_rate = float(self._peak_rate)
        else:
            while len(rejections) > 1 and latest.accepted_count - rejections[1].accepted_count >= RATE_SAMPLE_SIZE:
                rejections.popleft()
            accepted_rate, self._rejected_rate = _compute_accepted_rate(rejections[0], latest), self._bucket.rate
            # A rejection that pauses all requests is expensive, so the rate may fall in fewer steps.
            max_decrease = 8 if self._paused_until > latest.time else 2
            rate = RATE_DECREASE_FACTOR * min(max(accepted_rate, self._bucket.rate / max_decrease), self._bucket.rate)
            if latest.accepted_count > rejections[-1].accepted_count:
                self._confirmed_rate = rate
        rejections.append(latest)
        self._sent_count_at_decrease = self.sent_count
        self._set_rate(max(rate, min_rate), 0)

    def _is_throttling_ineffective(self, latest: Rejection) -> bool:
        """Under a rate limit the accepted rate is constant. Under random rejections it falls with the send rate."""
        rejections = self._rejections
        if len(rejections) >= 2 * REJECTION_WINDOW_SIZE and not any(
            rejection.is_persistent for rejection in rejections
        ):
            return True  # if the send rate were the cause, this many rejections would include a persistent one
        self._window.append(latest)
        if len(self._window) < REJECTION_WINDOW_SIZE or latest.accepted_count <= self._window[0].accepted_count:
            return False
        accepted_rate = _compute_accepted_rate(self._window[0], latest)
        self._max_accepted_rate = max(self._max_accepted_rate, accepted_rate)
        return accepted_rate < self._max_accepted_rate / 2

    def _compute_rate_increase(self, rate: float) -> float:
        if rate < 0.7 * self._confirmed_rate:  # consecutive rejections may have been an outage rather than a limit
            return 0.25
        # At a low rate the server's bucket may hold one request and overflow, so the measured rate is too low.
        if rate < min(RATE_DECREASE_FACTOR * self._rejected_rate, LOW_RATE):
            return 0.06
        # At most about a third per second, since an output token limit takes effect only when responses complete.
        return min(0.001 + ((self.sent_count - self._sent_count_at_decrease) / 600) ** 2, 0.3 / rate, 0.04)

    def _set_rate(self, rate: float, level: float) -> None:
        self._bucket = TokenBucket(rate, 1 + rate / 20, level)  # the extra capacity absorbs timer jitter
