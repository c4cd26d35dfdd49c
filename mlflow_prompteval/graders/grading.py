"""The one entry point for grading."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mlflow_prompteval.core import CaseResult, Grade, GraderError, ModelResponse, Request, gather_or_cancel, sum_costs
from mlflow_prompteval.core.trajectory import Trajectory
from mlflow_prompteval.models import Model, ResponseValidator

from .check import GraderContext
from .grader import Grader


async def grade_trajectory(graders: Sequence[Grader], context: GraderContext) -> CaseResult:
    """Apply all `graders` concurrently. A GraderError is recorded in the result instead of being raised."""
    judge_responses: list[ModelResponse] = []
    get_model = context.model_factory
    context = _separate_reasoning(context)
    context = replace(context, model_factory=lambda name: _CostTrackingModel(name, get_model(name), judge_responses))
    verdicts = await gather_or_cancel(_run_grader(grader, context) for grader in graders)
    return CaseResult(
        context.case,
        context.sample.number,
        context.trajectory,
        grades={name: verdict for name, verdict in verdicts if isinstance(verdict, Grade)},
        grader_errors={name: verdict for name, verdict in verdicts if isinstance(verdict, str)},
        judge_cost_usd=sum_costs(response.cost_usd for response in judge_responses),
        judge_spent_usd=sum_costs(response.spent_usd for response in judge_responses),
        is_recheck=context.sample.is_recheck,
    )


def _separate_reasoning(context: GraderContext) -> GraderContext:
    """A function's or a recording's output may still begin with a reasoning block, which is never graded."""
    baseline, baseline_trajectory = context.baseline_response, context.baseline_trajectory
    return replace(
        context,
        trajectory=_separate_step_reasoning(context.trajectory),
        baseline_response=baseline and baseline.separate_reasoning(),
        baseline_trajectory=baseline_trajectory and _separate_step_reasoning(baseline_trajectory),
    )


def _separate_step_reasoning(trajectory: Trajectory) -> Trajectory:
    steps = (step.separate_reasoning() if isinstance(step, ModelResponse) else step for step in trajectory.steps)
    return replace(trajectory, steps=tuple(steps), response=trajectory.response.separate_reasoning())


async def _run_grader(grader: Grader, context: GraderContext) -> tuple[str, Grade | str | None]:
    try:
        return grader.info.name, await grader.grade(context)
    except GraderError as error:
        return grader.info.name, str(error)


@dataclass
class _CostTrackingModel:
    """Collects a judge's responses, so that their cost is attributed to the case that needed them."""

    name: str
    model: Model
    responses: list[ModelResponse]

    async def generate_response(
        self, request: Request, repeat: int = 0, *, accept: ResponseValidator | None = None
    ) -> ModelResponse:
        response = await self.model.generate_response(request, repeat, accept=accept)
        self.responses.append(response)
        return response
