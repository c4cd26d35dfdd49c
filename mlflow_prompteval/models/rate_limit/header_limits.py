import math
from collections import Counter
from collections.abc import Iterator, Mapping

from mlflow_prompteval.core import Usage

from .token_bucket import TokenBucket

TARGET_UTILIZATION = 0.99
LIMIT_HEADERS = {
    **{f"anthropic-ratelimit-{name}-limit": name for name in ("requests", "input-tokens", "output-tokens", "tokens")},
    **{f"x-ratelimit-limit-{name}": name for name in ("requests", "tokens")},
}

type QuotaAmounts = dict[str, int]


def compute_quota_amounts(usage: Usage) -> QuotaAmounts:
    """Return how much of each quota a request consumes. Prompt cache reads consume none."""
    input_count, output_count = usage.input_tokens + usage.cache_write_tokens, usage.output_tokens
    total_count = input_count + output_count
    return {"requests": 1, "input-tokens": input_count, "output-tokens": output_count, "tokens": total_count}


class HeaderLimits:
    """A client-side replica of the token buckets that the server reports in its rate limit headers."""

    def __init__(self) -> None:
        self._buckets: dict[str, TokenBucket] = {}
        self._cumulative_amounts: Counter[str] = Counter()
        self._in_flight_amounts: Counter[str] = Counter()

    @property
    def is_known(self) -> bool:
        return bool(self._buckets)

    def compute_delay(self, amounts: QuotaAmounts) -> float:
        return max((bucket.compute_delay(amounts[name]) for name, bucket in self._buckets.items()), default=0)

    def compute_request_rate(self, amounts: QuotaAmounts) -> float:
        """Return the allowed number of requests per second, if each consumes `amounts`."""
        return min((bucket.rate / max(amounts[name], 1) for name, bucket in self._buckets.items()), default=math.inf)

    def reserve_quota(self, amounts: QuotaAmounts) -> QuotaAmounts:
        """Return the cumulative amounts, from which `update_from_headers` computes what was sent after this request."""
        self._cumulative_amounts.update(amounts)
        self._in_flight_amounts.update(amounts)
        for name, bucket in self._buckets.items():
            bucket.level -= amounts[name]
        return dict(self._cumulative_amounts)

    def reconcile_quota(self, expected: QuotaAmounts, actual: QuotaAmounts) -> None:
        self._in_flight_amounts.subtract(expected)
        for name, bucket in self._buckets.items():
            bucket.level += expected[name] - actual[name]

    def update_from_headers(self, headers: Mapping[str, str], amounts_at_send: QuotaAmounts, is_rejected: bool) -> None:
        for name, rate, remaining in _parse_limit_headers(dict(headers.items())):
            bucket = self._buckets.setdefault(name, TokenBucket(rate, rate / 20, -math.inf))
            bucket.rate, bucket.capacity = rate, max(bucket.capacity, remaining + 1)
            bucket.refill_tokens()
            # The header is stale: it may omit the requests that are in flight, or that were sent after this one.
            uncounted = max(self._in_flight_amounts[name], self._cumulative_amounts[name] - amounts_at_send[name])
            bucket.level = max(bucket.level, remaining - uncounted)
            if is_rejected:
                bucket.level = min(bucket.level, remaining)


def _parse_limit_headers(headers: dict[str, str]) -> Iterator[tuple[str, float, int]]:
    """Yield each quota's name, its rate per second, and its remaining amount."""
    for header, name in LIMIT_HEADERS.items():
        per_minute = headers.get(header, "")
        remaining = headers.get("remaining".join(header.rsplit("limit", 1)), "")
        if per_minute.isdigit() and int(per_minute) and remaining.isdigit():
            yield name, TARGET_UTILIZATION * int(per_minute) / 60, int(remaining)
