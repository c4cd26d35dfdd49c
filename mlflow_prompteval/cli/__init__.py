"""The `prompteval` command: a thin adapter over `workflows`. Imports are lazy, so that `--help` is fast."""

import atexit
import gc
import signal
import sys
from collections.abc import Sequence
from typing import Annotated
lazy from importlib.metadata import version
lazy from traceback import format_exception

import typer

from mlflow_prompteval.tracking.mlflow_defaults import set_mlflow_defaults
lazy from mlflow_prompteval.core import PromptEvalError, ServiceError, mask_credentials
lazy from mlflow_prompteval.reports.text import escape_control_characters

from . import build, calibrate, dataset, init, optimize, run, stored_runs
from .output import create_console
from .streams import wrap_output_stream

app = typer.Typer(
    name="prompteval",
    help="Did this prompt change make things better, and which cases did it break?",
    epilog="Exit status: 0 passed, 1 the gate failed, 2 bad usage, config or data, 3 incomplete.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("init")(init.init_eval)
app.command("run")(run.run_eval)
app.command("compare")(stored_runs.compare_runs)
app.command("history")(stored_runs.show_history)
app.command("promote")(stored_runs.promote_run)
app.command("optimize")(optimize.optimize_prompt)
app.command("calibrate")(calibrate.calibrate_judge)
dataset_app = typer.Typer(help="Build, check and convert the cases.", no_args_is_help=True)
dataset_app.command("build")(build.build_cases)
dataset_app.command("add")(dataset.add_dataset_case)
dataset_app.command("gold")(build.fill_references)
dataset_app.command("validate")(build.validate_cases)
dataset_app.command("export")(dataset.export_cases)
dataset_app.command("prompts")(build.list_builtin_prompts)
app.add_typer(dataset_app, name="dataset")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"prompteval {version('mlflow-prompteval')}")
        raise typer.Exit


VersionOption = Annotated[
    bool, typer.Option("--version", "-V", callback=_print_version, is_eager=True, help="Print the version and exit.")
]


@app.callback()
def _accept_global_options(_version: VersionOption = False) -> None:
    pass


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    # Imports create about a million long-lived objects, so frequent collections, and one at exit, only cost time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    set_mlflow_defaults()
    sys.stdout, sys.stderr = wrap_output_stream(sys.stdout), wrap_output_stream(sys.stderr)
    run_cli(sys.argv[1:])


def run_cli(arguments: Sequence[str]) -> None:
    try:
        app(arguments, prog_name="prompteval")
    except Exception as error:
        sys.exit(_report_error(error))


def _report_error(error: Exception) -> int:
    if not isinstance(error, PromptEvalError | OSError):
        sys.stderr.write(mask_credentials("".join(format_exception(error))))
        return ServiceError.exit_code  # Python's default exit code, 1, means that the gate failed.
    message = "\n".join(map(escape_control_characters, mask_credentials(str(error)).splitlines()))
    create_console(stderr=True).print(f"Error: {message}", soft_wrap=True)
    return getattr(error, "exit_code", ServiceError.exit_code)
