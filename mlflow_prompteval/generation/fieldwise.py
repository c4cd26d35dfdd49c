"""Generates a case field by field, for small local models, which echo a JSON Schema instead of following it.

Each request has one short question, one example and a prefill.
"""

import re
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

from mlflow_prompteval.core import Case, Message, ModelCallError, Request, Settings, to_text
from mlflow_prompteval.models import Model

from .eval_spec import EvalSpec
from .fields import CaseField
from .plan import CaseSlot
from .response_schema import ResponseSchema

SUBJECT_COUNT = 12
MAX_TOKENS = 120
MAX_QUOTE_LENGTH = 600  # characters of any description or example in a request
PREFILL_WORD_COUNT = 3
CASE_TYPE_ADJECTIVES = {"simple": "simple ", "complex": "detailed ", "edge": "unusual "}
type Row = Mapping[str, Any]


def can_generate_fieldwise(model: Model, eval_spec: EvalSpec, schema: ResponseSchema) -> bool:
    """Return whether `model` is local and every field is a string or an enum."""
    is_flat = all("enum" in field.schema or field.schema.get("type", "string") == "string" for field in schema.fields)
    has_inputs = any(field.location == "inputs" for field in schema.fields)
    has_files = eval_spec.companion_paths or eval_spec.optional_companion_paths
    return model.name.startswith("local:") and is_flat and has_inputs and not has_files


class FieldwiseGenerator:
    def __init__(self, model: Model, eval_spec: EvalSpec, examples: Sequence[Case]) -> None:
        self._model, self._eval_spec, self._examples = model, eval_spec, examples

    async def generate_subjects(self, slot: CaseSlot) -> list[str]:
        context = (to_text(self._eval_spec.config.generation.context) or self._describe_task(slot))[:MAX_QUOTE_LENGTH]
        question = f"{context}\n\nName {SUBJECT_COUNT} different subjects for it, in one to three words each."
        completion = await self._complete_turns([question, "1."], stop_sequence=f"{SUBJECT_COUNT + 1}.")
        return re.findall(r"(?m)^\d+\. *\W*(\w[\w -]{0,40}\w)", f"1.{completion}")

    async def generate_case(self, schema: ResponseSchema, slot: CaseSlot, subject: str, random: Random) -> Any:
        """Return an instance of `schema`. Enum values are assigned round-robin, as the model always picks the same."""
        enums = {field.name: [item for item in field.schema.get("enum", ()) if item != ""] for field in schema.fields}
        enum_values = {name: values[slot.number % len(values)] for name, values in enums.items() if values}
        rows = [case.columns for case in self._examples]
        matching_rows = [row for row in rows if _matches_values(row, enum_values)]
        example = slot.failure.case.columns if slot.failure else random.choice(matching_rows or rows or [{}])
        generated_values: dict[str, str] = {}
        for field in schema.fields:
            if field.name in enum_values or field.location == "expected":
                continue
            if generated_values:
                turns = _build_next_field_turns(field, generated_values, example)
            else:
                turns = _build_first_field_turns(field, self._describe_task(slot), slot, subject, enum_values, example)
            generated_values[field.name] = await self._generate_quoted_value(turns)
        if subject.casefold() in map(str.casefold, generated_values.values()):
            raise ModelCallError("a field value only repeats the subject")
        return schema.build_instance(subject, generated_values | enum_values)

    def _describe_task(self, slot: CaseSlot) -> str:
        case_schema = self._eval_spec.config.dataset.case_schema
        default = f"It goes into this prompt: {['', *self._eval_spec.templates.values()][-1]}"
        return slot.seed.prompt if slot.seed else case_schema if isinstance(case_schema, str) else default

    async def _generate_quoted_value(self, turns: list[str]) -> str:
        """Complete the quoted string that the prefill in `turns[-1]` opens."""
        completion = await self._complete_turns(turns, stop_sequence="\n")
        text, closing_quote, _ = (turns[-1].partition(': "')[2] + completion).rpartition('"')
        if not closing_quote or text.count('"') % 2 or text.endswith(":") or not any(map(str.isalnum, text)):
            raise ModelCallError("a field value is incomplete")
        return text.strip()

    async def _complete_turns(self, turns: list[str], stop_sequence: str) -> str:
        messages = tuple(Message("assistant" if index % 2 else "user", text) for index, text in enumerate(turns))
        settings = Settings(max_tokens=MAX_TOKENS, stop_sequences=[stop_sequence])
        return (await self._model.generate_response(Request(messages, None, settings))).text


def _matches_values(row: Row, values: Row) -> bool:
    return all(to_text(row.get(name)) == to_text(value) for name, value in values.items())


def _build_first_field_turns(
    field: CaseField, task: str, slot: CaseSlot, subject: str, enum_values: Row, example: Row
) -> list[str]:
    name, subject_clause = field.name, f" about {subject}" if subject else ""
    description = "\n".join(filter(None, [field.schema.get("description"), task if slot.seed else ""])) or task
    enum_clause = "".join(f", with the {key} {to_text(value)}" for key, value in enum_values.items())
    question = f"Make up one {CASE_TYPE_ADJECTIVES.get(slot.coverage_target, '')}{name}{subject_clause}{enum_clause}."
    preface, prefill = f"{name}: {description[:MAX_QUOTE_LENGTH]}\n\n", f'Here is the {name}{subject_clause}: "'
    if not (example_text := to_text(example.get(name))):
        return [f"{preface}{question} Do not answer it.", prefill]
    # The model ignores the enum values unless the prefill has the first words of a matching example.
    if enum_values and _matches_values(example, enum_values) and len(example_text.split()) > 2 * PREFILL_WORD_COUNT:
        prefill += " ".join(example_text.split()[:PREFILL_WORD_COUNT])
    example_answer = f'Here is the {name}: "{example_text[:MAX_QUOTE_LENGTH]}"'
    return [f"{preface}Make up one {name}{enum_clause}.", example_answer, question, prefill]


def _build_next_field_turns(field: CaseField, generated_values: Row, example: Row) -> list[str]:
    def build_question(row: Row) -> str:
        context = "\n".join(f"{name}: {to_text(row.get(name))[:MAX_QUOTE_LENGTH]}" for name in generated_values)
        return f"{context}\n\nGive its {field.name}. {field.schema.get('description', '')}".strip()

    prefill, example_text = f'Here is the {field.name}: "', to_text(example.get(field.name))
    example_turns = [build_question(example), f'{prefill}{example_text[:MAX_QUOTE_LENGTH]}"'] if example_text else []
    return [*example_turns, build_question(generated_values), prefill]
