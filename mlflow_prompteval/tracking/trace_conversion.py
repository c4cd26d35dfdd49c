"""Converts MLflow traces to plain data."""

import base64
import json
from contextlib import suppress
from typing import Any

from mlflow import entities

from mlflow_prompteval.config import decode_json
from mlflow_prompteval.core.production_trace import MODEL_SPAN_TYPES, Assessment, Span, Trace, TraceHeader

from .storage_keys import NOTES_ASSESSMENT_NAME

_JSON_DECODER = json.JSONDecoder(parse_constant=lambda _: None)  # NaN and Infinity become None.


def convert_trace_header(info: entities.TraceInfo) -> TraceHeader:
    assessments = _convert_assessments(info)
    return {
        "id": info.trace_id,
        "crashed": info.state == "ERROR",
        "assessments": [entry for entry in assessments if entry["name"] != NOTES_ASSESSMENT_NAME],
        "notes": [str(entry["value"]) for entry in assessments if entry["name"] == NOTES_ASSESSMENT_NAME],
    }


def convert_trace(trace: entities.Trace) -> Trace | None:
    # A SQL store returns these dicts without constructing span objects.
    spans = [span.to_dict() for span in trace.data.spans]
    spans.sort(key=lambda span: (bool(span.get("parent_span_id")), int(span["start_time_unix_nano"])))
    if not spans:
        return None
    outputs = decode_attribute(spans[0]["attributes"].get("mlflow.spanOutputs"))
    return {**convert_trace_header(trace.info), "spans": list(map(_convert_span, spans)), "outputs": outputs}


def _convert_span(span: dict[str, Any]) -> Span:
    attributes = span["attributes"]
    span_type = decode_attribute(attributes.get("mlflow.spanType"))
    return {
        "id": base64.b64decode(span["span_id"]).hex(),
        "type": span_type,
        "inputs": decode_attribute(attributes.get("mlflow.spanInputs") or attributes.get("gen_ai.input.messages")),
        "instructions": decode_attribute(attributes.get("gen_ai.system_instructions")),
        "outputs": decode_attribute(attributes.get("mlflow.spanOutputs")) if span_type in MODEL_SPAN_TYPES else None,
        "message_format": decode_attribute(attributes.get("mlflow.message.format")),
    }


def _convert_assessments(info: entities.TraceInfo) -> list[Assessment]:
    pairs = [(entry, body.value) for entry in info.assessments if (body := entry.expectation or entry.feedback)]
    values = {entry.assessment_id: value for entry, value in pairs}
    return [
        {
            "name": entry.name,
            "value": _restore_integers(value),
            "is_expectation": entry.expectation is not None,
            "by_person": entry.source.source_type == "HUMAN",
            "rationale": entry.rationale or "",
            "span_id": entry.span_id or None,
            "replaces": values.get(entry.overrides),
        }
        for entry, value in sorted(pairs, key=lambda pair: pair[0].last_update_time_ms or 0)
        if entry.valid is not False and value not in (None, "")
    ]


def _restore_integers(value: Any) -> Any:
    """Convert 42.0 back to 42, since the REST API returns every number as a float."""
    if isinstance(value, list):
        return list(map(_restore_integers, value))
    if isinstance(value, dict):
        return {key: _restore_integers(item) for key, item in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() else value


def decode_attribute(value: Any) -> Any:
    """Decode a JSON attribute. Other tools may write plain text or double-encoded JSON."""
    with suppress(TypeError, ValueError):
        value = decode_json(value, _JSON_DECODER)
        if isinstance(value, str) and value.startswith(("[", "{")):
            value = decode_json(value, _JSON_DECODER)
    return value
