"""Parses human labels, which have many spellings, and aggregates them by majority."""

from collections import Counter
from collections.abc import Sequence

from mlflow_prompteval.comparison.calibration import Label
from mlflow_prompteval.core import UsageError, is_blank, to_text
from mlflow_prompteval.graders import Grader
from mlflow_prompteval.graders.judges import Rubric
from mlflow_prompteval.graders.values import format_value, try_parse_json

from .calibration_examples import CalibrationExample

VERDICT_ALIASES: dict[str, Label] = {
    **dict.fromkeys(("pass", "passed", "true", "yes", "y", "1", "good", "correct"), "pass"),
    **dict.fromkeys(("fail", "failed", "false", "no", "n", "0", "bad", "incorrect"), "fail"),
}
PREFERENCE_ALIASES: dict[str, Label] = {
    **dict.fromkeys(("1", "a", "first"), "first"),
    **dict.fromkeys(("2", "b", "second"), "second"),
    **dict.fromkeys(("tie", "same", "equal"), "tie"),
}


def resolve_majority_labels(
    examples: Sequence[CalibrationExample], grader: Grader, pass_at: float | None
) -> list[Label | None]:
    """Return each example's majority label: `None` if it has no label, the vote is tied or `grader` does not apply."""
    all_votes = [[_normalize_label(vote) for vote in example.raw_labels if not is_blank(vote)] for example in examples]
    has_scores = any(isinstance(vote, float) and vote not in (0, 1) for votes in all_votes for vote in votes)
    labels = []
    for example, votes in zip(examples, all_votes, strict=True):
        check, threshold = grader.resolve_check(example.context.case), pass_at
        if threshold is None and isinstance(check, Rubric) and has_scores:
            threshold = check.pass_at
        counts = Counter(_parse_label(vote, example, threshold) for vote in (votes if check else ())).most_common(2)
        is_tied = len(counts) == 2 and counts[0][1] == counts[1][1]
        labels.append(counts[0][0] if counts and not is_tied else None)
    return labels


def _normalize_label(raw_label: object) -> float | str:
    value = try_parse_json(raw_label)
    return float(value) if type(value) in (int, float) else to_text(raw_label).strip().lower()


def _parse_label(value: float | str, example: CalibrationExample, pass_at: float | None) -> Label:
    text = f"{value:g}" if isinstance(value, float) else value
    if example.preference_labels:
        label = {**PREFERENCE_ALIASES, **example.preference_labels}.get(text)
        hint = f"Write 1, 2, tie, or one of: {', '.join(example.preference_labels)}."
    elif isinstance(value, float) and pass_at is not None:
        return "pass" if value >= pass_at else "fail"
    else:
        label, hint = VERDICT_ALIASES.get(text), "Write pass or fail, or for scores set --pass-at."
    if label is None:
        raise UsageError(f"Case {example.context.case.id}: the label {format_value(text)} is not understood. {hint}")
    return label
