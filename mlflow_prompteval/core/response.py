from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from math import fsum
from typing import Any, Literal, Self

from .reasoning import split_reasoning
from .request import EMPTY_MESSAGE, Message
from .text import to_text


@dataclass(frozen=True, slots=True)
class Usage:
    input_tokens: int = 0  # without those read from or written to the provider's prompt cache
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to call a tool.

    Attributes:
        name: The tool's name.
        arguments: The parsed arguments, by parameter name.
        id: The provider's id for the call, or empty. Equality ignores it.
    """

    name: str
    arguments: Mapping[str, Any]
    id: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True)
class ModelResponse:
    """The output of one model call. A refusal or a truncated output is a response too, marked by `stop`."""

    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    stop: Literal["end", "cut_off", "refusal"] = "end"
    usage: Usage = Usage()
    cost_usd: float | None = None  # the cost when the request was sent; None if the price is unknown
    latency_s: float | None = None  # of the successful attempt; None for a batch or a recording
    cached: bool = False  # reused from an earlier run, or from an identical request in this one
    reasoning: str = ""  # readable reasoning, which is never graded
    reasoning_blocks: tuple[Mapping[str, Any], ...] = ()  # as the provider sent them, to be passed back unchanged

    @property
    def spent_usd(self) -> float | None:
        return 0.0 if self.cached else self.cost_usd

    @property
    def display_text(self) -> str:
        """The text and any tool calls, as reports and judges show them."""
        calls = [f"{call.name}({to_text(call.arguments)})" for call in self.tool_calls]
        return "\n".join([self.text, *calls] if self.text else calls)

    def separate_reasoning(self) -> Self:
        """Move a leading reasoning block, such as `<think>...</think>`, from `text` to `reasoning`."""
        blocks, text = split_reasoning(self.text)
        if not blocks:
            return self
        return replace(self, text=text, reasoning="\n\n".join(filter(None, [self.reasoning, *blocks])))

    def is_replayable(self) -> bool:
        """Whether a tool loop can continue from this response. Format 1 cache entries have no call ids or reasoning."""
        return all(call.id for call in self.tool_calls)

    def to_message(self) -> Message:
        """Return the assistant message that passes this response back to its model: reasoning, text and tool calls."""
        calls = [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in self.tool_calls
        ]
        texts = [self.text] if self.text.strip() else [] if calls else [EMPTY_MESSAGE]
        if not (calls or self.reasoning_blocks):
            return Message("assistant", texts[0])
        return Message("assistant", (*self.reasoning_blocks, *texts, *calls))


def sum_costs(costs: Iterable[float | None]) -> float | None:
    """Return the total, or None if any cost is unknown."""
    amounts = list(costs)
    return None if None in amounts else fsum(filter(None, amounts))
