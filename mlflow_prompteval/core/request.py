import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple, Self

from .case import Attachment, Case
from .text import compute_digest, to_text

EMPTY_MESSAGE = "(empty message)"  # the APIs reject a message without content

type ContentPart = str | Attachment | Mapping[str, Any]
"""Text, a file, or a content block in the Messages API's shape, from a conversation in a case."""


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["user", "assistant"]
    content: str | tuple[ContentPart, ...]

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "\n".join(to_text(part) for part in self.content)


@dataclass(frozen=True, slots=True)
class Settings:
    """Generation parameters, named as in the Messages API. `None` selects the provider's default."""

    max_tokens: int | None = None
    stop_sequences: list[str] | None = None
    thinking: Mapping[str, Any] | None = None
    effort: str | None = None
    tools: list[Mapping[str, Any]] | None = None
    output_schema: Mapping[str, Any] | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    tool_choice: Mapping[str, Any] | None = None
    extra_body: Mapping[str, Any] | None = None  # added to the request's JSON body, in the provider's own terms

    def to_dict(self) -> dict[str, Any]:
        return {item.name: value for item in fields(self) if (value := getattr(self, item.name)) is not None}


class History(NamedTuple):
    """Summarizes the messages that were appended to a request, so that no step has to read them all again."""

    start_index: int
    digest: str = ""
    byte_count: int = 0
    part_count: int = 0


@dataclass(frozen=True, slots=True)
class Request:
    """The input of one model call. A final assistant message is a prefill."""

    messages: tuple[Message, ...]
    system: str | None = None
    settings: Settings = Settings()
    case: Case | None = field(default=None, compare=False, repr=False)  # for a function target; never sent to a model
    history: History | None = field(default=None, compare=False, repr=False)  # covers the rest of `messages`

    @property
    def initial_messages(self) -> tuple[Message, ...]:
        return self.messages[: self.history.start_index] if self.history else self.messages

    @property
    def prefill(self) -> str:
        return self.messages[-1].text if self.messages and self.messages[-1].role == "assistant" else ""

    def append_message(self, message: Message) -> Self:
        """Continue a tool loop or a conversation."""
        start_index, digest, byte_count, part_count = self.history or History(len(self.messages))
        encoded = json.dumps([message.role, message.content], ensure_ascii=False, default=str)
        history = History(
            start_index,
            compute_digest([digest, encoded], 32),
            byte_count + len(encoded.encode(errors="replace")),
            part_count + (1 if isinstance(message.content, str) else len(message.content)),
        )
        return replace(self, messages=(*self.messages, message), history=history)

    def to_chat_messages(self) -> list[dict[str, str]]:
        """Return the conversation as plain chat messages, the system prompt first."""
        system = [{"role": "system", "content": self.system}] if self.system else []
        return system + [{"role": message.role, "content": message.text} for message in self.messages]
