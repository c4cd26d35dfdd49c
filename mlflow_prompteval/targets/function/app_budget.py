import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mlflow_prompteval.core import ModelCallError, Usage
from mlflow_prompteval.models.budget import Budget, CostEstimate

MIN_CALL_COST_USD = 1e-9


class AppBudget:
    """Charges an app's cost to the job's budget. The cost of a call is known only after it has returned."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._max_cost_usd: float | None = None  # None until a call has returned
        self.has_rejected_calls = False

    @asynccontextmanager
    async def reserve_call(self) -> AsyncIterator[None]:
        """Reserve the highest cost so far. The first call runs alone, as does each one near the limit."""
        if self._budget.limit_usd is None or self._max_cost_usd == 0:
            yield
            return
        is_reserved = False
        try:
            async with self._budget.reserve_cost(self._estimate_cost):
                is_reserved = True
                yield
        except ModelCallError:
            if is_reserved:
                raise
            self.has_rejected_calls = True
            raise ModelCallError(self._budget.format_exceeded_message("function not called")) from None

    def record_cost(self, usage: Usage, cost_usd: float | None) -> None:
        self._max_cost_usd = max(self._max_cost_usd or 0.0, cost_usd or 0.0)
        if cost_usd is not None or usage != Usage():
            self._budget.record_cost(cost_usd)

    def _estimate_cost(self) -> CostEstimate:
        return CostEstimate(MIN_CALL_COST_USD, math.inf if self._max_cost_usd is None else self._max_cost_usd, 0.0)
