"""Reads MLflow span dicts without importing MLflow, and totals their tokens and cost."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any, NamedTuple

from mlflow_prompteval.core import Usage, sum_costs
from mlflow_prompteval.models.prices import compute_cost

MODEL_SPAN_TYPES = ("LLM", "CHAT_MODEL")


@dataclass(eq=False)
class SpanNode:
    span: Mapping[str, Any]
    children: list[SpanNode] = field(default_factory=list)

    @property
    def span_type(self) -> Any:
        return self.get_attribute("mlflow.spanType")

    @property
    def inputs(self) -> Any:
        return self.get_attribute("mlflow.spanInputs")

    @property
    def outputs(self) -> Any:
        return self.get_attribute("mlflow.spanOutputs")

    @property
    def error(self) -> str | None:
        if self.span["status"]["code"] != "STATUS_CODE_ERROR":
            return None
        return self.span["status"]["message"] or "The call failed."

    def get_attribute(self, name: str) -> Any:
        value = self.span["attributes"].get(name)
        try:
            return json.loads(value)
        except TypeError, ValueError:  # OpenTelemetry instrumentation sets attributes that are not JSON
            return value

    def iter_descendants(self) -> Iterator[SpanNode]:
        for child in self.children:
            yield child
            yield from child.iter_descendants()


def build_span_tree(spans: Sequence[Mapping[str, Any]]) -> list[SpanNode]:
    """Return the roots."""
    nodes = {span["span_id"]: SpanNode(span) for span in spans}
    roots: list[SpanNode] = []
    for node in nodes.values():
        parent = nodes.get(node.span["parent_span_id"])
        (parent.children if parent else roots).append(node)
    return roots


class Totals(NamedTuple):
    usage: Usage
    cost_usd: float | None

    @property
    def token_count(self) -> int:
        return sum(astuple(self.usage))


def compute_totals(nodes: Sequence[SpanNode]) -> Totals | None:
    """Return the usage and cost of `nodes` and their descendants, or None if none reports either."""
    if not (totals := [total for node in nodes if (total := _compute_subtree_totals(node))]):
        return None
    usage = Usage(*map(sum, zip(*(astuple(total.usage) for total in totals), strict=True)))
    return Totals(usage, sum_costs(total.cost_usd for total in totals))


def compute_model_cost(usage: Usage, model: object, provider: object = None) -> float | None:
    if usage == Usage() or not isinstance(model, str):
        return None
    costs = (compute_cost(usage, model, provider_id, "") for provider_id in (str(provider), "anthropic", "openai"))
    return next((cost for cost in costs if cost is not None), None)


def _compute_subtree_totals(node: SpanNode) -> Totals | None:
    """A span's figures include its children's, so only one of the two counts: whichever is more complete."""
    own, nested = _read_totals(node), compute_totals(node.children)
    if not (own and nested):
        return own or nested
    if own.token_count == nested.token_count:  # the children name the models, of which there may be several
        return own if nested.cost_usd is None else nested
    if not own.token_count and own.cost_usd is not None:
        return Totals(nested.usage, own.cost_usd)
    return max(own, nested, key=lambda totals: totals.token_count)


def _read_totals(node: SpanNode) -> Totals | None:
    tokens, cost = node.get_attribute("mlflow.chat.tokenUsage"), node.get_attribute("mlflow.llm.cost")
    names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    input_count, output_count, read_count, write_count = (int(_get_number(tokens, name) or 0) for name in names)
    # MLflow's input count includes the cached tokens.
    usage = Usage(max(input_count - read_count - write_count, 0), output_count, read_count, write_count)
    if (cost_usd := _get_number(cost, "total_cost")) is None:
        model, provider = node.get_attribute("mlflow.llm.model"), node.get_attribute("mlflow.llm.provider")
        cost_usd = compute_model_cost(usage, model, provider)
    # A successful model call without usage makes the total cost unknown.
    is_model_call = node.span_type in MODEL_SPAN_TYPES and not node.error
    return Totals(usage, cost_usd) if usage != Usage() or cost_usd is not None or is_model_call else None


def _get_number(mapping: object, name: str) -> float | None:
    value = mapping.get(name) if isinstance(mapping, Mapping) else None
    return value if isinstance(value, int | float) and 0 <= value < math.inf else None
