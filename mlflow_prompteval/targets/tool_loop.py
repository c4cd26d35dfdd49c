from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from mlflow_prompteval.core import Message, ModelResponse, Request, Step, TargetKind, ToolResult, Trajectory
from mlflow_prompteval.models import Model
from mlflow_prompteval.models.plan import PlaceholderResponse

from .target import TargetCall
from .toolbox import Toolbox


@dataclass(frozen=True)
class ToolLoopTarget:
    """Executes a model's tool calls until it answers, or has responded `max_steps` times."""

    name: str
    model: Model
    toolbox: Toolbox
    max_steps: int
    kind: TargetKind = "model"

    async def run_case(self, call: TargetCall) -> Trajectory:
        request, steps = call.request, list[Step]()
        for step_number in range(1, self.max_steps + 1):
            response = await self.model.generate_response(
                request, call.sample.storage_index, accept=ModelResponse.is_replayable
            )
            steps.append(response)
            if isinstance(response, PlaceholderResponse) and request.settings.tools:
                self.toolbox.mark_plan_incomplete()
            if not response.tool_calls or response.stop != "end":  # truncated arguments must not be executed
                return Trajectory.from_steps(steps)
            if step_number < self.max_steps:
                request = _release_tool_choice(request).append_message(response.to_message())
                step_id = [self.name, request.history]
                steps += (tool_steps := await self.toolbox.execute_calls(response.tool_calls, call, step_id))
                # A request without a case has priority, so that a budget is spent on finishing the started cases.
                request = replace(request.append_message(_build_results_message(tool_steps)), case=None)
        return Trajectory.from_steps(steps, "max_steps")


def build_step_messages(steps: Iterable[Step]) -> Iterator[Message]:
    """Convert the responses and tool results of a model's turn to the messages of its next request."""
    for is_result, group in groupby(steps, lambda step: isinstance(step, ToolResult)):
        if is_result:
            yield _build_results_message(group)
        else:
            yield from (step.to_message() for step in group if isinstance(step, ModelResponse))


def _build_results_message(steps: Iterable[Step]) -> Message:
    blocks = (
        {"type": "tool_result", "tool_use_id": result.call_id, "content": result.content, "is_error": result.is_error}
        for result in steps
        if isinstance(result, ToolResult)
    )
    return Message("user", tuple(blocks))


def _release_tool_choice(request: Request) -> Request:
    """A forced `tool_choice` applies to the first step only, since the model could otherwise never answer."""
    choice = request.settings.tool_choice
    if not choice or choice["type"] not in ("any", "tool"):
        return request
    automatic_choice = {key: value for key, value in choice.items() if key != "name"} | {"type": "auto"}
    return replace(request, settings=replace(request.settings, tool_choice=automatic_choice))
