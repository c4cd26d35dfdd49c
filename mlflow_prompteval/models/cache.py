"""The response cache, which is also how a job resumes. It stores hashes of requests, never the requests."""

import asyncio
import json
import os
import shutil
import sqlite3
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any

lazy from filelock import FileLock

from mlflow_prompteval.core import ModelResponse, ServiceError, ToolCall, Usage, UsageError

from .key_locks import KeyLocks

LOCK_TIMEOUT_SECONDS, LOCK_POLL_INTERVAL_SECONDS = 60.0, 0.2
MIN_FREE_BYTES = 2**20
FORMAT_VERSION = 2  # adds tool call ids and reasoning to an entry; every format 1 entry is also valid in format 2
SCHEMA_SQL = f"""
    PRAGMA journal_mode = WAL;
    BEGIN;
    CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS batches (submitted REAL PRIMARY KEY, id TEXT, keys TEXT NOT NULL);
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""


def get_cache_directory(root: Path) -> Path:
    return Path(os.environ.get("PROMPTEVAL_CACHE_DIR") or root / ".prompteval").expanduser()


@dataclass
class Batch:
    """An uncollected batch. It is recorded before it is submitted, so `id` is None at first."""

    submitted_at: float
    id: str | None
    keys: list[str] = field(repr=False)


class ResponseCache:
    """Reads neither create nor migrate the database. With `fresh`, only this instance's own entries are hits."""

    _is_shared = True

    def __init__(self, directory: Path, fresh: bool = False) -> None:
        self.path, self.fresh = directory / "replies.db", fresh
        self._format_version = FORMAT_VERSION
        self._written_keys: set[str] = set()
        self._connection: sqlite3.Connection | None = None
        self._key_locks: KeyLocks | None = None

    def get_response(self, key: str) -> ModelResponse | None:
        if self.fresh and key not in self._written_keys:
            return None
        rows = self._fetch_rows("SELECT reply FROM replies WHERE key = ?", key)
        return _deserialize_response(rows[0][0]) if rows else None

    def put_response(self, key: str, response: ModelResponse) -> None:
        self.open_connection()
        if self._format_version < FORMAT_VERSION:  # first, so that older releases reject the file and not an entry
            self._execute_sql(f"PRAGMA user_version = {FORMAT_VERSION}")
            self._format_version = FORMAT_VERSION
        self._execute_sql("INSERT OR REPLACE INTO replies VALUES (?, ?)", key, _serialize_response(response))
        if self.fresh:
            self._written_keys.add(key)

    @asynccontextmanager
    async def lock_key(self, key: str) -> AsyncIterator[ModelResponse | None]:
        """Lock `key` across processes, and yield the response if another process has cached it meanwhile."""
        self.open_connection()  # an unusable cache must fail before the request is paid for
        if self.fresh or not self._is_shared:
            yield None
            return
        key_locks = self._key_locks = self._key_locks or self._open_key_locks()
        with self._translate_errors():
            await self._wait_for_lock(key_locks, key)
        try:
            yield self.get_response(key)
        finally:
            with self._translate_errors():
                key_locks.release_lock(key)

    def list_batches(self) -> list[Batch]:
        rows = self._fetch_rows("SELECT submitted, id, keys FROM batches")
        return [Batch(submitted_at, batch_id, keys.split()) for submitted_at, batch_id, keys in rows]

    def put_batch(self, batch: Batch) -> None:
        keys = " ".join(batch.keys)
        self._execute_sql("INSERT OR REPLACE INTO batches VALUES (?, ?, ?)", batch.submitted_at, batch.id, keys)

    def delete_batch(self, batch: Batch) -> None:
        self._execute_sql("DELETE FROM batches WHERE submitted = ?", batch.submitted_at)

    def open_connection(self) -> sqlite3.Connection:
        if not self._connection:
            with self._translate_errors():
                self._connection = self._connect_database()
        return self._connection

    def close(self) -> None:
        for resource in filter(None, [self._connection, self._key_locks]):
            resource.close()
        self._connection = self._key_locks = None

    async def _wait_for_lock(self, key_locks: KeyLocks, key: str) -> None:
        last_data_version, changed_at = None, 0.0
        while not key_locks.try_acquire_lock(key):
            if (data_version := self._fetch_rows("PRAGMA data_version")) != last_data_version:
                last_data_version, changed_at = data_version, time.monotonic()
            elif time.monotonic() - changed_at > LOCK_TIMEOUT_SECONDS:
                return  # the lock's owner has stopped writing, so it may be suspended
            await asyncio.sleep(LOCK_POLL_INTERVAL_SECONDS)

    def _open_key_locks(self) -> KeyLocks:
        with self._translate_errors():
            disk = shutil.disk_usage(self.path.parent)
            if disk.total and disk.free < MIN_FREE_BYTES:  # some network mounts report no size
                raise OSError("the disk is full")
            return KeyLocks(self.path.with_suffix(".locks"))

    def _connect_database(self) -> sqlite3.Connection:
        if not self.path.exists():
            self._create_database()
        connection = sqlite3.connect(self.path, timeout=30, isolation_level=None, check_same_thread=False)
        (self._format_version,) = connection.execute("PRAGMA user_version").fetchone()
        if self._format_version > FORMAT_VERSION:
            connection.close()
            raise UsageError(
                f"{self.path} has format {self._format_version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade mlflow-prompteval, or set PROMPTEVAL_CACHE_DIR to another directory."
            )
        connection.execute("PRAGMA synchronous = NORMAL")  # commits survive SIGKILL without waiting for fsync
        return connection

    def _create_database(self) -> None:
        """Uses a temporary file, since SQLite fails, without waiting, to open one whose journal mode is changing."""
        directory, temporary_path = self.path.parent, self.path.with_suffix(".new")
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_suffix(".lock")):
            if not (gitignore := directory / ".gitignore").exists():  # a custom directory may contain other files
                gitignore.write_text("*\n" if directory.name == ".prompteval" else "/.gitignore\n/replies.*\n")
            if not self.path.exists():
                with closing(sqlite3.connect(temporary_path)) as connection:
                    connection.executescript(SCHEMA_SQL)
                temporary_path.rename(self.path)

    def _fetch_rows(self, query: str, *parameters: object) -> list[Any]:
        return self._execute_sql(query, *parameters) if self._connection or self.path.exists() else []

    def _execute_sql(self, statement: str, *parameters: object) -> list[Any]:
        with self._translate_errors():
            return self.open_connection().execute(statement, parameters).fetchall()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            raise ServiceError(
                f"Cannot use the response cache {self.path}: {error}. Free some disk space, or set "
                "PROMPTEVAL_CACHE_DIR to a writable directory, then run the same command again."
            ) from error
        except sqlite3.DatabaseError as error:
            raise UsageError(f"{self.path} is corrupt ({error}). Delete it to start a new response cache.") from error


class InMemoryResponseCache(ResponseCache):
    """For responses that must not be written to disk."""

    _is_shared = False

    def _connect_database(self) -> sqlite3.Connection:
        connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        connection.executescript(SCHEMA_SQL)
        return connection


def _serialize_response(response: ModelResponse) -> str:
    names = ("text", "tool_calls", "stop", "usage", "cost_usd", "latency_s", "reasoning", "reasoning_blocks")
    return json.dumps({name: getattr(response, name) for name in names}, default=astuple)


def _deserialize_response(entry: str) -> ModelResponse:
    fields = json.loads(entry)
    fields["tool_calls"] = tuple(ToolCall(*call) for call in fields["tool_calls"])
    fields["reasoning_blocks"] = tuple(fields.get("reasoning_blocks", ()))
    return ModelResponse(usage=Usage(*fields.pop("usage")), cached=True, **fields)
