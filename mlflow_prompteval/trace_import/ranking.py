"""Ranks traces: failures first, then human-labelled traces, with ties broken by novelty."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from mlflow_prompteval.core import Case, compute_digest, to_text
from mlflow_prompteval.core.case import TRACE_ID
from mlflow_prompteval.core.production_trace import TraceHeader

from .feedback import infer_scale_maxima, is_negative_feedback, provides_expected_value

_WORD = re.compile(r"[\u2e80-\ud7ff]|[^\W\d_]{2,}")  # a Chinese character counts as a word


def rank_traces(headers: Sequence[TraceHeader]) -> dict[str, int]:
    """Map trace ids to ranks, in rank order. Ties are shuffled, so that any prefix covers the whole time range."""
    scale_maxima = infer_scale_maxima(headers)
    ranks = ((header["id"], _compute_rank(header, scale_maxima)) for header in headers)
    return dict(sorted(ranks, key=lambda item: (item[1], compute_digest(item[0]))))


def _compute_rank(header: TraceHeader, scale_maxima: Mapping[str, float]) -> int:
    is_negative = any(is_negative_feedback(assessment, scale_maxima) for assessment in header["assessments"])
    is_labelled = any(map(provides_expected_value, header["assessments"]))
    if is_negative or header["crashed"]:
        # Errors rank below negative feedback, because a single outage produces many of them.
        return 0 if is_labelled else 1 if is_negative else 2
    return 3 if is_labelled else 4


def is_failure_rank(rank: int) -> bool:
    return rank <= 2


class DiversityRanker:
    """Sorts cases by the rarity of their words among the cases seen so far, in a single pass."""

    def __init__(self, existing_cases: Iterable[Case]) -> None:
        self._word_counts = Counter(word for case in existing_cases for word in _extract_words(case))

    def sort_cases(self, cases: Sequence[Case], ranks: Mapping[str, int]) -> list[Case]:
        return sorted(cases, key=lambda case: (ranks[case.annotations[TRACE_ID]], -self._score_novelty(case)))

    def _score_novelty(self, case: Case) -> float:
        words = _extract_words(case)
        novelty = sum(1 / (1 + self._word_counts[word]) for word in words) / max(len(words), 1)
        self._word_counts.update(words)
        return novelty


def _extract_words(case: Case) -> list[str]:
    text = " ".join(map(to_text, [*case.inputs.values(), case.expected]))
    return list(dict.fromkeys(_WORD.findall(text.casefold())))
