"""Temporary copies of a commit's files, outside the work tree and without any write to .git."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from itertools import islice
from pathlib import Path

from filelock import FileLock

from mlflow_prompteval.core import UsageError
from mlflow_prompteval.workflows.git import GitRepository

DIRECTORY_PREFIX = "prompteval-checkout-"
# The directory belongs to a second process, which deletes it when its stdin closes, even after a SIGKILL here.
CLEANUP_SCRIPT = """
import sys, tempfile
with tempfile.TemporaryDirectory(prefix=sys.argv[1], dir=sys.argv[2], ignore_cleanup_errors=True) as directory:
    print(directory, flush=True)
    sys.stdin.buffer.read()
"""
# With these settings, git writes only the index file that it is given, and runs no hook.
GIT_SETTINGS = ("core.splitIndex=false", "core.sparseCheckout=false", "core.fsmonitor=", f"core.hooksPath={os.devnull}")
EXCLUDED_NAMES = ("__pycache__", "*.pyc", ".prompteval", "mlflow.db*", "mlruns", "mlartifacts")
MAX_COPIED_FILE_COUNT, MAX_COPIED_BYTES = 1000, 50_000_000


class TemporaryCheckout:
    """A directory that receives the files of one commit on demand. `close` deletes it."""

    def __init__(self, repository_root: Path, commit: str) -> None:
        self._repository_root, self._commit = repository_root, commit
        self._exported_paths: set[Path] = set()
        _remove_orphaned_checkouts()
        command = [sys.executable, "-I", "-S", "-Xutf8", "-c", CLEANUP_SCRIPT, DIRECTORY_PREFIX, tempfile.gettempdir()]
        self._owner = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        assert self._owner.stdout
        if not (directory := self._owner.stdout.readline().decode().strip()):
            raise UsageError(f"No directory for the baseline's files can be created in {tempfile.gettempdir()}.")
        self._directory = Path(directory).resolve()
        self._lock = FileLock(self._directory / "lock", thread_local=False)
        self._lock.acquire()
        self.root = self._directory / "tree" / repository_root.name
        self.root.mkdir(parents=True)

    def map_path(self, path: Path) -> Path:
        """Return the counterpart of a path in the work tree. A path outside the work tree is its own counterpart."""
        is_inside = path.is_relative_to(self._repository_root)
        return self.root / path.relative_to(self._repository_root) if is_inside else path

    def export_directory(self, directory: Path) -> None:
        """Write the commit's files under `directory` of the work tree, and add the ignored files that are there."""
        if any(directory.is_relative_to(path) for path in self._exported_paths):
            return
        self._exported_paths.add(directory)
        self._export_repository(self._repository_root, self._commit, directory)
        # Ignored files, such as .env or a built index, are the environment that the code of every commit runs in.
        for path in GitRepository(self._repository_root).list_ignored_paths():
            if path.is_relative_to(directory) and not any(map(path.match, EXCLUDED_NAMES)):
                with suppress(OSError):  # The baseline's own error names a file that it needs.
                    self._add_ignored_path(path)

    def close(self) -> None:
        self._lock.release()
        self._owner.communicate()

    def _export_repository(self, root: Path, commit: str, directory: Path) -> None:
        repository = GitRepository(root)
        paths = [path.relative_to(root) for path in repository.list_paths_at(commit) if path.is_relative_to(directory)]
        prefix = f"--prefix={self.map_path(root).as_posix()}/"
        names = b"".join(os.fsencode(path.as_posix()) + b"\0" for path in paths)
        self._run_git(root, "read-tree", commit)
        self._run_git(root, "checkout-index", "--force", "-z", "--stdin", prefix, stdin=names)
        for path, submodule_commit in repository.list_submodules_at(commit).items():
            is_needed = path.is_relative_to(directory) or directory.is_relative_to(path)
            if is_needed and (path / ".git").exists():
                self._export_repository(path, submodule_commit, directory)

    def _add_ignored_path(self, path: Path) -> None:
        """Copy `path`, so that the baseline cannot modify the original. A large one, such as a venv, is linked."""
        if (copy := self.map_path(path)).exists():
            return
        copy.parent.mkdir(parents=True, exist_ok=True)
        paths = list(islice(path.rglob("*"), MAX_COPIED_FILE_COUNT)) if path.is_dir() else [path]
        if len(paths) == MAX_COPIED_FILE_COUNT or sum(item.lstat().st_size for item in paths) > MAX_COPIED_BYTES:
            copy.symlink_to(path, target_is_directory=path.is_dir())
        elif path.is_dir():
            shutil.copytree(path, copy, symlinks=True, ignore=shutil.ignore_patterns(*EXCLUDED_NAMES))
        else:
            shutil.copy(path, copy)

    def _run_git(self, root: Path, *arguments: str, stdin: bytes = b"") -> None:
        settings = [argument for setting in GIT_SETTINGS for argument in ("-c", setting)]
        process = subprocess.run(
            ["git", *settings, *arguments],
            cwd=root,
            env=os.environ | {"GIT_INDEX_FILE": str(self._directory / "index")},
            input=stdin,
            stdout=self._owner.stdin,  # While git holds this pipe, the directory is not deleted.
            stderr=subprocess.PIPE,
            check=False,
        )
        if process.returncode:
            raise UsageError(f"git cannot check out {self._commit[:8]}: {os.fsdecode(process.stderr).strip()}")


def _remove_orphaned_checkouts() -> None:
    """Delete the directories of jobs that were killed together with their cleanup process."""
    for tree in Path(tempfile.gettempdir()).glob(f"{DIRECTORY_PREFIX}*/tree"):
        with suppress(OSError):  # A held lock raises TimeoutError.
            FileLock(tree.parent / "lock", timeout=0).acquire().lock.release()
            shutil.rmtree(tree.parent)
