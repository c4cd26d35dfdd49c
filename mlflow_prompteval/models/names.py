"""Resolves a model name to its provider."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from mlflow_prompteval.core import UsageError, format_suggestion

from .providers.base import Provider
from .providers.claude import AnthropicProvider
from .providers.clouds import BedrockProvider, VertexProvider
from .providers.local import LocalProvider
from .providers.openai import ChatCompletionsProvider, ResponsesProvider

HOSTED_PROVIDERS: dict[str, Callable[[str], Provider]] = {
    "vertex": VertexProvider,
    "bedrock": BedrockProvider,
    "openai": ResponsesProvider,
    "openai-chat": ChatCompletionsProvider,
}
PROVIDER_PREFIXES = (*HOSTED_PROVIDERS, "local", "python", "recorded")


def resolve_provider(name: str, root: Path) -> Provider:
    provider = create_provider(name, root)
    # `find_spec` raises for a submodule whose package is missing, so the package is checked first.
    if not all(find_spec(module.partition(".")[0]) and find_spec(module) for module in provider.required_modules):
        raise UsageError(f"{name} needs packages that are not installed. Run: pip install {provider.required_packages}")
    return provider


def create_provider(name: str, root: Path) -> Provider:
    prefix, colon, model = name.partition(":")
    if name.startswith("claude-"):
        has_credentials = os.environ.get("ANTHROPIC_API_KEY") or os.environ.get("ANTHROPIC_AUTH_TOKEN")
        use_vertex = os.environ.get("ANTHROPIC_VERTEX_PROJECT_ID") and not has_credentials
        return VertexProvider(name) if use_vertex else AnthropicProvider(name)
    if model and prefix in HOSTED_PROVIDERS:
        return HOSTED_PROVIDERS[prefix](model)
    if model and prefix == "local":
        return LocalProvider(model, root)
    if colon and prefix not in PROVIDER_PREFIXES:
        raise UsageError(f"Model '{name}': unknown provider '{prefix}'. {format_suggestion(prefix, PROVIDER_PREFIXES)}")
    raise UsageError(
        f"Unknown model '{name}'. Use claude-..., vertex:ID, bedrock:ID, openai:ID, openai-chat:ID, "
        "local:REPO_OR_DIRECTORY, python:FILE.py:FUNCTION or recorded:COLUMN."
    )
