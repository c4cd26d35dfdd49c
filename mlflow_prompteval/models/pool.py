from collections.abc import Awaitable, Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Self

from mlflow_prompteval.core import ModelCallError, Request, ServiceError, Settings, Usage, UsageError, parse_target_name

from .batches import ProgressCallback
from .budget import Budget
from .cache import InMemoryResponseCache, ResponseCache, get_cache_directory
from .cached_model import CachedModel
from .functions import load_function
from .job import JobContext
from .model import Model
from .names import resolve_provider
from .plan import Plan, Planner
from .providers.extra_body import PRICED_FIELDS
from .user_function import FunctionModel

PREFIX_SAMPLE_SIZE = 200


class ModelPool:
    """The models of one job, which share a response cache and a budget. Use it as an async context manager.

    `concurrency` fixes the number of requests that each model has in flight, which is adaptive by default.
    With `use_disk_cache=False`, the cache is in memory only.
    """

    def __init__(
        self,
        root: Path,
        *,
        concurrency: int | None = None,
        fresh: bool = False,
        budget_usd: float | None = None,
        use_disk_cache: bool = True,
    ) -> None:
        if concurrency is not None and concurrency < 1:
            raise UsageError(f"The concurrency must be at least 1, not {concurrency}.")
        if budget_usd is not None and not budget_usd >= 0:
            raise UsageError(f"The budget must be a number of dollars, not {budget_usd}.")
        self._root = root
        cache = (ResponseCache if use_disk_cache else InMemoryResponseCache)(get_cache_directory(root), fresh)
        self.job = JobContext(cache, Budget(budget_usd), concurrency)
        self._models: dict[str, Model] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.job.exit_stack.close()
        self.job.cache.close()
        for model in self._list_cached_models():
            await model.provider.close()

    @property
    def spent_usd(self) -> float | None:
        """The cost of the requests that this job has sent, or None if the price of any is unknown."""
        return self.job.budget.spent_usd

    def get_model(self, name: str) -> Model:
        """The provider is not loaded or contacted until the first uncached request."""
        if name not in self._models:
            self._models[name] = self._create_model(name)
        return self._models[name]

    def is_deterministic(self, name: str, settings: Settings) -> bool:
        return isinstance(model := self.get_model(name), CachedModel) and model.provider.is_deterministic(settings)

    def check_settings(self, name: str, settings: Settings) -> None:
        """Raise UsageError for a setting that the model cannot take, or that the budget cannot account for."""
        if not isinstance(model := self.get_model(name), CachedModel):
            return
        model.provider.check_settings(settings)
        priced_fields = [field for field in PRICED_FIELDS if field in (settings.extra_body or ())]
        if priced_fields and self.job.budget.limit_usd is not None:
            raise UsageError(
                f"extra_body.{priced_fields[0]} changes the price of {name}, so the budget cannot be enforced. "
                "Remove it, or omit --budget."
            )

    def register_prefixes(self, name: str, requests: Iterable[Request]) -> None:
        """Sample upcoming requests, so that the first one sent can set a cache breakpoint after their shared prefix."""
        if isinstance(model := self.get_model(name), CachedModel) and model.provider.supports_cache_breakpoints:
            for request in islice(requests, PREFIX_SAMPLE_SIZE):
                model.prefix_tracker.observe_request(request)

    async def plan_job(self, job: Callable[[], Awaitable[object]], batch: bool = False) -> Plan:
        """Run `job` without sending requests or writing to the cache, and count its requests."""
        self.job.planner = planner = Planner(batch)
        try:
            await job()
        finally:
            self.job.planner = None
        return Plan(dict(planner.models), planner.is_lower_bound)

    async def fill_cache_by_batch(self, job: Callable[[], Awaitable[object]], on_progress: ProgressCallback) -> None:
        """Run `job` and batch its cache misses until there are none: first the targets', then the judges'."""
        self.job.is_batched = self.job.is_collecting = True
        try:
            await job()
            while await self._run_batch_round(on_progress):
                await job()
        finally:
            self.job.is_collecting = False

    async def _run_batch_round(self, on_progress: ProgressCallback) -> bool:
        models = self._list_cached_models()
        batchers = [model.batcher for model in models if model.batcher and model.batcher.pending_requests]
        available_usd = self.job.budget.remaining_usd
        try:
            for batcher in batchers:
                available_usd = await batcher.submit_pending_requests(available_usd, on_progress)
            for batcher in batchers:
                await batcher.collect_results(on_progress)
        except ModelCallError as error:
            raise ServiceError(f"The batch could not be finished: {error}. Run the same command again.") from error
        return bool(batchers)

    def _list_cached_models(self) -> list[CachedModel]:
        return [model for model in self._models.values() if isinstance(model, CachedModel)]

    def _create_model(self, name: str) -> Model:
        kind, location = parse_target_name(name)
        if kind == "function":
            return FunctionModel(name, load_function(location, self._root), self.job)
        provider = resolve_provider(name, self._root)
        if self.job.budget.limit_usd is not None and provider.compute_cost(Usage()) is None:
            raise UsageError(
                f"The price of {name} is unknown, so the budget cannot be enforced. Omit --budget, or update the "
                "price table with: pip install --upgrade genai-prices"
            )
        return CachedModel(name, provider, self.job)
