"""Validates cases against `dataset.schema`, if it is a JSON Schema."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

lazy from jsonschema import SchemaError, validators
lazy from referencing import Registry
lazy from referencing.exceptions import Unresolvable

from mlflow_prompteval.config import decode_json
from mlflow_prompteval.config.eval_config import DatasetConfig
from mlflow_prompteval.core import Attachment, Case, UsageError
from mlflow_prompteval.core.case import PROVENANCE_COLUMNS

from .table import CaseErrorHandler

TODO_PATTERN = re.compile(r"\bTODO_[^\W_]+_\w+")  # a placeholder for a value that a user must supply
_TYPE_KEYWORDS = ("type", "enum", "const", "anyOf", "oneOf")


def validate_case_schema(cases: Sequence[Case], config: DatasetConfig, on_error: CaseErrorHandler) -> Sequence[Case]:
    """Return the valid cases. The schema describes one flat row, with reserved columns only if it names them."""
    if not isinstance(schema := config.case_schema, dict):
        return cases
    validator_class = validators.validator_for(schema)
    try:
        validator_class.check_schema(schema)
        validator = validator_class(schema, registry=Registry())  # an empty registry fetches nothing
        return [case for case in cases if _validate_case(case, validator, on_error)]
    except SchemaError as error:
        raise UsageError(f"dataset.schema is not a valid JSON Schema: {error.message}") from None
    except Unresolvable as error:
        raise UsageError(f"dataset.schema: '{error.ref}' is not in the schema. Put it in $defs.") from None


def add_expected_annotation(case: Case, expected_name: str) -> Case:
    """Copy the expected value to the annotation `expected_name`, under which the schema refers to it."""
    if expected_name == "expected" or case.expected is None:
        return case
    return replace(case, annotations={**case.annotations, expected_name: case.expected})


def _validate_case(case: Case, validator: Any, on_error: CaseErrorHandler) -> bool:
    row = _build_schema_row(case, validator.schema)
    # Cells are text, so "3" is valid where the schema requires a number.
    for error in list(validator.iter_errors(row)):
        if len(error.path) == 1 and error.validator in _TYPE_KEYWORDS:
            row[error.path[0]] = _decode_cell(error.instance)
    messages = [
        ": ".join(filter(None, [".".join(map(str, error.path)), error.message[:200]]))
        for error in validator.iter_errors(row)
        if not (isinstance(error.instance, str) and TODO_PATTERN.fullmatch(error.instance))
    ]
    if messages:
        on_error(case.id, f"does not fit dataset.schema: {'; '.join(messages[:5])}. Correct one or the other.")
    return not messages


def _build_schema_row(case: Case, schema: Mapping[str, Any]) -> dict[str, Any]:
    declared_names = {*schema.get("properties", ()), *schema.get("required", ())}
    row = {}
    for name, value in case.columns.items():
        is_data = name in case.inputs or (name in case.annotations and name not in PROVENANCE_COLUMNS)
        if value not in (None, "") and (is_data or name in declared_names):
            row[name] = value.name if isinstance(value, Attachment) else value
    return row


def _decode_cell(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(ValueError):
            return decode_json(value.lower() if value.lower() in ("true", "false") else value)
    return value
