"""Detects duplicate and near-duplicate cases.

A similarity score cannot tell "refund $50" from "refund $500", so only differences that are known
not to matter are ignored: case, spacing, sentence punctuation, courtesies and typos.
"""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field

from rapidfuzz.distance import OSA

from mlflow_prompteval.core import Case, to_text

_PUNCTUATION = re.compile(r"""['"‘’“”¿¡]|(?<![.,;:!?。])[.,;:!?。]++(?![^\s'"’”])|(?<=[a-z])-(?=[a-z]{2})""")
_STOP_WORDS = re.compile(
    r"(?<!\S)(?:please|pls|kindly|a(?= [a-z]{2})|an|the)(?!\S)"
    r"|\A\s*(?:hi|hello|hey)(?!\S)|(?<!\S)(?:thanks|thank you|thx)\s*\Z"  # elsewhere they are the subject
)
_MIDDLE_OF_LONG_WORD = re.compile(r"(?<=\b[a-z])[a-z]{3,}(?=[a-z]\b)")
_MIN_SENTENCE_WORD_COUNT = 3  # shorter texts keep their stop words and typos
_MAX_COMPARISON_COUNT = 20  # per case, among texts with the same blocking key, which keeps the cost linear


@dataclass
class _IndexEntry:
    text: str
    labels: set[str] = field(default_factory=set)


class DuplicateIndex:
    """An index of cases that reports whether each added case is new.

    >>> index = DuplicateIndex([Case({"q": "Refund my $50 order"})])
    >>> [index.add_case(Case({"q": text})) for text in ("refund my $50 order, please!", "Refund my $500 order")]
    [False, True]

    Equal inputs are still new when they bring an expected value that they did not have before.
    """

    def __init__(self, cases: Iterable[Case] = ()) -> None:
        self._entries_by_text: dict[str, _IndexEntry] = {}
        self._entries_by_blocking_key: dict[str, list[_IndexEntry]] = {}
        for case in cases:
            self.add_case(case)

    def add_case(self, case: Case) -> bool:
        """Index `case`. Return False if it is a duplicate or a near-duplicate of an earlier one."""
        labels = self._get_or_create_entry(_normalize_inputs(case)).labels
        label = to_text(case.expected).strip().casefold()
        if label in labels:
            return False
        labels.update((label, ""))
        return True

    def _get_or_create_entry(self, text: str) -> _IndexEntry:
        if text not in self._entries_by_text:
            block = self._entries_by_blocking_key.setdefault(_MIDDLE_OF_LONG_WORD.sub("_", text), [])
            matches = (entry for entry in block[-_MAX_COMPARISON_COUNT:] if _differs_only_by_typos(text, entry.text))
            if (entry := next(matches, None)) is None:
                block.append(entry := _IndexEntry(text))
            self._entries_by_text[text] = entry
        return self._entries_by_text[text]


def _normalize_inputs(case: Case) -> str:
    """Return one line for each non-empty input."""
    texts = ((name, _normalize_text(to_text(value))) for name, value in sorted(case.inputs.items()))
    return "\n".join(f"{name}={text}" for name, text in texts if text)


def _normalize_text(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).casefold()
    unpunctuated = _PUNCTUATION.sub(lambda match: " " if match[0] == "-" else "", text)
    words = _STOP_WORDS.sub("", unpunctuated).split()
    return " ".join(words if len(words) >= _MIN_SENTENCE_WORD_COUNT else unpunctuated.split() or text.split())


def _differs_only_by_typos(left: str, right: str) -> bool:
    words = left.split()
    return len(words) > _MIN_SENTENCE_WORD_COUNT and all(map(_is_equal_or_typo, words, right.split(), strict=True))


def _is_equal_or_typo(left: str, right: str) -> bool:
    # A substitution in a short word usually makes another word: "charged", "changed".
    is_substitution = len(left) == len(right) and sorted(left) != sorted(right)
    return left == right or (OSA.distance(left, right, score_cutoff=1) == 1 and (len(left) > 8 or not is_substitution))
