"""The output functions that commands share."""

import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from typer import Exit
lazy from rich.console import Console

lazy from mlflow_prompteval.reports.report import Report
lazy from mlflow_prompteval.reports.terminal import print_report
lazy from mlflow_prompteval.reports.text import escape_control_characters


def create_console(stderr: bool = False) -> Console:
    """Results go to stdout, and progress and messages to stderr."""
    return Console(file=sys.stderr if stderr else sys.stdout, markup=False, highlight=False, emoji=False)


def redirect_stdout_to_stderr() -> redirect_stdout[Any]:
    """Keep the output of user functions and libraries out of stdout."""
    return redirect_stdout(sys.stderr)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, default=str))


def print_output(as_json: bool, document: object, lines: Iterable[str]) -> None:
    """Print `document` as JSON, or else `lines`."""
    if as_json:
        print_json(document)
    else:
        print("\n".join(map(escape_control_characters, lines)))


def output_report_and_exit(report: Report, document: object | None, report_paths: Sequence[Path]) -> None:
    """Save the report to `report_paths`, print it (or `document` as JSON, if given), and exit with its exit code."""
    for path in report_paths:
        report.save(path)
    if document is None:
        print_report(report.document, create_console())
    else:
        print_json(document)
    raise Exit(report.exit_code)
