"""Read-only access to the git repository that contains the eval. Nothing here writes to the work tree or to .git."""

import os
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mlflow_prompteval.core import UsageError

# The variables in which GitHub, GitLab, Bitbucket, Azure Pipelines and Jenkins pass a pull request's target branch.
TARGET_BRANCH_VARIABLES = (
    "GITHUB_BASE_REF",
    "CI_MERGE_REQUEST_TARGET_BRANCH_NAME",
    "BITBUCKET_PR_DESTINATION_BRANCH",
    "SYSTEM_PULLREQUEST_TARGETBRANCH",
    "CHANGE_TARGET",
)
# GitLab does not fetch the target branch. It sets the first variable only in a merged results pipeline.
BASE_COMMIT_VARIABLES = ("CI_MERGE_REQUEST_TARGET_BRANCH_SHA", "CI_MERGE_REQUEST_DIFF_BASE_SHA")
DEFAULT_BRANCH_REFS = ("origin/HEAD", "origin/main", "origin/master", "main", "master", "trunk")


@dataclass(frozen=True)
class GitRepository:
    """Outside a repository, or without git, every query finds nothing. Paths in results are absolute."""

    directory: Path

    @cached_property
    def root(self) -> Path | None:
        """The top level of the work tree."""
        output = self._read_output("rev-parse", "--show-toplevel")
        return Path(output).resolve() if output else None

    @cached_property
    def error(self) -> str | None:
        """The message with which git refuses to read a repository that exists, such as one that another user owns."""
        message = "" if self.root else os.fsdecode(self._run_git("rev-parse", "--git-dir").stderr).strip()
        return f"git cannot read this repository:\n{message}" if message and "not a git rep" not in message else None

    @cached_property
    def head_commit(self) -> str | None:
        return self.resolve_commit("HEAD")

    @cached_property
    def branch(self) -> str | None:
        current_branch = self._read_output("symbolic-ref", "--short", "HEAD")
        return current_branch or os.environ.get("GITHUB_HEAD_REF") or os.environ.get("CI_COMMIT_REF_NAME")

    @cached_property
    def tracked_paths(self) -> frozenset[Path]:
        return frozenset(self._list_paths("ls-files", "-z"))

    def resolve_commit(self, ref: str) -> str | None:
        return self._read_output("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")

    def find_pull_request_base(self) -> tuple[str, str] | None:
        """Return the pull request's target branch and merge base commit, or `None` outside a pull request."""
        if (target := _read_first_variable(TARGET_BRANCH_VARIABLES)) is None:
            return None
        target = target.removeprefix("refs/heads/")
        base_commit = _read_first_variable(BASE_COMMIT_VARIABLES)
        if commit := base_commit and self.resolve_commit(base_commit):
            return target, commit
        if commit := self._find_merge_base(self.resolve_commit(f"origin/{target}") or self.resolve_commit(target)):
            return target, commit
        depth_flag = "--unshallow " if self._read_output("rev-parse", "--is-shallow-repository") == "true" else ""
        advice = "Clone the whole history"
        if os.environ.get("CI_MERGE_REQUEST_TARGET_BRANCH_NAME"):
            advice = "Set the variable `GIT_DEPTH: 0`"
        elif os.environ.get("GITHUB_BASE_REF"):
            advice = "Check out with `fetch-depth: 0`"
        raise UsageError(
            f"This is a pull request, but its merge base with '{target}' is not in this clone, so there is "
            f"nothing to compare with. {advice}, or run:\n"
            f"  git fetch {depth_flag}origin +refs/heads/{target}:refs/remotes/origin/{target}"
        )

    def find_default_branch_base(self) -> tuple[str, str] | None:
        """Return the default branch and the commit of its merge base with HEAD."""
        for ref in DEFAULT_BRANCH_REFS if self.head_commit else ():
            if commit := self._find_merge_base(self.resolve_commit(ref)):
                return self._read_output("rev-parse", "--abbrev-ref", ref) or ref, commit
        return None

    def list_changed_paths(self, commit: str) -> list[Path]:
        """Return the tracked files whose content in the work tree differs from that at `commit`."""
        # `git diff` would rewrite the index, and `--name-only` would also list the files that were only touched.
        records = self._list_records("diff-index", "--numstat", "--no-renames", "-z", commit, "--")
        return [self._get_root() / record.split("\t", 2)[2] for record in records]

    def list_paths_at(self, commit: str) -> list[Path]:
        return self._list_paths("ls-tree", "-r", "--name-only", "-z", commit)

    def list_submodules_at(self, commit: str) -> dict[Path, str]:
        """Return the commit of each submodule, by path."""
        entries = (record.split("\t", 1) for record in self._list_records("ls-tree", "-r", "-d", "-z", commit))
        return {self._get_root() / path: info.split()[2] for info, path in entries if info.split()[1] == "commit"}

    def list_ignored_paths(self) -> list[Path]:
        """An ignored directory is listed without its contents."""
        return self._list_paths("ls-files", "--others", "--ignored", "--exclude-standard", "--directory", "-z")

    def search_files_at(self, commit: str, text: str, *patterns: str) -> list[Path]:
        """Return the files at `commit` that contain `text` and match one of the glob `patterns`."""
        records = self._list_records("grep", "--no-color", "-l", "-z", "-F", "-e", text, commit, "--", *patterns)
        return [self._get_root() / record.removeprefix(f"{commit}:") for record in records]

    def read_file_at(self, commit: str, path: Path) -> bytes | None:
        """Return the content of `path` at `commit`, following the symbolic links that the commit holds."""
        if self.root is None or not (path := normalize_path(path, self.directory)).is_relative_to(self.root):
            return None
        name = os.fsencode(f"{commit}:{path.relative_to(self.root).as_posix()}\n")
        output = self._run_git("cat-file", "--batch", "--follow-symlinks", stdin=name).stdout
        header, _, content = output.partition(b"\n")
        return content.removesuffix(b"\n") if header.split()[1:2] == [b"blob"] else None

    def find_path_at(self, commit: str, path: Path) -> Path:
        """Return the path that `path` had at `commit`, if it has been renamed since. Otherwise return it unchanged."""
        fields = self._list_records("diff-index", "--name-status", "-z", "-M30%", "--diff-filter=R", commit, "--")
        renames = {self._get_root() / new: old for old, new in zip(fields[1::3], fields[2::3], strict=True)}
        old_path = renames.get(normalize_path(path, self.directory))
        return self._get_root() / old_path if old_path else path

    def _find_merge_base(self, tip: str | None) -> str | None:
        return tip and self._read_output("merge-base", "HEAD", tip)

    def _get_root(self) -> Path:
        return self.root or self.directory

    def _list_paths(self, *arguments: str) -> list[Path]:
        return [self._get_root() / record for record in self._list_records(*arguments)]

    def _list_records(self, *arguments: str) -> list[str]:
        if self.root is None:
            return []
        process = self._run_git("-C", str(self.root), *arguments)
        if process.returncode > 1:  # 1 is a search without a match. An empty list would read as "nothing changed".
            raise UsageError(f"git {arguments[0]} failed: {os.fsdecode(process.stderr).strip()}")
        return os.fsdecode(process.stdout).split("\0")[:-1]

    def _read_output(self, *arguments: str) -> str | None:
        process = self._run_git(*arguments)
        return (os.fsdecode(process.stdout).strip() or None) if process.returncode == 0 else None

    def _run_git(self, *arguments: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        command, environment = ["git", *arguments], os.environ | {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0"}
        try:
            return subprocess.run(
                command, cwd=self.directory, env=environment, input=stdin, capture_output=True, check=False
            )
        except FileNotFoundError:
            return subprocess.CompletedProcess(command, 127, b"", b"")


def normalize_path(path: Path, directory: Path) -> Path:
    """Return `path` as an absolute path. Only the links that lead to `directory` are resolved: git tracks the rest."""
    if path.absolute().is_relative_to(directory.absolute()):
        path = directory.resolve() / path.absolute().relative_to(directory.absolute())
    return Path(os.path.normpath(path.absolute()))


def _read_first_variable(names: tuple[str, ...]) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)
