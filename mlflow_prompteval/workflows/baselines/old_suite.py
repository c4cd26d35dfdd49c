"""The suite of a commit, and its differences from the current suite."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mlflow_prompteval.comparison.suite_change import SuiteChange, diff_cases, diff_settings
from mlflow_prompteval.config.eval_config import Config
from mlflow_prompteval.core import Case, Dataset, UsageError, compute_digest
from mlflow_prompteval.graders import Grader

from .references import list_code_locations
from .revision import Revision, remove_columns


@dataclass(frozen=True)
class OldSuite:
    revision: Revision
    cases: Sequence[Case] = ()
    graders: Sequence[Grader] = ()
    error: str | None = None  # why it cannot be read

    @classmethod
    def from_revision(cls, revision: Revision) -> OldSuite:
        suite = cls(revision, error=revision.old_config.error)
        try:
            suite = replace(suite, cases=revision.dataset.cases)
            with suite.load_graders() as graders:
                return replace(suite, graders=graders)
        except UsageError as error:
            return replace(suite, error=suite.error or str(error))

    @contextmanager
    def load_graders(self) -> Iterator[Sequence[Grader]]:
        """Yield the commit's graders. In this context, their code imports the commit's modules and reads its files."""
        revision = self.revision
        other_paths = revision.changed_paths - revision.prompt_paths - revision.config_and_dataset_paths
        has_code = bool(list_code_locations(revision.config.graders))
        has_files = has_code or any(isinstance(spec, dict) and "schema" in spec for spec in revision.config.graders)
        if not (has_files and other_paths):
            yield revision.project.build_graders(revision.dataset)
            return
        project = revision.export_project()
        with ExitStack() as stack:
            if has_code:
                stack.enter_context(revision.activate_imports())
                if (directory := revision.checkout.map_path(Path.cwd().resolve())).is_dir():
                    stack.enter_context(chdir(directory))
            yield project.build_graders(revision.dataset)

    def compute_change(self, target_changes: Sequence[str] = ()) -> SuiteChange | None:
        """Return None if the current suite is the same."""
        revision, job = self.revision, self.revision.job
        old_cases, cases = (
            tuple(remove_columns(case, revision.recorded_columns) for case in side)
            for side in (self.cases, job.full_dataset.cases)
        )
        old_limits, limits = map(_get_limits, (revision.config, job.project.config))
        old_state = [Dataset(old_cases).digest, _list_grader_digests(self.graders), old_limits]
        state = [Dataset(cases).digest, _list_grader_digests(job.graders), limits]
        paths = self.find_changed_grader_files()
        if old_state == state and not (paths or target_changes or self.error):
            return None
        file_states = {name: self._compute_file_digests(path) for name, path in paths.items()}
        # With the accepted digest of the commit in it, a digest that has been merged can never match again.
        parts = [old_state, state, file_states, target_changes, revision.config.gate.accept_suite_change]
        digest = f"c{compute_digest(parts, 11)}"  # YAML reads it as text, since it starts with a letter.
        grader_changes = [*_diff_graders(self.graders, job.graders)] if self.graders else []
        return SuiteChange(
            digest,
            accepted=digest == job.project.config.gate.accept_suite_change,
            **(diff_cases(old_cases, cases) if old_cases else {}),
            graders=[*grader_changes, *(f"Changed {name}, which a grader uses." for name in paths)],
            limits=[f"Changed {change}." for change in diff_settings(old_limits, limits)],
            targets=target_changes,
            error=self.error,
        )

    def find_changed_grader_files(self) -> dict[str, Path]:
        """Return the changed code and data files of graders and judges, by their path in the repository."""
        revision = self.revision
        old_code, code = (
            [config.graders, [grader.info.judge for grader in graders]]
            for config, graders in (
                (revision.config, self.graders),
                (revision.job.project.config, revision.job.graders),
            )
        )
        paths = revision.find_changed_dependencies(old_code, code) - revision.config_and_dataset_paths
        return {path.relative_to(revision.repository_root).as_posix(): path for path in sorted(paths)}

    def _compute_file_digests(self, path: Path) -> list[str]:
        old_content = self.revision.job.repository.read_file_at(self.revision.commit, path) or b""
        content = path.read_bytes() if path.is_file() else b""
        return [hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest() for data in (old_content, content)]


def _get_limits(config: Config) -> dict[str, Any]:
    return {"gate": config.gate.model_dump(exclude={"accept_suite_change"}), "slices": config.slices}


def _list_grader_digests(graders: Sequence[Grader]) -> dict[str, str]:
    return {grader.info.name: grader.info.digest for grader in graders}


def _diff_graders(old_graders: Sequence[Grader], graders: Sequence[Grader]) -> Iterator[str]:
    old_by_name, by_name = ({grader.info.name: grader for grader in side} for side in (old_graders, graders))
    for name in old_by_name | by_name:
        old, new = old_by_name.get(name), by_name.get(name)
        if old is None or new is None:
            yield f"{'Removed' if old else 'Added'} the grader {name}."
        elif old.info.digest != new.info.digest:
            yield f"Changed the grader {name}: {'; '.join(diff_settings(old.spec, new.spec)) or 'its code'}."
