"""Claude on Google Vertex AI and Amazon Bedrock."""

import os
import re
from typing import Any

from mlflow_prompteval.core import Request

from ..prefixes import Prefix
from .claude import FIRST_VERSION_WITHOUT_SAMPLING, SAMPLING_FIELDS, MessagesProvider, parse_model_version
from .hosted import Fallbacks


class VertexProvider(MessagesProvider):
    client_class_name = "AsyncAnthropicVertex"
    required_modules = ("google.auth",)
    required_packages = '"anthropic[vertex]"'
    price_provider_id = "google"
    credentials_hint = "ANTHROPIC_VERTEX_PROJECT_ID and `gcloud auth application-default login`"

    def __init__(self, model: str) -> None:
        self._region = os.environ.get("CLOUD_ML_REGION") or os.environ.get("ANTHROPIC_VERTEX_REGION") or "global"
        super().__init__(model, os.environ.get("ANTHROPIC_VERTEX_BASE_URL"), "https://aiplatform.googleapis.com")

    def create_client(self, **options: Any) -> Any:
        return super().create_client(region=self._region, **options)

    def build_standard_fields(self, request: Request, prefix: Prefix | None, fallbacks: Fallbacks) -> dict[str, Any]:
        body = super().build_standard_fields(request, prefix, fallbacks)
        if SAMPLING_FIELDS & {*body, *(request.settings.extra_body or ())}:
            body["anthropic_version"] = "vertex-2023-10-16"  # the SDK's default version has no sampling parameters
        return body


class BedrockProvider(MessagesProvider):
    required_modules = ("boto3",)
    required_packages = '"anthropic[bedrock]"'
    price_provider_id = "aws"
    credentials_hint = "AWS_REGION, and AWS_BEARER_TOKEN_BEDROCK or your AWS profile"

    def __init__(self, model: str) -> None:
        # Bedrock has two endpoints. Ids with no region and no version belong to the newer one, Mantle.
        self._uses_mantle = bool(re.fullmatch(r"anthropic\.claude-[a-z]+(-\d{1,2})+", model))
        self.client_class_name = "AsyncAnthropicBedrockMantle" if self._uses_mantle else "AsyncAnthropicBedrock"
        url_variable = "ANTHROPIC_BEDROCK_MANTLE_BASE_URL" if self._uses_mantle else "ANTHROPIC_BEDROCK_BASE_URL"
        super().__init__(model, os.environ.get(url_variable), "https://bedrock.amazonaws.com")

    def build_standard_fields(self, request: Request, prefix: Prefix | None, fallbacks: Fallbacks) -> dict[str, Any]:
        body = super().build_standard_fields(request, prefix, fallbacks)
        # On the older endpoint, the SDK's default API version supports only models from 4.7 on.
        is_older_model = (0, 0) < parse_model_version(self.model)[1] < FIRST_VERSION_WITHOUT_SAMPLING
        has_sampling_fields = SAMPLING_FIELDS & {*body, *(request.settings.extra_body or ())}
        if not self._uses_mantle and (is_older_model or has_sampling_fields):
            body["anthropic_version"] = "bedrock-2023-05-31"
        return body
