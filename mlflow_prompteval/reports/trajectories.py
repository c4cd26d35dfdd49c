"""Describes where the two trajectories of a case differ."""

from collections import Counter
from collections.abc import Iterable, Iterator

from mlflow_prompteval.comparison import CasePair
from mlflow_prompteval.comparison.divergence import Divergence, Stage, format_step
from mlflow_prompteval.core import Step, format_plural

STAGE_LABELS: dict[Stage, str] = {
    "retrieval": "retrieval",
    "generation": "generation",
    "tool": "a tool result",
    "user": "a user message",
}
RETRIEVAL_SUFFIXES = {True: ", and then retrieval", False: ", with the same retrieved documents", None: ""}


def describe_divergence(divergence: Divergence) -> str:
    suffix = "" if divergence.stage == "retrieval" else RETRIEVAL_SUFFIXES[divergence.retrieval_changed]
    return f"first difference: {STAGE_LABELS[divergence.stage]} changed{suffix}"


def format_diverging_step(step: Step | None) -> str:
    return format_step(step) if step else "(no further step)"


def summarize_divergences(regressions: Iterable[CasePair]) -> Iterator[str]:
    """Yield a sentence that counts the regressions by what changed first, if any has steps that differ."""
    counts = Counter(divergence.stage for pair in regressions if (divergence := pair.divergence))
    if counts:
        parts = [
            f"{STAGE_LABELS[stage]} in {format_plural(count, 'regression')}" for stage, count in counts.most_common()
        ]
        yield f"What changed first: {'; '.join(parts)}."
