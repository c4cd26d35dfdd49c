"""Values as text: for prompts, for fingerprints and for messages."""

import difflib
import hashlib
import json
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from functools import lru_cache
lazy import subprocess


def to_text(value: object) -> str:
    """Return a string unchanged, None as an empty string, and numbers and containers as JSON."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, bool | int | float | list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


_encode_canonical_json = json.JSONEncoder(sort_keys=True, default=repr).encode


def compute_digest(value: object, length: int = 16) -> str:
    """Return a fingerprint that ignores key order. Stored data depends on this algorithm, so it must not change."""
    return hashlib.sha256(_encode_canonical_json(value).encode()).hexdigest()[:length]


@lru_cache(4096)
def normalize_column_name(name: str) -> str:
    """Remove differences of letter case and word separators from a column name."""
    return re.sub(r"(?<=\w)[\s-]+(?=\w)", "_", name.strip()).casefold()


def normalize_values(values: Mapping[str, object]) -> dict[str, str]:
    """Remove differences between file formats: `42` becomes `"42"`, empty values are omitted, and lines end in LF."""
    return {
        normalize_column_name(name): text.replace("\r\n", "\n").replace("\r", "\n")
        for name, value in values.items()
        if (text := to_text(value))
    }


def format_suggestion(name: str, known_names: Iterable[str]) -> str:
    """Return a hint for an unknown `name`: the closest of `known_names`, else a list of them."""
    choices = list(known_names)
    if nearest := difflib.get_close_matches(name, choices, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices[:30])}." if choices else "There are none."


def quote_argument(argument: str) -> str:
    """Quote one argument of a command that the user is told to run."""
    return subprocess.list2cmdline([argument]) if os.name == "nt" else shlex.quote(argument)


def format_plural(count: int, noun: str, plural_noun: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural_noun or noun + 's'}"
