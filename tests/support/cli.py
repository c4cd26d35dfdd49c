import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from sys import executable

import mlflow  # noqa: F401 - with MLflow loaded, `run` records in this process, which is faster

from mlflow_prompteval import cli

CLI_EXECUTABLE = str(Path(executable).with_name("prompteval"))


@dataclass
class CliResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout)


def run_cli(*arguments):
    """Run the command line in this process."""
    stdout, stderr = io.StringIO(), io.StringIO()
    try:
        with redirect_stdout(stdout), redirect_stderr(stderr):
            cli.run_cli([str(argument) for argument in arguments])
    except SystemExit as system_exit:
        return CliResult(system_exit.code, stdout.getvalue(), stderr.getvalue())
    raise AssertionError("run_cli returned without raising SystemExit")
