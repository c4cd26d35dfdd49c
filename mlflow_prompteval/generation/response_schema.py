"""The structured output schema of a generated case, and the conversion of its instances to cases."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WithJsonSchema, WrapValidator, create_model
from rapidfuzz.fuzz import ratio

from mlflow_prompteval.config import decode_json
from mlflow_prompteval.core import Case, Dataset, normalize_column_name, to_text
from mlflow_prompteval.core.case import LABELLED_BY, PARENT_ID
from mlflow_prompteval.core.prompt import is_conversation
from mlflow_prompteval.datasets.external_fields import find_external_fields, insert_placeholders
from mlflow_prompteval.datasets.layout import EXPECTED_ALIAS_PATTERN
from mlflow_prompteval.graders.placeholders import find_placeholders

from .coverage import build_case_id
from .eval_spec import EvalSpec, is_directory_path
from .fields import RESERVED_FIELD_NAMES, STRING_SCHEMA, CaseField, infer_case_fields, infer_expected_column
from .plan import CaseSlot
from .seeds import SeedPrompt

MAX_LABEL_LENGTH = 300  # a longer value is a reference answer, which is never generated
_ANSWER_COLUMN = re.compile(rf"{EXPECTED_ALIAS_PATTERN.pattern}|(reference|gold)(_.+)?", re.IGNORECASE)
_FIELD_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
_JSON_TYPES = {str: "string", int: "integer", bool: "boolean"}
_SUBPATH_PATTERN = r"(/[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}){1,5}"


class ClosedSchemaModel(BaseModel):
    # Small models add keys indefinitely unless the JSON Schema forbids them. Validation still tolerates extra keys.
    model_config = ConfigDict(coerce_numbers_to_str=True, json_schema_extra={"additionalProperties": False})


class FieldGroupModel(ClosedSchemaModel):
    model_config = ConfigDict(extra="allow")  # so that an `expected_*` input can be moved to the annotations


# This class's name, docstring and field names are sent to the model.
class Further(ClosedSchemaModel):
    """A field or file that the case schema or the instructions ask for, and that the form lacks."""

    place: Literal["inputs", "annotations", "files"]
    name: str
    value: str = Field(description="Text, or JSON for a number, a list, a mapping, true or false.")


@dataclass(frozen=True)
class CaseDraft:
    case: Case
    files: dict[str, str]


class ResponseSchema:
    def __init__(self, eval_spec: EvalSpec, dataset: Dataset, seed: SeedPrompt | None) -> None:
        schema, fields = eval_spec.config.dataset.case_schema, infer_case_fields(eval_spec, dataset, seed)
        self._external_fields = find_external_fields(schema)
        external_names = {field.path[0] for field in self._external_fields if len(field.path) == 1}
        self.fields = [field for field in fields if field.name not in external_names]
        self._input_names = {field.name for field in fields if field.location == "inputs"}
        # A column that a grader references is an answer, except for a language or a length, which define the task.
        grader_specs = [grader.spec for grader in eval_spec.graders if grader.info.type not in ("syntax", "length")]
        self._answer_columns = find_placeholders(grader_specs)
        self._accepts_any_input = bool(eval_spec.input_file)
        self._expected_column = infer_expected_column(eval_spec, dataset)
        companion_paths = eval_spec.companion_paths if eval_spec.has_case_directories else ()
        self._directories = [name.rstrip("/") for name in companion_paths if is_directory_path(name)]
        user_texts = [schema if isinstance(schema, str) else "", seed.prompt if seed and seed.is_user_defined else ""]
        self._user_instructions = " ".join(user_texts).strip()
        self._case_model = self._build_case_model()
        self._descriptions = set(map(normalize_column_name, _collect_descriptions(self._case_model)))

    def build_batch_model(self, case_count: int) -> type[ClosedSchemaModel]:
        """Build the model of a response. An invalid case is parsed as None, so that the other cases are kept."""
        case_type: Any = Annotated[self._case_model, WrapValidator(_validate_or_none)]
        bounds = Field(json_schema_extra={"minItems": case_count, "maxItems": case_count})
        return create_model("Cases", __base__=ClosedSchemaModel, cases=(list[case_type], bounds))

    def build_instance(self, title: str, values: Mapping[str, Any]) -> BaseModel:
        """Build an instance from `values`, keyed by field name. A missing field is empty."""
        data: dict[str, Any] = {"title": title, "further": []}
        for field in self.fields:
            if field.location == "expected":
                data["expected"] = values.get(field.name, "")
            else:
                data.setdefault(field.location, {})[field.name] = values.get(field.name, "")
        return self._case_model.model_validate(data)

    def build_draft(self, instance: BaseModel, slot: CaseSlot) -> CaseDraft:
        data = instance.model_dump(by_alias=True)
        groups = self._group_by_location(data)
        case = insert_placeholders(Case(groups["inputs"], annotations=groups["annotations"]), self._external_fields)
        inputs = {name: value for name, value in case.inputs.items() if self._is_input(name)}
        non_inputs = {name: value for name, value in case.inputs.items() if name not in inputs}
        annotations = {
            name: value
            for name, value in {**case.annotations, **non_inputs}.items()
            if not (_ANSWER_COLUMN.fullmatch(name) and isinstance(value, str) and len(value) > MAX_LABEL_LENGTH)
        }
        if slot.seed:
            annotations["category"] = slot.coverage_target
        expected = annotations.get(self._expected_column)  # the seed's category, or a placeholder
        for name, label in groups["expected"].items():
            if len(to_text(label)) <= MAX_LABEL_LENGTH:
                expected = label
                annotations |= {} if name == "expected" else {name: label}
        has_answer = any(_ANSWER_COLUMN.fullmatch(name) or name in self._answer_columns for name in annotations)
        if expected is not None or has_answer:
            annotations[LABELLED_BY] = "model"
        if slot.failure:
            annotations[PARENT_ID] = slot.failure.case.id
        case_id = build_case_id(slot.number, slot.coverage_target, data["title"])
        return CaseDraft(Case(inputs, expected, case_id, annotations), groups["files"])

    def copies_description(self, draft: CaseDraft) -> bool:
        """Return whether a value nearly equals a field description, which is a common failure of small models."""
        values = (*draft.case.inputs.values(), *draft.case.annotations.values())
        texts = [normalize_column_name(value) for value in values if isinstance(value, str)]
        return any(ratio(text, description, score_cutoff=90) for text in texts for description in self._descriptions)

    def _is_input(self, name: str) -> bool:
        return name in self._input_names or (self._accepts_any_input and not name.startswith("expected_"))

    def _group_by_location(self, data: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        groups: dict[str, dict[str, Any]] = {"inputs": {}, "annotations": {}, "expected": {}, "files": {}}
        for field in self.fields:
            value = data["expected"] if field.location == "expected" else data[field.location][field.name]
            if _to_structured_output_schema(field.schema) is None:
                with suppress(TypeError, ValueError):
                    value = decode_json(value)
            elif field.location == "annotations" and field.schema is STRING_SCHEMA:
                value = _decode_json_value(value)
            elif field.location == "inputs" and is_conversation(turns := _decode_json_value(value)):
                value = turns  # the value that loading it from a table would give
            if to_text(value).strip() or not field.is_optional:
                groups[field.location][field.name] = value
        extra_fields = [(entry["place"], entry["name"], entry["value"]) for entry in data.get("further", ())]
        for location in ("inputs", "annotations"):
            extra_fields += [(location, name, value) for name, value in data.get(location, {}).items()]
        for location, name, value in extra_fields:
            if to_text(value).strip() and self._is_allowed_field(location, name):
                groups[location][name] = value if location == "files" else _decode_json_value(value)
        return groups

    def _is_allowed_field(self, location: str, name: str) -> bool:
        """A field name that the model chose must be safe, and the user's instructions must request it."""
        if location == "files":
            return any(re.fullmatch(re.escape(directory) + _SUBPATH_PATTERN, name) for directory in self._directories)
        used_names = {*RESERVED_FIELD_NAMES, *(field.name.lower() for field in self.fields)}
        if name.lower() in used_names or not _FIELD_NAME.fullmatch(name):
            return False
        is_requested = name.startswith("expected_") or re.search(rf"\b{name}\b(?!\.\w)", self._user_instructions)
        return bool(is_requested) or (location == "inputs" and not self._input_names)

    def _build_case_model(self) -> type[BaseModel]:
        definitions: dict[str, Any] = {"title": (str, Field(description="Two to five words on what it tests."))}
        for location in ("inputs", "files", "annotations"):
            if fields := [field for field in self.fields if field.location == location]:
                definitions[location] = (_build_group_model(location, fields), ...)
        if label_field := next((field for field in self.fields if field.location == "expected"), None):
            definitions["expected"] = (_build_field_type(label_field), ...)
        if self._user_instructions or self._directories or not self._input_names:
            description = f"Also give files below: {', '.join(self._directories)}." if self._directories else None
            definitions["further"] = (list[Further], Field(description=description))
        return create_model("Case", __base__=ClosedSchemaModel, **definitions)


