"""Converts a JSON Schema to the subset that Claude's structured outputs enforce."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from graphlib import TopologicalSorter
from typing import Any

lazy from anthropic import transform_schema

type Schema = dict[str, Any]
type SchemaPath = tuple[str | int, ...]

MAX_OPTIONAL_FIELDS, MAX_UNION_FIELDS = 24, 16
REFERENCE_PATTERN = re.compile(r"#/(?:\$defs|definitions)/([^/]+)")
# Lookarounds, named groups and flags, backreferences, word boundaries, Unicode classes, and large repetition counts.
UNSUPPORTED_REGEX_PATTERN = re.compile(r"\(\?(?!:)|\\[1-9bBkpP]|\{(\d*,)?\d{3,}")


def convert_output_schema(schema: Mapping[str, Any]) -> Schema | None:
    """Return None if the API would reject `schema`, or would forbid values that `schema` allows."""
    try:
        converted: Schema | None = json.loads(_convert_schema_json(json.dumps(schema, default=str)))
    except ValueError, TypeError, AttributeError, KeyError:  # such as a subschema with no type, or a `$ref` cycle
        return None
    return converted


@lru_cache(maxsize=64)
def _convert_schema_json(schema_json: str) -> str:
    schema = json.loads(schema_json)
    _normalize_references(schema)
    subschemas = dict(_iter_subschemas(schema))
    if not all(map(_is_enforceable, subschemas.values())) or _exceeds_field_limits(list(subschemas.values())):
        return json.dumps(None)
    # The SDK would move every pattern into a description, although the API enforces simple ones.
    patterns = {path: node.pop("pattern") for path, node in subschemas.items() if _has_simple_pattern(node)}
    converted = transform_schema(schema)
    for path, node in _iter_subschemas(converted):
        if path in patterns:
            node["pattern"] = patterns[path]
    return json.dumps(converted)


def _iter_subschemas(schema: Schema, path: SchemaPath = ()) -> Iterator[tuple[SchemaPath, Schema]]:
    """Yield `schema` and each subschema that the conversion keeps, with the path that it has afterwards."""
    yield path, schema
    for keyword in ("$defs", "properties"):
        for name, subschema in schema.get(keyword, {}).items():
            yield from _iter_subschemas(subschema, (*path, keyword, name))
    for index, subschema in enumerate(_list_branches(schema)):
        yield from _iter_subschemas(subschema, (*path, index))
    if "items" in schema:
        yield from _iter_subschemas(schema["items"], (*path, "items"))


def _list_branches(schema: Schema) -> list[Schema]:
    return [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]


def _list_types(schema: Schema) -> list[str]:
    types = schema.get("type", [])
    return [types] if isinstance(types, str) else types


def _normalize_references(schema: Schema) -> None:
    """Rename `definitions` to `$defs`. Raises ValueError for a cycle, or a `$ref` to anything but a definition."""
    if definitions := schema.pop("definitions", None):
        if definitions.keys() & schema.get("$defs", {}).keys():
            raise ValueError("`definitions` and `$defs` share a name.")
        schema["$defs"] = schema.get("$defs", {}) | definitions
    dependencies = TopologicalSorter[str | int]()
    for path, node in _iter_subschemas(schema):
        if "$ref" in node:
            if not (match := REFERENCE_PATTERN.fullmatch(node["$ref"])) or match[1] not in schema.get("$defs", {}):
                raise ValueError(f"{node['$ref']} is not a definition of the root schema.")
            node["$ref"] = f"#/$defs/{match[1]}"
            if path[:1] == ("$defs",):
                dependencies.add(path[1], match[1])
    dependencies.prepare()


def _is_enforceable(schema: Schema) -> bool:
    if _list_branches(schema) or "$ref" in schema:
        # The conversion closes every object, so properties that are spread over several schemas would be lost.
        return "properties" not in schema and "object" not in _list_types(schema) and len(schema.get("allOf", ())) <= 1
    if "object" not in _list_types(schema):
        return True
    properties = schema.get("properties", {})
    is_closed = schema.get("additionalProperties", not properties) is False and "patternProperties" not in schema
    return is_closed and properties.keys() >= set(schema.get("required", ()))


def _exceeds_field_limits(schemas: list[Schema]) -> bool:
    optional_count = sum(len(node.get("properties", {}).keys() - node.get("required", ())) for node in schemas)
    union_count = sum(len(_list_types(node)) > 1 or len(_list_branches(node)) > 1 for node in schemas)
    return optional_count > MAX_OPTIONAL_FIELDS or union_count > MAX_UNION_FIELDS


def _has_simple_pattern(schema: Schema) -> bool:
    is_free_text = "string" in _list_types(schema) and not schema.keys() & {"enum", "const", "format"}
    return is_free_text and "pattern" in schema and not UNSUPPORTED_REGEX_PATTERN.search(schema["pattern"])
