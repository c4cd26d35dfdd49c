"""The inverse of prompt rendering."""

from collections.abc import Sequence
from typing import Any

from mlflow_prompteval.core import Message, Prompt
from mlflow_prompteval.core.prompt import VARIABLE_PATTERN

from .model_calls import ModelCall, Turn

type VariableValues = dict[str, Any]


class TemplateMatcher:
    """Finds the variable values that render a prompt as a given model call.

    >>> call = ModelCall("", "", [{"role": "user", "content": "Classify: Hi"}])
    >>> TemplateMatcher(Prompt.from_text("Classify: {{ ticket }}")).match_call(call)
    {'ticket': 'Hi'}
    """

    def __init__(self, prompt: Prompt) -> None:
        self._system = prompt.system or ""
        self._messages = list(prompt.messages)
        if self._messages and self._messages[-1].role == "assistant" and (prompt.variables or len(self._messages) == 1):
            self._messages.pop()  # a prefill is not matched
        if not prompt.variables:
            self._messages.append(Message("user", "{{ input }}"))
        literal_length = sum(len(VARIABLE_PATTERN.sub("", message.text).strip()) for message in self._messages)
        self.specificity = (literal_length, len(self._system))
        # If literal text in the messages identifies the prompt, an edited system prompt is tolerated.
        self._must_match_system = bool(VARIABLE_PATTERN.search(self._system) or (self._system and not literal_length))
        # A message that consists of a single variable can expand to a whole conversation.
        matches = (VARIABLE_PATTERN.fullmatch(message.text.strip()) for message in self._messages)
        self._conversation_variable = next(((index, match[1]) for index, match in enumerate(matches) if match), None)

    def match_call(self, call: ModelCall) -> VariableValues | None:
        values: VariableValues = {}
        turns = call.turns[:-1] if call.turns and call.turns[-1]["role"] == "assistant" else call.turns
        messages = self._messages
        if self._conversation_variable and len(turns) >= len(messages) - 1:
            start, name = self._conversation_variable
            end = start + len(turns) - len(messages) + 1
            values[name] = _collapse_turns(turns[start:end])
            messages, turns = messages[:start] + messages[start + 1 :], turns[:start] + turns[end:]
        if self._must_match_system and not _match_text(self._system, call.system, values):
            return None
        return values if not self._messages or _match_turns(messages, turns, values) else None


def _collapse_turns(turns: list[Turn]) -> str | list[Turn]:
    match turns:
        case [{"role": "user", "content": str(text)}]:
            return text
    return turns or ""


def _match_turns(messages: Sequence[Message], turns: Sequence[Turn], values: VariableValues) -> bool:
    return len(messages) == len(turns) and all(
        message.role == turn["role"]
        and isinstance(turn["content"], str)
        and _match_text(message.text, turn["content"], values)
        for message, turn in zip(messages, turns, strict=True)
    )


def _match_text(template: str, text: str, values: VariableValues) -> bool:
    """Add the extracted variables to `values`. The app may have kept or stripped the file's trailing newline."""
    parts = VARIABLE_PATTERN.split(template)
    if (captures := _extract_between_literals(parts[::2], text)) is None:
        captures = _extract_between_literals(VARIABLE_PATTERN.split(template.strip())[::2], text.strip())
    return captures is not None and all(
        values.setdefault(name, value) == value for name, value in zip(parts[1::2], captures, strict=True)
    )


def _extract_between_literals(literals: list[str], text: str) -> list[str] | None:
    """Return the substrings between `literals`, or None unless `text` splits in exactly one way."""
    if len(literals) == 1:
        return [] if text == literals[0] else None
    prefix, *separators, suffix = literals
    if not (text.startswith(prefix) and text[len(prefix) :].endswith(suffix)):
        return None
    body = text[len(prefix) : len(text) - len(suffix)]
    from_left = _split_on_separators(separators, body)
    from_right = _split_on_separators([separator[::-1] for separator in reversed(separators)], body[::-1])
    return from_left if from_right and from_left == [value[::-1] for value in reversed(from_right)] else None


def _split_on_separators(separators: list[str], text: str) -> list[str] | None:
    values, start = [], 0
    for separator in separators:
        if (end := text.find(separator, start)) < 0:
            return None
        values.append(text[start:end])
        start = end + len(separator)
    return [*values, text[start:]]
