"""Reads case directories: one per case, with its inputs, annotations and companion files."""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlflow_prompteval.config import parse_json, read_text, read_yaml
from mlflow_prompteval.config.eval_config import DatasetConfig
from mlflow_prompteval.core import Attachment, Case, UsageError, normalize_column_name

from .attachments import MEDIA_TYPES, FileResolver
from .layout import is_expected_alias
from .table import CaseErrorHandler, Row, Table

REFERENCE_FILENAME = "reference.md"
PRIVATE_FILENAME_PATTERN = re.compile(r"(annotations|answers)\.(ya?ml|json)|reference([-_.].*)?|\..*", re.IGNORECASE)
_RESERVED_ANNOTATIONS = ("critical", "note", "expected")


class CaseDirectories(FileResolver):
    def __init__(self, path: Path, config: DatasetConfig, on_error: CaseErrorHandler) -> None:
        super().__init__(path)
        self.reference_paths: set[Path] = set()
        self.expected_annotation = config.expected
        """The annotation that holds the expected value, where that is not `expected` or the reference."""
        rows = []
        for entry in sorted(path.iterdir()) if path.is_dir() else ():
            if entry.is_dir() and not entry.name.startswith((".", "__")):
                try:
                    rows.append(self._read_case_row(entry.name))
                except UsageError as error:
                    on_error(entry.name, str(error))
        if config.expected is None:
            properties = isinstance(config.case_schema, dict) and config.case_schema.get("properties")
            self._infer_expected_annotation(rows, properties if isinstance(properties, dict) else ())
        self.table = Table(str(path), rows, [row["id"] for row in rows])
        for name in config.inputs or ():
            if rows and normalize_column_name(f"inputs.{name}") not in map(normalize_column_name, self.table.columns):
                raise UsageError(
                    f"{path}: dataset.inputs names '{name}', which is in no input.yaml. The model under test "
                    "never sees annotations, and a prompt names a companion file itself."
                )

    def get_case_directory(self, case_id: str) -> Path:
        return self.root / case_id

    def load_file(self, name: str, case_id: str) -> Attachment | str:
        path = self.resolve_path(name, case_id)
        relative_parts = path.relative_to(self.root).parts[1:]
        if path in self.reference_paths or any(map(PRIVATE_FILENAME_PATTERN.fullmatch, relative_parts)):
            raise UsageError(
                f"'{name}' is a reference or an annotation, which the model under test never sees. "
                "If it is an input, rename it, and let no annotation name it."
            )
        return super().load_file(name, case_id)

    def add_companion_files(self, case: Case, variables: Collection[str]) -> Case:
        """Add the files that a prompt refers to, as `{{ notes.md }}` or `{{ notes }}`."""
        matches = {name: self._find_companion_file(name, case.id) for name in variables if name not in case.inputs}
        files = {name: self.load_file(filename, case.id) for name, filename in matches.items() if filename}
        return replace(case, inputs={**case.inputs, **files})

    def find_document(self, case_id: str, stem: str) -> Path | None:
        return self.find_file(case_id, stem + ".yaml", stem + ".yml", stem + ".json")

    def find_file(self, case_id: str, *lowercase_names: str) -> Path | None:
        """Return the first of the files that exists in any letter case, as on Windows and macOS."""
        with os.scandir(self.get_case_directory(case_id)) as entries:
            actual_names = {name.lower(): name for name in sorted(entry.name for entry in entries if entry.is_file())}
        name = next(filter(None, map(actual_names.get, lowercase_names)), None)
        return self.resolve_path(name, case_id) if name else None

    def read_mapping(self, case_id: str, stem: str) -> Row:
        value = self._read_document(case_id, stem)
        if not isinstance(value, dict | None):
            raise UsageError(f"{stem}.yaml should be a mapping of names to values, not {value!r:.60}.")
        return value or {}

    def _has_file(self, case_id: str, name: str) -> bool:
        return (self.get_case_directory(case_id) / name).is_file()

    def _read_document(self, case_id: str, stem: str) -> Any:
        if (path := self.find_document(case_id, stem)) is None:
            return None
        return parse_json(read_text(path), str(path)) if path.suffix.lower() == ".json" else read_yaml(path)

    def _find_companion_file(self, name: str, case_id: str) -> str | None:
        paths = sorted(path for path in self.get_case_directory(case_id).iterdir() if path.is_file())
        if any(path.name == name for path in paths):
            return name
        paths = [path for path in paths if normalize_column_name(path.stem) == normalize_column_name(name)]
        matches = [path.name for path in paths if path != self.find_document(case_id, "input")]
        if len(matches) > 1:
            choices = " or ".join(f"{{{{ {filename} }}}}" for filename in matches)
            raise UsageError(f"{{{{ {name} }}}} matches several files. Write {choices}.")
        return matches[0] if matches else None

    def _read_case_row(self, case_id: str) -> Row:
        if self.find_document(case_id, "input") is None:
            raise UsageError("has no input.yaml. Add one, or move the directory out of the dataset.")
        inputs, annotations = self.read_mapping(case_id, "input"), self.read_mapping(case_id, "annotations")
        row: Row = {"id": case_id} | {f"inputs.{name}": value for name, value in inputs.items()}
        for key, value in (annotations | self._read_referenced_files(case_id, annotations)).items():
            name = normalize_column_name(key)
            row[name if name in _RESERVED_ANNOTATIONS else f"annotations.{key}"] = value
        if (answers := self._read_document(case_id, "answers")) is not None:
            row["annotations.answers"] = answers
        if reference_path := self.find_file(case_id, REFERENCE_FILENAME):
            is_expected = self.expected_annotation is None and row.get("expected") is None
            text = read_text(reference_path).removesuffix("\n")
            row["expected" if is_expected else "annotations.reference"] = text
        return row

    def _read_referenced_files(self, case_id: str, annotations: Mapping[str, Any]) -> Row:
        """Read each text file whose name is the value of an annotation."""
        contents = {}
        for key, name in annotations.items():
            if isinstance(name, str) and self._has_file(case_id, name):
                with suppress(UsageError):  # a path outside the dataset, or to a binary file, is an ordinary value
                    self.reference_paths.add(path := self.resolve_path(name, case_id))
                    if path.suffix.lower() not in MEDIA_TYPES:
                        contents[f"annotation_{key}_content"] = read_text(path)
        return contents

    def _infer_expected_annotation(self, rows: list[Row], schema_properties: Collection[str]) -> None:
        """Use the first case that has a candidate, so that appending cases cannot change the choice."""
        for row in rows:
            names = [column.removeprefix("annotations.") for column in row]
            if "expected" in names:
                return
            if candidates := list(filter(is_expected_alias, names)):
                candidates = [name for name in candidates if name in schema_properties] or candidates
                self.expected_annotation = candidates[0] if len(candidates) == 1 else None
                break
        for row in rows if self.expected_annotation else ():
            row.setdefault("expected", row.get(f"annotations.{self.expected_annotation}"))
