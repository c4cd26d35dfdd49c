"""Rejects the requests that the Messages API is documented to reject."""

import re

from .types import FakeApiError, extract_text

THINKING_MODELS = {f"claude-{name}" for name in ("fable-5-2", "opus-5-6", "sonnet-5-6", "haiku-5-5", "sonnet-5-5")}
PREFILL_MODELS = {"claude-haiku-4-5", "claude-opus-4-5", "claude-sonnet-4"}
UNSTRUCTURED_MODELS = {"claude-sonnet-4"}
KNOWN_MODELS = THINKING_MODELS | PREFILL_MODELS | {"claude-sonnet-4-6", "claude-opus-4-8", "claude-unpriced-9"}

ALLOWED_PARAMETERS = {"model", "max_tokens", "messages", "system", "stop_sequences", "thinking", "output_config"}
ALLOWED_PARAMETERS |= {"tools", "tool_choice", "cache_control", "metadata", "anthropic_version", "stream"}
SAMPLING_PARAMETERS = {"temperature", "top_p", "top_k"}
SAMPLING_MODELS = PREFILL_MODELS | {"claude-sonnet-4-6"}
SAMPLING_API_VERSIONS = {"2023-06-01", "vertex-2023-10-16", "bedrock-2023-05-31"}
SCHEMA_KEYWORDS = {"type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf"}
SCHEMA_KEYWORDS |= {"allOf", "$ref", "$defs", "default", "description", "title", "pattern", "format", "minItems"}
CONTENT_BLOCK_TYPES = {"text", "image", "document", "tool_use", "tool_result", "thinking", "redacted_thinking"}


def get_model_family(model):
    """Return the model id without its cloud prefix and date suffix."""
    return re.sub(r"^.*anthropic\.|[-@]\d{8}.*$", "", model)


def require_condition(condition, message):
    if not condition:
        raise FakeApiError(400, message)


def validate_request(call):
    body, model = call.body, get_model_family(call.model)
    if model not in KNOWN_MODELS:
        raise FakeApiError(404, f"model: {call.model}")
    api_version = body.get("anthropic_version") or call.headers.get("anthropic-version")
    allows_sampling = model in SAMPLING_MODELS and api_version in SAMPLING_API_VERSIONS
    for name in body.keys() - ALLOWED_PARAMETERS - (SAMPLING_PARAMETERS if allows_sampling else set()):
        require_condition(False, f"{name}: Extra inputs are not permitted")
    require_condition(isinstance(body.get("max_tokens"), int), "max_tokens: Field required")
    require_condition(call.messages, "messages: at least one message is required")
    for index, message in enumerate(call.messages):
        require_condition(message["role"] in ("user", "assistant"), f"messages.{index}: Unexpected role")
        _validate_content(message["content"], f"messages.{index}")
    if "system" in body:
        _validate_content(body["system"], "system")
    for sequence in body.get("stop_sequences", ()):
        require_condition(sequence.strip(), "stop_sequences: each stop sequence must contain non-whitespace")
    for tool in body.get("tools", ()):
        require_condition("name" in tool and "input_schema" in tool, "tools.0.input_schema: Field required")
    if budget := body.get("thinking", {}).get("budget_tokens"):
        require_condition(budget < body["max_tokens"], "max_tokens must be greater than thinking.budget_tokens")
    if call.prefill:
        require_condition(model in PREFILL_MODELS, "This model does not support assistant message prefill.")
        require_condition(call.prefill == call.prefill.rstrip(), "final assistant content cannot end with whitespace")
        require_condition(not call.schema, "output_config.format cannot be combined with a prefill")
    if call.schema:
        require_condition(model not in UNSTRUCTURED_MODELS, f"'{call.model}' does not support output format.")
        _validate_schema(call.schema)
        _validate_references(call.schema, call.schema.get("$defs", {}))


def _validate_content(content, location):
    require_condition(content, f"{location}: all messages must have non-empty content")
    for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        require_condition(block.get("type") in CONTENT_BLOCK_TYPES, f"{location}: unknown content block type")
        require_condition(block.get("content") or not block.get("is_error"), f"{location}: is_error needs content")
        if block["type"] == "text":
            require_condition(
                extract_text([block]).strip(), f"{location}: text content blocks must contain non-whitespace text"
            )


def _validate_references(value, definitions, ancestors=()):
    if isinstance(value, dict) and isinstance(value.get("$ref"), str):
        name = value["$ref"].removeprefix("#/$defs/")
        require_condition(name in definitions, f"output_config.format.schema: cannot resolve {value['$ref']}")
        require_condition(name not in ancestors, "output_config.format.schema: recursion is not supported")
        _validate_references(definitions[name], definitions, (*ancestors, name))
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            _validate_references(child, definitions, ancestors)


def _validate_schema(schema):
    for keyword in schema.keys() - SCHEMA_KEYWORDS:
        require_condition(False, f"output_config.format.schema: '{keyword}' is not supported")
    require_condition(schema.get("minItems", 0) <= 1, "output_config.format.schema: minItems must be 0 or 1")
    require_condition(not ("anyOf" in schema and "type" in schema), "output_config.format.schema: anyOf beside type")
    if schema.get("type") == "object":
        is_closed = schema.get("additionalProperties") is False
        require_condition(is_closed, "output_config.format.schema: 'additionalProperties' must be set to false")
    named_schemas = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for subschema in [*named_schemas, *schema.get("anyOf", ()), *schema.get("allOf", ()), schema.get("items")]:
        if subschema:
            _validate_schema(subschema)
