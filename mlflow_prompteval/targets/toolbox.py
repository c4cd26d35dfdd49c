"""Executes a model's tool calls, with the user's functions or with a case's canned results."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress

from mlflow_prompteval.config import decode_json
from mlflow_prompteval.core import (
    Case,
    ModelResponse,
    Prompt,
    Retrieval,
    Step,
    ToolCall,
    ToolResult,
    UsageError,
    compute_digest,
    format_suggestion,
    gather_or_cancel,
    is_blank,
    to_text,
)
from mlflow_prompteval.models.functions import DEFAULT_FUNCTION_CONCURRENCY
from mlflow_prompteval.models.job import JobContext
from mlflow_prompteval.models.user_function import BatchMemo

from .function.trajectories import build_trajectory
from .target import TargetCall
from .tool_functions import ToolFunctions


class Toolbox:
    """A canned result takes precedence over a function."""

    def __init__(self, functions: ToolFunctions | None, results_column: str | None, job: JobContext) -> None:
        self._functions, self._results_column, self._job = functions, results_column, job
        self._semaphore = asyncio.Semaphore(job.concurrency or DEFAULT_FUNCTION_CONCURRENCY)
        self._batch_memo = BatchMemo[list[Step]](job)

    def validate_tools(self, prompt: Prompt, cases: Sequence[Case]) -> None:
        tools = prompt.settings.tools or []
        canned_names = {*self._get_canned_results(case) for case in cases}
        tools_without_results = [tool for tool in tools if tool["name"] not in canned_names]
        if self._functions:
            self._functions.validate_tools(tools_without_results)
        elif tools and tools_without_results == tools:
            names = ", ".join(tool["name"] for tool in tools)
            raise UsageError(f"tools.results: no case has a result for any of the prompt's tools ({names}).")

    async def execute_calls(self, tool_calls: Sequence[ToolCall], call: TargetCall, step_id: object) -> list[Step]:
        """Return the tools' retrievals, then their results. `step_id` identifies the model and the history."""
        if self._functions is None:
            return await self._execute_concurrently(tool_calls, call)
        key = compute_digest(["tools", self._functions.code_digest, step_id, call.case.id, call.sample], 32)
        if self._job.planner:
            return self._load_previous_results(key, tool_calls)
        return await self._batch_memo.resolve_result(key, lambda: self._execute_and_record(key, tool_calls, call))

    def mark_plan_incomplete(self) -> None:
        """A dry run cannot know how many steps follow an uncached response."""
        if self._job.planner:
            self._job.planner.is_lower_bound = True

    def _load_previous_results(self, key: str, tool_calls: Sequence[ToolCall]) -> list[Step]:
        """A dry run calls no function. It assumes that unchanged code returns what it returned in the last run."""
        if entry := self._job.cache.get_response(key):
            return [ToolResult(*values) for values in json.loads(entry.text)]
        return [ToolResult(tool_call.id, key) for tool_call in tool_calls]

    async def _execute_and_record(self, key: str, tool_calls: Sequence[ToolCall], call: TargetCall) -> list[Step]:
        async with self._semaphore:
            steps = await self._execute_concurrently(tool_calls, call)
        results = [(step.call_id, step.content, step.is_error) for step in steps if isinstance(step, ToolResult)]
        self._job.cache.put_response(key, ModelResponse(json.dumps(results)))
        return steps

    async def _execute_concurrently(self, tool_calls: Sequence[ToolCall], call: TargetCall) -> list[Step]:
        step_lists = await gather_or_cancel(self._execute_call(tool_call, call) for tool_call in tool_calls)
        return sorted((*steps for steps in step_lists), key=lambda step: isinstance(step, ToolResult))

    async def _execute_call(self, tool_call: ToolCall, call: TargetCall) -> list[Step]:
        name, offered_names = tool_call.name, [tool["name"] for tool in call.request.settings.tools or ()]
        if name not in offered_names:
            error = f"There is no tool '{name}'. {format_suggestion(name, offered_names)}"
        elif name in (canned_results := self._get_canned_results(call.case)):
            return [ToolResult(tool_call.id, to_text(canned_results[name]))]
        elif self._functions is None:
            error = f"The tool '{name}' has no result for this request."
        elif (output := await self._functions.call_tool(tool_call)).error is not None:
            error = output.error
        else:
            traced_steps = build_trajectory(output, call.request).steps if output.spans else ()
            retrievals = (step for step in traced_steps if isinstance(step, Retrieval))
            return [*retrievals, ToolResult(tool_call.id, output.text)]
        return [ToolResult(tool_call.id, error, is_error=True)]

    def _get_canned_results(self, case: Case) -> Mapping[str, object]:
        if self._results_column is None or is_blank(results := case.columns.get(self._results_column)):
            return {}
        with suppress(ValueError):
            results = decode_json(results) if isinstance(results, str) else results
        if not isinstance(results, Mapping):
            raise UsageError(
                f"tools.results: case {case.id}: '{self._results_column}' should map tool names to results, "
                f"not {to_text(results):.60}"
            )
        return results
