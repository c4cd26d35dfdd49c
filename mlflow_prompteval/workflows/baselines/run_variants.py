"""The variants of stored runs and of registry versions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from mlflow_prompteval.core import CaseResult, ModelResponse, Prompt, Result, parse_target_name
from mlflow_prompteval.core.text import normalize_values
from mlflow_prompteval.targets import Target, TargetPool, TargetSpec, accepts_render
from mlflow_prompteval.targets.replay import ReplayTarget
from mlflow_prompteval.tracking.run_specs import RunOrigin
from mlflow_prompteval.workflows.job import Job

from .code_identity import compute_code_digest, get_interaction_settings
from .commit_variants import compare_code, create_commit_target
from .earlier_variant import CodeStatus, EarlierVariant
from .revision import Revision, TrackerFactory, remove_columns


@dataclass(frozen=True)
class RunVariants:
    job: Job
    get_tracker: TrackerFactory
    get_revision: Callable[[str], Revision]

    def list_prompt_variants(self, prompt: Prompt) -> list[EarlierVariant]:
        """Run a prompt that has no code of its own on its model, with the current tools and conversation."""
        specs = self.job.options.model or ([prompt.model] if prompt.model else self.job.project.config.models.target)
        return [
            EarlierVariant("", prompt, self._get_name(spec), partial(self.job.targets.get_target, spec))
            for spec in specs
        ]

    def list_run_variants(self, origin: RunOrigin) -> list[EarlierVariant]:
        """A single call to a model is repeated, from the response cache. Any other variant is replayed."""
        job, tracker = self.job, self.get_tracker()
        prompt = replace(tracker.load_header(origin.run_id).prompt, model=origin.model)
        if self._is_overridden(origin):
            return self.list_prompt_variants(prompt)
        status = self._compare_code(origin)
        if parse_target_name(origin.model).kind == "model" and not origin.code_digest:
            targets = TargetPool(job.project.root, job.models)  # without the current tools and conversation
            return [EarlierVariant("", prompt, origin.model, partial(targets.get_target, origin.model), status)]
        results_by_case = dict(self._select_results(tracker.load_result(origin.run_id)))
        create_fallback = self._find_runnable_code(origin, status)

        def create_target() -> Target:
            if create_fallback and job.options.fresh:
                return create_fallback()
            kind, fallback = parse_target_name(origin.model).kind, create_fallback() if create_fallback else None
            has_render = accepts_render(fallback) if fallback else True  # A stored output needs no complete request.
            return ReplayTarget(origin.model, kind, results_by_case, fallback, origin.code_digest, has_render)

        case_ids = None if create_fallback else frozenset(results_by_case)
        code = (status, origin.code_digest, origin.code_commit)
        return [EarlierVariant("", prompt, origin.model, create_target, *code, case_ids)]

    def is_current(self, origin: RunOrigin) -> bool:
        """Return whether the run's variant is one of those that the job evaluates."""
        variants = [variant for variant in self.job.build_variants() if variant.prompt.digest == origin.prompt_digest]
        if self._is_overridden(origin):
            return bool(variants)
        has_same_target = any(variant.target.name == origin.model for variant in variants)
        return has_same_target and self._compare_code(origin) != "changed"

    def _get_name(self, spec: TargetSpec) -> str:
        return self.job.targets.get_target(spec).name if callable(spec) else spec

    def _is_overridden(self, origin: RunOrigin) -> bool:
        """`--model` replaces a run's model. One function does not replace another: their code is what is compared."""
        names = [origin.model, *map(self._get_name, self.job.options.model)]
        if names[1:] == [origin.model] or len(names) == 1:
            return False
        return any(parse_target_name(name).kind == "model" for name in names)

    def _find_current_target(self, origin: RunOrigin) -> Target | None:
        targets = (variant.target for variant in self.job.build_variants())
        return next((target for target in targets if target.name == origin.model), None)

    def _compare_code(self, origin: RunOrigin) -> CodeStatus:
        if parse_target_name(origin.model).kind == "model" and not origin.code_digest:
            return "changed" if get_interaction_settings(self.job.project.config) else "same"
        target = self._find_current_target(origin)
        if target is None or compute_code_digest(self.job, target) != origin.code_digest:
            return "changed"
        revision = self._find_revision(origin)  # The digest does not cover data files.
        return compare_code(revision, origin.model) if revision else "same"

    def _find_revision(self, origin: RunOrigin) -> Revision | None:
        commit = (
            origin.code_commit and self.job.project.has_file and self.job.repository.resolve_commit(origin.code_commit)
        )
        return self.get_revision(commit) if commit else None

    def _find_runnable_code(self, origin: RunOrigin, status: CodeStatus) -> Callable[[], Target] | None:
        """Return a factory for a target that has the run's code, for new cases and rechecks, if that code exists."""
        if parse_target_name(origin.model).kind == "recording":
            return None
        if status == "same" and (target := self._find_current_target(origin)):
            return lambda: target
        revision = self._find_revision(origin)
        return partial(create_commit_target, revision, origin.model) if revision else None

    def _select_results(self, result: Result) -> Iterator[tuple[str, list[CaseResult]]]:
        """Yield the results of the cases whose inputs are unchanged. A column that only one side has is no change."""
        names = [result.model, *(variant.target.name for variant in self.job.build_variants())]
        recorded_columns = frozenset(filter(None, (parse_target_name(name).recorded_column for name in names)))
        for case in self.job.dataset.cases:
            if results := result.by_case.get(case.id):
                old, new = (
                    normalize_values(remove_columns(side, recorded_columns).inputs) for side in (results[0].case, case)
                )
                if all(old[name] == new[name] for name in old.keys() & new.keys()):
                    yield case.id, list(map(_mark_cached, results))


def _mark_cached(result: CaseResult) -> CaseResult:
    """Replaying a result costs nothing."""
    if (trajectory := result.trajectory) is None:
        return result
    steps = tuple(replace(step, cached=True) if isinstance(step, ModelResponse) else step for step in trajectory.steps)
    return replace(
        result, trajectory=replace(trajectory, steps=steps, response=replace(trajectory.response, cached=True))
    )
