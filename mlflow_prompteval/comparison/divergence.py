"""Finds the first step at which two trajectories of a case differ."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Literal

from mlflow_prompteval.core import Message, ModelResponse, Retrieval, Step, ToolResult, Trajectory

type Stage = Literal["retrieval", "generation", "tool", "user"]

STAGE_BY_STEP_TYPE: dict[type, Stage] = {
    Retrieval: "retrieval",
    ModelResponse: "generation",
    ToolResult: "tool",
    Message: "user",
}


@dataclass(frozen=True, slots=True)
class Divergence:
    """The first difference between the baseline's trajectory and the candidate's.

    Attributes:
        step_number: The position of the first differing step, from 1.
        stage: What produced that step: `retrieval`, `generation`, `tool` or `user`.
        baseline, candidate: The step on each side, or None if that trajectory had ended.
        retrieval_changed: Whether the retrieved documents differ at any step. None if neither side retrieved.
    """

    step_number: int
    stage: Stage
    baseline: Step | None
    candidate: Step | None
    retrieval_changed: bool | None

    def to_dict(self) -> dict[str, Any]:
        return {
            "step": self.step_number,
            "stage": self.stage,
            "baseline": self.baseline and format_step(self.baseline),
            "candidate": self.candidate and format_step(self.candidate),
            "retrieval_changed": self.retrieval_changed,
        }


def find_divergence(baseline: Trajectory | None, candidate: Trajectory | None) -> Divergence | None:
    """Return None if the steps are equal, a side has no trajectory, or both are single calls.

    A model rarely words the text beside a tool call the same way twice, so that text counts only if nothing else
    differs. A retrieval differs only by its documents.
    """
    if not (baseline and candidate) or (baseline.is_single_call and candidate.is_single_call):
        return None
    step_pairs = list(zip_longest(list_steps(baseline), list_steps(candidate)))
    for get_key in (_get_action_key, _get_content_key):
        if (index := _find_first_difference(step_pairs, get_key)) is not None:
            old, new = step_pairs[index]
            stage = next(stage for kind, stage in STAGE_BY_STEP_TYPE.items() if kind in (type(old), type(new)))
            has_retrieval = any(isinstance(step, Retrieval) for step in baseline.steps + candidate.steps)
            retrieval_changed = baseline.documents != candidate.documents if has_retrieval else None
            return Divergence(index + 1, stage, old, new, retrieval_changed)
    return None


def list_steps(trajectory: Trajectory) -> tuple[Step, ...]:
    """Return the steps, followed by the final response if an app returned something other than its model's."""
    last_outputs = [response.display_text for response in trajectory.responses[-1:]]
    is_final_response_a_step = last_outputs == [trajectory.response.display_text]
    return trajectory.steps if is_final_response_a_step else (*trajectory.steps, trajectory.response)


def format_step(step: Step) -> str:
    """Return the content of `step` as text, without call ids, reasoning, cost and latency."""
    match step:
        case ModelResponse():
            return f"model: {step.display_text}"
        case Message():
            return f"{step.role}: {step.text}"
        case ToolResult():
            return f"{'tool error' if step.is_error else 'tool result'}: {step.content}"
        case Retrieval():
            summary = f"retrieved: {', '.join(document.id for document in step.documents) or 'nothing'}"
            texts = [f"{document.id}: {document.text}" for document in step.documents if document.text]
            return "\n".join([summary, *([f"query: {step.query}"] if step.query else []), *texts])


def _get_action_key(step: Step) -> object:
    if isinstance(step, ModelResponse) and step.tool_calls:
        return step.tool_calls
    return _get_content_key(step)


def _get_content_key(step: Step) -> object:
    return step.documents if isinstance(step, Retrieval) else format_step(step)


def _find_first_difference(
    step_pairs: Sequence[tuple[Step | None, Step | None]], get_key: Callable[[Step], object]
) -> int | None:
    differences = (
        index for index, (old, new) in enumerate(step_pairs) if not (old and new) or get_key(old) != get_key(new)
    )
    return next(differences, None)
