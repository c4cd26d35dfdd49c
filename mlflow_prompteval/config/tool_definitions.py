import re
from collections.abc import Mapping, Sequence
from typing import Any

lazy from jsonschema import Draft202012Validator, SchemaError
lazy from jsonschema.validators import validator_for

from mlflow_prompteval.core import UsageError

TOOL_NAME_PATTERN = re.compile(r"[\w.-]{1,128}", re.ASCII)


def check_tool_definitions(tools: Sequence[Mapping[str, Any]], source: str) -> None:
    """Raise UsageError for a definition that an API would reject on every case."""
    names = [tool["name"] for tool in tools]
    for index, tool in enumerate(tools):
        name, schema, location = tool["name"], tool["input_schema"], f"{source}: tools[{index}]"
        if not (isinstance(name, str) and TOOL_NAME_PATTERN.fullmatch(name)):
            raise UsageError(f"{location}: the name {name!r:.60} must be 1 to 128 letters, digits and _ . -")
        if name in names[:index]:
            raise UsageError(f"{location}: '{name}' is defined twice. Remove or rename one.")
        if not isinstance(tool.get("description") or "", str):
            raise UsageError(f"{location}: the description of '{name}' must be text.")
        try:
            if isinstance(schema, Mapping):
                validator_for(schema, Draft202012Validator).check_schema(dict(schema))
        except SchemaError as error:
            raise UsageError(
                f"{location}: the input_schema of '{name}' is not a valid JSON Schema: at {error.json_path}, "
                f"{error.message:.200}."
            ) from None
        if not isinstance(schema, Mapping) or schema.get("type", "object") != "object":
            raise UsageError(f"{location}: the input_schema of '{name}' must be a mapping with `type: object`.")
