"""Loads a dataset from any source of cases."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mlflow_prompteval.config import read_bytes
from mlflow_prompteval.config.eval_config import DatasetConfig
from mlflow_prompteval.core import Case, Dataset, UsageError

from .attachments import FileResolver, resolve_attachments
from .cases import IdAllocator, convert_cases, normalize_case, parse_explicit_ids, read_cases
from .directories import CaseDirectories
from .formats import open_table
from .layout import ColumnLayout, list_requested_columns
from .promptfoo import build_grader_specs, convert_assertions
from .schema import validate_case_schema
from .table import CaseErrorHandler, Table, flatten_record, make_raising_handler
from .values import convert_dataframe, normalize_value

IN_MEMORY_SOURCE = "The dataset"


def load_dataset(
    source: Path | str | Iterable[Any] | Dataset,
    config: DatasetConfig | None = None,
    prompt_variables: Collection[str] = (),
    referenced_columns: Collection[str] = (),
    *,
    on_error: CaseErrorHandler | None = None,
) -> Dataset:
    """Load a file, a directory of case directories, a DataFrame, or a list of cases or rows. It may be empty.

    No column in `prompt_variables` is inferred to be the expected value. A header that differs only in case or
    spacing from one of them, or from one of `referenced_columns`, takes that spelling. An invalid case raises
    UsageError, unless `on_error` is given: then it is reported there and omitted.
    """
    if isinstance(source, Dataset):
        return source
    config = config or DatasetConfig()
    path = Path(source) if isinstance(source, str | Path) else None
    on_error = on_error or make_raising_handler(str(path or IN_MEMORY_SOURCE))
    column_names = list_requested_columns(config, prompt_variables)
    resolver: FileResolver
    if path is None:
        resolver, content = FileResolver(Path.cwd()), _load_from_memory(source, column_names)
    elif path.is_dir():
        resolver = CaseDirectories(path, config, on_error)
        content = resolver.table
    else:
        resolver = FileResolver(path.parent)
        content = open_table(path, read_bytes(path), column_names, config.encoding).table
    expected_column = None
    if isinstance(content, Table):
        layout = ColumnLayout(content, config, prompt_variables, referenced_columns)
        expected_column = layout.expected_column and layout.field_names[layout.expected_column]
        content = convert_assertions(read_cases(layout), layout, on_error)
    cases = resolve_attachments(content, resolver, prompt_variables, on_error, config.files)
    if isinstance(resolver, CaseDirectories):
        cases = list(convert_cases(partial(resolver.add_companion_files, variables=prompt_variables), cases, on_error))
        expected_column = resolver.expected_annotation or expected_column
    if cases and not any(case.inputs for case in cases):
        raise UsageError(f"{path or IN_MEMORY_SOURCE}: has no input column. Add one, or name it in dataset.inputs.")
    name = path.resolve().stem if path else "cases"
    valid_cases = tuple(validate_case_schema(cases, config, on_error))
    return Dataset(valid_cases, name, path, expected_column, build_grader_specs(cases, expected_column))


def _load_from_memory(source: Any, column_names: Collection[str]) -> Table | list[Case]:
    if hasattr(source, "select_dtypes"):
        source = convert_dataframe(source)
    if isinstance(source, Iterable) and not isinstance(source, Mapping):
        items = list(source)
        if all(isinstance(item, Case) for item in items):
            return _assign_ids(list(map(normalize_case, items)))
        if all(isinstance(item, Mapping) for item in items):
            return Table(IN_MEMORY_SOURCE, [flatten_record(normalize_value(item), column_names) for item in items])
    raise UsageError("A dataset is a path, a DataFrame, a list of Case objects or a list of dicts.")


def _assign_ids(cases: Sequence[Case]) -> list[Case]:
    allocator = IdAllocator(parse_explicit_ids((case.id for case in cases), Table(IN_MEMORY_SOURCE, [])))
    return [case if case.id else replace(case, id=allocator.allocate_id(case.inputs)) for case in cases]
