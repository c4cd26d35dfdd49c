import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, Literal

from .case import Attachment, Case
from .errors import UsageError
from .request import EMPTY_MESSAGE, ContentPart, Message, Request, Settings
from .text import compute_digest, to_text
lazy from .jinja import find_jinja_variables, render_jinja

VARIABLE_PATTERN = re.compile(r"\{\{\s*(\w[\w.-]*(?: [\w.-]+)*)\s*\}\}")


@dataclass(frozen=True)
class Prompt:
    """A template and its settings.

    >>> Prompt.from_text("Classify: {{ ticket }}").render_request(Case({"ticket": "Hi"})).messages[0].content
    'Classify: Hi'
    """

    messages: tuple[Message, ...] = ()
    system: str | None = None
    settings: Settings = Settings()
    model: str | None = None
    template: Literal["jinja2"] | None = None  # None for plain `{{ name }}` variables

    @classmethod
    def from_text(cls, text: str) -> Prompt:
        """Use `text` as one user message or, if it has no variables, as the system prompt."""
        return cls((Message("user", text),)) if VARIABLE_PATTERN.search(text) else cls(system=text)

    def to_chat_messages(self) -> list[dict[str, str]]:
        """Return the template as plain chat messages, the system prompt first."""
        return Request(self.messages, self.system).to_chat_messages()

    @cached_property
    def text(self) -> str:
        """The whole template as readable text."""
        messages = self.to_chat_messages()
        if len(messages) == 1:
            return messages[0]["content"]
        return "\n\n".join(f"[{message['role']}]\n{message['content']}" for message in messages)

    @cached_property
    def variables(self) -> tuple[str, ...]:
        if self.template:
            names = (*find_jinja_variables(message["content"]) for message in self.to_chat_messages())
            return tuple(dict.fromkeys(names))
        return tuple(dict.fromkeys(VARIABLE_PATTERN.findall(self.text)))

    @property
    def has_prefill(self) -> bool:
        """A few-shot prompt without variables may end with an assistant message, which is then not a prefill."""
        ends_with_assistant = bool(self.messages) and self.messages[-1].role == "assistant"
        return ends_with_assistant and (bool(self.variables) or len(self.messages) == 1)

    @cached_property
    def digest(self) -> str:
        """A fingerprint of the messages and settings. It excludes `model`."""
        return compute_digest([self.to_chat_messages(), self.settings.to_dict(), *filter(None, [self.template])])

    def render_request(self, case: Case, *, add_user_message: bool = True) -> Request:
        """Substitute the variables in one pass: a placeholder inside a value is not expanded.

        With `add_user_message`, a prompt without variables gets the case's input, and no request is left empty.
        """
        system = ["".join(map(to_text, self._render_pieces(self.system or "", case.inputs)))]
        messages = []
        for role, content in self._render_messages(case, add_user_message):
            if role in ("system", "developer"):
                system.append(Message("user", content).text)
            else:
                is_empty = not (content.strip() if isinstance(content, str) else content)
                messages.append(Message(role, EMPTY_MESSAGE if is_empty else content))
        instructions = "\n\n".join(text for text in system if text.strip())
        if add_user_message and not messages:
            messages.append(Message("user", EMPTY_MESSAGE))
        return Request(tuple(messages), instructions or None, self.settings, case)

    def _render_messages(
        self, case: Case, add_user_message: bool
    ) -> Iterator[tuple[Any, str | tuple[ContentPart, ...]]]:
        templates, values, has_prefill = list(self.messages), case.inputs, self.has_prefill
        if add_user_message and not self.variables:
            values = {"input": _get_single_input(case)}
            templates.insert(len(templates) - has_prefill, Message("user", "{{ input }}"))
        elif add_user_message and len(templates) == has_prefill:
            templates.insert(0, Message("user", ""))
        for template in templates:
            match = VARIABLE_PATTERN.fullmatch(template.text.strip())
            if match and is_conversation(values.get(match[1])):
                yield from ((turn["role"], _normalize_content(turn["content"])) for turn in values[match[1]])
            else:
                yield template.role, _join_pieces(self._render_pieces(template.text, values))

    def _render_pieces(self, source: str, values: Mapping[str, Any]) -> list[Any]:
        if self.template:
            return render_jinja(source, values)
        pieces: list[Any] = VARIABLE_PATTERN.split(source)
        pieces[1::2] = [values[name] for name in pieces[1::2]]
        return pieces


def substitute_variables(template: str, values: Mapping[str, Any]) -> str:
    return VARIABLE_PATTERN.sub(lambda match: to_text(values[match[1]]), template)


def is_conversation(value: object) -> bool:
    roles = ("system", "developer", "user", "assistant")
    if not isinstance(value, list | tuple) or not value:
        return False
    return all(isinstance(turn, Mapping) and turn.get("role") in roles and "content" in turn for turn in value)


def _normalize_content(value: object) -> str | tuple[ContentPart, ...]:
    return tuple(value) if isinstance(value, list | tuple) else to_text(value)


def _join_pieces(pieces: list[Any]) -> str | tuple[ContentPart, ...]:
    """Return text, or text and attachments in order."""
    if not any(isinstance(piece, Attachment) for piece in pieces):
        return "".join(map(to_text, pieces))
    parts: list[ContentPart] = []
    for is_attachment, group in groupby(pieces, lambda piece: isinstance(piece, Attachment)):
        if is_attachment:
            parts += group
        elif (text := "".join(map(to_text, group))).strip():
            parts.append(text)
    return tuple(parts)


def _get_single_input(case: Case) -> Any:
    if len(case.inputs) != 1:
        raise UsageError(
            f"The prompt has no variables, so each case needs exactly one input, but case {case.id} has "
            f"{len(case.inputs)} ({', '.join(case.inputs)}). Write {{{{ name }}}} in the prompt, or name "
            "the one column in dataset.inputs."
        )
    return next(iter(case.inputs.values()))
