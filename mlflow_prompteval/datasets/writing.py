"""Additions to a dataset. Existing values are never replaced."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlflow_prompteval.config.eval_config import DatasetConfig
from mlflow_prompteval.core import Case, Dataset, UsageError, is_blank, to_text

from .atomic import lock_dataset
from .cases import IdAllocator, normalize_case
from .directory_writer import DirectoryWriter
from .schema import add_expected_annotation, validate_case_schema
from .table import make_raising_handler
from .table_writer import TableWriter

type Writer = TableWriter | DirectoryWriter


def append_cases(
    path: Path,
    cases: Sequence[Case],
    config: DatasetConfig | None = None,
    prompt_variables: Collection[str] = (),
    files: Mapping[str, Mapping[str, str]] | None = None,
    *,
    add_id_column: bool = True,
) -> list[Case]:
    """Append `cases` to a table, or to case directories if `path` has no suffix. Return them with their ids.

    A missing dataset is created. `files` maps case ids to companion files, which a table stores as inputs.
    Without `add_id_column`, a table gains an id column only if a case has an explicit id.
    """
    if not cases:
        return []
    config = config or DatasetConfig()
    with lock_dataset(path):
        writer = _open_writer(path, config, prompt_variables)
        cases_with_ids = _assign_ids(cases, writer)
        _check_schema(cases_with_ids, writer, config)
        if isinstance(writer, DirectoryWriter):
            writer.append_cases(cases_with_ids, files or {})
        else:
            writer.append_cases(cases_with_ids, files or {}, add_id_column or any(case.id for case in cases))
    return cases_with_ids


def export_cases(path: Path, dataset: Dataset, config: DatasetConfig, prompt_variables: Collection[str] = ()) -> None:
    """Write a new UTF-8 dataset, which loads as the same cases under `config`."""
    if path.is_file() or (path.is_dir() and any(path.iterdir())):
        raise UsageError(f"{path}: already exists, and a dataset is never overwritten. Choose a new name.")
    if not config.expected and any(dataset.expected_column in case.annotations for case in dataset.cases):
        config = config.model_copy(update={"expected": dataset.expected_column})
    append_cases(path, dataset.cases, config.model_copy(update={"encoding": None}), prompt_variables)


def fill_expected(
    path: Path, values: Mapping[str, Any], config: DatasetConfig | None = None, prompt_variables: Collection[str] = ()
) -> int:
    """Fill missing expected values from `values`, keyed by case id, as model-labelled. Return the number filled."""
    with lock_dataset(path):
        writer = _open_writer(path, config or DatasetConfig(), prompt_variables)
        unlabelled = {index: values.get(case.id) for index, case in enumerate(writer.cases) if case.expected is None}
        missing = {index: value for index, value in unlabelled.items() if not is_blank(value)}
        if missing:
            writer.fill_expected(missing)
    return len(missing)


def amend_case(path: Path, case: Case, config: DatasetConfig, prompt_variables: Collection[str]) -> Case:
    """Add the expected value, critical flag and note of `case` to the stored case with its id. Return the result."""
    with lock_dataset(path):
        writer = _open_writer(path, config, prompt_variables)
        index = [stored.id for stored in writer.cases].index(case.id)
        stored = writer.cases[index]
        if stored.expected is not None and to_text(case.expected) not in ("", to_text(stored.expected)):
            raise UsageError(f"{path}: case {stored.id} already has another expected value. Edit it there.")
        expected = normalize_case(case).expected if stored.expected is None else stored.expected
        note = stored.note if case.note in stored.note else "; ".join(filter(None, (stored.note, case.note)))
        amended_case = replace(stored, expected=expected, critical=stored.critical or case.critical, note=note)
        if amended_case == stored:
            raise UsageError(f"{path}: already has this, as the case {stored.id}.")
        _check_schema([amended_case], writer, config)
        writer.amend_case(index, amended_case)
    return amended_case


def _open_writer(path: Path, config: DatasetConfig, prompt_variables: Collection[str]) -> Writer:
    is_directory = path.is_dir() or not (path.suffix or path.exists())
    return (DirectoryWriter if is_directory else TableWriter)(path, config, prompt_variables)


def _check_schema(cases: Sequence[Case], writer: Writer, config: DatasetConfig) -> None:
    cases = [add_expected_annotation(case, writer.expected_name) for case in cases]
    validate_case_schema(cases, config, make_raising_handler(str(writer.path)))


def _assign_ids(cases: Sequence[Case], writer: Writer) -> list[Case]:
    allocator = IdAllocator(case.id for case in writer.cases)
    cases = list(map(normalize_case, cases))
    for case_id in (case.id for case in cases if case.id):
        if case_id in allocator.used_ids:
            raise UsageError(f"{writer.path}: already has a case with the id '{case_id}'. Choose another.")
        allocator.used_ids.add(case_id)
    if isinstance(writer, DirectoryWriter):
        sequential_ids = allocator.generate_sequential_ids()
        return [replace(case, id=case.id or next(sequential_ids)) for case in cases]
    return [replace(case, id=case.id or allocator.allocate_id(case.inputs)) for case in cases]
