"""Loads human-labelled outputs from a dataset's columns, or from the feedback on a run's traces."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mlflow_prompteval.comparison.calibration import Label
from mlflow_prompteval.core import Attachment, Case, Grade, ModelResponse, Trajectory, UsageError, parse_target_name
from mlflow_prompteval.core.text import format_suggestion, normalize_column_name, to_text
from mlflow_prompteval.datasets.layout import EXPECTED_ALIAS_PATTERN
from mlflow_prompteval.graders import Grader, GraderContext
lazy from mlflow_prompteval.tracking.calibration import get_baseline_run_id, read_human_feedback

from .options import DatasetSource
from .project import Project

# Feedback on a trace refers to that run's output, which is the first of the pair. As in its scores, 1 is a win.
TRACE_PREFERENCE_LABELS: dict[str, Label] = {
    **dict.fromkeys(("true", "yes", "better", "candidate"), "first"),
    **dict.fromkeys(("false", "no", "worse", "baseline", "0"), "second"),
    "0.5": "tie",
}
ATTACHMENT_REFERENCE_PATTERN = re.compile(r".+ \(sha256 [0-9a-f]{12}\)")  # an Attachment, as a run stores it


@dataclass(frozen=True)
class CalibrationExample:
    """One output. For a pairwise judge, a pair whose second output is `context.baseline_response`."""

    context: GraderContext
    raw_labels: Sequence[Any] = ()  # the human labels, before parsing
    preference_labels: Mapping[str, Label] = field(default_factory=dict)  # for a pair, the aliases of each output
    stored_grade: Grade | None = None  # the run's grade from this grader, or else from one with the same name
    is_grade_current: bool = False  # `stored_grade` is from a grader with the same digest, so it can be reused

    @property
    def missing_attachments(self) -> list[str]:
        """The attachments that the run's judge received and that the dataset no longer has."""
        return list(filter(_is_attachment_reference, self.context.judge_inputs.values()))


def load_column_examples(
    project: Project, grader: Grader, labels: str | None, outputs: Sequence[str], source: DatasetSource | None
) -> tuple[list[CalibrationExample], str]:
    """Return an example for each case, and a description of the label source."""
    prompts = list(project.load_prompts().values())
    targets = [prompt.model or "" for prompt in prompts] + project.config.models.target
    recorded_columns = list(dict.fromkeys(filter(None, (parse_target_name(name).recorded_column for name in targets))))
    outputs = outputs or recorded_columns or ["output"]
    # Unless it is reserved, a column such as `label` or `answer` is inferred to hold the expected value.
    candidates = () if project.config.dataset.expected else (labels or "", *outputs)
    reserved_columns = [name for name in candidates if EXPECTED_ALIAS_PATTERN.fullmatch(normalize_column_name(name))]
    dataset = project.load_dataset(prompts, source, reserved_columns=reserved_columns)
    columns = list(dict.fromkeys(name for case in dataset.cases for name in case.columns))
    columns_by_key = {normalize_column_name(name): name for name in columns}
    outputs = [columns_by_key.get(normalize_column_name(name), name) for name in outputs]
    labels = labels and columns_by_key.get(normalize_column_name(labels), labels)
    if labels is None:
        raise UsageError(
            "Name the column of human labels with --labels, or pass a run whose traces have human "
            f"feedback with --run. The columns are: {', '.join(columns)}."
        )
    is_pairwise = grader.info.kind == "preference"
    if is_pairwise and len(outputs) != 2:
        raise UsageError(f"{grader.info.name} needs the two columns that were compared. Pass --outputs for each.")
    if not is_pairwise and len(outputs) != 1:
        raise UsageError(f"{grader.info.name} needs the one column that was labelled. Pass it with --outputs.")
    variables = prompts[-1].variables if prompts and "inputs" not in grader.spec else ()
    for origin, names in {"--labels": [labels], "--outputs": outputs, "The prompt": variables}.items():
        if missing := [name for name in names if name not in columns]:
            raise UsageError(
                f"{origin} names '{missing[0]}', which is not a column of {dataset.path or 'the dataset'}. "
                + format_suggestion(missing[0], columns)
            )

    is_expected_column = labels == dataset.expected_column if dataset.expected_column else labels in reserved_columns
    aliases: dict[str, Label] = {outputs[0].lower(): "first", outputs[1].lower(): "second"} if is_pairwise else {}
    examples = []
    for case in dataset.cases:
        values = [case.columns.get(name) for name in outputs]
        is_usable = not (is_expected_column and case.is_model_labelled) and all(value is not None for value in values)
        responses = [ModelResponse(to_text(value)) for value in values]
        masked_case = _mask_columns(case, {labels, *outputs, *recorded_columns}, dataset.expected_column)
        annotations = {name: value for name, value in masked_case.annotations.items() if name != labels}
        masked_case, trajectory = replace(masked_case, annotations=annotations), Trajectory.from_response(responses[0])
        context = GraderContext(masked_case, trajectory, baseline_response=responses[-1], prompt_variables=variables)
        examples.append(CalibrationExample(context, [case.columns.get(labels)] if is_usable else [], aliases))
    return examples, f"the column {labels}"


