"""Writes cases as rows of a table file, reusing its existing columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlflow_prompteval.config import read_bytes
from mlflow_prompteval.config.eval_config import DatasetConfig
from mlflow_prompteval.core import Case, UsageError, is_blank, normalize_column_name, to_text
from mlflow_prompteval.core.case import LABELLED_BY, PROVENANCE_COLUMNS

from .atomic import replace_file
from .attachments import FileResolver, extract_attachments, resolve_attachments
from .cases import list_input_names, read_cases
from .formats import open_table
from .formats.delimited import DelimitedFile
from .formats.workbook import WorkbookFile
from .layout import ColumnLayout, is_expected_alias, is_known_column, list_requested_columns
from .promptfoo import convert_assertions
from .table import ANNOTATION_GROUPS, INPUT_GROUPS, Row, TableEdit, make_raising_handler


class TableWriter:
    def __init__(self, path: Path, config: DatasetConfig, prompt_variables: Collection[str]) -> None:
        self.path, self.config, self.prompt_variables = path, config, prompt_variables
        self.requested_columns = list_requested_columns(config, prompt_variables)
        self.on_error = make_raising_handler(str(path))
        self.file = open_table(
            path, read_bytes(path) if path.exists() else b"", self.requested_columns, config.encoding
        )
        self.layout = ColumnLayout(self.file.table, config, prompt_variables)
        self.cases = read_cases(self.layout)
        self.expected_column = self.layout.expected_column or config.expected or "expected"
        self.expected_name = self.layout.field_names.get(self.expected_column, self.expected_column)

    def append_cases(self, cases: Sequence[Case], files: Mapping[str, Mapping[str, str]], add_ids: bool) -> None:
        attachments: dict[str, bytes] = {}
        directory = self.path.parent
        cases = [replace(case, inputs={**case.inputs, **files.get(case.id, {})}) for case in cases]
        cases = [extract_attachments(case, directory, attachments) for case in cases]
        id_column = self.layout.id_column or self.config.id or ("id" if add_ids or not self.cases else None)
        columns = self._resolve_input_columns(cases)
        rows = [self._build_row(case, id_column, columns) for case in cases]
        changed_rows = {}
        # In a grid every row gains the cell anyway. A record with no id derives the same one as before.
        if id_column and not self.layout.id_column and isinstance(self.file, DelimitedFile | WorkbookFile):
            changed_rows = {index: {id_column: case.id} for index, case in enumerate(self.cases)}
        all_cases = [*self.cases, *cases]
        data = self._serialize_and_verify(TableEdit(changed_rows, rows), all_cases)
        for name, content in attachments.items():
            replace_file(directory / name, content)
        resolve_attachments(all_cases, FileResolver(directory), self.prompt_variables, self.on_error, self.config.files)
        replace_file(self.path, data)

    def fill_expected(self, values: Mapping[int, Any]) -> None:
        provenance = {self._resolve_annotation_column(LABELLED_BY, ()): "model"}
        changed_rows = {index: {self.expected_column: value} | provenance for index, value in values.items()}
        cases = [replace(case, expected=values.get(index, case.expected)) for index, case in enumerate(self.cases)]
        replace_file(self.path, self._serialize_and_verify(TableEdit(changed_rows, ()), cases))

    def amend_case(self, index: int, case: Case) -> None:
        """Write the expected value, critical flag and note in which `case` differs from the stored case."""
        old_cells = self._build_label_cells(self.cases[index])
        changes = {name: value for name, value in self._build_label_cells(case).items() if value != old_cells.get(name)}
        cases = [*self.cases[:index], case, *self.cases[index + 1 :]]
        replace_file(self.path, self._serialize_and_verify(TableEdit({index: changes}, ()), cases))

    def _serialize_and_verify(self, edit: TableEdit, expected_cases: Sequence[Case]) -> bytes:
        """Return the edited content, after checking that it reads back as `expected_cases`."""
        data = self.file.serialize_edit(edit)
        table = open_table(self.path, data, self.requested_columns, self.config.encoding).table
        layout = ColumnLayout(table, self.config, self.prompt_variables)
        actual_cases = read_cases(layout)
        convert_assertions(actual_cases, layout, self.on_error)
        for index, case in enumerate(expected_cases):
            if index >= len(actual_cases) or not _is_equivalent_case(actual_cases[index], case, bool(edit.added_rows)):
                raise UsageError(
                    f"{self.path}: was not modified, because case {case.id} would not read back the same. "
                    "Convert it first, with: prompteval dataset export cases.jsonl"
                )
        return data

    def _build_row(self, case: Case, id_column: str | None, input_columns: Mapping[str, str]) -> Row:
        row: Row = {id_column: case.id} if id_column else {}
        row |= {input_columns[name]: value for name, value in case.inputs.items()}
        row |= self._build_label_cells(case)
        for name, value in case.annotations.items():
            if not is_blank(value):
                row.setdefault(self._resolve_annotation_column(name, case.inputs), value)
        return row

    def _build_label_cells(self, case: Case) -> Row:
        row: Row = {}
        if case.expected is not None or (self.config.expected and not self.layout.expected_column):
            row[self.expected_column] = case.expected
        if case.critical:
            row[self.layout.critical_column or "critical"] = True
        if case.note:
            row[self.layout.note_column or "note"] = case.note
        return row

    def _resolve_input_columns(self, cases: Sequence[Case]) -> dict[str, str]:
        names, configured_inputs = list_input_names(cases), self.config.inputs or ()
        group = self.layout.find_group(INPUT_GROUPS)
        if not self.layout.input_columns and any(map(self._needs_input_group, names)):
            group = "inputs"
        candidates = [*self.layout.input_columns, *(self.layout.annotation_columns if configured_inputs else ())]
        prefix = f"{group}." if group else ""
        return {name: self.layout.find_column(name, candidates) or prefix + name for name in names}

    def _needs_input_group(self, name: str) -> bool:
        """Return whether a top-level column with this name, such as `label` or `note`, would not be an input."""
        if name in (self.config.inputs or ()) or (name in self.prompt_variables and is_expected_alias(name)):
            return False
        return is_known_column(name) or name.startswith("__") or name in PROVENANCE_COLUMNS

    def _resolve_annotation_column(self, name: str, inputs: Collection[str]) -> str:
        if normalize_column_name(name) == normalize_column_name(self.expected_name):
            return self.expected_column
        candidates = [*self.layout.annotation_columns, *(() if name in inputs else self.layout.input_columns)]
        if column := self.layout.find_column(name, candidates):
            return column
        # A new top-level column could be read as an input or as the expected value.
        is_safe = self.config.inputs and name not in inputs and not is_known_column(name)
        if is_safe or name in PROVENANCE_COLUMNS:
            return name
        return f"{self.layout.find_group(ANNOTATION_GROUPS) or 'annotations'}.{name}"


def _is_equivalent_case(actual: Case, expected: Case, is_append: bool) -> bool:
    if actual == expected:
        return True
    values = {**actual.annotations, **actual.inputs}
    texts = {normalize_column_name(name): to_text(value) for name, value in values.items()}
    # An appended annotation such as `label` may become the expected value. No other edit may label another case.
    return (
        actual.id == expected.id
        and ((is_append and expected.expected is None) or to_text(actual.expected) == to_text(expected.expected))
        and all(texts.get(normalize_column_name(name), "") == to_text(value) for name, value in expected.inputs.items())
    )
