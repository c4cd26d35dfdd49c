"""Dataset validation. An error would stop or invalidate a run; a warning needs manual review."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from os.path import exists
from pathlib import Path
from typing import Any, Literal

from mlflow_prompteval.config.prompts import check_prompt
from mlflow_prompteval.core import Case, Dataset, Prompt, UsageError, format_plural, to_text
from mlflow_prompteval.datasets.external_fields import Todo, find_external_fields, find_todos
from mlflow_prompteval.graders import validate_graders
lazy from mlflow_prompteval.datasets.duplicates import DuplicateIndex

from .case_checks import (
    build_deduplication_case,
    contains_answer,
    find_explicit_leaks,
    get_visible_inputs,
    is_empty,
    is_filler,
)
from .coverage import Coverage, compute_coverage
from .eval_spec import EvalSpec

MAX_LISTED_TODOS = 10


@dataclass(frozen=True, slots=True)
class Finding:
    level: Literal["error", "warning"]
    check: str
    case_id: str | None  # None for a finding about the whole dataset
    message: str


@dataclass(frozen=True)
class ValidationResult:
    dataset: Path
    cases: int  # the number of cases that were loaded
    findings: tuple[Finding, ...]
    todos: tuple[Todo, ...]
    coverage: Coverage
    without_expected: int
    model_labelled: int

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "error"]

    @property
    def warnings(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "warning"]

    @property
    def exit_code(self) -> int:
        return UsageError.exit_code if self.errors else 0

    def to_dict(self) -> dict[str, Any]:
        return {
            "dataset": str(self.dataset),
            "cases": self.cases,
            "valid": not self.errors,
            "errors": list(map(asdict, self.errors)),
            "warnings": list(map(asdict, self.warnings)),
            "todos": list(map(asdict, self.todos)),
            "coverage": self.coverage.to_dict(),
            "without_expected": self.without_expected,
            "model_labelled": self.model_labelled,
        }


def check_no_todos(cases: Iterable[Case]) -> None:
    """Raise UsageError for `TODO_` placeholders, which a run would send and grade as real values."""
    if todos := list(find_todos(cases)):
        lines = [f"  case {todo.case_id}, {todo.field}: {todo.placeholder}" for todo in todos[:MAX_LISTED_TODOS]]
        raise UsageError(
            f"The dataset still contains {format_plural(len(todos), 'placeholder')}:\n" + "\n".join(lines) + "\n"
            "Replace each with a real value. To list them all: prompteval dataset validate"
        )


def validate_cases(
    eval_spec: EvalSpec, cases: Sequence[Case], load_errors: Sequence[tuple[str, str]] = ()
) -> ValidationResult:
    """`load_errors` has the id and the error message of each case that could not be loaded."""
    coverage = compute_coverage(eval_spec, cases)
    findings = [Finding("error", "unreadable", case_id, message) for case_id, message in load_errors]
    findings += [Finding("warning", "config", None, note) for note in eval_spec.notes]
    if not (cases or load_errors):
        findings.append(Finding("error", "cases", None, "The dataset has no cases. Run: prompteval dataset build"))
    for case in cases:
        findings += [*_check_inputs(eval_spec, case), *_check_files(eval_spec, case)]
    for check in (_check_duplicates, _check_leaks, _check_grader_applicability):
        findings += check(eval_spec, cases)
    if all(finding.level == "warning" for finding in findings):
        findings += _check_run_preconditions(eval_spec, cases)
    for branch in coverage.uncovered_branches if cases else ():
        message = f"`{branch.condition.text}` is never {str(branch.expected_result).lower()}. Add a case where it is."
        findings.append(Finding("warning", "condition", None, message))
    return ValidationResult(
        eval_spec.dataset_path,
        len(cases),
        tuple(findings),
        tuple(find_todos(cases, find_external_fields(eval_spec.config.dataset.case_schema))),
        coverage,
        without_expected=sum(case.expected is None for case in cases),
        model_labelled=sum(case.is_model_labelled for case in cases),
    )


def _check_run_preconditions(eval_spec: EvalSpec, cases: Sequence[Case]) -> Iterator[Finding]:
    """Report the remaining errors that `run` would raise, such as a column name in single braces."""
    try:
        for label, template in () if eval_spec.input_file else eval_spec.templates.items():
            check_prompt(Prompt.from_text(template), Dataset(tuple(cases)), f"The prompt {label}")
        validate_graders(eval_spec.graders, cases)
    except UsageError as error:
        yield Finding("error", "placeholder", None, str(error))


def _check_inputs(eval_spec: EvalSpec, case: Case) -> Iterator[Finding]:
    for name in eval_spec.variables:
        # agent-eval-harness treats a blank value as missing.
        if case.inputs.get(name) is None or (eval_spec.input_file and is_empty(case.inputs[name])):
            yield Finding("error", "placeholder", case.id, f"has no '{name}', which the prompt requires.")
    if eval_spec.templates and not (eval_spec.variables or eval_spec.input_file) and len(case.inputs) != 1:
        message = "needs exactly one input, as the prompt has no variables. Name it in dataset.inputs."
        yield Finding("error", "placeholder", case.id, message)
    for name, value in get_visible_inputs(eval_spec, case).items():
        if is_empty(value) and name not in eval_spec.optional_variables:
            yield Finding("warning", "empty", case.id, f"'{name}' is empty.")
        elif is_filler(value):
            yield Finding("warning", "filler", case.id, f"'{name}' is filler: {value!r:.60}.")


def _check_files(eval_spec: EvalSpec, case: Case) -> Iterator[Finding]:
    directory = eval_spec.dataset_path / case.id
    for name in eval_spec.companion_paths if eval_spec.dataset_path.is_dir() else ():
        if not (directory / name).exists():
            yield Finding("error", "companion", case.id, f"has no {name}, which is a required companion file.")
        elif not (directory / name).stat().st_size:
            yield Finding("warning", "empty", case.id, f"{name} is empty.")
    expected_files = case.annotations.get("expected_files")
    for name in map(to_text, expected_files if isinstance(expected_files, list) else ()):
        if not any(map(exists, (directory / name, eval_spec.root / name, Path(name)))):
            yield Finding("warning", "expected_files", case.id, f"expects {name}, which does not exist.")


def _check_duplicates(eval_spec: EvalSpec, cases: Sequence[Case]) -> Iterator[Finding]:
    duplicate_index = DuplicateIndex()
    for case in cases:
        if (key_case := build_deduplication_case(eval_spec, case)).inputs and not duplicate_index.add_case(key_case):
            yield Finding("warning", "duplicate", case.id, "is a duplicate or near-duplicate of an earlier case.")


def _check_leaks(eval_spec: EvalSpec, cases: Sequence[Case]) -> Iterator[Finding]:
    """An answer in the inputs is not a leak if it is a class label, or if the task is extraction."""
    label_counts = Counter(to_text(case.expected) for case in cases)
    ids_with_answer = {case.id for case in cases if contains_answer(eval_spec, case)}
    is_extraction = len(ids_with_answer) > max(2, len(cases) / 2)
    for case in cases:
        is_class_label = case.expected is not None and label_counts[to_text(case.expected)] > 1
        if input_names := list(find_explicit_leaks(eval_spec, case)):
            yield Finding("warning", "leak", case.id, f"leaks its answer in '{input_names[0]}'.")
        elif case.id in ids_with_answer and not (is_extraction or is_class_label):
            yield Finding("warning", "leak", case.id, "may leak its answer, which appears in its inputs.")


def _check_grader_applicability(eval_spec: EvalSpec, cases: Sequence[Case]) -> Iterator[Finding]:
    ungraded_count = 0
    for case in cases:
        try:
            ungraded_count += not sum(grader.is_applicable(case) for grader in eval_spec.graders)
        except UsageError as error:
            yield Finding("error", "grader", case.id, str(error))
    if ungraded_count and eval_spec.graders and len(eval_spec.graders) == len(eval_spec.requirements):
        message = f"No grader applies to {format_plural(ungraded_count, 'case')}. Add expected values or a judge."
        yield Finding("warning", "ungraded", None, message)
