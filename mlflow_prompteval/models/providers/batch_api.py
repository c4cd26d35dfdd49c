"""The Message Batches endpoints."""

import time
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import Any

from mlflow_prompteval.core import ModelResponse, UsageError

from ..cache import Batch
from .base import RetryableError
from .claude import AnthropicProvider
from .errors import STATUS_BY_ERROR_TYPE

RETENTION_SECONDS = 29 * 24 * 3600
CLOCK_SKEW_SECONDS = 60


class BatchApi:
    def __init__(self, provider: AnthropicProvider) -> None:
        self._provider, self._error_translator = provider, provider.error_translator

    async def create_batch(self, bodies: Mapping[str, Any]) -> str:
        requests = [{"custom_id": item_id, "params": body} for item_id, body in bodies.items()]
        headers = {**self._provider.build_headers(body) for body in bodies.values()}
        with self._provider.translate_errors(), suppress(self._provider.sdk.NotFoundError):
            batch = await self._provider.client.messages.batches.create(requests=requests, extra_headers=headers)
            return str(batch.id)
        raise UsageError(f"{self._error_translator.endpoint} does not support batches. Omit --batch.")

    async def find_matching_batch_ids(self, batch: Batch) -> list[str]:
        """Return the ids of the account's batches with the size and creation time of `batch`, newest first."""
        with self._provider.translate_errors(), suppress(self._provider.sdk.NotFoundError):
            return [
                candidate.id
                for candidate in (await self._provider.client.messages.batches.list(limit=100)).data
                if -CLOCK_SKEW_SECONDS < candidate.created_at.timestamp() - batch.submitted_at < 3600
                and sum(candidate.request_counts.to_dict().values()) == len(batch.keys)
            ]
        return []  # some gateways have no list endpoint

    async def has_batch(self, batch: Batch) -> bool:
        with self._provider.translate_errors(), suppress(self._provider.sdk.NotFoundError):
            await self._provider.client.messages.batches.retrieve(batch.id)
            return time.time() - batch.submitted_at < RETENTION_SECONDS
        return False

    async def get_status(self, batch: Batch) -> str:
        """Return `in_progress`, `canceling` or `ended`. The API reports no completed requests before the end."""
        with self._provider.translate_errors():
            return str((await self._provider.client.messages.batches.retrieve(batch.id)).processing_status)

    async def iter_results(self, batch: Batch) -> AsyncIterator[tuple[str, Any]]:
        missing_ids = set(batch.keys)
        with self._provider.translate_errors():
            async for row in await self._provider.client.messages.batches.results(batch.id):
                if row.custom_id in missing_ids:
                    missing_ids.remove(row.custom_id)
                    yield row.custom_id, row.result.to_dict(warnings=False)
        for item_id in missing_ids:
            yield item_id, {"type": "missing"}

    def parse_result(self, result: Any) -> ModelResponse:
        """For a failed item, raises the error that the same failure raises outside a batch."""
        if result["type"] == "succeeded":
            return self._provider.parse_response(result["message"])
        if result["type"] == "errored":
            error = result["error"].get("error", result["error"])
            raise self._error_translator.translate_status(STATUS_BY_ERROR_TYPE.get(error.get("type"), 500), error, {})
        raise RetryableError("failed", f"The batch result for this request is '{result['type']}'.")
