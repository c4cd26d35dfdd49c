"""Converts one trace to a case."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mlflow_prompteval.config.eval_config import DatasetConfig
from mlflow_prompteval.core import Case, compute_digest
from mlflow_prompteval.core.case import TRACE_ID
from mlflow_prompteval.core.production_trace import Trace
from mlflow_prompteval.datasets.external_fields import find_external_fields, insert_placeholders
from mlflow_prompteval.datasets.schema import validate_case_schema
from mlflow_prompteval.redaction import redact_patterns

from .feedback import build_case_note, extract_expected_value
from .variables import VariableExtractor

_EMPTY_CASE = Case({})


@dataclass(frozen=True)
class CaseBuilder:
    variable_extractor: VariableExtractor
    dataset_config: DatasetConfig
    expected_column: str | None
    should_redact: bool

    def build_case(self, trace: Trace, overrides: Case = _EMPTY_CASE) -> Case:
        """Values in `overrides` take precedence over those of `trace`. Raises UnmatchedTraceError."""
        inputs, span_ids = self.variable_extractor.extract_inputs(trace["spans"])
        if (expected := overrides.expected) is None:
            expected = extract_expected_value(trace, span_ids, self.expected_column)
        # The id is derived from the trace id, because a digest of the inputs could confirm a guess of redacted text.
        case_id = overrides.id or f"trace-{compute_digest(trace['id'], 12)}"
        annotations = {**overrides.annotations, TRACE_ID: trace["id"]}
        note = overrides.note or build_case_note(trace, expected)
        case = Case(inputs, expected, case_id, annotations, overrides.critical, note)
        return redact_patterns(case) if self.should_redact else case

    def mask_external_fields(self, cases: Sequence[Case]) -> list[Case]:
        """Replace each field that the schema marks as external with a placeholder."""
        external_fields = find_external_fields(self.dataset_config.case_schema)
        return [insert_placeholders(case, external_fields) for case in cases]

    def find_invalid_case_ids(self, cases: Sequence[Case]) -> set[str]:
        """Return the ids of cases that violate the schema. The error messages are dropped: they quote the data."""
        cases = self.mask_external_fields(cases)
        if column := self.expected_column:
            cases = [replace(case, annotations={column: case.expected}) for case in cases]
        invalid_ids: set[str] = set()
        validate_case_schema(cases, self.dataset_config, lambda case_id, _: invalid_ids.add(case_id))
        return invalid_ids
