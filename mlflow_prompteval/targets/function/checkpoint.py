"""The outputs of a function in an unfinished run, from which the same command resumes."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path

lazy from filelock import FileLock, Timeout

from mlflow_prompteval.core import ServiceError

from .invocation import FunctionOutput
from .worker.code_digest import compute_file_digest

MAX_AGE_SECONDS = 7 * 24 * 3600


class Checkpoint:
    """A JSON Lines file that one job holds at a time. A concurrent job neither reads nor writes it."""

    def __init__(self, path: Path, fresh: bool) -> None:
        self._path, self._fresh = path, fresh
        self._lock = FileLock(path.with_suffix(".lock"), blocking=False, thread_local=False)
        self._is_open = False

    def get_output(self, key: str) -> FunctionOutput | None:
        """Return an earlier run's output. This method writes nothing, so a dry run can call it."""
        return self._saved_outputs.get(key)

    def open_file(self) -> None:
        if self._is_open:
            return
        self._is_open = True
        with self._translate_errors():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.with_name(".gitignore").write_text("*\n")
            for path in self._path.parent.glob("*.jsonl"):
                with suppress(FileNotFoundError):
                    if time.time() - path.stat().st_mtime > MAX_AGE_SECONDS:
                        path.unlink()
            try:
                self._lock.acquire()
            except Timeout:
                self._saved_outputs = {}
                return
            if self._fresh:
                self._path.unlink(missing_ok=True)
            _ = self._saved_outputs  # loads the file before this run appends to it

    def put_output(self, key: str, output: FunctionOutput) -> None:
        if self._lock.is_locked:
            fields = {name: getattr(output, name) for name in FunctionOutput.__match_args__}
            with self._translate_errors(), self._path.open("a", encoding="utf-8") as file:
                file.write("\n" + json.dumps([key, fields]))  # a killed run may have left an incomplete line

    def delete_file(self) -> None:
        if self._is_open:
            with self._translate_errors(), suppress(Timeout), self._lock:
                self._path.unlink(missing_ok=True)

    def release_lock(self) -> None:
        self._lock.release()

    @cached_property
    def _saved_outputs(self) -> dict[str, FunctionOutput]:
        outputs = {}
        if not self._fresh and self._path.is_file():
            with self._translate_errors(), self._path.open("rb") as file:
                for line in file:
                    with suppress(ValueError, TypeError):
                        key, fields = json.loads(line)
                        outputs[key] = FunctionOutput(**fields)
        get_file_digest = cache(compute_file_digest)
        return {
            key: output
            for key, output in outputs.items()
            if all(get_file_digest(path) == digest for path, digest in output.file_digests.items())
        }

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ServiceError(
                f"Cannot use {self._path}: {error.strerror}. Free some disk space, or set PROMPTEVAL_CACHE_DIR to a "
                "writable directory, then run the same command again."
            ) from error
