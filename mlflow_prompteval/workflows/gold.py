"""`dataset gold`: fills missing expected values with outputs that passed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mlflow_prompteval.core import Case, CaseResult, UsageError, normalize_values
from mlflow_prompteval.datasets import fill_expected
from mlflow_prompteval.datasets.schema import add_expected_annotation, validate_case_schema
from mlflow_prompteval.reports.gold import GoldReport
from mlflow_prompteval.tracking.datasets import is_mlflow_dataset
from mlflow_prompteval.tracking.guard import guard_mlflow_calls

from .project import Project, list_prompt_variables

SCHEMA_MISMATCH_REASON = "the output does not fit dataset.schema"


def fill_gold(run: str, config: str | Path | None = None, *, dry_run: bool = False) -> GoldReport:
    """Set each missing expected value to the output that passed in `run`, and mark the case as model-labelled.

    Args:
        run: A run reference as for `compare`.
        config: The path of eval.yaml or of its directory. Discovered by default.
        dry_run: Report the values without writing them.

    Returns:
        The report: `filled` maps case ids to new values, and `left` maps the others to the reason for skipping them.

    Raises:
        UsageError: The run does not exist, or the dataset is not a file or a directory.
        ServiceError: MLflow is unavailable.
    """
    project = Project.from_config(config)
    dataset_config = project.config.dataset
    if is_mlflow_dataset(dataset_config.path):
        raise UsageError(f"{project.source}: dataset.path: expected values are written to a file or a directory.")
    prompts = project.load_prompts()
    dataset = project.load_dataset(prompts)
    with guard_mlflow_calls():
        result = project.load_run(run)
    unlabelled = [case for case in dataset.cases if case.expected is None]
    reasons, filled_cases = {}, []
    for case in unlabelled:
        case_results = result.by_case.get(case.id, [])
        if reason := _get_skip_reason(case, case_results):
            reasons[case.id] = reason
        else:
            text = _get_graded_text(max(filter(_is_valid_reference, case_results), key=_sum_scores))
            column = dataset.expected_column or "expected"
            filled_cases.append(add_expected_annotation(replace(case, expected=text), column))
    values = {case.id: case.expected for case in validate_case_schema(filled_cases, dataset_config, lambda *_: None)}
    skipped = {case.id: reasons.get(case.id, SCHEMA_MISMATCH_REASON) for case in unlabelled if case.id not in values}
    if values and not dry_run:
        fill_expected(project.dataset_path, values, dataset_config, list_prompt_variables(prompts.values()))
    return GoldReport(project.dataset_path, result.run_id, values, skipped, dry_run)


def _get_skip_reason(case: Case, case_results: Sequence[CaseResult]) -> str | None:
    if not case_results:
        return "not in the run"
    if normalize_values(case_results[0].case.inputs) != normalize_values(case.inputs):
        return "edited since the run"
    return None if sum(map(_is_valid_reference, case_results)) * 2 > len(case_results) else "no whole text that passed"


def _is_valid_reference(case_result: CaseResult) -> bool:
    """A tie with the baseline is no evidence of correctness, so at least one grader must have passed the output."""
    response, has_passing_grade = case_result.response, any(grade.passed for grade in case_result.grades.values())
    is_complete = response and response.stop == "end" and not response.tool_calls
    return bool(case_result.passed and has_passing_grade and is_complete and _get_graded_text(case_result))


def _get_graded_text(case_result: CaseResult) -> str:
    extracted_answers = (grade.answer for grade in case_result.grades.values() if grade.answer)
    return next(extracted_answers, case_result.output or "").strip()


def _sum_scores(case_result: CaseResult) -> float:
    return sum(grade.score for grade in case_result.grades.values())
