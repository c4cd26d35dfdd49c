"""Helpers for the detectors. To run in linear time, each pattern is bounded or anchored at a boundary."""

import re
from typing import NamedTuple

# A non-Latin letter is a boundary, because Chinese text has no spaces around numbers.
# An escaped `\n` is a boundary, because strings often contain serialized JSON.
START_BOUNDARY = r"(?<![A-Za-z0-9](?<!\\[nrt]))"
END_BOUNDARY = r"(?![A-Za-z0-9])"
# A keyword starts a word, or a part of a snake_case or camelCase name.
KEYWORD_START = r"(?:(?<![a-z])|(?<=\\[nrt])|(?-i:(?<=[a-z])(?=[A-Z])))"
KEYWORD_END = r"(?-i:(?![a-z]))"
# A character within a sentence. A question mark is included, since the value may be the answer.
SENTENCE_CHARACTER = r"(?:[^\d\n.!]|\.(?! (?-i:[A-Z])))"
DIGIT_WORD = r"(?:(?:double|triple) )?(?:zero|oh|one|two|three|four|five|six|seven|eight|nine)\b"
_LOOKBEHIND_LENGTH = 48


class Detection(NamedTuple):
    start: int
    end: int
    kind: str


def is_preceded_by(context_pattern: re.Pattern[str], text: str, start: int) -> bool:
    return context_pattern.search(text, max(0, start - _LOOKBEHIND_LENGTH), start) is not None


def extract_digits(text: str) -> str:
    return re.sub(r"\D", "", text)


def list_group_prefixes(text: str, min_length: int) -> list[str]:
    """List the prefixes of `text` that end at the end of an alphanumeric group, longest first."""
    ends = [group.end() for group in re.finditer(r"[^\W_]+", text)]
    return [text[:end] for end in reversed(ends) if end >= min_length]