def _build_group_model(location: str, fields: Sequence[CaseField]) -> type[BaseModel]:
    # Aliases are needed because a column may be named `model_config` or `first name`.
    definitions: dict[str, Any] = {
        f"field_{index}": (_build_field_type(field), Field(alias=field.name)) for index, field in enumerate(fields)
    }
    return create_model(location.title(), __base__=FieldGroupModel, **definitions)


def _build_field_type(field: CaseField) -> Any:
    schema = _to_structured_output_schema(field.schema) or {**STRING_SCHEMA, "description": "JSON, written as text."}
    if field.is_optional and schema["type"] == "string" and "description" not in schema:
        schema = {**schema, "description": "Empty where it does not apply."}
    python_type: Any = str if schema["type"] == "string" else Any
    return Annotated[python_type, WithJsonSchema(schema)]


def _to_structured_output_schema(schema: Any) -> dict[str, Any] | None:
    """Return the subset of `schema` that structured output supports, or None if the subset cannot express it."""
    if not isinstance(schema, Mapping):
        return None
    subset = {key: schema[key] for key in ("type", "enum", "description") if key in schema}
    enum_types = {_JSON_TYPES.get(type(value)) for value in subset.get("enum", [""])}
    match subset.setdefault("type", enum_types.pop() if len(enum_types) == 1 else None):
        case "string" | "integer" | "number" | "boolean" if not schema.keys() & {"$ref", "anyOf", "oneOf"}:
            return subset
        case "array" if items := _to_structured_output_schema(schema.get("items")):
            return subset | {"items": items}
        case "object" if schema.get("properties"):
            properties = {name: _to_structured_output_schema(value) for name, value in schema["properties"].items()}
            if all(properties.values()):
                return subset | {"properties": properties, "required": list(properties), "additionalProperties": False}
    return None


def _collect_descriptions(model: type[BaseModel]) -> list[str]:
    root = model.model_json_schema()
    fields = (field for schema in (root, *root.get("$defs", {}).values()) for field in schema["properties"].values())
    return [field["description"] for field in fields if "description" in field]


def _decode_json_value(value: Any) -> Any:
    """Other tools treat "False" as truthy and "3" as a string, so decode them. `007` and `1.10` remain strings."""
    if value in ("True", "False"):
        return value == "True"
    with suppress(TypeError, ValueError):
        decoded = decode_json(value, json.JSONDecoder(parse_constant=str))
        if isinstance(decoded, bool | list | dict) or (decoded is not None and to_text(decoded) == value):
            return decoded
    return value


def _validate_or_none(value: object, handler: Any) -> Any:
    try:
        return handler(value)
    except ValidationError:
        return None
