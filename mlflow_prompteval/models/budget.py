import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

from mlflow_prompteval.core import ModelCallError

from .meter import RequestMeter

ROUNDING_TOLERANCE_USD = 1e-12


class CostEstimate(NamedTuple):
    expected_usd: float
    max_usd: float
    max_input_usd: float

    def compute_token_fraction(self, budget_usd: float) -> float:
        """Return the fraction of `max_tokens` that keeps the request's cost within `budget_usd`."""
        if self.max_usd <= budget_usd:
            return 1.0
        return (budget_usd - self.max_input_usd) / (self.max_usd - self.max_input_usd)

    def fits_budget(self, budget_usd: float) -> bool:
        return max(self.expected_usd, self.max_input_usd) <= budget_usd


class Budget:
    """Tracks a job's cost and keeps it within `limit_usd`."""

    def __init__(self, limit_usd: float | None) -> None:
        self.limit_usd = limit_usd
        self.meter: RequestMeter | None = None  # set by a job that also limits its number of calls
        self._known_cost_usd = 0.0
        self._withheld_usd = 0.0
        self._has_unknown_cost = False
        self._reservations_usd: list[float] = []
        self._lock, self._reservation_released = asyncio.Lock(), asyncio.Event()

    @property
    def spent_usd(self) -> float | None:
        return None if self._has_unknown_cost else self._known_cost_usd

    @property
    def remaining_usd(self) -> float:
        limit_usd = math.inf if self.limit_usd is None else self.limit_usd
        return limit_usd - self._known_cost_usd - self._withheld_usd - sum(self._reservations_usd)

    def format_exceeded_message(self, consequence: str = "request not sent") -> str:
        # There may be no limit when this job resumes a batch that was submitted with one.
        limit = "the budget" if self.limit_usd is None else f"${self.limit_usd:g}"
        return f"over budget: {consequence}, to keep within {limit}"

    @asynccontextmanager
    async def reserve_cost(self, estimate_cost: Callable[[], CostEstimate]) -> AsyncIterator[float]:
        """Reserve a request's maximum cost, and yield the fraction of `max_tokens` that it may use.

        If the maximum does not fit, the request waits for those in flight and then runs alone on the remaining budget.
        """
        if self.limit_usd is None:
            yield 1.0
            return
        async with self._lock:
            while (estimate := estimate_cost()).max_usd > self.remaining_usd and self._reservations_usd:
                self._reservation_released.clear()
                await self._reservation_released.wait()
        available_usd = max(self.remaining_usd, 0) + ROUNDING_TOLERANCE_USD
        if not estimate.fits_budget(available_usd):
            raise ModelCallError(self.format_exceeded_message())
        self._reservations_usd.append(reserved_usd := min(estimate.max_usd, available_usd))
        try:
            yield estimate.compute_token_fraction(available_usd)
        finally:
            self._reservations_usd.remove(reserved_usd)
            self._reservation_released.set()

    def withhold_cost(self, max_usd: float) -> None:
        """Count a failed attempt, which may or may not be billed, against the limit but not as spent."""
        self._withheld_usd += max_usd

    def record_cost(self, cost_usd: float | None, is_known: bool = True) -> None:
        self._known_cost_usd += cost_usd or 0.0
        self._has_unknown_cost |= cost_usd is None or not is_known
