"""Formatting of numbers and case ids, for the gate's reasons and for reports."""

from collections.abc import Sequence

from .types import PairedScore

MAX_DISPLAYED_IDS = 5


def format_id_list(ids: Sequence[str]) -> str:
    omitted_count = len(ids) - MAX_DISPLAYED_IDS
    return ", ".join(ids[:MAX_DISPLAYED_IDS]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")


def format_percent(fraction: float) -> str:
    """Never round to 0.0% or 100.0% unless `fraction` is exactly 0 or 1."""
    return f"{min(max(fraction, 0.001), 0.999) if 0 < fraction < 1 else fraction:.1%}"


def format_score_value(value: float, is_rate: bool) -> str:
    return format_percent(value) if is_rate else f"{value:,.2f}"


def format_score_difference(score: PairedScore, value: float) -> str:
    return f"{value * 100:.1f} points" if score.is_rate else f"{value:.2f}"


def describe_decrease(score: PairedScore) -> str:
    before, after = (format_score_value(value, score.is_rate) for value in (score.baseline, score.candidate))
    if before == after:
        before = format_distinct_number(score.baseline, score.candidate)
        after = format_distinct_number(score.candidate, score.baseline)
    return f"{'fell' if score.higher_is_better else 'rose'} from {before} to {after}"


def format_distinct_number(value: float, reference: float) -> str:
    """Format `value` with four decimals, or as many more as distinguish it from `reference`."""
    for digits in range(4, 17):
        if (text := f"{value:,.{digits}f}") != f"{reference:,.{digits}f}":
            break
    return text.rstrip("0").rstrip(".")
