"""A simulated provider and a virtual clock, so that minutes of traffic take a fraction of a second."""

import asyncio
import math
import random
import selectors
from dataclasses import dataclass, field
from types import SimpleNamespace

from mlflow_prompteval.core import ModelResponse, Usage
from mlflow_prompteval.models.budget import Budget
from mlflow_prompteval.models.client import ProviderClient
from mlflow_prompteval.models.providers.base import Provider, RetryableError
from mlflow_prompteval.models.rate_limit import get_loop_time
from tests.models.helpers import gather_responses, make_requests
from tests.support.fake_api import FakeApiError, TokenBucket
from tests.support.fake_api.limits import build_rate_limit_headers, enforce_rate_limits


class VirtualTimeSelector(selectors.SelectSelector):
    time = 0.0

    def select(self, timeout=None):
        self.time += timeout
        return []


@dataclass
class SimulatedProvider(Provider):
    latency: float = 1
    length_sigma: float = 0  # of the log-normal response length
    limits_per_minute: dict = field(default_factory=dict)
    burst_seconds: float = 1
    advertise_limits: bool = True
    retry_after: float | None = None  # overrides the computed delay
    use_openai_headers: bool = False
    max_concurrency: int = 10_000
    slot_count: int | None = None  # requests above this number at once are rejected
    slot_error: tuple = ("rate_limited", None)  # the kind and `retry_after` of that rejection
    error_factory: object = None  # called before each request; returns a RetryableError or a false value
    model: str = "simulated"
    request_count: int = 0
    rate_limited_count: int = 0
    in_flight_count: int = 0
    peak_in_flight: int = 0

    async def connect(self):
        self.limits = {
            name: TokenBucket(limit, self.burst_seconds, get_loop_time)
            for name, limit in self.limits_per_minute.items()
        }
        self._semaphore, self._random = asyncio.Semaphore(self.max_concurrency), random.Random(0)

    async def send_request(self, request, prefix):
        self.request_count += 1
        if error := self.error_factory and self.error_factory(self.request_count):
            await asyncio.sleep(0.02)
            raise error
        await asyncio.sleep(self._random.uniform(0.01, 0.02))  # network latency
        if self.in_flight_count == self.slot_count:
            kind, retry_after = self.slot_error
            raise RetryableError(kind, "No free slot", retry_after)
        try:
            enforce_rate_limits(self.limits, 500)
        except FakeApiError as error:
            self.rate_limited_count += 1
            retry_after = float(error.headers["retry-after"]) if self.retry_after is None else self.retry_after
            raise RetryableError("rate_limited", "429", retry_after, self._build_headers()) from None
        length = self._random.lognormvariate(-(self.length_sigma**2) / 2, self.length_sigma)
        self.in_flight_count += 1
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight_count)
        async with self._semaphore:
            await asyncio.sleep(self.latency * length)
        self.in_flight_count -= 1
        usage = Usage(500, math.ceil(100 * length))
        if bucket := self.limits.get("output-tokens"):
            bucket.consume_tokens(usage.output_tokens)
        return ModelResponse("ok", usage=usage), self._build_headers()

    def _build_headers(self):
        return build_rate_limit_headers(self.limits, self.use_openai_headers) if self.advertise_limits else {}

    def compute_cost(self, usage):
        return 0.0

    async def close(self):
        pass


def simulate_requests(provider, request_count, concurrency=None):
    """Return the responses and the elapsed virtual time in seconds."""
    random.seed(0)
    clock = VirtualTimeSelector()
    loop = asyncio.SelectorEventLoop(clock)
    loop.time = lambda: clock.time

    client = ProviderClient(provider, Budget(None), concurrency)
    model = SimpleNamespace(generate_response=lambda request: client.send_request(request, None))
    try:
        loop.run_until_complete(provider.connect())
        return loop.run_until_complete(gather_responses(model, make_requests(request_count))), clock.time
    finally:
        loop.close()
