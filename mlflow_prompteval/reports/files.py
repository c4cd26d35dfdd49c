"""Writes report files. An existing file is replaced only if it is an earlier report."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from mlflow_prompteval.core import UsageError

from .markdown import FULL_REPORT_HINT
from .terminal import HTML_REPORT_HINT

# What every report of a format matches from its first character. Those that version 0.1.0 wrote match too.
REPORT_PATTERNS_BY_SUFFIX = {
    ".html": r'\s*<!doctype html>.*?</style>\s*(?:</head>\s*<body|<div) class="prompteval[ "]',
    ".md": rf"## .*{re.escape(FULL_REPORT_HINT)}\s*\Z",
    ".xml": r'<\?xml [^>]*>\s*<testsuites name="[^"]*" tests=[^>]*>\s*<testsuite [^>]*>\s*<testcase classname="[^"]*'
    r'(?:" name="gate"|\.cases")',
    ".json": r'\{\s*"name": "[^\n]*\s*"passed": \w+,.*?"runs": \[\s*\{\s*"run_id": ',
    ".txt": rf".*\n{re.escape(HTML_REPORT_HINT)}\n(?:[^\n]*MLflow|[^\n]+\n[^\n]*MLflow|\s*\Z)",
}


def check_report_path(path: str | Path, input_paths: Iterable[Path] = ()) -> None:
    """Validate `path` before any request is sent. It must not overwrite any of `input_paths`, or any other file."""
    path = Path(path)
    if path.suffix.lower() not in REPORT_PATTERNS_BY_SUFFIX:
        raise UsageError(f"{path}: unsupported report suffix. Use one of {', '.join(REPORT_PATTERNS_BY_SUFFIX)}.")
    if any(path.resolve().is_relative_to(input_path.resolve()) for input_path in input_paths):
        raise UsageError(f"{path}: is an input of the eval. Use a different path for the report.")
    if path.is_dir():
        raise UsageError(f"{path}: is a directory. Use a file path for the report.")
    existing_path = next(ancestor for ancestor in (path, *path.parents) if os.access(ancestor, os.F_OK))
    if not os.access(existing_path, os.W_OK) or not (existing_path == path or existing_path.is_dir()):
        raise UsageError(f"{path}: cannot be written, because {existing_path} is read-only or is not a directory.")
    if path.is_file() and not _is_report_or_empty(path):
        raise UsageError(f"{path}: exists and is not an earlier report. Use a different path, or delete the file.")


def write_report_file(path: Path, text: str) -> None:
    check_report_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"{path}: cannot be written: {error.strerror}.") from None


def _is_report_or_empty(path: Path) -> bool:
    text = path.read_text(encoding="utf-8", errors="replace")
    return not text.strip() or bool(re.match(REPORT_PATTERNS_BY_SUFFIX[path.suffix.lower()], text, re.DOTALL))
