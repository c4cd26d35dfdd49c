"""Adds single cases to a dataset, and exports datasets."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlflow_prompteval.config.eval_config import DatasetConfig, find_config
from mlflow_prompteval.core import Case, Dataset, UsageError, format_suggestion, normalize_column_name
from mlflow_prompteval.core.case import TRACE_ID
from mlflow_prompteval.datasets import amend_case, append_cases, export_cases
from mlflow_prompteval.datasets.cases import derive_case_id
from mlflow_prompteval.tracking.datasets import is_mlflow_dataset, write_mlflow_dataset
from mlflow_prompteval.tracking.guard import guard_mlflow_calls
from mlflow_prompteval.tracking.sync import run_sync

from .options import DatasetSource
from .project import Project, list_prompt_variables
lazy from .trace_import import build_case_from_trace


def add_case(
    inputs: Mapping[str, Any] | None = None,
    expected: object = None,
    *,
    trace_id: str | None = None,
    note: str = "",
    critical: bool = False,
    id: str = "",
    annotations: Mapping[str, Any] | None = None,
    config: str | Path | None = None,
) -> Case:
    """Add one case to the eval's dataset, from `inputs` or from a production trace.

    Args:
        inputs: The values of the prompt's variables.
        expected: The expected value.
        trace_id: A trace to redact and use instead of `inputs`. If it is already a case, that case
            receives the `expected`, `note` and `critical` values that it lacks.
        note: A description of the case.
        critical: Whether a failure of this case fails the gate.
        id: The case id. Derived from the inputs by default.
        annotations: Additional columns, for graders and slices.
        config: The path of eval.yaml or of its directory. Discovered by default.

    Returns:
        The case as it was written.

    Raises:
        UsageError: The inputs do not match the prompt's variables, or the case is a duplicate.
        ServiceError: The trace could not be read or redacted.
    """
    if bool(inputs) == bool(trace_id):
        raise UsageError("Give either the case's inputs (--input NAME=VALUE) or a trace (--trace ID).")
    project = Project.from_config(config)
    if is_mlflow_dataset(project.config.dataset.path):
        raise UsageError("Cases are added to files. Create one with: prompteval dataset export cases.jsonl")
    prompts, path = project.load_prompts(), project.dataset_path
    variable_names = list_prompt_variables(prompts.values())
    dataset = project.load_dataset(prompts) if path.exists() else Dataset(())
    case = Case({}, expected, id, annotations or {}, critical, note)
    if trace_id:
        case = run_sync(build_case_from_trace(project, trace_id, case))
        if existing := next((other for other in dataset.cases if other.annotations.get(TRACE_ID) == trace_id), None):
            if id or annotations:
                raise UsageError(f"Trace {trace_id} is already the case {existing.id}. Edit it in {path}.")
            case = replace(case, id=existing.id, note=case.note if note else "")
            if expected is None and existing.expected is not None:
                case = replace(case, expected=None)  # The file's value may be a correction of the trace's.
            return amend_case(path, case, project.config.dataset, variable_names)
    else:
        case = replace(case, inputs=_normalize_input_names(inputs or {}, dataset, variable_names))
    if not id:
        _reject_duplicate_case(case, dataset, variable_names)
    return append_cases(path, [case], project.config.dataset, variable_names, add_id_column=False)[0]


def export_dataset(target: str | Path, source: DatasetSource | None = None, *, config: str | Path | None = None) -> int:
    """Copy a dataset to another format or to MLflow.

    Args:
        target: A new file, a new directory, or `mlflow:NAME`.
        source: Any dataset that `evaluate` accepts, in which case no config is required. Defaults to the eval's.
        config: The path of eval.yaml or of its directory. Discovered by default.

    Returns:
        The number of cases written.

    Raises:
        UsageError: The dataset is empty or invalid, or the export would overwrite data.
        ServiceError: MLflow is unavailable.
    """
    uses_config = source is None or config or _has_config()
    project = Project.from_config(config) if uses_config else Project.from_name("prompteval")
    prompts = project.load_prompts() if source is None else {}
    if source is not None and config is None:
        # `source` has its own columns, so a discovered config provides only the MLflow location.
        project.config = project.config.model_copy(update={"dataset": DatasetConfig()})
    dataset = project.load_dataset(prompts, source)
    if not dataset.cases:
        raise UsageError(f"{dataset.path or 'The dataset'}: has no cases to export.")
    if is_mlflow_dataset(target):
        with guard_mlflow_calls():
            return write_mlflow_dataset(project.tracker, str(target), dataset)
    export_cases(Path(target), dataset, project.config.dataset, list_prompt_variables(prompts.values()))
    return len(dataset.cases)


def _has_config() -> bool:
    try:
        return bool(find_config())
    except UsageError:
        return False


def _normalize_input_names(inputs: Mapping[str, Any], dataset: Dataset, variable_names: list[str]) -> dict[str, Any]:
    """Rename `inputs` to the dataset's column names, so that a typo cannot create a new column."""
    columns = {normalize_column_name(name): name for case in dataset.cases for name in case.inputs}
    columns |= {normalize_column_name(name): name for name in variable_names}
    for name in inputs:
        if columns and normalize_column_name(name) not in columns:
            raise UsageError(f"The dataset has no input '{name}'. {format_suggestion(name, columns.values())}")
    renamed_inputs = {columns.get(normalize_column_name(name), name): value for name, value in inputs.items()}
    if missing := [name for name in variable_names if name not in renamed_inputs]:
        raise UsageError(f"The prompt needs {{{{ {missing[0]} }}}}. Add --input {missing[0]}=VALUE.")
    return renamed_inputs


def _reject_duplicate_case(new_case: Case, dataset: Dataset, variable_names: list[str]) -> None:
    def hash_inputs(case: Case) -> str:
        names = [name for name in case.inputs if name in variable_names or not variable_names]
        return derive_case_id({name: case.inputs[name] for name in names})

    digest = hash_inputs(new_case)
    if duplicate := next((case for case in dataset.cases if hash_inputs(case) == digest), None):
        raise UsageError(
            f"The case {duplicate.id} already has these inputs. Edit it in {dataset.path}, or pass --id to add another."
        )
