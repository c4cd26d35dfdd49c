"""Traverses and rewrites the strings in a case, at any depth."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from mlflow_prompteval.core import Case
from mlflow_prompteval.core.case import PROVENANCE_COLUMNS

type TextRewriter = Callable[[str, str], str]  # maps a text and its key to the replacement text
_MAX_ANSWER_LENGTH = 60


class PlaceholderRegistry:
    """Assigns each distinct value a stable, numbered placeholder."""

    def __init__(self) -> None:
        self._numbers_by_kind = defaultdict[str, dict[str, int]](dict)

    def get_placeholder(self, kind: str, value: str) -> str:
        numbers = self._numbers_by_kind[kind]
        return f"<{kind}_{numbers.setdefault(value, len(numbers) + 1)}>"


def rewrite_case(case: Case, rewrite: TextRewriter) -> Case:
    """Apply `rewrite` to all production data in `case`. Column names are user-defined, so they are kept."""
    return replace(
        case,
        inputs={name: _rewrite_value(value, name, rewrite) for name, value in case.inputs.items()},
        expected=_rewrite_value(case.expected, "", rewrite),
        note=rewrite(case.note, ""),
        annotations={
            name: value if name in PROVENANCE_COLUMNS else _rewrite_value(value, name, rewrite)
            for name, value in case.annotations.items()
        },
    )


def collect_texts(case: Case) -> list[tuple[str, str]]:
    """Return each distinct pair of text and key, in the traversal order of `rewrite_case`."""
    visited: dict[tuple[str, str], str] = {}
    rewrite_case(case, lambda text, key: visited.setdefault((text, key), text))
    return list(visited)


def _rewrite_value(value: Any, key: str, rewrite: TextRewriter) -> Any:
    match value:
        case str():
            return rewrite(value, key)
        case int() | float() if not isinstance(value, bool):
            original = str(value).removesuffix(".0")  # pandas and protobuf store phone numbers as floats
            rewritten = rewrite(original, key)
            return value if rewritten == original else rewritten
        case Mapping():
            return {rewrite(str(name), ""): _rewrite_value(item, str(name), rewrite) for name, item in value.items()}
        case list() | tuple():
            previous_items = [None, *value]
            return [
                _rewrite_item(item, previous, key, rewrite)
                for item, previous in zip(value, previous_items, strict=False)
            ]
    return value


def _rewrite_item(item: Any, previous_item: Any, key: str, rewrite: TextRewriter) -> Any:
    """In a conversation, a question such as "What is your PIN?" is the key of a short answer with a digit."""
    match previous_item, item:
        case {"role": "assistant", "content": str(question)}, {"role": "user", "content": str(answer), **others}:
            if len(answer) <= _MAX_ANSWER_LENGTH and any(map(str.isdigit, answer)):
                rewritten = _rewrite_value({"role": "user", **others}, key, rewrite)
                return rewritten | {"content": rewrite(answer, question.rstrip(" .?:")[-_MAX_ANSWER_LENGTH:])}
    return _rewrite_value(item, key, rewrite)
