"""What a target did on one case."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

from .credentials import mask_credentials, mask_span_credentials
from .request import Message
from .response import ModelResponse, ToolCall, Usage, sum_costs


@dataclass(frozen=True, slots=True)
class ToolResult:
    """The result of the latest preceding tool call whose id is `call_id`."""

    call_id: str
    content: str
    is_error: bool = False

    def __post_init__(self) -> None:
        if self.is_error:
            object.__setattr__(self, "content", mask_credentials(self.content))


@dataclass(frozen=True, slots=True)
class Document:
    id: str
    text: str = ""


@dataclass(frozen=True, slots=True)
class Retrieval:
    """One retriever call, with its documents in rank order."""

    query: str
    documents: tuple[Document, ...]


type Step = Message | ModelResponse | ToolResult | Retrieval
type TrajectoryLimit = Literal["max_steps", "max_turns"]

TURN_INDEX_ATTRIBUTE = "prompteval.turn"  # on each span of a conversation


class ToolExchange(NamedTuple):
    call: ToolCall
    result: ToolResult | None  # None if the call was not executed


@dataclass(frozen=True, slots=True)
class Turn:
    """A user message, and the steps that follow it until the next one."""

    message: Message | None  # None for steps that respond to the prompt itself
    steps: tuple[Step, ...]

    @property
    def response(self) -> ModelResponse | None:
        """The turn's last response, with the turn's total usage, cost and latency."""
        return _merge_responses(self.steps)


@dataclass(frozen=True, slots=True)
class Trajectory:
    """What a target did on one case. A single model call is a trajectory of one step.

    Attributes:
        steps: The user messages, model responses, tool results and retrievals, in order.
        response: The final output, with the total usage, cost and latency of all steps.
        limit_reached: The setting that ended the trajectory before the model or the user did.
        simulator_responses: The simulated user's model calls, which are not part of the totals in `response`.
        spans: The MLflow spans that a function target created, in start order, as `Span.to_dict` returns them.
        tool_calls: The tool calls of all steps, in order. `tool_exchanges` pairs each with its result.
        documents: The documents of all retrievals, in order.
        turns: The steps, split at each user message.
    """

    steps: tuple[Step, ...]
    response: ModelResponse
    limit_reached: TrajectoryLimit | None = None
    simulator_responses: tuple[ModelResponse, ...] = ()
    spans: tuple[Mapping[str, Any], ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        if self.spans:
            object.__setattr__(self, "spans", tuple(map(mask_span_credentials, self.spans)))

    @classmethod
    def from_response(cls, response: ModelResponse) -> Self:
        return cls((response,), response)

    @classmethod
    def from_steps(cls, steps: Iterable[Step], limit_reached: TrajectoryLimit | None = None) -> Self:
        """Use the last response in `steps` as the final output. Raise ValueError if there is none."""
        steps = tuple(steps)
        if (response := _merge_responses(steps)) is None:
            raise ValueError("has no assistant message")
        return cls(steps, response, limit_reached)

    @property
    def is_single_call(self) -> bool:
        return len(self.steps) == 1 and isinstance(self.steps[0], ModelResponse)

    @property
    def responses(self) -> tuple[ModelResponse, ...]:
        return tuple(step for step in self.steps if isinstance(step, ModelResponse))

    @property
    def spent_usd(self) -> float | None:
        """The cost of the steps that were not cached. A resumed trajectory has both kinds."""
        if self.response.cached or not any(response.cached for response in self.responses):
            return self.response.spent_usd
        return sum_costs(response.spent_usd for response in self.responses)

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple(call for response in self.responses for call in response.tool_calls)

    @property
    def tool_exchanges(self) -> tuple[ToolExchange, ...]:
        """A result belongs to the latest response that used its id, and there to the first call without a result."""
        exchanges: list[ToolExchange] = []
        pending_indices: dict[str, list[int]] = {}
        for step in self.steps:
            if isinstance(step, ModelResponse):
                pending_indices |= {call.id: [] for call in step.tool_calls}
                for call in step.tool_calls:
                    pending_indices[call.id].append(len(exchanges))
                    exchanges.append(ToolExchange(call, None))
            elif isinstance(step, ToolResult) and pending_indices.get(step.call_id):
                index = pending_indices[step.call_id].pop(0)
                exchanges[index] = ToolExchange(exchanges[index].call, step)
        return tuple(exchanges)

    @property
    def documents(self) -> tuple[Document, ...]:
        return tuple(*step.documents for step in self.steps if isinstance(step, Retrieval))

    @property
    def turns(self) -> tuple[Turn, ...]:
        groups: list[tuple[Message | None, list[Step]]] = [(None, [])]
        for step in self.steps:
            if isinstance(step, Message) and step.role == "user":
                groups.append((step, []))
            else:
                groups[-1][1].append(step)
        return tuple(Turn(message, tuple(steps)) for message, steps in groups if message or steps)


def _merge_responses(steps: Iterable[Step]) -> ModelResponse | None:
    responses = [step for step in steps if isinstance(step, ModelResponse)]
    if len(responses) <= 1:
        return next(iter(responses), None)
    latencies = [response.latency_s for response in responses]
    return replace(
        responses[-1],
        usage=Usage(*(sum(getattr(response.usage, name) for response in responses) for name in Usage.__match_args__)),
        cost_usd=sum_costs(response.cost_usd for response in responses),
        latency_s=None if None in latencies else sum(filter(None, latencies)),
        cached=all(response.cached for response in responses),
    )
