"""Adapts graders to `mlflow.genai` scorers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

lazy from mlflow.entities import AssessmentSource, Feedback
lazy from mlflow.genai.scorers import Scorer, scorer

from mlflow_prompteval.config.eval_config import DEFAULT_MODEL
from mlflow_prompteval.core import Case, GraderError, Retrieval, Trajectory, UsageError
from mlflow_prompteval.graders import Grader, build_graders
from mlflow_prompteval.graders.judges import DEFAULT_PASS_SCORE
from mlflow_prompteval.graders.placeholders import find_placeholders
from mlflow_prompteval.graders.values import try_parse_json
from mlflow_prompteval.models.transcripts import parse_trajectory
from mlflow_prompteval.targets.function.span_steps import derive_steps
from mlflow_prompteval.targets.function.span_tree import build_span_tree
from mlflow_prompteval.tracking.scorers import select_grader_class
from mlflow_prompteval.tracking.storage_keys import EXPECTED_RESPONSE_KEY

from .row_grader import RowGrader


def build_mlflow_graders(specs: Sequence[Any], root: Path, judge: str, source: str) -> list[Grader]:
    graders = build_graders(specs, root=root, judge=judge, source=source, adapt=select_grader_class)
    for grader in graders:
        if grader.info.kind == "preference":
            raise UsageError(f"{grader.info.name} requires a baseline output, which MLflow does not provide.")
    return graders


def as_scorer(
    grader: str | Mapping[str, Any] | Callable[..., Any], *, judge: str = DEFAULT_MODEL, root: str | Path = "."
) -> Scorer:
    """Convert a grader to a scorer for `mlflow.genai.evaluate`.

    The expected value is the expectation `expected_response`, else `expected`, else the row's only expectation.
    Tool calls are read from an output that is a provider's response, or else from the trace, like documents.

    Args:
        grader: An entry of `graders` in eval.yaml, or a function.
        judge: The model that a judge grader uses.
        root: The base directory for relative paths and the response cache.

    Returns:
        The scorer. It returns no feedback for a row that the grader does not apply to.

    Raises:
        PromptEvalError: If `grader` is invalid or requires a baseline output.
    """
    (built_grader,) = build_mlflow_graders([grader], Path(root), judge, "as_scorer")
    info, row_grader = built_grader.info, RowGrader(built_grader, Path(root))
    source = AssessmentSource("LLM_JUDGE" if info.judge else "CODE", info.judge or "prompteval")
    # `pass_if` receives only the value, so a rubric with a per-row `pass_at` returns a boolean instead of its score.
    threshold = try_parse_json(built_grader.spec.get("pass_at", DEFAULT_PASS_SCORE))
    returns_score = info.kind == "rating" and not isinstance(threshold, str)

    def score_row(inputs: Any = None, outputs: Any = None, expectations: Any = None, trace: Any = None) -> Any:
        if outputs is None:
            raise GraderError("`outputs` is None, so there is no output to grade.")
        case = _build_case(inputs or {}, expectations or {}, built_grader)
        if (grade := row_grader.grade_row(case, _build_trajectory(outputs, trace))) is None:
            return None
        value = grade.score if returns_score else grade.passed
        return Feedback(info.name, value, source=source, rationale=grade.reason or None)

    return scorer(score_row, name=info.name, pass_if=(lambda value: value >= threshold) if returns_score else None)


def _build_case(inputs: Mapping[str, Any], expectations: Mapping[str, Any], grader: Grader) -> Case:
    setting_names = {"criteria", "guidelines", *find_placeholders(grader.spec)}
    first_value = next((value for name, value in expectations.items() if name not in setting_names), None)
    expected = expectations.get("expected", first_value if len(expectations) == 1 else None)
    return Case(inputs, expectations.get(EXPECTED_RESPONSE_KEY, expected), annotations=expectations)


def _build_trajectory(outputs: Any, trace: Any) -> Trajectory:
    trajectory = parse_trajectory(outputs)
    if trace is None:
        return trajectory
    steps = derive_steps(build_span_tree([span.to_dict() for span in trace.data.spans]))
    if trajectory.tool_calls:
        steps = [step for step in steps if isinstance(step, Retrieval)]
    return replace(trajectory, steps=(*steps, *trajectory.steps))
