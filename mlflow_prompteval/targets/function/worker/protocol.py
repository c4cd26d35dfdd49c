"""The pickled messages between a worker process and its parent.

The parent sends a `WorkerSpec`, and the worker responds with a `LoadedFunction` or a `TargetLoadError`. After that the
parent sends `(call id, pickled FunctionInput)`, or None to stop, and the worker sends `(call id, FunctionOutput)` or
`HEARTBEAT`.
"""

import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from mlflow_prompteval.core import UsageError

from ..tool_dispatch import ToolSignature

HEARTBEAT = None


class TargetLoadError(UsageError):
    """The code of a `python:` target cannot be loaded."""


@dataclass(frozen=True)
class Checkout:
    """A copy of `repository` at `revision`, in `directory`. Both paths are top-level directories."""

    repository: Path
    directory: Path
    revision: str


@dataclass(frozen=True)
class WorkerSpec:
    location: str  # `app.py:name` or `package.module:name`; without the name for a module of tools
    root: Path
    timeout_seconds: float
    checkout: Checkout | None = None
    is_tool_module: bool = False
    # Recorded once, so that a restarted worker imports the same code.
    working_directory: Path = field(default_factory=Path.cwd)
    import_paths: list[Path] = field(default_factory=lambda: [Path(path).absolute() for path in sys.path])

    @property
    def name(self) -> str:
        return f"python:{self.location}".removesuffix(":")

    @property
    def heartbeat_interval_seconds(self) -> float:
        return min(self.timeout_seconds / 20, 1.0)


@dataclass(frozen=True)
class LoadedFunction:
    parameter_names: list[str]
    code_digest: str
    tool_signatures: dict[str, ToolSignature] = field(default_factory=dict)


def write_message(stream: IO[bytes], message: bytes) -> None:
    with suppress(OSError, ValueError):  # the other process has exited, which the reading side detects
        stream.write(message)
        stream.flush()


def read_messages(stream: IO[bytes]) -> Iterator[Any]:
    with suppress(EOFError, pickle.UnpicklingError):  # a process can exit in the middle of a message
        while True:
            yield pickle.load(stream)
