import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import BaseModel

from mlflow_prompteval.core import ModelCallError, ModelResponse, Request, compute_digest, to_text

from .functions import DEFAULT_FUNCTION_CONCURRENCY, bind_arguments, format_exception, invoke_callable
from .job import JobContext
from .model import ResponseValidator


class BatchMemo[T]:
    """A batched job runs once per round, and its judges must receive the same function output in every round."""

    def __init__(self, job: JobContext) -> None:
        self._job = job
        self._results: dict[str, T | ModelCallError] = {}

    async def resolve_result(self, key: str, compute_result: Callable[[], Awaitable[T]]) -> T:
        if not self._job.is_batched:
            return await compute_result()
        if key not in self._results:
            try:
                self._results[key] = await compute_result()
            except ModelCallError as error:
                self._results[key] = error
        if isinstance(result := self._results[key], ModelCallError):
            raise result
        return result


class FunctionModel:
    """A `python:` function that is used as a judge or a generator. Its outputs are never cached."""

    def __init__(self, name: str, function: Callable[..., Any], job: JobContext) -> None:
        self.name, self._function, self._job = name, function, job
        self._signature = inspect.signature(function)
        self._semaphore = asyncio.Semaphore(job.concurrency or DEFAULT_FUNCTION_CONCURRENCY)
        self._batch_memo = BatchMemo[ModelResponse](job)

    async def generate_response(
        self, request: Request, repeat: int = 0, *, accept: ResponseValidator | None = None
    ) -> ModelResponse:
        key = compute_digest([request.case and request.case.id, request.to_chat_messages(), repeat], 32)
        if planner := self._job.planner:
            return planner.record_cache_miss(self.name, key, request, cost_usd=None)
        return await self._batch_memo.resolve_result(key, partial(self._call_function, request))

    async def _call_function(self, request: Request) -> ModelResponse:
        if meter := self._job.budget.meter:
            meter.count_function_call()
        async with self._semaphore:
            started_at = time.perf_counter()
            try:
                output = await invoke_callable(self._bind_arguments(request))
            except Exception as error:
                raise ModelCallError(format_exception(error)) from error
            latency = time.perf_counter() - started_at
        if output is None:
            raise ModelCallError(f"{self.name} returned None.")
        if not isinstance(output, ModelResponse):
            output = ModelResponse(output.model_dump_json() if isinstance(output, BaseModel) else to_text(output))
        return replace(output, latency_s=latency)

    def _bind_arguments(self, request: Request) -> Callable[[], Any]:
        inputs = deepcopy(dict(request.case.inputs)) if request.case else {}
        return bind_arguments(self._function, self._signature, request.to_chat_messages(), inputs)
