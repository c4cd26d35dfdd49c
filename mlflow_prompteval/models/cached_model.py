import asyncio
import hashlib
import json
from dataclasses import replace

from mlflow_prompteval.core import Attachment, ModelCallError, ModelResponse, Request, SampleId, Usage, UsageError

from .batches import Batcher
from .client import ProviderClient
from .job import JobContext
from .model import ResponseValidator
from .prefixes import PrefixTracker
from .prices import BATCH_PRICE_FACTOR
from .providers.base import Provider
from .providers.claude import AnthropicProvider

_encode_json = json.JSONEncoder(default=lambda part: part.sha256 if isinstance(part, Attachment) else str(part)).encode


def compute_cache_key(provider: Provider, request: Request, repeat: int) -> str:
    """Existing cache entries depend on this staying the same. Keys are unsorted, since their order affects models."""
    messages: list[object] = [(message.role, message.content) for message in request.initial_messages]
    if request.history:
        messages.append(request.history.digest)
    settings = request.settings.to_dict() | {"max_tokens": provider.get_max_tokens(request)}
    identity = [provider.endpoint, provider.model, request.system, messages, settings, repeat]
    return hashlib.sha256(_encode_json(identity).encode()).hexdigest()[:32]


class CachedModel:
    """A provider behind the response cache, so that no request is paid for twice."""

    def __init__(self, name: str, provider: Provider, job: JobContext) -> None:
        self.name, self.provider, self._job = name, provider, job
        self.prefix_tracker = PrefixTracker()
        self._client = ProviderClient(provider, job.budget, job.concurrency)
        self.batcher = Batcher(provider, self._client, job) if isinstance(provider, AnthropicProvider) else None
        self._in_flight_requests: dict[str, asyncio.Future[ModelCallError | None]] = {}

    async def generate_response(
        self, request: Request, repeat: int = 0, *, accept: ResponseValidator | None = None
    ) -> ModelResponse:
        if SampleId.from_storage_index(repeat).is_recheck and self.provider.is_deterministic(request.settings):
            repeat = 0  # The first response is the one that a recheck would get.
        self.provider.check_settings(request.settings)

        def postprocess_response(response: ModelResponse) -> ModelResponse:
            return _apply_stop_sequences(response.separate_reasoning(), request.settings.stop_sequences or [])

        def is_accepted(response: ModelResponse) -> bool:
            return accept is None or accept(postprocess_response(response))

        key = compute_cache_key(self.provider, request, repeat)
        response = await self._resolve_response(key, request, is_accepted)
        if meter := self._job.budget.meter:
            meter.record_response(key, response.cost_usd)
        return postprocess_response(response)

    async def _resolve_response(self, key: str, request: Request, accept: ResponseValidator) -> ModelResponse:
        job = self._job
        while duplicate := self._in_flight_requests.get(key):
            if error := await asyncio.shield(duplicate):
                raise ModelCallError(*error.args)
        if (response := job.cache.get_response(key)) and (key in job.uncounted_keys or accept(response)):
            return self._handle_cache_hit(key, request, response)
        if job.planner:
            usage = self._client.estimator.estimate_expected_usage(self._client.estimate_size(request))
            cost_usd = self.provider.compute_cost(usage)
            price_factor = BATCH_PRICE_FACTOR if self.batcher and job.planner.batch else 1
            return job.planner.record_cache_miss(self.name, key, request, cost_usd and cost_usd * price_factor)
        if self.batcher:
            self.batcher.intercept_request(key, request, self.prefix_tracker)
        elif job.is_collecting and self.provider.compute_cost(Usage(1)):
            raise UsageError(f"{self.name} does not support batches: only Anthropic's own API does. Omit --batch.")
        return await self._send_deduplicated_request(key, request, accept)

    def _handle_cache_hit(self, key: str, request: Request, response: ModelResponse) -> ModelResponse:
        if self._job.planner:
            self._job.planner.record_cache_hit(self.name)
            self._client.record_usage(request, response.usage)
        elif key in self._job.uncounted_keys and not self._job.is_collecting:
            self._job.uncounted_keys.remove(key)
            return replace(response, cached=False)
        return response

    async def _send_deduplicated_request(self, key: str, request: Request, accept: ResponseValidator) -> ModelResponse:
        """Identical requests that arrive meanwhile wait for this one, and share its response or its error."""
        completion = self._in_flight_requests[key] = asyncio.get_running_loop().create_future()
        call_error = None
        try:
            await self.provider.connect()
            async with self._job.cache.lock_key(key) as response:
                if not (response and accept(response)):
                    response = await self._send_request(request)
                    if accept(response) or self._job.is_collecting:
                        self._job.cache_response(key, response)
                return response
        except ModelCallError as error:
            call_error = error
            raise
        finally:
            del self._in_flight_requests[key]
            completion.set_result(call_error)

    async def _send_request(self, request: Request) -> ModelResponse:
        if not (self.provider.supports_cache_breakpoints and (prefix := self.prefix_tracker.observe_request(request))):
            return await self._client.send_request(request, None)
        async with prefix.wait_for_cache_write():
            return await self._client.send_request(request, prefix)


def _apply_stop_sequences(response: ModelResponse, sequences: list[str]) -> ModelResponse:
    """Apply the stop sequences that an API rejects or ignores."""
    offsets = [response.text.index(sequence) for sequence in sequences if sequence and sequence in response.text]
    if not offsets or response.stop == "refusal":
        return response
    return replace(response, text=response.text[: min(offsets)], stop="end")
