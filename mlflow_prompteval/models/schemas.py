"""JSON Schemas for structured outputs."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mlflow_prompteval.core import Message, Request


def format_schema_instruction(schema: Mapping[str, Any]) -> str:
    return f"Reply with only JSON that follows this JSON Schema:\n{json.dumps(schema, default=str)}"


def append_instruction(request: Request, instruction: str) -> Request:
    """Return `request` with `instruction` appended as a paragraph to its last user message."""
    messages = list(request.messages)
    index = -2 if request.prefill else -1
    content = messages[index].content
    content = f"{content}\n\n{instruction}" if isinstance(content, str) else (*content, instruction)
    messages[index] = Message("user", content)
    return replace(request, messages=tuple(messages))


def move_schema_to_prompt(request: Request) -> Request:
    """Return `request` with its output schema as an instruction, for a server that cannot enforce it."""
    if not (schema := request.settings.output_schema):
        return request
    request = append_instruction(request, format_schema_instruction(schema))
    return replace(request, settings=replace(request.settings, output_schema=None))


def build_example_value(schema: Any, root: Mapping[str, Any], text: str, depth: int = 0) -> Any:
    """Build a minimal value that matches `schema`, with `text` for every string."""
    if not isinstance(schema, Mapping) or depth > 8:
        return None
    if "$ref" in schema:
        return build_example_value(root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2]), root, text, depth + 1)
    if choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return build_example_value(choices[0], root, text, depth + 1)
    if values := schema.get("enum") or ("const" in schema and [schema["const"]]):
        return values[0]
    match schema.get("type"):
        case "object":
            fields = schema.get("properties", {})
            return {name: build_example_value(field, root, text, depth + 1) for name, field in fields.items()}
        case "array":
            return [build_example_value(schema.get("items"), root, text, depth + 1)] * schema.get("minItems", 1)
        case "integer" | "number":
            return schema.get("minimum", 1)
        case "boolean":
            return True
    return text
