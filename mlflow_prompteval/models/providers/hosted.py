"""The base class of the providers that use the Anthropic or OpenAI SDK."""

import re
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from copy import deepcopy
from functools import cached_property
from importlib import import_module
from typing import Any, Literal
from urllib.parse import SplitResult, unquote, urlsplit

lazy import httpx2

from mlflow_prompteval.core import Message, ModelCallError, ModelResponse, Request, Settings, Usage, UsageError, to_text

from ..prefixes import Prefix
from ..prices import compute_cost
from .base import Headers, Provider, RetryableError
from .blocks import omit_empty_fields
from .errors import ErrorTranslator, RejectedRequestError
from .extra_body import merge_extra_body
from .keepalive import enable_keepalive

REQUEST_TIMEOUT_SECONDS, CONNECT_TIMEOUT_SECONDS = 600, 5
LONG_REQUEST_TOKENS = 21_333  # what Anthropic's SDK expects a model to generate within that timeout
UNSUPPORTED_SETTING_PATTERN = re.compile(
    r"(?i)unsupported|not support|unknown|unrecognized|not permitted|not allowed|cannot|may (only|not)|must|deprecated"
)

type Fallback = Literal["schema_in_prompt", "json_prefill", "no_stop", "other_limit_parameter"]
"""An equivalent form of a request, for a server that has rejected the standard form."""
type Fallbacks = frozenset[Fallback]


