"""The `retrieval` grader. Its metrics are defined as in trec_eval."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field, PositiveInt

from mlflow_prompteval.core import Case, Grade, Retrieval, Trajectory, is_blank, to_text

from .check import Check, GraderContext
from .values import ensure_list, format_value, try_parse_json

ID_KEYS = ("id", "doc_id", "doc_uri")


class RetrievalCheck(Check):
    """Scores the retrieved document ids against the relevant ones."""

    criterion_keys: ClassVar = ("relevant",)

    relevant: Any = None
    """A list of document ids, or a mapping of id to gain. Defaults to the expected value."""
    metric: Literal["recall", "precision", "mrr", "map", "ndcg"] = "recall"
    k: PositiveInt | None = None
    """The number of top-ranked documents to score. Defaults to all."""
    pass_at: float = Field(1.0, ge=0, le=1)
    """The minimum passing score."""

    def is_applicable(self, case: Case) -> bool:
        return bool(self._get_gains(case))

    async def grade(self, output: str, context: GraderContext) -> Grade:
        if (ranking := _get_ranking(context.trajectory, output)) is None:
            return Grade(False, reason="There is no RETRIEVER span, and the output is not a list of document ids")
        gains, top_ids = self._get_gains(context.case), ranking[: self.k]
        score = self._compute_score(top_ids, gains)
        reason = f"{self.metric}{f'@{self.k}' if self.k else ''} is {score:.2f}"
        if missing_ids := [document_id for document_id in gains if document_id not in top_ids]:
            reason += f"; missing {format_value(missing_ids)}"
        return Grade(round(score, 12) >= self.pass_at, score, reason)

    def _compute_score(self, top_ids: list[str], gains: dict[str, float]) -> float:
        if not (relevant_ranks := [rank for rank, document_id in enumerate(top_ids, 1) if document_id in gains]):
            return 0.0
        match self.metric:
            case "recall":
                return len(relevant_ranks) / len(gains)
            case "precision":
                return len(relevant_ranks) / (self.k or len(top_ids))
            case "mrr":
                return 1 / relevant_ranks[0]
            case "map":
                return sum(hit_count / rank for hit_count, rank in enumerate(relevant_ranks, 1)) / len(gains)
            case "ndcg":
                ideal_gains = sorted(gains.values(), reverse=True)[: self.k]
                return _compute_dcg(gains.get(document_id, 0) for document_id in top_ids) / _compute_dcg(ideal_gains)

    def _get_gains(self, case: Case) -> dict[str, float]:
        """Return the gain of each relevant document by id."""
        value = case.expected if self.relevant is None else self.relevant
        parsed = try_parse_json(value)
        if isinstance(parsed, Mapping):
            gains = {_parse_id(document_id): _parse_gain(gain) for document_id, gain in parsed.items()}
            return {document_id: gain for document_id, gain in gains.items() if gain > 0}
        if isinstance(parsed, str) and parsed.lstrip().startswith(("[", "{")):
            raise ValueError(f"the list of document ids {format_value(parsed)} is not valid JSON. Check its quotes.")
        items = parsed if isinstance(parsed, list) else ensure_list(value)
        return {_parse_id(item): 1.0 for item in items if not is_blank(item)}


def _compute_dcg(gains: Iterable[float]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))


def _get_ranking(trajectory: Trajectory, output: str) -> list[str] | None:
    """Several chunks of one document share its id, so only the first occurrence of an id has a rank."""
    if any(isinstance(step, Retrieval) for step in trajectory.steps):
        return list(dict.fromkeys(document.id for document in trajectory.documents))
    try:
        return list(dict.fromkeys(map(_parse_id, items))) if isinstance(items := try_parse_json(output), list) else None
    except ValueError:
        return None


def _parse_id(item: Any) -> str:
    document_id = item
    if isinstance(item, Mapping):
        fields = {**metadata, **item} if isinstance(metadata := item.get("metadata"), Mapping) else item
        document_id = next((fields[key] for key in ID_KEYS if fields.get(key) is not None), None)
    if not isinstance(document_id, str | int):
        raise ValueError(f"{format_value(item)} is not a document id. Use a string or an integer.")
    return to_text(document_id).strip()


def _parse_gain(value: Any) -> float:
    if not isinstance(gain := try_parse_json(value), int | float) or not math.isfinite(gain):
        raise ValueError(f"the gain {format_value(value)} is not a number. Use a mapping of document id to gain.")
    return float(gain)
