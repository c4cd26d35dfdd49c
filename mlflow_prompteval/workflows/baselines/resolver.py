"""Selects the baselines that the job's variants are compared with."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from mlflow_prompteval.core import UsageError, parse_target_name
from mlflow_prompteval.tracking.storage_keys import CHAMPION_ALIAS
from mlflow_prompteval.workflows.job import Job

from .commit_variants import list_commit_variants
from .earlier_variant import Baseline, CodeStatus, EarlierVariant
from .revision import Revision, TrackerFactory
from .run_variants import RunVariants


class BaselineResolver:
    def __init__(self, job: Job, get_tracker: TrackerFactory) -> None:
        self._job, self._repository, self._get_tracker = job, job.repository, get_tracker
        self._has_runs = not job.project.destination.is_uninitialized
        self.get_revision = cache(lambda commit: Revision(job, commit, get_tracker))
        self._runs = RunVariants(job, get_tracker, self.get_revision)

    def resolve_baselines(self) -> list[Baseline]:
        """Return at most one baseline, except in a pull request, where the champion follows the merge base."""
        project, reference = self._job.project, self._job.options.baseline
        if reference:
            return [] if reference == "none" else [self._resolve_reference(reference)]
        if not project.has_file:
            return []
        self._check_repository()
        if merge_base := self._find_pull_request_base():
            assert merge_base.revision
            champion = self._find_champion(merge_base.revision.config.name)  # The eval may have been renamed.
            return [merge_base, champion] if champion else [merge_base]
        if project.config.prompts:
            return []
        baseline = self._find_champion() or next(self._iter_local_baselines(), None)
        return [baseline] if baseline else []

    def _check_repository(self) -> None:
        if error := self._repository.error:
            raise UsageError(f"{error}\nThe baseline is read from git. To run without one, use `--baseline none`.")

    def _resolve_reference(self, reference: str) -> Baseline:
        if reference.startswith("git:"):
            if not self._job.project.has_file:
                raise UsageError(
                    f"baseline: {reference} needs a config, which defines the variant at that commit. Use `run`."
                )
            self._check_repository()
            if (commit := self._repository.resolve_commit(reference.removeprefix("git:"))) is None:
                raise UsageError(f"--baseline {reference}: no such commit in this repository. Check it, or fetch it.")
            revision = self.get_revision(commit)
            try:
                variants = list_commit_variants(revision)
            except UsageError as error:
                raise UsageError(f"--baseline {reference}: {error}") from None
            return Baseline(reference, f"the eval at {reference} ({commit[:8]}), as requested", variants, revision)
        if reference.startswith(("@", "prompts:/")):
            uri = f"prompts:/{self._job.project.config.name}{reference}" if reference.startswith("@") else reference
            return Baseline(reference, f"{reference}, as requested", self._load_version(uri)[1])
        tracker = self._get_tracker()
        origin = tracker.load_run_origin(tracker.find_run_id(reference))
        description = f"run {origin.run_id[:8]} ({origin.label}), as requested"
        return Baseline("baseline", description, self._runs.list_run_variants(origin))

    def _load_version(self, uri: str) -> tuple[int, list[EarlierVariant]]:
        tracker = self._get_tracker()
        prompt = tracker.load_prompt(uri)
        name, version_or_alias = re.split("[@/]", uri.removeprefix("prompts:/"))
        number, origin = tracker.find_promoted_run(name, version_or_alias)
        return number, self._runs.list_run_variants(origin) if origin else self._runs.list_prompt_variants(prompt)

    def _find_champion(self, *earlier_names: str) -> Baseline | None:
        for name in dict.fromkeys([self._job.project.config.name, *earlier_names]) if self._has_runs else ():
            if self._get_tracker().has_champion(name):
                number, variants = self._load_version(f"prompts:/{name}@{CHAMPION_ALIAS}")
                return Baseline("champion", f"version {number}, which has the alias champion", variants)
        return None

    def _find_pull_request_base(self) -> Baseline | None:
        if not (merge_base := self._repository.find_pull_request_base()):
            return None
        branch, commit = merge_base
        revision = self.get_revision(commit)
        description = f"the eval at this pull request's merge base with {branch} ({commit[:8]})"
        try:
            return Baseline("merge-base", description, list_commit_variants(revision), revision)
        except UsageError as error:  # This pull request may be the one that adds the eval, or repairs it.
            return Baseline("merge-base", f"{description}: {error}", [], revision) if revision.has_config else None

    def _iter_local_baselines(self) -> Iterator[Baseline]:
        if head := self._repository.head_commit:
            yield from self._load_commit(head, "HEAD", "the eval at git HEAD, since it has been edited", {"changed"})
        yield from self._find_last_run("passed", "the last different version here that passed its gate")
        if merge_base := self._repository.find_default_branch_base():
            branch, commit = merge_base
            description = f"the eval at the merge base with {branch} ({commit[:8]})"
            yield from self._load_commit(commit, "merge-base", description, {"changed", "unknown"})
        description = "the last different version here. It failed its gate, so the comparison is for information only"
        yield from (replace(run, is_informational=True) for run in self._find_last_run("failed", description))

    def _load_commit(self, commit: str, label: str, description: str, statuses: set[CodeStatus]) -> list[Baseline]:
        """Return the commit as a baseline if it differs from a current variant as one of `statuses`."""
        revision = self.get_revision(commit)
        with suppress(UsageError):  # The commit does not have this eval, or has it in an invalid state.
            baseline = Baseline(label, description, list_commit_variants(revision))
            if statuses & baseline.compare_with(self._job.build_variants()) and _has_cases(baseline.variants):
                return [baseline]
        return []

    def _find_last_run(self, gate_status: str, description: str) -> Iterator[Baseline]:
        origins = self._get_tracker().list_branch_runs(self._repository.branch, gate_status) if self._has_runs else []
        names = [variant.target.name for variant in self._job.build_variants()]
        for origin in (origin for origin in origins if not self._runs.is_current(origin)):
            variants = self._runs.list_run_variants(origin)
            is_listed_model = origin.model in names and parse_target_name(origin.model).kind == "model"
            if is_listed_model and len(names) > 1 and variants[0].code_status == "same":
                # Each model of a list is compared with itself.
                variants = self._runs.list_prompt_variants(replace(variants[0].prompt, model=None))
            if _has_cases(variants):
                yield Baseline(f"last-{gate_status}", f"run {origin.run_id[:8]}, {description}", variants)


def _has_cases(variants: Sequence[EarlierVariant]) -> bool:
    return all(variant.case_ids != frozenset() for variant in variants)
