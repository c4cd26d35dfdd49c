import asyncio
import math
from dataclasses import replace

from mlflow_prompteval.core import (
    Case,
    Message,
    ModelCallError,
    Prompt,
    Request,
    TargetKind,
    Trajectory,
    UsageError,
    compute_digest,
)
from mlflow_prompteval.core.request import EMPTY_MESSAGE
from mlflow_prompteval.models.functions import DEFAULT_FUNCTION_CONCURRENCY
from mlflow_prompteval.models.job import JobContext
from mlflow_prompteval.models.user_function import BatchMemo

from ..target import Target, TargetCall
from .app_budget import AppBudget
from .checkpoint import Checkpoint
from .invocation import FunctionExecutor, FunctionInput
from .slow_calls import SlowCallMonitor
from .span_tree import build_span_tree, compute_totals
from .trajectories import build_trajectory


class FunctionTarget:
    """Runs the user's own code. An output is reused only from `checkpoint`, since an app depends on more than code."""

    kind: TargetKind = "function"

    def __init__(
        self,
        name: str,
        executor: FunctionExecutor,
        job: JobContext,
        timeout_seconds: float = math.inf,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self.name, self.code_digest = name, executor.code_digest
        self.accepts_render = "render" in executor.parameter_names
        self._executor, self._job, self._checkpoint = executor, job, checkpoint
        self._semaphore = asyncio.Semaphore(job.concurrency or DEFAULT_FUNCTION_CONCURRENCY)
        self._batch_memo = BatchMemo[Trajectory](job)
        self._budget, self._monitor = AppBudget(job.budget), SlowCallMonitor(name, timeout_seconds)
        self._should_warn_of_unknown_cost = job.budget.limit_usd is not None

    async def run_case(self, call: TargetCall) -> Trajectory:
        function_input = self._build_input(call)
        identity = [call.case.id, list(call.case.inputs.items()), function_input.messages, call.prompt.digest]
        key = compute_digest([str(identity), call.sample], 32)
        if not (planner := self._job.planner):
            result = await self._batch_memo.resolve_result(key, lambda: self._resume_or_call(key, call, function_input))
            if meter := self._job.budget.meter:
                meter.record_response(key, result.response.cost_usd)
            return result
        if trajectory := self._load_trajectory(key, call.request):
            planner.record_cache_hit(self.name)
            return trajectory
        return Trajectory.from_response(planner.record_cache_miss(self.name, key, call.request, cost_usd=None))

    def discard_checkpoint(self) -> None:
        """A run that the budget stopped is unfinished, so it keeps its checkpoint."""
        if self._checkpoint and not self._budget.has_rejected_calls:
            self._checkpoint.delete_file()

    def close(self) -> None:
        self._executor.close()
        if self._checkpoint:
            self._checkpoint.release_lock()

    def _build_input(self, call: TargetCall) -> FunctionInput:
        inputs, messages = call.case.inputs, call.request.to_chat_messages()
        if not self.accepts_render or "render" in inputs:
            return FunctionInput(inputs, messages)
        prompt_length = len(render_partially(call.prompt, call.case, add_user_message=False).to_chat_messages())
        return FunctionInput(inputs, messages, call.prompt, messages[prompt_length:])

    def _load_trajectory(self, key: str, request: Request) -> Trajectory | None:
        if not (self._checkpoint and (output := self._checkpoint.get_output(key))):
            return None
        trajectory = build_trajectory(output, request)
        return replace(trajectory, response=replace(trajectory.response, cached=True))

    async def _resume_or_call(self, key: str, call: TargetCall, function_input: FunctionInput) -> Trajectory:
        if self._checkpoint:
            self._checkpoint.open_file()
        if trajectory := self._load_trajectory(key, call.request):
            return trajectory
        if meter := self._job.budget.meter:
            meter.count_attempt()
        async with self._semaphore, self._budget.reserve_call():
            with self._monitor.monitor_call(call):
                output = await self._executor.execute(function_input)
            if output.error is not None:
                if totals := compute_totals(build_span_tree(output.spans)):
                    self._budget.record_cost(*totals)
                raise ModelCallError(output.error)
            trajectory = build_trajectory(output, call.request)
            self._budget.record_cost(trajectory.response.usage, trajectory.response.cost_usd)
        if self._checkpoint:
            self._checkpoint.put_output(key, output)
        if self._should_warn_of_unknown_cost and trajectory.response.cost_usd is None:
            self._should_warn_of_unknown_cost = False
            call.report_progress(f"The cost of {self.name} on case {call.case.id} is unknown, so --budget excludes it.")
        return trajectory


def get_code_digest(target: Target) -> str | None:
    """Return the digest of a `python:` target's code, or None for any other target."""
    return getattr(target, "code_digest", None)


def accepts_render(target: Target) -> bool:
    """Return whether `target` can supply prompt variables that are not in the dataset."""
    return getattr(target, "accepts_render", False)


def render_partially(prompt: Prompt, case: Case, *, add_user_message: bool = True) -> Request:
    """Render `prompt`, leaving a placeholder for each variable that exists only at run time."""
    placeholders = {name: f"{{{{ {name} }}}}" for name in prompt.variables}
    try:
        completed_case = replace(case, inputs={**placeholders, **case.inputs})
        return replace(prompt.render_request(completed_case, add_user_message=add_user_message), case=case)
    except UsageError:  # a Jinja2 expression needs the real value, so the template is left as it is
        empty_messages = (Message("user", EMPTY_MESSAGE),) if add_user_message else ()
        return Request(prompt.messages or empty_messages, prompt.system, prompt.settings, case)
