import uuid
from dataclasses import replace
from functools import partial

from mlflow_prompteval.core import ModelCallError, ModelResponse, PromptEvalError, Request, Usage

from .budget import Budget, CostEstimate
from .prefixes import Prefix
from .providers.base import Provider, RetryableError, get_thinking_budget
from .rate_limit import RateLimiter, get_loop_time
from .retries import RetryPolicy
from .tokens import RequestSize, UsageEstimator

MIN_OUTPUT_TOKENS = 16  # the lowest `max_tokens` that OpenAI accepts


class ProviderClient:
    """Sends requests to one provider, with rate limiting, retries, pricing and the budget."""

    def __init__(self, provider: Provider, budget: Budget, concurrency: int | None) -> None:
        self._provider, self._budget = provider, budget
        max_concurrency = min(concurrency or provider.max_concurrency, provider.max_concurrency)
        self._limiter = RateLimiter(max_concurrency if concurrency else provider.initial_concurrency, max_concurrency)
        self.retry_policy, self.estimator = RetryPolicy(provider.model), UsageEstimator()
        self._fatal_error: PromptEvalError | None = None

    def estimate_size(self, request: Request) -> RequestSize:
        return RequestSize.from_request(request, self._provider.get_max_tokens(request))

    def estimate_cost(self, size: RequestSize) -> CostEstimate:
        expected_usage = self.estimator.estimate_expected_usage(size)
        max_usage = self.estimator.estimate_max_usage(size)
        if not self.estimator.response_count:  # the default output length is too uncertain to reject a request on
            expected_usage = replace(expected_usage, output_tokens=0)
        usages = expected_usage, max_usage, replace(max_usage, output_tokens=0)
        return CostEstimate(*(self._provider.compute_cost(usage) or 0.0 for usage in usages))

    def record_usage(self, request: Request, usage: Usage) -> None:
        self.estimator.record_usage(self.estimate_size(request), usage)

    def cap_max_tokens(self, request: Request, token_fraction: float) -> Request:
        """A response that ends below the lowered `max_tokens` is also a valid response to the original request."""
        if self._budget.limit_usd is None:
            return request
        # Even at fraction 1, since Chat Completions has no limit unless the request sets one.
        max_tokens = int(token_fraction * self._provider.get_max_tokens(request))
        if token_fraction < 1 and max_tokens < get_thinking_budget(request) + MIN_OUTPUT_TOKENS:
            raise ModelCallError(self._budget.format_exceeded_message())
        return replace(request, settings=replace(request.settings, max_tokens=max_tokens))

    async def send_request(self, request: Request, prefix: Prefix | None) -> ModelResponse:
        size = self.estimate_size(request)

        async def send_within_budget(is_retry: bool) -> ModelResponse:
            # Retries and judge requests have priority, since they complete cases that are already in progress.
            async with (
                self._limiter.window.acquire_slot(has_priority=is_retry or not request.case),
                self._budget.reserve_cost(partial(self.estimate_cost, size)) as token_fraction,
            ):
                response = await self._send_once(self.cap_max_tokens(request, token_fraction), prefix, size, is_retry)
            if token_fraction < 1 and response.stop == "cut_off":
                raise ModelCallError(self._budget.format_exceeded_message("response truncated"))
            return response

        return await self.retry_policy.call_with_retries(send_within_budget)

    async def _send_once(
        self, request: Request, prefix: Prefix | None, size: RequestSize, is_retry: bool
    ) -> ModelResponse:
        if meter := self._budget.meter:
            meter.count_attempt()
        permit = await self._limiter.acquire_permit(partial(self.estimator.estimate_conservative_usage, size))
        try:
            if self._fatal_error:  # queued requests must not be sent while the job shuts down
                raise self._fatal_error
            response, headers = await self._provider.send_request(request, prefix)
        except BaseException as error:
            self._limiter.record_failure(permit, error if isinstance(error, RetryableError) else None, is_retry)
            if isinstance(error, PromptEvalError):
                self._fatal_error = error
            if isinstance(error, RetryableError) and error.billed_usage == Usage():
                self._budget.withhold_cost(self.estimate_cost(self.estimate_size(request)).max_usd)
            elif isinstance(error, RetryableError) and error.billed_usage:
                self._budget.record_cost(self._provider.compute_cost(error.billed_usage))
            raise
        response = replace(_assign_call_ids(response), latency_s=get_loop_time() - permit.sent_at)
        self._limiter.record_success(permit, response.usage, headers)
        if response.usage == Usage():  # not every server reports usage
            self._budget.record_cost(self.estimate_cost(size).max_usd, is_known=False)
            return response
        self.estimator.record_usage(size, response.usage)
        self._budget.record_cost(cost_usd := self._provider.compute_cost(response.usage))
        return replace(response, cost_usd=cost_usd)


def _assign_call_ids(response: ModelResponse) -> ModelResponse:
    """Some servers omit the ids, without which a tool result cannot name its call."""
    calls = (call if call.id else replace(call, id=f"call_{uuid.uuid4().hex[:24]}") for call in response.tool_calls)
    return replace(response, tool_calls=tuple(calls))
