"""Detects whether the process that started a run is still alive."""

import socket
import uuid
from pathlib import Path

from filelock import FileLock, Timeout

from mlflow_prompteval.core import compute_digest


class OwnerLock:
    """A file lock held by the process that writes a run. The OS releases it on any exit, including SIGKILL."""

    def __init__(self, lock_directory: Path) -> None:
        self._lock_directory = lock_directory
        self.location_digest = compute_digest([socket.gethostname(), str(lock_directory.resolve())], 8)
        self.owner_id = f"{self.location_digest}-{uuid.uuid4().hex[:12]}"
        self._lock = self._create_lock(self.owner_id)

    def acquire_lock(self) -> None:
        self._lock.acquire()

    def has_owner_exited(self, owner_id: str) -> bool:
        """Return whether the process `owner_id` has exited. It must have the same `location_digest`."""
        lock = self._create_lock(owner_id)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            return False
        _remove_lock(lock)
        return True

    def release_lock(self) -> None:
        _remove_lock(self._lock)

    def _create_lock(self, owner_id: str) -> FileLock:
        return FileLock(self._lock_directory / f"owner-{compute_digest(owner_id)}.lock", thread_local=False)


def _remove_lock(lock: FileLock) -> None:
    lock.release()
    Path(lock.lock_file).unlink(missing_ok=True)
