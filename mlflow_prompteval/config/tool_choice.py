from collections.abc import Mapping, Sequence
from typing import Any

from mlflow_prompteval.core import format_suggestion

MODES = ("auto", "any", "none")


def normalize_tool_choice(choice: object) -> object:
    """Convert a mode, a tool's name or one of OpenAI's forms to the Messages API's mapping."""
    match choice:
        case "required":
            return {"type": "any"}
        case str():
            return {"type": choice} if choice in MODES else {"type": "tool", "name": choice}
        case {"type": "function", "function": {"name": name}} | {"type": "function", "name": name}:
            return {"type": "tool", "name": name}
    return choice


def check_tool_choice(choice: Mapping[str, Any], tool_names: Sequence[str]) -> None:
    if not tool_names:
        raise ValueError("'tool_choice' needs 'tools'.")
    if choice.get("type") not in (*MODES, "tool"):
        raise ValueError(f"'tool_choice' must be auto, any, none or a tool's name, not {dict(choice)}.")
    known_keys = ["type", "disable_parallel_tool_use", *(["name"] if choice["type"] == "tool" else [])]
    if unknown_keys := [key for key in choice if key not in known_keys]:
        raise ValueError(
            f"'tool_choice' has no key '{unknown_keys[0]}'. {format_suggestion(unknown_keys[0], known_keys)}"
        )
    if choice["type"] == "tool" and (name := choice.get("name", "")) not in tool_names:
        suggestion = format_suggestion(str(name), [*tool_names, *MODES])
        raise ValueError(f"'tool_choice' names '{name}', which is not one of the tools. {suggestion}")
