"""Counts and limits the requests of a job."""

from dataclasses import dataclass, field

from mlflow_prompteval.core import ModelCallError


@dataclass
class RequestMeter:
    """Measures a job twice: by what it sends, and by what it would send with an empty cache.

    A job that plans by the second measure takes the same path when it is resumed.
    """

    limit: float = float("inf")
    sent_count: int = 0  # includes retries, and calls of users' functions
    rejected_count: int = 0
    cost_usd: float = 0.0  # of all responses used, cached or not
    _used_keys: set[str] = field(default_factory=set)
    _function_call_count: int = 0

    @property
    def used_count(self) -> int:
        return max(self.sent_count, len(self._used_keys) + self._function_call_count)

    def count_attempt(self) -> None:
        if self.sent_count >= self.limit:
            self.rejected_count += 1
            raise ModelCallError("over budget: request not sent, to keep within --max-calls")
        self.sent_count += 1

    def count_function_call(self) -> None:
        self.count_attempt()
        self._function_call_count += 1

    def record_response(self, cache_key: str, cost_usd: float | None) -> None:
        if cache_key not in self._used_keys:
            self._used_keys.add(cache_key)
            self.cost_usd += cost_usd or 0.0
