"""Divides the budgets between the search and the final test, which is reserved first."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import ceil, inf

from mlflow_prompteval.core import UsageError
from mlflow_prompteval.models import RequestMeter

RECHECK_FRACTION = 0.2  # of the test's first pass
COST_MARGIN = 1.25
MIN_SEARCH_SAMPLES = 30
DEFAULT_SEARCH_SAMPLES = 1500


@dataclass
class Allowance:
    """A sample is one case on one prompt. Its calls and cost are the highest means that a block of samples has had."""

    meter: RequestMeter
    test_size: int
    max_calls: int | None = None
    budget_usd: float | None = None
    calls_per_sample: float = 1.0
    cost_per_sample_usd: float = 0.0
    _sample_count: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        required_calls = ceil((self._reserved_samples + MIN_SEARCH_SAMPLES) * self.calls_per_sample)
        if self.max_calls is not None and self.max_calls < required_calls:
            raise UsageError(
                f"--max-calls {self.max_calls} is too low: the final test on {self.test_size:,} cases and the shortest "
                f"search need {required_calls:,} calls."
            )
        self._limit_search()

    @property
    def reserved_usd(self) -> float:
        return self._reserved_samples * self.cost_per_sample_usd * COST_MARGIN

    @property
    def is_exhausted(self) -> bool:
        return self.meter.rejected_count > 0 or not self.can_afford(1)

    def can_afford(self, sample_count: int) -> bool:
        """Whether the search may run this many samples more."""
        if self.max_calls is None and self.budget_usd is None:
            return self._sample_count + sample_count <= DEFAULT_SEARCH_SAMPLES
        return sample_count + self._reserved_samples <= self.count_remaining_samples()

    def count_remaining_samples(self) -> float:
        """Count the samples that both budgets still cover, the reserved ones included."""
        counts = [inf if self.max_calls is None else (self.max_calls - self.meter.used_count) / self.calls_per_sample]
        if self.budget_usd is not None and self.cost_per_sample_usd:
            counts.append((self.budget_usd - self.meter.cost_usd) / (self.cost_per_sample_usd * COST_MARGIN))
        return min(counts)

    @contextmanager
    def meter_samples(self, sample_count: int) -> Iterator[None]:
        call_count, cost_usd = self.meter.used_count, self.meter.cost_usd
        yield
        self._sample_count += sample_count
        self.calls_per_sample = max(self.calls_per_sample, (self.meter.used_count - call_count) / sample_count)
        self.cost_per_sample_usd = max(self.cost_per_sample_usd, (self.meter.cost_usd - cost_usd) / sample_count)
        self._limit_search()

    def release_reserve(self) -> None:
        self.meter.limit = inf if self.max_calls is None else self.max_calls

    @property
    def _reserved_samples(self) -> int:
        return ceil(2 * self.test_size * (1 + RECHECK_FRACTION))

    def _limit_search(self) -> None:
        """Estimates can be low, so the meter also enforces the limit on each request."""
        if self.max_calls is not None:
            self.meter.limit = self.max_calls - self._reserved_samples * self.calls_per_sample
