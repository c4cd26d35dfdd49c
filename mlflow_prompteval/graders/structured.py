"""The `json` grader, and field comparison."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field
lazy from jsonschema import SchemaError

from mlflow_prompteval.config import read_yaml
from mlflow_prompteval.core import Case, Grade, GraderError, to_text

from .check import Check, GraderContext
from .normalization import Strictness
from .pattern_worker import build_validator, find_schema_violation
from .patterns import apply_pattern
from .placeholders import find_placeholders
from .syntax import parse_output
from .values import are_values_equal, format_value, try_parse_json

MISSING = object()


def get_field(document: Any, path: str) -> Any:
    """Return the value at a key or at a dotted path such as `items.0.price`, or MISSING."""
    if isinstance(document, Mapping) and path in document:
        return document[path]
    for segment in path.split("."):
        if isinstance(document, list) and segment.isdecimal() and int(segment) < len(document):
            document = document[int(segment)]
        elif isinstance(document, Mapping) and segment in document:
            document = document[segment]
        else:
            return MISSING
    return document


class FieldCheck(Check):
    case_sensitive: bool = False
    """Whether string comparison is case-sensitive."""

    @property
    def strictness(self) -> Strictness:
        return "case_sensitive" if self.case_sensitive else "ignore_case"

    def find_differences(self, document: Any, expected: Mapping[str, Any], *, from_cells: bool) -> list[str]:
        """With `from_cells`, expected values may be table cells, so the string `5` also matches the number 5."""
        differences = []
        for path, value in expected.items():
            candidates = (value, try_parse_json(value)) if from_cells else (value,)
            if (actual := get_field(document, path)) is MISSING:
                differences.append(f"{path} is missing")
            elif not any(are_values_equal(actual, candidate, self.strictness) for candidate in candidates):
                differences.append(f"{path} is {format_value(actual)}, not {format_value(value)}")
        return differences


def _parse_fields(value: Any) -> Any:
    value = try_parse_json(value)
    return [value] if isinstance(value, str) else value


def _reject_malformed_json(expected: object) -> None:
    """Treated as prose, malformed JSON would let any JSON pass. pandas writes dicts to CSV files in that form."""
    text = try_parse_json(expected)
    if isinstance(text, str) and text.strip()[:1] + text.strip()[-1:] in ("{}", "[]"):
        raise ValueError(f"the expected value {format_value(text)} is not valid JSON. Check its quotes and commas.")


_SCHEMA_VALIDATOR = BeforeValidator(try_parse_json, json_schema_input_type=str | dict[str, Any])
_FIELDS_VALIDATOR = BeforeValidator(_parse_fields, json_schema_input_type=str | list[str] | dict[str, Any])


class Json(FieldCheck):
    """The output is JSON that matches a schema, or whose fields equal those of the expected value."""

    criterion_keys: ClassVar = ("schema", "fields")

    json_schema: Annotated[dict[str, Any] | None, _SCHEMA_VALIDATOR] = Field(None, alias="schema")
    """A JSON Schema, or the path of a file that contains one."""
    fields: Annotated[list[str] | dict[str, Any], _FIELDS_VALIDATOR] = []
    """Dotted paths to compare with the expected value, or a mapping of paths to expected values."""

    @classmethod
    def resolve_settings(cls, settings: Mapping[str, Any], root: Path, judge: str) -> Mapping[str, Any]:
        schema = try_parse_json(settings.get("schema"))
        if isinstance(schema, str) and not find_placeholders(schema):
            return {**settings, "schema": read_yaml(root / schema)}
        return settings

    def validate_settings(self) -> None:
        try:
            if self.json_schema is not None:
                build_validator(to_text(self.json_schema))
        except SchemaError as error:
            raise ValueError(f"schema: at {error.json_path}: {error.message}.") from None

    def is_applicable(self, case: Case) -> bool:
        if self.json_schema is None and not self.fields:
            _reject_malformed_json(case.expected)
        return self.json_schema is not None or not self.fields or bool(self._get_expected_fields(case))

    async def grade(self, output: str, context: GraderContext) -> Grade:
        try:
            document = parse_output(output, "json", context.request.prefill)
        except ValueError as error:
            return Grade(False, reason=str(error))
        if self.json_schema is not None and (schema_error := await self._find_schema_error(document)):
            return Grade(False, reason=schema_error)
        expected = try_parse_json(context.case.expected)
        if expected_fields := self._get_expected_fields(context.case):
            from_cells = isinstance(self.fields, dict) or not isinstance(expected, Mapping | list)
            differences = self.find_differences(document, expected_fields, from_cells=from_cells)
            return Grade(not differences, 1 - len(differences) / len(expected_fields), "; ".join(differences))
        should_compare = self.json_schema is None and isinstance(expected, list | tuple | Mapping)
        if should_compare and not are_values_equal(document, expected, self.strictness):
            return Grade(False, reason=f"Expected {format_value(expected)}, got {format_value(document)}")
        return Grade(True)

    def _get_expected_fields(self, case: Case) -> Mapping[str, Any]:
        if isinstance(self.fields, dict):
            return self.fields
        expected = try_parse_json(case.expected)
        if not self.fields or expected is None:
            return expected if self.json_schema is None and isinstance(expected, Mapping) else {}
        if len(self.fields) == 1 and not isinstance(expected, Mapping | list):
            return {self.fields[0]: case.expected}
        expected_fields = {path: get_field(expected, path) for path in self.fields}
        if missing_paths := [path for path, value in expected_fields.items() if value is MISSING]:
            raise ValueError(f"the expected value has no field {', '.join(missing_paths)}, which `fields` requires.")
        return expected_fields

    async def _find_schema_error(self, document: Any) -> str | None:
        schema_text = to_text(self.json_schema)
        try:
            if '"pattern' in schema_text:  # `pattern` or `patternProperties`
                return await apply_pattern(find_schema_violation, schema_text, document)
            return find_schema_violation(schema_text, document)
        except LookupError as error:
            raise GraderError(str(error)) from None
