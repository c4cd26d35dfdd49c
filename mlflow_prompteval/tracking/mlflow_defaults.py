"""Overrides the MLflow defaults that would stall a job or contact a third party. A variable that is set always wins."""

import os
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, partial

lazy from mlflow import environment_variables

MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": True,
    "MLFLOW_DISABLE_AGENT_HINT": True,
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": False,
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": 2,  # MLflow's seven retries take four minutes
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": 1,
}

defaults_enabled = ContextVar("defaults_enabled", default=False)


def set_mlflow_defaults() -> None:
    """Write MLFLOW_DEFAULTS to `os.environ`. Call it only in a process that this package owns."""
    _ignore_protobuf_warning()
    for name, value in MLFLOW_DEFAULTS.items():
        os.environ.setdefault(name, str(value).lower())


@cache
def install_context_defaults() -> None:
    """Make MLflow read MLFLOW_DEFAULTS in contexts where `defaults_enabled` is true. No other context is affected.

    MLflow's client has no parameter for these settings, and a caller's `os.environ` must not change.
    """
    _ignore_protobuf_warning()
    for name in MLFLOW_DEFAULTS:
        variable = getattr(environment_variables, name)
        variable.get = partial(_get_setting, name, variable.get)


def _ignore_protobuf_warning() -> None:
    """protobuf decodes standard Base64, such as a span id, with the URL-safe decoder. Python warns about + and /."""
    warnings.filterwarnings("ignore", ".*URL-safe Base64", FutureWarning, "google.protobuf")


def _get_setting(name: str, get_original: Callable[[], object]) -> object:
    return MLFLOW_DEFAULTS[name] if defaults_enabled.get() and name not in os.environ else get_original()