class HostedProvider(Provider):
    sdk_name: str
    price_provider_id: str  # the provider's id in genai-prices
    path: str
    credentials_hint: str
    non_sdk_fields: frozenset[str] = frozenset()  # standard fields for which the SDK's `create` has no parameter

    def __init__(self, model: str, base_url: str | None, default_url: str) -> None:
        url = _parse_url(base_url or default_url, model)
        password = unquote(url.password or "")
        self._basic_auth = (unquote(url.username), password) if url.username else None
        url = url._replace(netloc=url.netloc.rpartition("@")[2])
        address = f"{url.scheme}://{url.netloc}{url.path.rstrip('/')}"
        super().__init__(model, address + self.path)
        self.error_translator = ErrorTranslator(model, address, self.credentials_hint, {url.query, password})
        self.client: Any = None
        self._fallbacks_by_schema: dict[str, Fallbacks] = {}  # those that have succeeded
        self._base_url = url.geturl() if base_url else None
        if not base_url:
            self.initial_concurrency = 32  # the vendor's own API has more capacity than a self-hosted server

    @abstractmethod
    def create_client(self, **options: Any) -> Any: ...

    @abstractmethod
    def build_standard_fields(self, request: Request, prefix: Prefix | None, fallbacks: Fallbacks) -> dict[str, Any]:
        """Return the request body without `extra_body`."""

    @abstractmethod
    def list_fallbacks(self, request: Request, error_message: str) -> Iterator[Fallback]:
        """Yield the fallbacks that may avoid this rejection, the likeliest first."""

    @abstractmethod
    def parse_response(self, payload: Any) -> ModelResponse: ...

    @cached_property
    def sdk(self) -> Any:
        return import_module(self.sdk_name)

    def translate_errors(self) -> AbstractContextManager[None]:
        return self.error_translator.translate_errors(self.sdk)

    def compute_cost(self, usage: Usage) -> float | None:
        return compute_cost(usage, self.model, self.price_provider_id, self.endpoint)

    def check_settings(self, settings: Settings) -> None:
        super().check_settings(settings)
        if settings.extra_body:  # raises if it conflicts with another setting
            self.build_request_body(Request((Message("user", "Hello"),), settings=settings), None)

    def build_request_body(
        self, request: Request, prefix: Prefix | None, fallbacks: Fallbacks = frozenset()
    ) -> dict[str, Any]:
        body = self.build_standard_fields(request, prefix, fallbacks)
        return merge_extra_body(body, request.settings.extra_body or {})

    def build_headers(self, body: dict[str, Any]) -> dict[str, str]:
        return {}

    def build_sdk_arguments(self, request: Request) -> dict[str, Any]:
        """Return the keyword arguments for the SDK's `create`. Fields that it has no parameter for are `extra_body`."""
        body = self.build_request_body(request, None)
        parameters = self.build_standard_fields(request, None, frozenset()).keys() - self.non_sdk_fields
        options = omit_empty_fields(
            extra_body={name: value for name, value in body.items() if name not in parameters},
            extra_headers=self.build_headers(body),
            timeout=self.is_long_request(request) and self.compute_timeout(request),
        )
        return deepcopy({name: value for name, value in body.items() if name in parameters} | options)

    def is_long_request(self, request: Request) -> bool:
        return self.get_max_tokens(request) > LONG_REQUEST_TOKENS

    def compute_timeout(self, request: Request) -> float:
        """Return the seconds to wait for a response that is not streamed."""
        return REQUEST_TIMEOUT_SECONDS * max(self.get_max_tokens(request) / LONG_REQUEST_TOKENS, 1)

    async def connect(self) -> None:
        if not self.client:
            with self.translate_errors():
                enable_keepalive(http_client := self.sdk.DefaultAioHttpClient(auth=self._basic_auth))
                self.client = self.create_client(
                    base_url=self._base_url,
                    max_retries=0,
                    timeout=self.sdk.Timeout(REQUEST_TIMEOUT_SECONDS, connect=CONNECT_TIMEOUT_SECONDS, pool=None),
                    http_client=http_client,
                )
            self.error_translator.secrets.add((getattr(self.client, "api_key", None) or "").strip())
            self.compute_cost(Usage())  # loads the price table

    async def send_request(self, request: Request, prefix: Prefix | None) -> tuple[ModelResponse, Headers]:
        schema_key = to_text(request.settings.output_schema)  # a server may reject one schema and enforce another
        fallbacks = self._fallbacks_by_schema.get(schema_key, frozenset())
        while True:
            try:
                result = await self.post_body(request, self.build_request_body(request, prefix, fallbacks))
            except RejectedRequestError as error:
                self._check_rejected_settings(request.settings, str(error))
                untried = [name for name in self.list_fallbacks(request, str(error)) if name not in fallbacks]
                if not untried:
                    raise
                fallbacks |= {untried[0]}
            else:
                if fallbacks:
                    self._fallbacks_by_schema[schema_key] = fallbacks
                return result

    async def post_body(self, request: Request, body: dict[str, Any]) -> tuple[ModelResponse, Headers]:
        timeout = self.sdk.Timeout(self.compute_timeout(request), connect=CONNECT_TIMEOUT_SECONDS, pool=None)
        options = {"headers": self.build_headers(body), "timeout": timeout}
        with self.translate_errors():
            # `post` skips building the SDK's response types, and MLflow's autolog does not patch it.
            response = await self.client.post(self.path, body=body, cast_to=httpx2.Response, options=options)
        return self.read_response(response), response.headers

    def read_response(self, response: httpx2.Response) -> ModelResponse:
        try:
            payload = response.json()
            # A gateway reports a failure during generation after it has sent status 200.
            if failure := next((part for part in (payload, *payload.get("choices", ())) if part.get("error")), None):
                raise self._translate_embedded_error(failure, response.headers)
            return self.parse_response(payload)
        except ValueError, LookupError, TypeError, AttributeError:
            message = f"{self.endpoint} returned a malformed response: {response.text!r}"
            raise ModelCallError(self.error_translator.redact_secrets(message)) from None

    async def close(self) -> None:
        if self.client:
            await self.client.close()
            self.client = None

    def _translate_embedded_error(self, failure: dict[str, Any], headers: Headers) -> Exception:
        error = self.error_translator.translate_status(200, failure, headers)
        if isinstance(error, RetryableError) and "finish_reason" in failure:  # part of the response was generated
            error.billed_usage = Usage()
        return error

    def _check_rejected_settings(self, settings: Settings, error_message: str) -> None:
        """A rejected setting would fail every case, so it stops the job."""
        names = settings.to_dict().keys() & {"temperature", "top_p", "seed", "tool_choice", "effort"}
        for name in sorted(names | set(settings.extra_body or ())):
            is_named = re.search(rf"(?<![a-zA-Z]){re.escape(name)}\b", error_message)
            if is_named and UNSUPPORTED_SETTING_PATTERN.search(error_message):
                raise UsageError(f"{self.model} rejected the prompt's `{name}` ({error_message}). Change or remove it.")


def _parse_url(text: str, model: str) -> SplitResult:
    """Rejects an unescaped `/`, `?` or `#` in a password, which would leak into the host name or error messages."""
    with suppress(ValueError):
        url = urlsplit(text)
        is_http = url.scheme in ("http", "https") and url.hostname and url.port != 0
        if is_http and text.count("@") == url.netloc.count("@"):
            return url
    raise UsageError(f"{model}: the base URL variable must be an http(s):// URL, with any password percent-encoded.")
