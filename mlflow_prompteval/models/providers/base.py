from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from mlflow_prompteval.core import ModelResponse, Request, Settings, Usage, UsageError

from ..prefixes import Prefix
from .extra_body import check_reserved_fields

RESUME_HINT = "The responses so far are cached: run the same command again to resume."

type Headers = Mapping[str, str]


@dataclass(eq=False)
class RetryableError(Exception):
    kind: Literal["rate_limited", "overloaded", "failed", "unreachable"]
    message: str
    retry_after: float | None = None  # in seconds
    headers: Headers = field(default_factory=dict)
    billed_usage: Usage | None = None  # set if the failed attempt may be billed; empty if the amount is unknown
    is_server_full: bool = False  # our other requests occupy all of its slots, so this is not a failed attempt

    def __str__(self) -> str:
        return self.message


class Provider(ABC):
    """Sends one request once. The caller does the caching, rate limiting and retries."""

    required_modules: tuple[str, ...] = ()  # optional dependencies
    required_packages = ""  # the `pip install` arguments for `required_modules`
    default_max_tokens = 16_000  # includes thinking tokens
    supports_cache_breakpoints = False
    initial_concurrency = 8  # the number of requests that is safe to send before the first response
    max_concurrency = 512

    def __init__(self, model: str, endpoint: str) -> None:
        self.model, self.endpoint = model, endpoint  # both are part of the cache key; `endpoint` contains no secrets

    def get_max_tokens(self, request: Request) -> int:
        return request.settings.max_tokens or self.default_max_tokens + get_thinking_budget(request)

    def is_deterministic(self, settings: Settings) -> bool:
        """Whether a request with these settings is known to get the same response every time."""
        return False

    def check_settings(self, settings: Settings) -> None:
        """Raise UsageError for a setting that this model cannot take."""
        check_reserved_fields(settings.extra_body or {})
        for name, reason in self.find_unsupported_settings(settings):
            raise UsageError(
                f"{self.model} cannot take the prompt's `{name}`: {reason}. Remove it, or choose another model."
            )

    def find_unsupported_settings(self, settings: Settings) -> Iterator[tuple[str, str]]:
        """Yield the name of each setting that this model cannot take, and the reason."""
        yield from ()

    @abstractmethod
    def compute_cost(self, usage: Usage) -> float | None:
        """Return the cost in dollars, or None if the price is unknown."""

    @abstractmethod
    async def connect(self) -> None:
        """Do the slow initialization once, so that it does not count as latency."""

    @abstractmethod
    async def send_request(self, request: Request, prefix: Prefix | None) -> tuple[ModelResponse, Headers]:
        """Raises `RetryableError`, `ModelCallError`, or a `PromptEvalError` that stops the job."""

    @abstractmethod
    async def close(self) -> None: ...


def get_thinking_budget(request: Request) -> int:
    return int((request.settings.thinking or {}).get("budget_tokens", 0))
