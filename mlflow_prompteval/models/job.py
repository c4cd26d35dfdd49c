from contextlib import ExitStack
from dataclasses import dataclass, field

from mlflow_prompteval.core import ModelResponse

from .budget import Budget
from .cache import ResponseCache
from .plan import Planner


@dataclass
class JobContext:
    """The state that the models of one job share."""

    cache: ResponseCache
    budget: Budget
    concurrency: int | None
    planner: Planner | None = None  # set during a dry run
    is_collecting: bool = False  # true during the rounds that fill the cache by batch
    is_batched: bool = False  # true from the first of those rounds on
    uncounted_keys: set[str] = field(default_factory=set)  # cached in those rounds; no run has counted their cost yet
    exit_stack: ExitStack = field(default_factory=ExitStack)  # closed with the `ModelPool`

    def cache_response(self, key: str, response: ModelResponse) -> None:
        self.cache.put_response(key, response)
        if self.is_collecting:
            self.uncounted_keys.add(key)
