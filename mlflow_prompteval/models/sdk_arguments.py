from pathlib import Path
from typing import Any

from mlflow_prompteval.core import Request, UsageError, parse_target_name

from .names import create_provider
from .providers.hosted import HostedProvider


def build_sdk_arguments(model_name: str, request: Request) -> dict[str, Any]:
    """Return the keyword arguments with which the model's SDK sends `request` as an eval does.

    They are for `messages.create`, `responses.create` or `chat.completions.create`. No key or network is used.

    Raises:
        UsageError: The model is not called through an SDK, or cannot take one of the settings.
    """
    provider = create_provider(model_name, Path.cwd()) if parse_target_name(model_name).kind == "model" else None
    if not isinstance(provider, HostedProvider):
        raise UsageError(f"{model_name} is not called through an SDK. Name a Claude or OpenAI-compatible model.")
    provider.check_settings(request.settings)
    return provider.build_sdk_arguments(request)
