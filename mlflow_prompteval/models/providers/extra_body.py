"""The `extra_body` setting: fields that are added to a request's JSON body."""

from collections.abc import Mapping
from typing import Any

from mlflow_prompteval.core import UsageError

# Fields that would replace the prompt, change the response's format, or bypass the budget's output limit.
RESERVED_FIELDS = {
    **dict.fromkeys(("messages", "input", "system", "instructions"), "Write it in the prompt's messages."),
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"), "Set max_tokens."),
    **dict.fromkeys(("n", "n_choices", "best_of"), "Use --repeats for several responses."),
    **dict.fromkeys(("stream", "background"), "Remove it."),
    "model": "Set model.",
}
PRICED_FIELDS = ("service_tier", "speed", "inference_geo", "web_search_options", "models")


def check_reserved_fields(extra_body: Mapping[str, Any]) -> None:
    for name in extra_body:
        if name in RESERVED_FIELDS:
            raise UsageError(f"extra_body cannot set '{name}'. {RESERVED_FIELDS[name]}")


def merge_extra_body(body: Mapping[str, Any], extra_body: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Merge nested mappings too, so that `reasoning: {summary: auto}` keeps the `effort` setting."""
    merged = dict(body)
    for name, value in extra_body.items():
        if isinstance(value, Mapping) and isinstance(body.get(name), Mapping):
            merged[name] = merge_extra_body(body[name], value, f"{prefix}{name}.")
        elif merged.setdefault(name, value) != value:
            raise UsageError(f"extra_body.{prefix}{name} conflicts with a setting of the prompt. Remove one of them.")
    return merged
