"""Writes case directories, each atomically."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlflow_prompteval.config import dump_yaml, parse_yaml, read_text
from mlflow_prompteval.config.eval_config import DatasetConfig
from mlflow_prompteval.core import Case, UsageError
from mlflow_prompteval.core.case import LABELLED_BY

from .atomic import create_directory, replace_file
from .attachments import extract_attachments
from .cases import read_cases
from .directories import PRIVATE_FILENAME_PATTERN, REFERENCE_FILENAME, CaseDirectories
from .formats.text import apply_replacements
from .formats.yaml_editing import compose_source_tree, iter_replacements
from .layout import ColumnLayout
from .table import Row, make_raising_handler

_PORTABLE_FILENAME_PATTERN = re.compile(r'(?!\.|__)[^<>:"/\\|?*\x00-\x1f]{1,120}(?<![. ])')


class DirectoryWriter:
    def __init__(self, path: Path, config: DatasetConfig, prompt_variables: Collection[str]) -> None:
        self.path = path
        self.directories = CaseDirectories(path, config, make_raising_handler(str(path)))
        self.cases = read_cases(ColumnLayout(self.directories.table, config, prompt_variables))
        self.expected_name = self.directories.expected_annotation or "expected"

    def append_cases(self, cases: Sequence[Case], files: Mapping[str, Mapping[str, str]]) -> None:
        contents = {case.id: self._build_case_files(case, files.get(case.id, {})) for case in cases}
        for case_id, content in contents.items():
            create_directory(self.path / case_id, content)

    def fill_expected(self, values: Mapping[int, Any]) -> None:
        for index, value in values.items():
            case_id = self.cases[index].id
            if isinstance(value, str) and self.directories.expected_annotation is None:
                # The annotation is written first, so that a crash cannot leave a reference that looks human-labelled.
                self._update_annotations(case_id, {LABELLED_BY: "model"})
                path = self.directories.find_file(case_id, REFERENCE_FILENAME)
                replace_file(path or self.path / case_id / REFERENCE_FILENAME, f"{value}\n".encode())
            else:
                self._update_annotations(case_id, {self.expected_name: value, LABELLED_BY: "model"})

    def amend_case(self, index: int, case: Case) -> None:
        """Write the expected value, critical flag and note in which `case` differs from the stored case."""
        keys = {"expected": self.expected_name, "critical": "critical", "note": "note"}
        changed_fields = [field for field in keys if getattr(case, field) != getattr(self.cases[index], field)]
        self._update_annotations(case.id, {keys[field]: getattr(case, field) for field in changed_fields})

    def _build_case_files(self, case: Case, companions: Mapping[str, str]) -> dict[str, bytes]:
        if not _PORTABLE_FILENAME_PATTERN.fullmatch(case.id):
            raise UsageError(f"{self.path}: the id {case.id!r:.60} cannot name a directory. Choose a valid file name.")
        for name in companions:
            is_reserved = name.lower() == "input.yaml" or (
                PRIVATE_FILENAME_PATTERN.fullmatch(name) and name != "answers.yaml"
            )
            if is_reserved or not all(map(_PORTABLE_FILENAME_PATTERN.fullmatch, name.split("/"))):
                raise UsageError(f"{self.path}: case {case.id}: {name!r:.60} cannot name a companion file.")
        files = {name: text.encode() for name, text in companions.items()}
        inputs = dict(extract_attachments(case, self.path / case.id, files).inputs)
        files["input.yaml"] = dump_yaml(inputs).encode()
        if annotations := self._build_annotations(case):
            files["annotations.yaml"] = dump_yaml(annotations).encode()
        return files

    def _build_annotations(self, case: Case) -> Row:
        key = self.expected_name
        if case.annotations.get(key, case.expected) != case.expected:
            key = "expected"
        reserved_values = {key: case.expected, "critical": case.critical or None, "note": case.note or None}
        return {**case.annotations, **{name: value for name, value in reserved_values.items() if value is not None}}

    def _update_annotations(self, case_id: str, values: Row) -> None:
        path = self.directories.find_document(case_id, "annotations") or self.path / case_id / "annotations.yaml"
        old = self.directories.read_mapping(case_id, "annotations")
        new, is_json = old | values, path.suffix.lower() == ".json"
        text = json.dumps(new, ensure_ascii=False, indent=2) + "\n" if is_json else dump_yaml(new)
        if old and not is_json:
            source = read_text(path).removesuffix("\n") + "\n"
            edited = apply_replacements(source, iter_replacements(source, compose_source_tree(source), old, new))
            with suppress(UsageError):  # the edit keeps comments, but can break an alias
                text = edited if parse_yaml(edited, str(path)) == new else text
        replace_file(path, text.encode())
