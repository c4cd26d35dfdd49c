"""Inserts traces directly into MLflow's SQL tables, with one transaction per batch instead of several per trace.

Change KNOWN_SCHEMA_VERSION_PREFIX only if the test that compares these rows with MLflow's passes on that version.
"""

import base64
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import mlflow
from mlflow.entities import Experiment, TraceInfo

# Other MLflow versions may lack these modules.
lazy from mlflow.entities.span import LazySpan
lazy from mlflow.store.tracing import sqlalchemy_store as trace_store
lazy from mlflow.store.tracking.dbmodels import models
lazy from mlflow.store.tracking.utils import sql_trace_rollups, trace_analytics

from mlflow_prompteval.core import to_text

from .span_builder import SpanDict
from .storage_keys import parse_linked_prompts
from .trace_builder import TraceRecord
from .trace_conversion import decode_attribute

KNOWN_SCHEMA_VERSION_PREFIX = "3.19."
COST_COLUMNS = ("input_cost", "output_cost", "total_cost")

_encode_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


def is_store_supported(store: Any) -> bool:
    """Return whether `store` is a SQL store with the known schema and no derived data to maintain."""
    if type(store).__name__ != "SqlAlchemyStore" or not mlflow.__version__.startswith(KNOWN_SCHEMA_VERSION_PREFIX):
        return False
    return not (sql_trace_rollups.rollups_enabled() or store._has_external_trace_store)


def insert_traces(store: Any, experiment_id: str, traces: Sequence[TraceRecord]) -> None:
    """Insert the traces that `store` does not contain yet."""
    experiment = store.get_experiment(experiment_id)
    with store.ManagedSessionMaker(read_only=False) as session:
        id_column: Any = models.SqlTraceInfo.request_id
        query = session.query(id_column).filter(id_column.in_([info.trace_id for info, _ in traces]))
        stored_ids = {row[0] for row in query}
        rows_by_table = defaultdict(list)
        for info, spans in traces:
            if info.trace_id not in stored_ids:
                for table, row in _build_trace_rows(experiment, info, spans):
                    rows_by_table[table].append(row)
        for table, rows in rows_by_table.items():
            session.execute(table.__table__.insert(), rows)


def _build_trace_rows(
    experiment: Experiment, info: TraceInfo, spans: list[SpanDict]
) -> Iterator[tuple[Any, dict[str, Any]]]:
    trace_id, experiment_id = info.trace_id, int(experiment.experiment_id)
    spans = [trace_store.translate_span_when_storing(LazySpan(span)) for span in spans]
    tags = info.tags | {
        "mlflow.artifactLocation": f"{experiment.artifact_location}/traces/{trace_id}/artifacts",
        "mlflow.trace.spansLocation": "TRACKING_STORE",
    }
    trace_row = {
        "request_id": trace_id,
        "experiment_id": experiment_id,
        "timestamp_ms": info.request_time,
        "execution_time_ms": info.execution_duration,
        "status": info.state.value,
        "request_preview": info.request_preview,
        "response_preview": info.response_preview,
        "trace_name": tags.pop("mlflow.traceName"),
        "db_payload_generation": 1,
        **dict.fromkeys(["session_id", *trace_analytics.TOKEN_COLUMN_BY_KEY.values(), *COST_COLUMNS]),
        **trace_analytics.analytics_columns_from_metadata(info.trace_metadata),
        **(_compute_total_columns(spans) if len(spans) > 1 else {}),
    }
    yield models.SqlTraceInfo, trace_row
    for key, value in tags.items():
        yield models.SqlTraceTag, {"request_id": trace_id, "key": key, "value": value}
    for key, value in (info.trace_metadata | {"mlflow.trace.infoFinalized": "true"}).items():
        if key not in trace_analytics.PROMOTED_TRACE_METADATA_KEYS:
            yield models.SqlTraceMetadata, {"request_id": trace_id, "key": key, "value": value}
    for assessment in info.assessments:
        attributes = vars(models.SqlAssessments.from_mlflow_entity(assessment))
        row = {name: value for name, value in attributes.items() if not name.startswith("_")}
        yield models.SqlAssessments, row | {"experiment_id": experiment_id, "trace_timestamp_ms": info.request_time}
    for prompt in parse_linked_prompts(info.tags):
        link_row = {
            "association_id": trace_id.removeprefix("tr-"),
            "source_type": "trace",
            "source_id": trace_id,
            "destination_type": "prompt_version",
            "destination_id": f"{prompt.name}/{prompt.version}",
        }
        yield models.SqlEntityAssociation, link_row
    for span in spans:
        yield models.SqlSpan, {"trace_id": trace_id, "experiment_id": experiment_id, **_build_span_columns(span)}


def _compute_total_columns(spans: Sequence[SpanDict]) -> dict[str, Any]:
    """Like MLflow, prefer the totals of the spans, without a span whose ancestor already includes it."""
    usage_nodes, cost_nodes = (
        [
            trace_store._span_aggregation_node(span["span_id"], span["parent_span_id"], span["attributes"], attribute)
            for span in spans
        ]
        for attribute in ("mlflow.chat.tokenUsage", "mlflow.llm.cost")
    )
    columns: dict[str, Any] = {}
    if usage := trace_store.aggregate_usage_from_span_nodes(usage_nodes):
        for key, column in trace_analytics.TOKEN_COLUMN_BY_KEY.items():
            columns[column] = trace_analytics.token_count_or_none(usage.get(key))
    if cost := trace_store.aggregate_cost_from_span_nodes(cost_nodes):
        columns |= _convert_cost(cost)
    return columns


def _build_span_columns(span: SpanDict) -> dict[str, Any]:
    span_type, model_name, provider, cost = (
        decode_attribute(value) if (value := span["attributes"].get(f"mlflow.{name}")) else None
        for name in ("spanType", "llm.model", "llm.provider", "llm.cost")
    )
    return {
        "span_id": _decode_id(span["span_id"]),
        "parent_span_id": span["parent_span_id"] and _decode_id(span["parent_span_id"]),
        "name": span["name"],
        "type": to_text(span_type) or "UNKNOWN",
        "status": span["status"]["code"].removeprefix("STATUS_CODE_"),
        "start_time_unix_nano": span["start_time_unix_nano"],
        "end_time_unix_nano": span["end_time_unix_nano"],
        "content": _encode_json(span),
        "model_name": trace_analytics.bounded_model_dimension(model_name),
        "model_provider": trace_analytics.bounded_model_dimension(provider),
        **_convert_cost(cost if isinstance(cost, dict) else {}),
    }


def _convert_cost(cost: dict[str, Any]) -> dict[str, float | None]:
    return {column: trace_analytics.finite_float_or_none(cost.get(column)) for column in COST_COLUMNS}


def _decode_id(encoded_id: str) -> str:
    return base64.b64decode(encoded_id).hex()
