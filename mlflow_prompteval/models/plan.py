"""Dry runs: a job's calls and cost are counted by running it with placeholders for the uncached responses."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from mlflow_prompteval.core import ModelResponse, Request, sum_costs

from .schemas import build_example_value
from .tokens import BYTES_PER_TOKEN, estimate_output_tokens


@dataclass
class ModelPlan:
    calls: int = 0  # requests that would be sent
    cached: int = 0  # requests served by the response cache, or by an identical request
    cost_usd: float | None = 0.0  # an estimate; None if the price is unknown


@dataclass(frozen=True)
class Plan:
    """The number of requests that a job would send and their estimated cost, by model name and in total."""

    models: Mapping[str, ModelPlan]
    is_lower_bound: bool = False  # the steps of a tool loop after an uncached response are not counted

    @property
    def calls(self) -> int:
        return sum(model.calls for model in self.models.values())

    @property
    def cached(self) -> int:
        return sum(model.cached for model in self.models.values())

    @property
    def cost_usd(self) -> float | None:
        return sum_costs(model.cost_usd for model in self.models.values())

    def to_dict(self) -> dict[str, Any]:
        return {"calls": self.calls, "cached": self.cached, "cost_usd": self.cost_usd, **asdict(self)}


class PlaceholderResponse(ModelResponse):
    """Replaces an uncached response in a dry run, so that the judge requests that follow it are counted too."""


class Planner:
    def __init__(self, batch: bool) -> None:
        self.batch = batch
        self.is_lower_bound = False
        self.models: defaultdict[str, ModelPlan] = defaultdict(ModelPlan)
        self._missed_keys: set[tuple[str, str]] = set()

    def record_cache_hit(self, model: str) -> None:
        self.models[model].cached += 1

    def record_cache_miss(self, model: str, key: str, request: Request, cost_usd: float | None) -> PlaceholderResponse:
        if (model, key) in self._missed_keys:
            self.record_cache_hit(model)
        else:
            self._missed_keys.add((model, key))
            self.models[model].calls += 1
            self.models[model].cost_usd = sum_costs([self.models[model].cost_usd, cost_usd])
        # The text contains `key`, so that the judge requests for different placeholders are not deduplicated.
        if schema := request.settings.output_schema:
            return PlaceholderResponse(json.dumps(build_example_value(schema, schema, key)))
        return PlaceholderResponse(key.ljust(int(estimate_output_tokens(request) * BYTES_PER_TOKEN), "."))
