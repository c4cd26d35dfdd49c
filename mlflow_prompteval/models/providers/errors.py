"""Classifies the errors of hosted APIs. The Anthropic and OpenAI SDKs have the same exception hierarchy."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

lazy from aiohttp import (
    ClientConnectorError,
    ClientError,
    ClientHttpProxyError,
    ClientPayloadError,
    ConnectionTimeoutError,
)
lazy from httpx2 import TransportError

from mlflow_prompteval.core import ModelCallError, Usage, UsageError

from .base import Headers, RetryableError

SPEND_LIMIT_PATTERN = re.compile(r"spend_limit_reached|insufficient_quota|API usage limits|credit balance is too")
MODERATION_PATTERN = re.compile(r"(?i)moderation|flagged|guardrail|content.?(policy|filter)|safety.?(check|system)")
MAX_MESSAGE_LENGTH = 500
# For errors that have no status of their own: those in a batch, in a stream, or in a body with status 200.
STATUS_BY_ERROR_TYPE = {
    **dict.fromkeys(("invalid_request_error", "validationException"), 400),
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    **dict.fromkeys(("rate_limit_error", "rate_limit_exceeded", "throttlingException"), 429),
    **dict.fromkeys(("api_error", "server_error", "internalServerException", "modelStreamErrorException"), 500),
    **dict.fromkeys(("timeout_error", "modelTimeoutException"), 504),
    **dict.fromkeys(("overloaded_error", "serviceUnavailableException"), 529),
}


class RejectedRequestError(ModelCallError):
    """The server rejected the request as invalid, so it was not billed."""


@dataclass
class ErrorTranslator:
    model: str
    endpoint: str
    credentials_hint: str  # what to check when credentials are missing or rejected
    secrets: set[str]

    @contextmanager
    def translate_errors(self, sdk: Any) -> Iterator[None]:
        """Translate the exceptions of `sdk`, without chaining them, since they contain the request headers."""
        try:
            yield
        except sdk.APIStatusError as error:
            self.secrets.add(error.request.headers.get("authorization", "").rpartition(" ")[2])
            raise self.translate_status(error.status_code, error.body, error.response.headers) from None
        except (sdk.APIConnectionError, TransportError) as error:
            raise self._translate_connection_error(error) from None
        except UnicodeError as error:
            raise ModelCallError(f"The request is not valid text: {error}") from None
        except Exception as error:  # each cloud's credentials library has its own exception types
            raise self._build_credentials_error(f"Cannot call {self.model}", error) from None

    def translate_status(self, status: int, body: Any, headers: Headers) -> Exception:
        error = body.get("error", body) if isinstance(body, dict) else body
        fields = error if isinstance(error, dict) else {}
        detail = fields.get("message", error)
        if status == 200:
            status = _get_embedded_status(fields)
        message, retry_after = self.redact_secrets(f"HTTP {status}: {detail}"), _parse_retry_after(headers)
        if status == 402 or SPEND_LIMIT_PATTERN.search(str(body)):
            return UsageError(f"The account behind {self.model} has reached a spend limit ({message}).")
        if status == 403 and ("reasons" in (fields.get("metadata") or ()) or MODERATION_PATTERN.search(str(error))):
            return ModelCallError(message)  # a gateway refused this input, and not the credentials
        if status in (401, 403):
            return self._build_credentials_error(f"{self.endpoint} denied access to {self.model}", message)
        if status == 404 or "model identifier is invalid" in message:
            return UsageError(f"{self.endpoint} has no model '{self.model}' ({message}). Check the model's name.")
        if status == 429 and "Request too large" not in message:  # a request above the whole quota can never succeed
            return RetryableError("rate_limited", message, retry_after, headers)
        if (status in (408, 409) or status >= 500) and headers.get("x-should-retry") != "false":
            return RetryableError("overloaded" if status in (503, 529) else "failed", message, retry_after)
        return RejectedRequestError(message) if status in (400, 422) else ModelCallError(message)

    def redact_secrets(self, text: str) -> str:
        """Servers echo a rejected API key in their error messages."""
        for secret in filter(None, self.secrets):
            # A self-hosted server may accept a key such as "x", which is also a substring of many words.
            boundary = r"\b" if len(secret) < 8 and secret.isalnum() else ""
            text = re.sub(f"{boundary}{re.escape(secret)}{boundary}", "***", text)
        return re.sub(r"(?<=Bearer )\S+|(?<=://)[^/\s]+(?=@)", "***", text)[:MAX_MESSAGE_LENGTH]

    def _build_credentials_error(self, summary: str, cause: object) -> UsageError:
        return UsageError(f"{summary} ({self.redact_secrets(str(cause))}). Check {self.credentials_hint}.")

    def _translate_connection_error(self, error: BaseException) -> Exception:
        if "contains a line break" in str(error):  # the SDK's error for a malformed API key
            return self._build_credentials_error(f"Cannot call {self.model}", error)
        # Only the cause distinguishes a failure to connect from a connection that broke during one request.
        while error.__cause__ and not isinstance(error, ClientError):
            error = error.__cause__
        message = self.redact_secrets(f"No response from {self.endpoint}: {error}")
        if isinstance(error, ClientConnectorError | ClientHttpProxyError | ConnectionTimeoutError):
            return RetryableError("unreachable", message)
        if isinstance(error, TimeoutError):  # the server may still complete the request
            return RetryableError("overloaded", message, billed_usage=Usage())
        return RetryableError(
            "failed", message, billed_usage=Usage() if isinstance(error, ClientPayloadError) else None
        )


def _get_embedded_status(error: dict[str, Any]) -> int:
    code = str(error.get("code"))
    if re.fullmatch(r"[45]\d\d", code):
        return int(code)
    return STATUS_BY_ERROR_TYPE.get(code) or STATUS_BY_ERROR_TYPE.get(str(error.get("type")), 200)


def _parse_retry_after(headers: Headers) -> float | None:
    for name, seconds_per_unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return float(headers[name]) * seconds_per_unit
    return None
