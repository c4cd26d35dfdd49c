"""Locked, atomic writes: a crash leaves the old content or the new, and concurrent writers lose nothing."""

import errno
import os
import shutil
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

lazy from filelock import AsyncFileLock, FileLock, Timeout

from mlflow_prompteval.core import ServiceError, UsageError

BUILD_LOCK_TIMEOUT_SECONDS = 30
_TEMPORARY_SUFFIX = "prompteval.tmp"


@contextmanager
def lock_dataset(path: Path) -> Iterator[None]:
    """Hold the dataset's write lock, and delete the temporary files that a killed writer left."""
    resolved_path = path.resolve()
    with _convert_os_errors(path):
        if resolved_path.exists() and not os.access(resolved_path, os.W_OK):
            raise UsageError(f"{path}: is read-only. Make it writable.")
        lock_path = _get_hidden_sibling(resolved_path, "lock")
        with FileLock(lock_path, poll_interval=0.02):
            try:
                _delete_path(_get_hidden_sibling(resolved_path, _TEMPORARY_SUFFIX))
                for temporary_path in resolved_path.glob(f"*/.*.{_TEMPORARY_SUFFIX}"):
                    _delete_path(temporary_path)
                yield
            finally:
                _delete_lock_file(lock_path)


@asynccontextmanager
async def lock_build(path: Path, on_wait: Callable[[str], None]) -> AsyncIterator[None]:
    """Exclude other builds of the dataset, which would allocate the same case ids. Other writers are not blocked."""
    lock_path = _get_hidden_sibling(path.resolve(), "build.lock")
    lock = AsyncFileLock(lock_path, timeout=BUILD_LOCK_TIMEOUT_SECONDS)
    with _convert_os_errors(path):
        if lock_path.exists():
            on_wait(f"Waiting for any other build of {path}")
        try:
            await lock.acquire()
        except Timeout:
            raise ServiceError(f"Another build is writing {path}. Wait for it to finish.") from None
    try:
        yield
    finally:
        _delete_lock_file(lock_path)
        await lock.release()


def replace_file(path: Path, data: bytes) -> None:
    """The caller holds the dataset's lock."""
    path = path.resolve()
    temporary_path = _get_hidden_sibling(path, _TEMPORARY_SUFFIX)
    try:
        _delete_path(temporary_path)
        _write_and_sync(temporary_path, data, mode_source=path if path.exists() else None)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def create_directory(path: Path, files: Mapping[str, bytes]) -> None:
    if path.exists():
        raise FileExistsError(errno.EEXIST, f"{path.name} exists")
    # Next to the dataset, because other tools read hidden directories inside it.
    temporary_path = _get_hidden_sibling(path.parent.resolve(), _TEMPORARY_SUFFIX)
    try:
        for name, data in files.items():
            _write_and_sync(temporary_path / name, data)
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(temporary_path, path)
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)


@contextmanager
def _convert_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise UsageError(f"{path}: cannot be written: {error.strerror}. Check the path.") from None
    except OSError as error:
        raise ServiceError(f"{path}: cannot be written: {error.strerror}.") from None


def _get_hidden_sibling(path: Path, suffix: str) -> Path:
    """The path is hidden, so that a file left by a crash is not read as a case."""
    return path.with_name(f".{path.name}.{suffix}")


def _delete_lock_file(path: Path) -> None:
    """Call this while the lock is held, so that a waiting process detects the deletion and creates a new file."""
    with suppress(PermissionError):  # Windows cannot delete an open file
        path.unlink(missing_ok=True)


def _delete_path(path: Path) -> None:
    if path.is_dir(follow_symlinks=False):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _write_and_sync(path: Path, data: bytes, mode_source: Path | None = None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        if mode_source:
            shutil.copymode(mode_source, path)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
