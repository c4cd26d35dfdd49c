"""Message Batches: half the price, with a latency of up to one day."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from typing import Any

from mlflow_prompteval.core import ModelCallError, Request, Usage, UsageError, format_plural

from .budget import CostEstimate
from .cache import Batch
from .client import ProviderClient
from .job import JobContext
from .prefixes import Prefix, PrefixTracker
from .prices import BATCH_PRICE_FACTOR
from .providers.base import RetryableError
from .providers.batch_api import BatchApi
from .providers.claude import AnthropicProvider

MAX_BATCH_REQUESTS = 100_000
MAX_BATCH_BYTES = 250_000_000
MAX_ATTEMPTS = 3
INITIAL_POLL_INTERVAL_SECONDS, MAX_POLL_INTERVAL_SECONDS = 0.25, 30.0
COST_MARGIN = 1.5  # multiplies the expected cost, so that the budget truncates few responses
CAPPED_ID_SUFFIX = "-capped"  # on the id of an item with a lowered `max_tokens`, for a command that resumes the batch

type ProgressCallback = Callable[[str], None]


class Batcher:
    """Queues one model's uncached requests, submits them in batches, and caches the responses."""

    def __init__(self, provider: AnthropicProvider, client: ProviderClient, job: JobContext) -> None:
        self._provider, self._client, self._job = provider, client, job
        self._api, self._retry = BatchApi(provider), client.retry_policy.call_with_retries
        self.pending_requests: dict[str, tuple[Request, Prefix | None]] = {}
        self._errors: dict[str, str] = {}
        self._attempt_counts: Counter[str] = Counter()
        self._batches: list[Batch] = []

    def intercept_request(self, key: str, request: Request, prefixes: PrefixTracker) -> None:
        """Raise if this uncached request belongs to a batch, and so must not be sent directly."""
        if key in self._errors:
            raise ModelCallError(self._errors[key])
        if self._job.is_collecting:
            self.pending_requests[key] = request, prefixes.observe_request(request)
            raise ModelCallError("The request is queued for a batch.")
        if key in self._uncollected_keys and not self._job.cache.fresh:
            raise UsageError("These requests are already in a batch. Add --batch to collect it, or --fresh to resend.")

    @cached_property
    def _uncollected_keys(self) -> set[str]:
        return _get_request_keys(*self._job.cache.list_batches())

    async def submit_pending_requests(self, available_usd: float, on_progress: ProgressCallback) -> float:
        """Resume or submit the pending requests that fit `available_usd`, and return the amount that remains."""
        await self._provider.connect()
        self._batches, pending_keys = [], self.pending_requests.keys()
        for batch in self._job.cache.list_batches():
            if pending_keys & _get_request_keys(batch) and await self._verify_batch(batch):
                self._batches.append(batch)
                on_progress(f"Resuming batch {batch.id}")
        submitted_keys = _get_request_keys(*self._batches)
        token_fractions = {key: 1.0 for key in pending_keys if key not in submitted_keys}
        if self._job.budget.limit_usd is not None:
            available_usd -= sum(self._estimate_cost(key).max_usd for key in pending_keys & submitted_keys)
            token_fractions, available_usd = self._allocate_budget(list(token_fractions), available_usd)
        for items in _split_batches(self._build_items(token_fractions)):
            self._batches.append(batch := await self._submit_batch(items))
            on_progress(f"Sent batch {batch.id} with {format_plural(len(items), 'request')}")
        return available_usd

    async def collect_results(self, on_progress: ProgressCallback) -> None:
        for batch in self._batches:
            await self._collect_batch(batch, on_progress)
        self.pending_requests.clear()

    def _estimate_cost(self, key: str) -> CostEstimate:
        estimate = self._client.estimate_cost(self._client.estimate_size(self.pending_requests[key][0]))
        return CostEstimate(*(usd * BATCH_PRICE_FACTOR for usd in estimate))

    def _allocate_budget(self, keys: list[str], available_usd: float) -> tuple[dict[str, float], float]:
        """Return the fraction of `max_tokens` that each request can afford, since a batch cannot be interrupted.

        Requests that do not fit are queued again in the next round, when the actual cost of this round is known.
        """
        budget, estimates = self._job.budget, {key: self._estimate_cost(key) for key in keys}
        reserved: dict[str, float] = {}
        for key, estimate in estimates.items():
            required_usd = estimate.max_usd
            if self._client.estimator.response_count:
                required_usd = min(required_usd, COST_MARGIN * max(estimate.expected_usd, estimate.max_input_usd))
            if not estimate.fits_budget(budget.remaining_usd):
                self._errors[key] = budget.format_exceeded_message()
            elif required_usd <= available_usd or available_usd == budget.remaining_usd:
                reserved[key] = min(required_usd, available_usd)
                available_usd -= reserved[key]
        shortfalls = {key: estimates[key].max_usd - usd for key, usd in reserved.items()}
        if (total_shortfall := sum(shortfalls.values())) <= max(available_usd, 0):
            return dict.fromkeys(reserved, 1.0), available_usd - total_shortfall
        allocations = {key: usd + available_usd / total_shortfall * shortfalls[key] for key, usd in reserved.items()}
        return {key: estimates[key].compute_token_fraction(usd) for key, usd in allocations.items()}, 0

    def _build_items(self, token_fractions: dict[str, float]) -> Iterator[tuple[str, Any]]:
        for key, fraction in token_fractions.items():
            request, prefix = self.pending_requests[key]
            try:
                body = self._provider.build_request_body(self._client.cap_max_tokens(request, fraction), prefix)
                yield key if fraction == 1 else key + CAPPED_ID_SUFFIX, body
            except ModelCallError as error:
                self._errors[key] = str(error)

    async def _submit_batch(self, items: dict[str, Any]) -> Batch:
        self._job.cache.put_batch(batch := Batch(time.time(), None, list(items)))
        may_exist = False  # the API may have accepted an attempt that failed with a retryable error

        async def create_batch(is_retry: bool) -> str:
            nonlocal may_exist
            may_exist = is_retry
            return (is_retry and await self._find_batch_id(batch)) or await self._api.create_batch(items)

        try:
            batch.id = await self._retry(create_batch)
        except UsageError, ModelCallError:
            if not may_exist:  # a stale record would block these requests in every later command
                self._job.cache.delete_batch(batch)
            raise
        self._job.cache.put_batch(batch)
        return batch

    async def _verify_batch(self, batch: Batch) -> bool:
        batch.id = batch.id or await self._retry(lambda _: self._find_batch_id(batch))
        exists = bool(batch.id) and await self._retry(lambda _: self._api.has_batch(batch))
        (self._job.cache.put_batch if exists else self._job.cache.delete_batch)(batch)
        return exists

    async def _find_batch_id(self, batch: Batch) -> str | None:
        """Recover the id of a batch that the API accepted, when the response to its creation was lost."""
        known_ids = {known_batch.id for known_batch in self._job.cache.list_batches()}
        matching_ids = await self._api.find_matching_batch_ids(batch)
        return next((batch_id for batch_id in matching_ids if batch_id not in known_ids), None)

    async def _collect_batch(self, batch: Batch, on_progress: ProgressCallback) -> None:
        interval = INITIAL_POLL_INTERVAL_SECONDS
        while (status := await self._retry(lambda _: self._api.get_status(batch))) != "ended":
            elapsed = timedelta(seconds=max(round(time.time() - batch.submitted_at), 0))
            requests = format_plural(len(batch.keys), "request")
            on_progress(f"Batch {batch.id}: {requests}, {status.replace('_', ' ')}, {elapsed} elapsed")
            await asyncio.sleep(interval)
            interval = min(interval * 1.5, MAX_POLL_INTERVAL_SECONDS)
        fatal_error = await self._retry(lambda _: self._download_results(batch))
        self._job.cache.delete_batch(batch)
        if fatal_error:
            raise fatal_error

    async def _download_results(self, batch: Batch) -> UsageError | None:
        """A fatal error is returned rather than raised, so that the responses after it are cached too."""
        fatal_error = None
        async for item_id, result in self._api.iter_results(batch):
            key = item_id.removesuffix(CAPPED_ID_SUFFIX)
            try:
                if key not in self._job.uncounted_keys:  # an interrupted download may already have cached it
                    self._cache_result(key, result, is_capped=key != item_id)
            except UsageError as error:
                fatal_error = error
            except (RetryableError, ModelCallError) as error:
                if isinstance(error, RetryableError) and error.billed_usage:
                    self._job.budget.record_cost(self._compute_batch_cost(error.billed_usage))
                self._attempt_counts[key] += 1
                if isinstance(error, ModelCallError) or self._attempt_counts[key] == MAX_ATTEMPTS:
                    self._errors[key] = str(error)
        return fatal_error

    def _compute_batch_cost(self, usage: Usage) -> float | None:
        list_price_usd = self._provider.compute_cost(usage)
        return list_price_usd and list_price_usd * BATCH_PRICE_FACTOR

    def _cache_result(self, key: str, result: Any, is_capped: bool) -> None:
        response = self._api.parse_result(result)
        response = replace(response, cost_usd=self._compute_batch_cost(response.usage))
        self._job.budget.record_cost(response.cost_usd)
        if key in self.pending_requests:  # a resumed batch may contain requests that this job does not make
            self._client.record_usage(self.pending_requests[key][0], response.usage)
        if is_capped and response.stop == "cut_off":
            raise RetryableError("failed", self._job.budget.format_exceeded_message("response truncated"))
        self._job.cache_response(key, response)


def _split_batches(items: Iterator[tuple[str, Any]]) -> Iterator[dict[str, Any]]:
    bodies: dict[str, Any] = {}
    batch_bytes = 0
    for item_id, body in items:
        item_bytes = len(json.dumps(body, default=str)) + 100
        if bodies and (len(bodies) == MAX_BATCH_REQUESTS or batch_bytes + item_bytes > MAX_BATCH_BYTES):
            yield bodies
            bodies, batch_bytes = {}, 0
        bodies[item_id] = body
        batch_bytes += item_bytes
    if bodies:
        yield bodies


def _get_request_keys(*batches: Batch) -> set[str]:
    return {item_id.removesuffix(CAPPED_ID_SUFFIX) for batch in batches for item_id in batch.keys}
