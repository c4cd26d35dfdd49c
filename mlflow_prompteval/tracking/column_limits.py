"""Fits traces to the widths of MLflow's columns, which PostgreSQL and MySQL enforce. `results.json` has every value."""

from mlflow.entities import TraceInfo

from mlflow_prompteval.core import compute_digest

MAX_SOURCE_ID_LENGTH = 250  # an assessment's source, which is the judge's name
MAX_TAG_LENGTH = 8000


def truncate_with_digest(text: str, max_length: int) -> str:
    """Return `text`, or a prefix and a digest that keeps different values distinct."""
    return text if len(text) <= max_length else f"{text[: max_length - 9]}-{compute_digest(text, 8)}"


def fit_trace_info(info: TraceInfo) -> None:
    """Truncate the oversized values of `info` in place."""
    info.tags = {key: truncate_with_digest(value, MAX_TAG_LENGTH) for key, value in info.tags.items()}
    for assessment in info.assessments:
        assessment.source.source_id = truncate_with_digest(assessment.source.source_id or "", MAX_SOURCE_ID_LENGTH)
