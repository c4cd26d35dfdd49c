"""Assigns each column of a table its role: id, expected value, input or annotation."""

import re
from collections.abc import Collection, Iterable

from mlflow_prompteval.config.eval_config import DatasetConfig
from mlflow_prompteval.core import UsageError, format_suggestion, normalize_column_name
from mlflow_prompteval.core.case import PROVENANCE_COLUMNS

from .table import ANNOTATION_GROUPS, COLUMN_GROUPS, INPUT_GROUPS, Table

RESERVED_COLUMNS = ("id", "critical", "note")
EXPECTED_COLUMNS = ("expected", "__expected")
EXPECTED_ALIAS_PATTERN = re.compile(r"expected_.+|target|ideal|label|answer")
_TOP_LEVEL_GROUPS = ("", "item")


def is_expected_alias(name: str) -> bool:
    return bool(EXPECTED_ALIAS_PATTERN.fullmatch(normalize_column_name(name)))


def is_known_column(name: str) -> bool:
    return normalize_column_name(name) in (*RESERVED_COLUMNS, *EXPECTED_COLUMNS) or is_expected_alias(name)


def list_requested_columns(config: DatasetConfig, prompt_variables: Iterable[str]) -> list[str]:
    """List the columns that the prompts and `config` refer to, in their spelling."""
    return [*prompt_variables, *(config.inputs or ()), *filter(None, (config.expected, config.id))]


class ColumnLayout:
    """The role of each column. Attributes hold columns in the table's spelling."""

    def __init__(
        self, table: Table, config: DatasetConfig, prompt_variables: Collection[str], referenced: Collection[str] = ()
    ) -> None:
        self.table = table
        self._variables = set(map(normalize_column_name, prompt_variables))
        self.groups: dict[str, str] = {}
        self.field_names: dict[str, str] = {}  # each column's name in a Case
        self._keys: dict[str, str] = {}  # each column's normalized field name
        self._name_columns([*list_requested_columns(config, prompt_variables), *referenced])
        input_columns = (self._require_column(name, "inputs") for name in config.inputs or ())
        self.configured_inputs = list(filter(None, input_columns))
        self.id_column = self._require_column(config.id, "id") if config.id else self._find_reserved_column("id")
        self.critical_column = self._find_reserved_column("critical")
        promptfoo_note = "description" if self.find_group(["vars"]) else "__description"
        self.note_column = self._find_reserved_column("note") or self._find_reserved_column(promptfoo_note)
        self.expected_column = (
            self._require_column(config.expected, "expected") if config.expected else self._infer_expected_column()
        )
        role_columns = (self.expected_column, self.id_column, self.critical_column, self.note_column)
        unassigned = [column for column in table.columns if column not in role_columns]
        self.input_columns = self.configured_inputs if config.inputs else self._infer_input_columns(unassigned)
        others = [column for column in (*unassigned, self.expected_column) if column not in self.input_columns]
        self.annotation_columns = [column for column in others if column and self._keys[column] not in EXPECTED_COLUMNS]
        for column in filter(None, role_columns):
            self._check_not_an_input(column)

    def find_group(self, groups: Collection[str]) -> str | None:
        """Return the first of the records' nested mappings that is in `groups`."""
        return next((group for group in self.groups.values() if group in groups), None)

    def is_default_input(self, column: str) -> bool:
        """Return whether `column` would be an input if dataset.inputs were not set."""
        is_metadata = self.field_names[column] in PROVENANCE_COLUMNS or column.startswith("__")
        return self.groups[column] in _TOP_LEVEL_GROUPS and not is_metadata and column != self.expected_column

    def find_column(self, name: str, candidates: Iterable[str]) -> str | None:
        """Match `name` with or without a group prefix, preferring a column that is not an annotation."""
        key = normalize_column_name(name)
        matches = [column for column in candidates if key in (self._keys[column], normalize_column_name(column))]
        return min(matches, key=lambda column: self.groups[column] in ANNOTATION_GROUPS, default=None)

    def _name_columns(self, spellings: list[str]) -> None:
        """Split each column into its group and its field name, which takes a matching spelling from `spellings`."""
        columns_by_key: dict[tuple[str, str], str] = {}
        for column in self.table.columns:
            group, name = ("", column) if column in spellings else _split_column_name(column)
            self.groups[column], self._keys[column] = group, (key := normalize_column_name(name))
            matches = [other for other in (*spellings, *PROVENANCE_COLUMNS) if normalize_column_name(other) == key]
            self.field_names[column] = name if name in matches or not matches else matches[0]
            if (duplicate := columns_by_key.setdefault((group, key), column)) != column:
                raise UsageError(
                    f"{self.table.source}: the columns '{duplicate}' and '{column}' differ only in case or "
                    "spacing. Spell them the same, or rename one."
                )

    def _require_column(self, name: str, config_key: str) -> str | None:
        column = self.find_column(name, self.groups)
        if column is None and self.table.rows:
            hint = format_suggestion(name, self.field_names.values())
            raise UsageError(f"{self.table.source}: has no column '{name}', which dataset.{config_key} names. {hint}")
        return column

    def _find_reserved_column(self, name: str) -> str | None:
        top_level = (column for column, group in self.groups.items() if group in _TOP_LEVEL_GROUPS)
        return self.find_column(name, (column for column in top_level if column not in self.configured_inputs))

    def _infer_expected_column(self) -> str | None:
        groups, keys = self.groups, self._keys
        candidates = [column for column in groups if column not in self.configured_inputs]
        candidates = [column for column in candidates if groups[column] not in (*ANNOTATION_GROUPS, "inputs")]
        unused = [column for column in candidates if groups[column] != "vars" and keys[column] not in self._variables]
        matches = (
            [column for column in candidates if keys[column] in EXPECTED_COLUMNS]
            or [column for column in unused if column == "expectations.expected_response"]
            or [column for column in unused if is_expected_alias(keys[column])]
        )
        if len(matches) > 1:
            raise UsageError(
                f"{self.table.source}: the columns {', '.join(matches)} could each hold the expected value. "
                f"Name one in eval.yaml, as dataset: {{path: ..., expected: {self.field_names[matches[0]]}}}."
            )
        matches = matches or [column for column in unused if groups[column] == "expectations"]
        return matches[0] if len(matches) == 1 else None

    def _infer_input_columns(self, columns: list[str]) -> list[str]:
        if self.find_group(INPUT_GROUPS):
            return [column for column in columns if self.groups[column] in INPUT_GROUPS]
        return list(filter(self.is_default_input, columns))

    def _check_not_an_input(self, column: str) -> None:
        name = self.field_names[column]
        is_variable = self._keys[column] in self._variables
        reaches_prompt = is_variable and not self.find_column(name, self.input_columns)
        if column == self.expected_column and (reaches_prompt or column in self.configured_inputs):
            raise UsageError(
                f"{self.table.source}: '{name}' is the expected value, so as an input it would leak the answer. "
                "Remove it from the prompt and dataset.inputs, or set dataset.expected to another column."
            )
        if reaches_prompt:
            raise UsageError(
                f"{self.table.source}: the prompt uses {{{{ {name} }}}}, but that column describes the case and is "
                "not an input. Rename it, or list it in dataset.inputs."
            )


def _split_column_name(column: str) -> tuple[str, str]:
    if column.startswith("__metadata:"):  # promptfoo's CSV syntax
        return "metadata", column.removeprefix("__metadata:")
    group, separator, name = column.partition(".")
    return (group, name.strip()) if separator and group in COLUMN_GROUPS else ("", column.strip())
