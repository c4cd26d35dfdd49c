"""Files that cases refer to: images, PDFs and text files in the dataset's directory."""

import hashlib
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from mlflow_prompteval.config import read_bytes, read_text
from mlflow_prompteval.core import Attachment, Case, UsageError, is_blank, normalize_column_name

from .cases import list_input_names
from .table import CaseErrorHandler

FILE_SCHEME = "file://"
MEDIA_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".pdf": "application/pdf",
}
# No other file type is read, so that a case cannot include a config or a key file.
TEXT_SUFFIXES = (".txt", ".md")
_MEDIA_SUFFIX_PATTERN = "|".join(map(re.escape, MEDIA_TYPES))
_TEXT_SUFFIX_PATTERN = "|".join(map(re.escape, TEXT_SUFFIXES))
_FILE_URI_PATTERN = re.compile(rf"{FILE_SCHEME}[^\n\0]{{1,250}}(?i:{_MEDIA_SUFFIX_PATTERN}|{_TEXT_SUFFIX_PATTERN})\s*")
_MEDIA_NAME_PATTERN = re.compile(rf"(?!.*://)[^\n\0]{{1,250}}(?i:{_MEDIA_SUFFIX_PATTERN})\s*")


class FileResolver:
    """Loads the files under one directory, reading each once."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self._read_cached = cache(read_input_file)

    def get_case_directory(self, case_id: str) -> Path:
        return self.root

    def resolve_path(self, name: str, case_id: str) -> Path:
        """Return the path of a case's file, with symlinks resolved."""
        path = Path(os.path.realpath(self.get_case_directory(case_id) / name.replace("\\", "/")))
        if not path.is_relative_to(self.root):
            raise UsageError(f"'{name}' is outside the dataset's directory, {self.root}. Copy the file into it.")
        if not path.is_file():
            raise UsageError(
                f"'{name}' is not a file in {self.get_case_directory(case_id)}. Add it, or correct the name. "
                "If it is only text, write `files: []` under dataset in eval.yaml."
            )
        return path

    def load_file(self, name: str, case_id: str) -> Attachment | str:
        return self._read_cached(name, self.resolve_path(name, case_id))


def read_input_file(name: str, path: Path) -> Attachment | str:
    if media_type := MEDIA_TYPES.get(Path(name).suffix.lower()):
        return Attachment(name, media_type, hashlib.sha256(read_bytes(path)).hexdigest(), path)
    return read_text(path)


def resolve_attachments(
    cases: Sequence[Case],
    resolver: FileResolver,
    prompt_variables: Collection[str],
    on_error: CaseErrorHandler,
    file_columns: Collection[str] | None = None,
) -> list[Case]:
    """Replace file names in inputs with the files. An unresolvable name that no prompt uses stays text.

    `file_columns` lists the only columns that hold file names. By default they are detected.
    """
    cases_by_index = dict(enumerate(cases))
    columns = list_input_names(cases)
    is_configured = file_columns is not None
    for column in columns:
        if is_configured and normalize_column_name(column) not in map(normalize_column_name, file_columns or ()):
            continue
        holds_filenames = is_configured or _is_filename_column(column, cases, resolver)
        is_required = is_configured or column in prompt_variables or len(columns) == 1
        for index, case in list(cases_by_index.items()):
            value = case.inputs.get(column)
            if type(value) is not str or not (value.strip() if holds_filenames else _FILE_URI_PATTERN.fullmatch(value)):
                continue
            try:
                content = resolver.load_file(_parse_filename(value), case.id)
                cases_by_index[index] = replace(case, inputs={**case.inputs, column: content})
            except UsageError as error:
                if is_required or value.startswith(FILE_SCHEME):
                    on_error(case.id, str(error))
                    del cases_by_index[index]
    return list(cases_by_index.values())


def _parse_filename(cell: str) -> str:
    name, suffixes = cell.strip().removeprefix(FILE_SCHEME), (*MEDIA_TYPES, *TEXT_SUFFIXES)
    if not _FILE_URI_PATTERN.fullmatch(FILE_SCHEME + name):
        raise UsageError(f"{name!r:.80} is not the name of a file that can be sent: {', '.join(suffixes)}.")
    return name


def extract_attachments(case: Case, directory: Path, contents: dict[str, bytes]) -> Case:
    """Replace the attachments of `case` with file URIs, adding to `contents` the files that `directory` lacks."""
    names = {}
    for column, value in case.inputs.items():
        if isinstance(value, Attachment):
            name, data = value.name, read_bytes(value.path)
            existing_data = read_bytes(directory / name) if (directory / name).is_file() else None
            is_inside = (directory / name).resolve().is_relative_to(directory.resolve()) and not Path(name).anchor
            if not is_inside or contents.get(name, existing_data) not in (None, data):
                name, existing_data = f"files/{value.sha256[:12]}{Path(name).suffix}", None
            if existing_data is None:
                contents[name] = data
            names[column] = FILE_SCHEME + name
    return replace(case, inputs={**case.inputs, **names}) if names else case


def _is_filename_column(column: str, cases: Sequence[Case], resolver: FileResolver) -> bool:
    """Return whether every cell is a media file name. "Summarise a.pdf" counts only if such a file exists."""
    names = []
    for case in cases:
        if is_blank(value := case.inputs.get(column)):
            continue
        if type(value) is not str or not _MEDIA_NAME_PATTERN.fullmatch(name := value.strip().removeprefix(FILE_SCHEME)):
            return False
        names.append((name, case.id))
    has_spaces = any(" " in name for name, _ in names)
    return not has_spaces or any((resolver.get_case_directory(case_id) / name).is_file() for name, case_id in names)
