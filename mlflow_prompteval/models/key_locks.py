import sqlite3
import time
import uuid
from pathlib import Path

lazy from filelock import FileLock, Timeout

LIVENESS_CHECK_INTERVAL_SECONDS = 0.2
SCHEMA_SQL = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS locks (key TEXT PRIMARY KEY, owner TEXT NOT NULL) WITHOUT ROWID;
"""


class KeyLocks:
    """Inter-process locks on cache keys.

    A lock is a row that names its owner. Each owner holds one file lock, which the operating system releases even
    after SIGKILL, so a row whose owner's file is unlocked is stale. A file per key would exhaust the file descriptors.
    """

    def __init__(self, directory: Path) -> None:
        directory.mkdir(exist_ok=True)
        self._directory, self._owner = directory, uuid.uuid4().hex
        self._owner_lock = self._create_owner_lock(self._owner)
        self._is_closed = False
        # SQLite fails, without waiting, to open a database whose journal mode is changing.
        with FileLock(directory / "keys.lock"):
            path = directory / "keys.db"
            self._connection = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
            self._connection.executescript(SCHEMA_SQL)
            self._remove_dead_owners()
            self._owner_lock.acquire()

    def try_acquire_lock(self, key: str) -> bool:
        if not self._connection.execute("SELECT 1 FROM locks WHERE key = ?", [key]).fetchall():
            return bool(
                self._connection.execute("INSERT OR IGNORE INTO locks VALUES (?, ?)", [key, self._owner]).rowcount
            )
        if time.monotonic() - self._checked_at > LIVENESS_CHECK_INTERVAL_SECONDS:
            with FileLock(self._directory / "keys.lock"):
                self._remove_dead_owners()
        return False

    def release_lock(self, key: str) -> None:
        if not self._is_closed:
            self._connection.execute("DELETE FROM locks WHERE key = ? AND owner = ?", [key, self._owner])

    def close(self) -> None:
        """The next process removes any remaining rows, as it does those of a process that was killed."""
        self._is_closed = True
        self._connection.close()
        self._owner_lock.release()

    def _create_owner_lock(self, owner: str) -> FileLock:
        return FileLock(self._directory / f"{owner}.owner", blocking=False, thread_local=False)

    def _remove_dead_owners(self) -> None:
        self._checked_at = time.monotonic()
        owners = {owner for (owner,) in self._connection.execute("SELECT DISTINCT owner FROM locks")}
        owners.update(path.stem for path in self._directory.glob("*.owner"))
        for owner in owners - {self._owner}:
            owner_lock = self._create_owner_lock(owner)
            try:
                with owner_lock:
                    self._connection.execute("DELETE FROM locks WHERE owner = ?", [owner])
            except Timeout:
                continue
            Path(owner_lock.lock_file).unlink(missing_ok=True)
