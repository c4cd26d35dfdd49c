import asyncio
import contextlib
import threading

from aiohttp import web

from . import responses, streaming, validation
from .batches import FakeBatchApi
from .limits import PromptCache, build_rate_limit_headers, enforce_rate_limits
from .tool_turns import ToolTurnValidator
from .types import ApiCall, FakeApiError, estimate_tokens

API_KEY = "sk-ant-loopback-0123456789"
ROUTES = {
    "/v1/messages": "messages",
    "/v1/projects/{project}/locations/{region}/publishers/anthropic/models/{model}:rawPredict": "vertex",
    "/v1/projects/{project}/locations/{region}/publishers/anthropic/models/{model}:streamRawPredict": "vertex",
    "/model/{model}/invoke": "bedrock",
    "/model/{model}/invoke-with-response-stream": "bedrock",
    "/anthropic/v1/messages": "bedrock",
    "/v1/responses": "responses",
    "/v1/chat/completions": "chat",
}
OPENAI_BODY_BUILDERS = {"responses": responses.build_response_body, "chat": responses.build_completion_body}


class FakeApi:
    def __init__(self, port=0):
        self.responder = lambda call: "ok"  # returns a str, JSON data, a FakeResponse or a FakeApiError
        self.latency = 0
        self.thinking_tokens = 0  # output tokens that a thinking model uses before its text
        self.limits = {}  # a TokenBucket for any of "requests", "input-tokens" and "output-tokens"
        self.advertise_limits = True
        self.serialize_requests = False  # process one request at a time, as a local server does
        self.key = API_KEY

        self.request_count = 0  # to any endpoint
        self.calls = []  # the requests that were valid and within the rate limits, in order of arrival
        self.validation_errors = []  # the FakeApiError of each invalid request
        self.rate_limited_count = 0
        self.in_flight_count = self.peak_in_flight = 0
        self.cache, self.batches, self.tool_turns = PromptCache(), FakeBatchApi(self), ToolTurnValidator()
        self._port, self._handler_errors = port, []

    @property
    def environment(self):
        return {
            "ANTHROPIC_API_KEY": API_KEY,
            "ANTHROPIC_BASE_URL": self.url,
            "OPENAI_API_KEY": API_KEY,
            "OPENAI_BASE_URL": f"{self.url}/v1",
        }

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start_server(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._stop_server(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        if self._handler_errors:
            raise self._handler_errors[0]

    def generate_response(self, call, usage):
        self.calls.append(call)
        scripted = self.responder(call)
        if isinstance(scripted, FakeApiError):
            raise FakeApiError(scripted.status, scripted.message, scripted.code, scripted.headers)
        thinking_tokens = self.thinking_tokens if responses.is_thinking_enabled(call) else 0
        response = responses.apply_stop_conditions(call, scripted, thinking_tokens)
        usage["output_tokens"] = max(1, thinking_tokens + estimate_tokens(response.text))
        return response

    async def _start_server(self):
        self._request_lock = asyncio.Lock()
        app = web.Application(middlewares=[self._dispatch_request], client_max_size=256 * 2**20)
        app.add_routes([*self.batches.routes, *(web.post(path, self._handle_model_request) for path in ROUTES)])
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop_server(self):
        await self._runner.cleanup()
        pending_tasks = asyncio.all_tasks() - {asyncio.current_task()}  # handlers whose clients have disconnected
        for task in pending_tasks:
            task.cancel()
        await asyncio.gather(*pending_tasks, return_exceptions=True)

    @web.middleware
    async def _dispatch_request(self, request, handler):
        self.request_count += 1
        try:
            key = request.headers.get("x-api-key") or request.headers.get("authorization", "")
            if key.removeprefix("Bearer ") != self.key:
                raise FakeApiError(401, f"Incorrect API key provided: {key.removeprefix('Bearer ')}")
            response = await handler(request)
        except FakeApiError as error:
            response = web.json_response(error.body, status=error.status, headers=error.headers)
        except web.HTTPException, ConnectionError:
            raise
        except Exception as error:  # a bug in the responder: fail the test, with a status that is not retried
            self._handler_errors.append(error)
            response = web.json_response(FakeApiError(400, repr(error)).body, status=400)
        if self.limits and self.advertise_limits:
            response.headers.update(
                build_rate_limit_headers(self.limits, ROUTES.get(request.path) in OPENAI_BODY_BUILDERS)
            )
        return response

    async def _handle_model_request(self, request):
        body, api = await request.json(), ROUTES[request.match_info.route.resource.canonical]
        call = ApiCall(body, request.match_info.get("model") or body["model"], api, request.headers)
        usage, entries = self._admit_request(call)
        self.in_flight_count += 1
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight_count)
        try:
            async with self._request_lock if self.serialize_requests else contextlib.nullcontext():
                response = self.generate_response(call, usage)
                if delay := self.latency + response.delay:
                    await asyncio.sleep(delay)
        finally:
            self.in_flight_count -= 1
        self.cache.entries.update(entries)
        if bucket := self.limits.get("output-tokens"):
            bucket.consume_tokens(usage["output_tokens"])
        payload = OPENAI_BODY_BUILDERS.get(api, responses.build_message_body)(call, response, usage)
        self.tool_turns.record_response(call, payload)
        if request.path.endswith("invoke-with-response-stream"):
            return web.Response(body=streaming.encode_aws_events(streaming.build_events(payload)))
        if body.get("stream"):
            events = streaming.encode_sse(streaming.build_events(payload))
            return web.Response(text=events, content_type="text/event-stream")
        return web.json_response(payload)

    def _admit_request(self, call):
        try:
            if call.api not in OPENAI_BODY_BUILDERS:
                validation.validate_request(call)
            elif not call.model.startswith(("gpt-", "llama")):
                raise FakeApiError(404, f"The model `{call.model}` does not exist.", "model_not_found")
            self.tool_turns.validate_request(call)
            usage, entries = self.cache.compute_usage(call)
            enforce_rate_limits(self.limits, usage["input_tokens"] + usage["cache_creation_input_tokens"])
        except FakeApiError as error:
            if error.status == 429:
                self.rate_limited_count += 1
            else:
                self.validation_errors.append(error)
            raise
        return usage, entries
