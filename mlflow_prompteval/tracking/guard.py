"""The context in which this package calls MLflow."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from mlflow_prompteval.core import ServiceError, UsageError, mask_uri_credentials

from .mlflow_defaults import defaults_enabled, install_context_defaults

USAGE_ERROR_CODES = {"INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST", "UNAUTHENTICATED", "PERMISSION_DENIED"}
STORAGE_LIBRARIES = {"mlflow", "sqlalchemy", "sqlite3", "requests", "alembic"}


@contextmanager
def guard_mlflow_calls() -> Iterator[None]:
    """Apply MLFLOW_DEFAULTS to the current context, and convert storage errors to UsageError or ServiceError."""
    install_context_defaults()
    try:
        with defaults_enabled.set(True):
            yield
    except Exception as error:
        if type(error).__module__.partition(".")[0] not in STORAGE_LIBRARIES:
            raise
        # The rest is an SQL statement, or a page from a server or proxy.
        message = re.split(r"(?i)\s*\n(?:\[SQL|\(Background)|Response body: '\s*<|<(?:!doctype|html)", str(error))[0]
        if re.search(r"error code 40[45] != 200|not in a valid JSON format", message):
            raise UsageError(
                "The tracking URI is not the address of an MLflow server: its API was not found there. "
                "Check the host and path in MLFLOW_TRACKING_URI or mlflow.tracking_uri."
            ) from None
        message = mask_uri_credentials(message)[:600]
        if getattr(error, "error_code", None) in USAGE_ERROR_CODES:
            raise UsageError(f"MLflow rejected the request: {message}") from None
        raise ServiceError(
            f"MLflow failed: {message}\nWhen it is available, run the same command to resume from cached responses."
        ) from None