def _mask_columns(case: Case, masked_columns: set[str], expected_column: str | None) -> Case:
    """Remove `masked_columns` from the inputs and the expected value, both of which the judge receives."""
    inputs = {name: value for name, value in case.inputs.items() if name not in masked_columns}
    masked_inputs = {name: value for name, value in case.inputs.items() if name in masked_columns}
    expected = None if expected_column in masked_columns else case.expected
    return replace(case, inputs=inputs, expected=expected, annotations={**masked_inputs, **case.annotations})


def load_feedback_examples(
    project: Project, grader: Grader, labels: str | None, references: Sequence[str]
) -> tuple[list[CalibrationExample], str]:
    """Return an example for each output of the runs, and a description of the label source."""
    tracker = project.tracker
    feedback_by_run = {run_id: read_human_feedback(tracker, run_id) for run_id in map(tracker.find_run_id, references)}
    names = list(dict.fromkeys(name for feedback in feedback_by_run.values() for name in feedback))
    if not names:
        raise UsageError(
            f"The traces of {', '.join(references)} have no human feedback. In MLflow's UI, open "
            "some of the run's traces and add a feedback to each, under one name."
        )
    name = labels or (names[0] if len(names) == 1 else grader.info.name)
    if name not in names:
        raise UsageError(f"--labels: no human feedback is named '{name}'. {format_suggestion(name, names)}")
    examples = []
    for run_id, feedback in feedback_by_run.items():
        examples += _build_run_examples(project, grader, run_id, feedback.get(name, {}))
    return examples, f"the feedback {name} on run {', '.join(feedback_by_run)}"


def _build_run_examples(
    project: Project, grader: Grader, run_id: str, raw_labels: dict[tuple[str, int], list[Any]]
) -> list[CalibrationExample]:
    result = project.tracker.load_result(run_id)
    aliases = TRACE_PREFERENCE_LABELS if grader.info.kind == "preference" else {}
    baseline_responses = _load_baseline_responses(project, run_id) if aliases else {}
    stored_grader = next((info for info in result.graders if info.digest == grader.info.digest), None)
    input_values = (value for case_result in result.outcomes for value in case_result.case.inputs.values())
    attachments = _load_attachments(project) if any(map(_is_attachment_reference, input_values)) else {}
    examples = []
    for case_result in result.outcomes:
        if case_result.trajectory is None:
            continue
        key = case_result.case.id, case_result.repeat
        inputs = {name: attachments.get(to_text(value), value) for name, value in case_result.case.inputs.items()}
        context = GraderContext(
            _mask_columns(replace(case_result.case, inputs=inputs), {result.target.recorded_column or ""}, None),
            case_result.trajectory,
            sample=case_result.sample,
            baseline_response=baseline_responses.get(key),
            prompt_variables=result.prompt.variables,
        )
        grade = case_result.grades.get((stored_grader or grader.info).name)
        examples.append(CalibrationExample(context, raw_labels.get(key, ()), aliases, grade, bool(stored_grader)))
    return examples


def _load_baseline_responses(project: Project, run_id: str) -> dict[tuple[str, int], ModelResponse | None]:
    if (baseline_id := get_baseline_run_id(project.tracker, run_id)) is None:
        raise UsageError(f"Run {run_id} had no baseline, so it has no pairs. Pass the candidate's run.")
    case_results = project.tracker.load_result(baseline_id).outcomes
    return {(case_result.case.id, case_result.repeat): case_result.response for case_result in case_results}


def _is_attachment_reference(value: object) -> bool:
    return isinstance(value, str) and bool(ATTACHMENT_REFERENCE_PATTERN.fullmatch(value))


def _load_attachments(project: Project) -> dict[str, Attachment]:
    """A run stores only an attachment's name and hash, so its content is read from the config's dataset."""
    cases = project.load_dataset(project.load_prompts()).cases if project.config.dataset.path else ()
    return {str(value): value for case in cases for value in case.inputs.values() if isinstance(value, Attachment)}
