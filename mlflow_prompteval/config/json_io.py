"""JSON decoding with an explicit nesting limit."""

import json
import re
from collections import Counter
from itertools import accumulate
from typing import Any

from mlflow_prompteval.core import UsageError

from .text_io import MAX_NESTING_DEPTH

_DEFAULT_DECODER = json.JSONDecoder()
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'"[]{}'))


def decode_json(text: str, decoder: json.JSONDecoder = _DEFAULT_DECODER) -> Any:
    """Decode JSON from a user, an application or a model. Invalid or too deeply nested `text` raises ValueError."""
    if not isinstance(text, str):
        raise TypeError(f"text must be a str, not {type(text).__name__}")
    # The decoder is limited only by the C stack, so it returns values too deep for recursive Python code.
    if text.count("[") + text.count("{") > MAX_NESTING_DEPTH and _measure_depth(text) > MAX_NESTING_DEPTH:
        raise ValueError(f"it is nested deeper than the limit of {MAX_NESTING_DEPTH} levels")
    return decoder.decode(text)


def parse_json(text: str, source: str, first_line: int = 1) -> Any:
    """Parse JSON that starts at `first_line` of the file `source`. NaN is null, and a duplicate key is an error."""
    try:
        value = decode_json(text, _FILE_DECODER)
    except json.JSONDecodeError as error:
        hint = "Use double quotes, no comments and no trailing comma."
        if error.msg == "Extra data":
            hint = "Put the cases in one list, or one on each line of a .jsonl file."
        location = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise UsageError(f"{source}: {location}: is not valid JSON: {error.msg}. {hint}") from None
    except ValueError as error:
        raise UsageError(f"{source}: from line {first_line}: {error}.") from None
    if re.search(r"\\u[dD][89a-fA-F]", text) and re.search("[\ud800-\udfff]", json.dumps(value, ensure_ascii=False)):
        raise UsageError(f"{source}: from line {first_line}: has an unpaired \\ud... surrogate escape. Remove it.")
    return value


def _measure_depth(text: str) -> int:
    data = text.encode(errors="replace")
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    quotes_and_brackets = data.translate(None, _NON_STRUCTURAL_BYTES).replace(b'""', b"")
    brackets = b"".join(quotes_and_brackets.split(b'"')[::2])  # the odd parts are inside strings
    return max(accumulate(1 if bracket in b"[{" else -1 for bracket in brackets), default=0)


def _build_unique_key_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(duplicate_key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key '{duplicate_key}' appears twice in one object. Remove or rename one")
    return mapping


_FILE_DECODER = json.JSONDecoder(object_pairs_hook=_build_unique_key_object, parse_constant=lambda _: None)
