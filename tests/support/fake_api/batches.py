"""Message Batches. A batch is processed when its results are first requested."""

import json
import re
from datetime import UTC, datetime

from aiohttp import web

from .responses import build_message_body
from .types import ApiCall, FakeApiError
from .validation import require_condition, validate_request


class FakeBatchApi:
    def __init__(self, api):
        self.api = api
        self.submitted = {}  # the requests, by batch id
        self.is_paused = False  # while true, no batch ends
        self.create_error = None  # a FakeApiError to raise when a batch is created
        self.expiry_predicate = lambda call: False
        self.max_requests = 100_000
        self._created_at, self._headers, self._results = {}, {}, {}

    @property
    def routes(self):
        return [
            web.post("/v1/messages/batches", self._create_batch),
            web.get("/v1/messages/batches", self._list_batches),
            web.get("/v1/messages/batches/{id}", self._retrieve_batch),
            web.get("/v1/messages/batches/{id}/results", self._download_results),
        ]

    async def _create_batch(self, request):
        if self.create_error:
            raise self.create_error
        items = (await request.json())["requests"]
        item_ids = {item["custom_id"] for item in items}
        require_condition(0 < len(items) <= self.max_requests, "requests: too few or too many")
        require_condition(len(item_ids) == len(items), "custom_id: must be unique")
        require_condition(
            all(re.fullmatch(r"[\w-]{1,64}", item_id) for item_id in item_ids), "custom_id: does not match"
        )
        batch_id = f"msgbatch_{len(self.submitted) + 1}"
        self.submitted[batch_id] = items
        self._headers[batch_id] = request.headers
        self._created_at[batch_id] = datetime.now(UTC).isoformat()
        return web.json_response(self._build_status(batch_id, has_ended=False))

    async def _list_batches(self, request):
        data = [self._build_status(batch_id, not self.is_paused) for batch_id in reversed(self.submitted)]
        return web.json_response({"data": data, "has_more": False, "first_id": None, "last_id": None})

    async def _retrieve_batch(self, request):
        return web.json_response(self._build_status(request.match_info["id"], not self.is_paused))

    async def _download_results(self, request):
        batch_id = request.match_info["id"]
        require_condition(self._build_status(batch_id, not self.is_paused)["results_url"], "The batch has not ended.")
        if batch_id not in self._results:
            self._results[batch_id] = [
                {"custom_id": item["custom_id"], "result": self._build_result(item["params"], self._headers[batch_id])}
                for item in self.submitted[batch_id]
            ]
        return web.Response(text="".join(json.dumps(row) + "\n" for row in reversed(self._results[batch_id])))

    def _build_status(self, batch_id, has_ended):
        if batch_id not in self.submitted:
            raise FakeApiError(404, f"No batch {batch_id}")
        counts = dict.fromkeys(["processing", "succeeded", "errored", "canceled", "expired"], 0)
        counts["succeeded" if has_ended else "processing"] = len(self.submitted[batch_id])
        return {
            "id": batch_id,
            "type": "message_batch",
            "created_at": self._created_at[batch_id],
            "processing_status": "ended" if has_ended else "in_progress",
            "request_counts": counts,
            "results_url": f"{self.api.url}/v1/messages/batches/{batch_id}/results" if has_ended else None,
        }

    def _build_result(self, body, headers):
        call = ApiCall(body, body["model"], "batch", headers)
        if self.expiry_predicate(call):
            return {"type": "expired"}
        try:
            validate_request(call)
            self.api.tool_turns.validate_request(call)
            usage, entries = self.api.cache.compute_usage(call)
            response = self.api.generate_response(call, usage)
        except FakeApiError as error:
            return {"type": "errored", "error": error.body}
        self.api.cache.entries.update(entries)
        self.api.tool_turns.record_response(call, message := build_message_body(call, response, usage))
        return {"type": "succeeded", "message": message}
