"""A local model, through mistralrs, in a child process.

Loading holds the GIL for seconds, generation cannot be interrupted, and either may exhaust the memory.
"""

import asyncio
import json
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlflow_prompteval.core import (
    ModelCallError,
    ModelResponse,
    Request,
    ServiceError,
    Settings,
    Usage,
    UsageError,
    compute_digest,
)

from ..prefixes import Prefix
from ..schemas import append_instruction, format_schema_instruction
from .base import RESUME_HINT, Headers, Provider
from .blocks import omit_none_fields
from .chat import build_chat_messages, build_chat_tools, parse_chat_response

WORKER_SCRIPT_PATH = Path(__file__).with_name("local_worker.py")
EXTRA_BODY_FIELDS = ("top_k", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty")


class LocalProvider(Provider):
    required_modules = ("mistralrs", "huggingface_hub")
    required_packages = "mistralrs huggingface-hub"
    default_max_tokens = 512
    initial_concurrency = max_concurrency = 1

    def __init__(self, model: str, root: Path) -> None:
        if (directory := root / Path(model).expanduser()).is_dir():
            # The endpoint identifies the files, so that weights that are retrained in place miss the cache.
            files = sorted((file.name, file.stat().st_size, file.stat().st_mtime) for file in directory.iterdir())
            self._source, endpoint = str(directory.resolve()), f"local:{compute_digest(files)}"
        elif model.startswith((".", "/", "~")) or model.count("/") > 1:
            raise UsageError(f"local:{model}: there is no directory {directory}.")
        else:
            self._source, endpoint = model, "local"
        super().__init__(model, endpoint)
        self._worker: Process | None = None
        self._load_task: asyncio.Task[None] | None = None
        self._lock = asyncio.Lock()
        self._request_count = 0

    def is_deterministic(self, settings: Settings) -> bool:
        return _is_greedy(settings)

    def find_unsupported_settings(self, settings: Settings) -> Iterator[tuple[str, str]]:
        if settings.seed is not None and not _is_greedy(settings):
            yield "seed", "mistralrs cannot seed one request, so only greedy decoding is reproducible"
        if settings.effort:
            yield "effort", "a local: model has only `thinking`, on or off"
        if settings.tool_choice not in (None, {"type": "auto"}, {"type": "none"}):
            yield "tool_choice", "mistralrs accepts only `auto` and `none`"
        for name in settings.extra_body or ():
            if name not in EXTRA_BODY_FIELDS:
                yield f"extra_body.{name}", f"a local: model accepts only {', '.join(EXTRA_BODY_FIELDS)}"

    def compute_cost(self, usage: Usage) -> float:
        return 0.0

    async def connect(self) -> None:
        self._load_task = self._load_task or asyncio.create_task(self._start_worker())
        await asyncio.shield(self._load_task)

    async def send_request(self, request: Request, prefix: Prefix | None) -> tuple[ModelResponse, Headers]:
        body = self._build_request_body(request)
        async with self._lock:
            self._request_count += 1
            assert self._worker and self._worker.stdin
            self._worker.stdin.write(json.dumps(body, default=str).encode() + b"\n")
            while (payload := await self._read_message())["request_number"] != self._request_count:
                pass  # skip the response to a cancelled request
        if "error" in payload:
            if payload.get("is_usage_error"):
                raise UsageError(f"local:{self.model}: {payload['error']}")
            raise ModelCallError(payload["error"])
        return parse_chat_response(payload), {}

    async def close(self) -> None:
        if self._load_task:
            self._load_task.cancel()
        if self._worker and self._worker.returncode is None:
            self._worker.kill()
            await self._worker.communicate()
        self._worker = self._load_task = None
        self._request_count = 0

    def _build_request_body(self, request: Request) -> dict[str, Any]:
        settings = request.settings
        if schema := settings.output_schema:  # the grammar constrains decoding, but the model never sees it
            request = append_instruction(request, format_schema_instruction(schema))
        messages = build_chat_messages(request)
        if not all(isinstance(message.get("content", ""), str) for message in messages):
            raise ModelCallError("A local: model accepts text only, and this case has a file.")
        return {
            "messages": messages,
            "max_tokens": self.get_max_tokens(request),
            "stop_seqs": settings.stop_sequences,
            "tool_schemas": [json.dumps(tool) for tool in build_chat_tools(request)] or None,
            "grammar": schema and json.dumps(schema),
            "grammar_type": schema and "json_schema",
            "enable_thinking": settings.thinking and settings.thinking.get("type") != "disabled",
            "tool_choice": settings.tool_choice and settings.tool_choice["type"],
            "sampling": _build_sampling_options(settings),
        }

    async def _start_worker(self) -> None:
        # The new session shields the worker from Ctrl-C. It exits when its stdin closes.
        command = [sys.executable, "-P", str(WORKER_SCRIPT_PATH), self._source]
        self._worker = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, limit=2**26, start_new_session=True
        )
        if "error" in (status := await self._read_message()):
            raise (ServiceError if status["is_retryable"] else UsageError)(f"local:{self.model}: {status['error']}")

    async def _read_message(self) -> Any:
        assert self._worker and self._worker.stdout
        if not (line := await self._worker.stdout.readline()):
            raise ServiceError(
                f"local:{self.model} exited with status {await self._worker.wait()}. If it ran out of memory, free "
                f"some or choose a smaller model. {RESUME_HINT}"
            )
        return json.loads(line)


def _is_greedy(settings: Settings) -> bool:
    """Decoding is greedy unless a setting asks for sampling."""
    if settings.temperature is not None:
        return settings.temperature == 0
    return settings.top_p is None and not {"top_k", "min_p"} & set(settings.extra_body or ())


def _build_sampling_options(settings: Settings) -> dict[str, Any]:
    options = dict(settings.extra_body or {})
    if _is_greedy(settings):
        return options | {"temperature": 0, "top_k": 1}
    return omit_none_fields(temperature=settings.temperature or 1.0, top_p=settings.top_p) | options
