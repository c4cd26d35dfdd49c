"""Infers the fields of a new case from the prompts, the graders and `dataset.schema`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from mlflow_prompteval.core import Attachment, Case, Dataset, UsageError, to_text
from mlflow_prompteval.core.case import PROVENANCE_COLUMNS
from mlflow_prompteval.core.prompt import is_conversation
from mlflow_prompteval.datasets.layout import EXPECTED_ALIAS_PATTERN, RESERVED_COLUMNS
from mlflow_prompteval.graders import Grader, build_graders
from mlflow_prompteval.graders.placeholders import find_placeholders

from .eval_spec import EvalSpec, is_directory_path
from .seeds import SeedPrompt

type FieldLocation = Literal["inputs", "annotations", "expected", "files"]
RESERVED_FIELD_NAMES = {*RESERVED_COLUMNS, *PROVENANCE_COLUMNS, "expected"}
STRING_SCHEMA = {"type": "string"}
LABEL_DESCRIPTION = "The right answer, if it is a short label or value. Leave it empty if it is free text, or in doubt."
_TURN_PROPERTIES = {"role": {"type": "string", "enum": ["user", "assistant"]}, "content": STRING_SCHEMA}
CONVERSATION_SCHEMA = {
    "type": "array",
    "items": {"type": "object", "properties": _TURN_PROPERTIES, "required": list(_TURN_PROPERTIES)},
}


@dataclass(frozen=True)
class CaseField:
    name: str
    location: FieldLocation
    schema: Mapping[str, Any]
    is_optional: bool = False  # an optional field is omitted from a case when its value is empty


def infer_case_fields(eval_spec: EvalSpec, dataset: Dataset, seed: SeedPrompt | None) -> list[CaseField]:
    properties, required = eval_spec.json_schema.get("properties", {}), eval_spec.json_schema.get("required", [])
    input_names, label_name = _infer_input_names(eval_spec, dataset.cases), infer_expected_column(eval_spec, dataset)
    referenced = [name for requirement in eval_spec.requirements for name in requirement.referenced_columns]
    referenced += eval_spec.config.slices or ()
    seed_schemas = seed.annotations if seed else {}
    schemas = {**seed_schemas, **properties}
    excluded = {*input_names, *RESERVED_FIELD_NAMES, label_name, *(["category"] if seed else [])}

    fields = []
    for name in input_names:
        schema = properties.get(name) or _infer_input_schema(name, dataset.cases)
        fields.append(CaseField(name, "inputs", schema, name in eval_spec.optional_variables))
    for name in dict.fromkeys([*properties, *required, *referenced, *schemas]):
        if name not in excluded:
            fields.append(CaseField(name, "annotations", schemas.get(name) or STRING_SCHEMA, name not in required))
    if not (seed and label_name == "category") and (
        label_name in (*required, *referenced, *seed_schemas)
        or _has_class_labels(dataset.cases)
        or any(_requires_label(grader, eval_spec) for grader in eval_spec.graders)
    ):
        schema = schemas.get(label_name) or _build_label_schema(eval_spec)
        fields.append(CaseField(label_name, "expected", schema, is_optional=True))
    for name in (*eval_spec.companion_paths, *eval_spec.optional_companion_paths):
        if eval_spec.has_case_directories and not is_directory_path(name):
            fields.append(CaseField(name, "files", STRING_SCHEMA, name not in eval_spec.companion_paths))
    return fields


def infer_expected_column(eval_spec: EvalSpec, dataset: Dataset) -> str:
    if column := eval_spec.config.dataset.expected or dataset.expected_column:
        return column
    declared_names = {*eval_spec.json_schema.get("properties", ()), *eval_spec.json_schema.get("required", ())}
    annotation_names = declared_names.difference(_infer_input_names(eval_spec, dataset.cases))
    matches = [name for name in annotation_names if name == "expected" or EXPECTED_ALIAS_PATTERN.fullmatch(name)]
    return matches[0] if len(matches) == 1 else "expected"


def _infer_input_names(eval_spec: EvalSpec, cases: Sequence[Case]) -> list[str]:
    name_counts = Counter(name for case in cases for name in case.inputs)
    common_names = [name for name, count in name_counts.items() if count * 2 >= len(cases)]
    names = [*eval_spec.variables, *eval_spec.optional_variables, *(eval_spec.config.dataset.inputs or ())]
    if eval_spec.input_file:
        # If only a prose schema names the inputs, the model returns them in `further`.
        default_names = [] if eval_spec.config.dataset.case_schema else ["prompt"]
        return list(dict.fromkeys(names + common_names)) or default_names
    return list(dict.fromkeys(names)) or [*common_names, *eval_spec.json_schema.get("properties", ()), "input"][:1]


def _infer_input_schema(name: str, cases: Sequence[Case]) -> Mapping[str, Any]:
    value = next((case.inputs[name] for case in cases if name in case.inputs), "")
    if isinstance(value, Attachment):
        raise UsageError(f"The input '{name}' is an image or a PDF, which cannot be generated. Add the cases manually.")
    if is_conversation(value):
        return CONVERSATION_SCHEMA
    json_types = {bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
    return {"type": json_types.get(type(value), "string")}


def _has_class_labels(cases: Sequence[Case]) -> bool:
    labels = [to_text(case.expected) for case in cases if case.expected is not None]
    are_short = all(len(label.split()) <= 6 for label in labels)  # excludes a recurring reference answer
    return are_short and 0 < len(set(labels)) * 2 <= len(labels)


def _requires_label(grader: Grader, eval_spec: EvalSpec) -> bool:
    """Return whether `grader` skips cases with no expected value. `similar` needs a reference, not a label."""
    if not (grader.info.judge or grader.info.type == "similar" or find_placeholders(grader.spec)):
        with suppress(UsageError):
            unconditional_spec = grader.spec | {"if": None} if grader.condition else grader
            return not build_graders([unconditional_spec], root=eval_spec.root)[0].is_applicable(Case({}))
    return False


def _build_label_schema(eval_spec: EvalSpec) -> Mapping[str, Any]:
    schema = {**STRING_SCHEMA, "description": LABEL_DESCRIPTION}
    graders = [grader for grader in eval_spec.graders if grader.info.type == "one_of" and not grader.condition]
    if graders and isinstance(values := graders[0].spec.get("values"), list) and not find_placeholders(values):
        return {**schema, "enum": [*map(to_text, values), ""]}
    return schema
