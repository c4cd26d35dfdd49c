"""The `length` grader, and counters of sentences, words and characters."""

import math
import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import ClassVar

from pydantic import NonNegativeInt

from mlflow_prompteval.core import Grade, format_plural

from .check import Check, GraderContext

CLOSING_PUNCTUATION = "\"'”’»)]*_`"
OPENING_PUNCTUATION = "\"'“‘«([*_`"
# These never end a sentence. Other abbreviations, such as `etc.`, end one if an uppercase letter follows.
NON_TERMINAL_ABBREVIATIONS = frozenset({"mr", "mrs", "ms", "dr", "prof", "mt", "e.g", "i.e", "vs", "cf"})
# These prefixes and initials end a sentence only if SENTENCE_START_PATTERN matches the next word.
NAME_PREFIXES = frozenset({"St", "Sen", "Gov", "Gen", "Rep", "Rev", "Capt", "Lt", "Col", "Sgt"})
NUMBER_PREFIXES = frozenset(
    {"no", "fig", "p", "pp", "vol", "ch", "sec", "approx", "ca", "est"}
    | {"jan", "feb", "mar", "apr", "jun", "jul", "aug", "sep", "sept", "oct", "nov", "dec"}
)
ABBREVIATIONS = NUMBER_PREFIXES | {"etc", "inc", "ltd", "co", "corp", "jr", "sr", "al", "min", "max", "dept"}
SENTENCE_START_PATTERN = re.compile(
    r"(?:The|An?|Its?|He|She|They|We|I|You|Th(?:is|at|ese|ose|ere|en|eir)|His|Her|Our|My|Your|All|Both"
    r"|But|And|So|However|If|When|What|After|As|At|For|In|On|Please|Thanks?)(?![\w.-])"
)
DOTTED_ABBREVIATION_PATTERN = re.compile(r"[^\W\d]{1,2}(?:\.[^\W\d]{1,2}){1,4}")  # U.S, p.m, Ph.D
LIST_ITEM_PATTERN = re.compile(r"^[ \t]*(?:[-*•]|#{1,6}|[0-9]{1,3}[.)])[ \t]+", re.MULTILINE)
SENTENCE_BREAK_PATTERN = re.compile(r"\n[ \t\r]*\n|[。！？؟।]")
WORD_PATTERN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\s—\u3040-\u30ff\u3400-\u9fff]+")
ALPHANUMERIC_PATTERN = re.compile(r"[^\W_]")


def count_sentences(text: str) -> int:
    """Count the sentences in `text`. A paragraph or a list item is at least one sentence.

    >>> count_sentences("Pi is 3.14, e.g. for Dr. Lee. Is it?")
    2
    """
    count = 0
    for block in SENTENCE_BREAK_PATTERN.split(LIST_ITEM_PATTERN.sub("\n\n", text)):
        in_sentence = False
        for token, next_token in pairwise([*block.split(), ""]):
            in_sentence = in_sentence or bool(ALPHANUMERIC_PATTERN.search(token))
            if in_sentence and (not next_token or _ends_sentence(token, next_token.lstrip(OPENING_PUNCTUATION))):
                count, in_sentence = count + 1, False
    return count


def _ends_sentence(token: str, next_token: str) -> bool:
    stripped = token.rstrip(CLOSING_PUNCTUATION)
    if not stripped.endswith((".", "!", "?", "…")):
        return False
    if stripped.endswith(("...", "…")) or (stripped != token and not stripped.endswith(".")):
        return not next_token[:1].islower()  # "Why?" she asked
    if not stripped.endswith("."):
        return True
    stem = stripped.lstrip(OPENING_PUNCTUATION)[:-1]
    word = stem.lower()
    if word in NON_TERMINAL_ABBREVIATIONS or (word in NUMBER_PREFIXES and next_token.lstrip("$€£~")[:1].isdigit()):
        return False
    is_initial = len(stem) == 1 and stem.isupper() and stem != "I"
    if is_initial or stem in NAME_PREFIXES or DOTTED_ABBREVIATION_PATTERN.fullmatch(stem):
        return bool(SENTENCE_START_PATTERN.match(next_token))  # the U.S. Army, but: the U.S. It
    return word not in ABBREVIATIONS or not next_token[:1].islower()


def count_words(text: str) -> int:
    """Count the words in `text`, ignoring punctuation. Each Chinese or Japanese character counts as a word."""
    return sum(1 for word in WORD_PATTERN.findall(text) if ALPHANUMERIC_PATTERN.search(word))


COUNTERS_BY_UNIT: dict[str, Callable[[str], int]] = {
    "sentence": count_sentences,
    "word": count_words,
    "character": lambda text: len(text.strip()),
}


class Length(Check):
    """The output's sentence, word and character counts are within inclusive limits."""

    criterion_keys: ClassVar = tuple(f"{bound}_{unit}s" for unit in COUNTERS_BY_UNIT for bound in ("min", "max"))

    min_sentences: NonNegativeInt | None = None
    max_sentences: NonNegativeInt | None = None
    min_words: NonNegativeInt | None = None
    max_words: NonNegativeInt | None = None
    min_characters: NonNegativeInt | None = None
    max_characters: NonNegativeInt | None = None

    def validate_settings(self) -> None:
        if not (limits := list(self._iter_limits())):
            raise ValueError(f"length requires a limit. Set one of: {', '.join(self.criterion_keys)}.")
        for unit, minimum, maximum in limits:
            if minimum > maximum:
                raise ValueError(f"min_{unit}s ({minimum}) is greater than max_{unit}s ({maximum}).")

    async def grade(self, output: str, context: GraderContext) -> Grade:
        counts, violations = [], []
        for unit, minimum, maximum in self._iter_limits():
            count = COUNTERS_BY_UNIT[unit](output)
            counts.append(format_plural(count, unit))
            if count > maximum:
                violations.append(f"{counts[-1]}, over the limit of {maximum:,}")
            elif count < minimum:
                violations.append(f"{counts[-1]}, under the minimum of {minimum:,}")
        return Grade(not violations, reason="; ".join(violations or counts))

    def _iter_limits(self) -> Iterator[tuple[str, int, float]]:
        for unit in COUNTERS_BY_UNIT:
            minimum, maximum = getattr(self, f"min_{unit}s"), getattr(self, f"max_{unit}s")
            if (minimum, maximum) != (None, None):
                yield unit, minimum or 0, math.inf if maximum is None else maximum
