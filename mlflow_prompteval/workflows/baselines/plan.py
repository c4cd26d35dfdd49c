"""Adds the baselines to a job's variants, and lists the comparisons to make."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from mlflow_prompteval.comparison.suite_change import SuiteChange
from mlflow_prompteval.core import UsageError, parse_target_name
from mlflow_prompteval.evaluation import Variant
from mlflow_prompteval.targets.replay import ReplayTarget, UnavailableTarget
from mlflow_prompteval.workflows.job import Job
from mlflow_prompteval.workflows.variants import check_variant

from .code_identity import compute_code_digest, get_target_spec
from .commit_variants import has_committed_code
from .earlier_variant import Baseline, EarlierVariant
from .old_suite import OldSuite
from .pairs import VariantPair
from .resolver import BaselineResolver
from .revision import TrackerFactory
from .suite_check import SuiteCheck

NO_BASELINE_NOTE = "There is no baseline: no champion, no other version in git, and no earlier run of another version."


@dataclass(frozen=True)
class BaselinePlan:
    variants: Sequence[Variant]  # baselines first
    pairs: Sequence[VariantPair]
    notes: Sequence[str]
    suite_change: SuiteChange | None = None
    suite_check: SuiteCheck | None = None

    @property
    def can_stop_early(self) -> bool:
        """An early stop tests one baseline for each candidate, on every case, and decides the gate."""
        labels = [pair.candidate.label for pair in self.pairs]
        return len(set(labels)) == len(labels) and all(
            not pair.is_informational
            and (
                not pair.baseline or (pair.baseline.case_ids is None and pair.candidate.baseline == pair.baseline.label)
            )
            for pair in self.pairs
        )


def build_baseline_plan(job: Job, get_tracker: TrackerFactory) -> BaselinePlan:
    """Resolve the baselines of `job`. Closing `job.models` deletes their checkouts."""
    return _PlanBuilder(job, BaselineResolver(job, get_tracker)).build_plan()


class _PlanBuilder:
    def __init__(self, job: Job, resolver: BaselineResolver) -> None:
        self._job, self._resolver = job, resolver
        self._baselines = resolver.resolve_baselines()
        self._current = [self._add_code_identity(variant) for variant in job.build_variants()]
        # The prompts of a list are compared with each other, unless `--baseline` replaces that comparison.
        self._keeps_list = len(job.prompts) > 1 and not job.options.baseline
        self._external: dict[EarlierVariant, Variant] = {}
        self._problems: dict[str, str] = {}  # why a variant cannot run on the current cases, by label

    def build_plan(self) -> BaselinePlan:
        external_pairs: list[VariantPair] = []
        notes, suite_change, suite_check = [], None, None
        for baseline in self._baselines:
            pairs = list(self._build_pairs(baseline, external_pairs))
            problems = [
                self._problems[label] for pair in pairs if (label := _get_baseline_label(pair)) in self._problems
            ]
            if problems and not (baseline.is_informational or self._baselines[0].revision):
                raise UsageError(f"{problems[0]}\nOr choose another baseline with --baseline, which may be `none`.")
            if not baseline.variants:
                notes.append(f"There is no baseline in {baseline.description}")
            elif problems:
                notes.append(
                    f"Not compared with {baseline.description}, which cannot run on these cases. {problems[0]}"
                )
            elif pairs:
                subject = "A second baseline" if external_pairs else "The baseline"
                notes.append(f"{subject} is {baseline.description}.")
            external_pairs += [pair for pair in pairs if _get_baseline_label(pair) not in self._problems]
            if baseline.revision and baseline.revision.has_config:
                suite_change, suite_check = self._check_suite(baseline, pairs)
        variants, all_pairs = self._merge_pairs(external_pairs)
        if not self._baselines and len(variants) == 1 and self._has_default_baseline():
            notes.append(NO_BASELINE_NOTE)
        if error := self._job.repository.error:
            notes.append(f"No commit is recorded, because {error}")
        return BaselinePlan(variants, all_pairs, notes, suite_change, suite_check)

    def _has_default_baseline(self) -> bool:
        project = self._job.project
        return project.has_file and not (self._job.options.baseline or project.config.prompts)

    def _add_code_identity(self, variant: Variant) -> Variant:
        """The commit is recorded only if it has exactly the code that runs."""
        job, name = self._job, variant.target.name
        digest, commit = compute_code_digest(job, variant.target), job.repository.head_commit
        if not (digest and commit and job.project.has_file and variant.target.kind != "recording"):
            return replace(variant, code_digest=digest)
        revision = self._resolver.get_revision(commit)
        is_committed = revision.has_config and not callable(get_target_spec(job, name))
        is_committed = is_committed and has_committed_code(revision, name)
        return replace(variant, code_digest=digest, code_commit=commit if is_committed else None)

    def _build_pairs(self, baseline: Baseline, earlier_pairs: Sequence[VariantPair]) -> Iterator[VariantPair]:
        """`earlier_pairs` are those with the merge base, if `baseline` is a pull request's second baseline."""
        is_second = baseline is not self._baselines[0]
        for candidate in self._current if baseline.variants else ():
            earlier = baseline.find_counterpart(candidate, self._current)
            compared = [pair.baseline for pair in earlier_pairs if pair.candidate is candidate and pair.baseline]
            is_unchanged = not compared if is_second else earlier.compare_with(candidate) == "same"
            if (self._keeps_list and is_unchanged) or any(_is_same_variant(earlier, other) for other in compared):
                continue
            listed = (variant for variant in self._current if earlier.compare_with(variant) == "same")
            variant = (next(listed, None) if self._keeps_list else None) or self._get_variant(baseline, earlier)
            yield VariantPair(variant, candidate, baseline.is_informational)

    def _get_variant(self, baseline: Baseline, earlier: EarlierVariant) -> Variant:
        if earlier not in self._external:
            self._external[earlier] = variant = self._create_variant(baseline, earlier)
            try:
                if not isinstance(variant.target, UnavailableTarget):
                    check_variant(variant, self._job.dataset, self._job.models, f"The baseline, {baseline.description}")
            except UsageError as error:
                self._problems[variant.label] = str(error)
        return self._external[earlier]

    def _create_variant(self, baseline: Baseline, earlier: EarlierVariant) -> Variant:
        job, name, digest = self._job, earlier.target_name, earlier.code_digest
        try:
            target = earlier.create_target()
            digest = digest or (None if isinstance(target, ReplayTarget) else compute_code_digest(job, target))
        except UsageError as error:
            target = UnavailableTarget(name, parse_target_name(name).kind, str(error))
        label = self._create_label(baseline, earlier)
        columns = {*self._current[0].recorded_columns, *filter(None, [parse_target_name(name).recorded_column])}
        return Variant(
            label,
            earlier.prompt,
            target,
            baseline=label,
            recorded_columns=frozenset(columns),
            is_external=True,
            case_ids=earlier.case_ids,
            code_digest=digest,
            code_commit=earlier.code_commit if digest else None,
        )

    def _create_label(self, baseline: Baseline, earlier: EarlierVariant) -> str:
        prompt_count = len({variant.prompt_label for variant in baseline.variants})
        has_several_models = len(baseline.variants) > prompt_count or len(self._current) > len(self._job.prompts)
        parts = [baseline.label, prompt_count > 1 and earlier.prompt_label, has_several_models and earlier.target_name]
        label = "/".join(part for part in parts if part)
        while label in (variant.label for variant in (*self._current, *self._external.values())):
            label = f"old-{label}"
        return label

    def _merge_pairs(self, external_pairs: Sequence[VariantPair]) -> tuple[list[Variant], list[VariantPair]]:
        """Return all variants and all pairs. A variant's `baseline` is the one that `pairwise` grades it against."""
        by_label = {variant.label: variant for variant in self._current}
        variants: list[Variant] = []
        pairs: list[VariantPair] = []
        for variant in self._current:
            own_pairs = [pair for pair in external_pairs if pair.candidate is variant]
            if own_pairs and not self._keeps_list:
                variant = replace(variant, baseline=_get_baseline_label(own_pairs[0]))
            elif variant.baseline != variant.label:
                own_pairs.insert(0, VariantPair(by_label.get(variant.baseline or ""), variant))
            variants.append(variant)
            pairs += {_get_baseline_label(pair): replace(pair, candidate=variant) for pair in own_pairs}.values()
        external = [variant for variant in self._external.values() if variant.label not in self._problems]
        return [*external, *variants], pairs

    def _check_suite(
        self, baseline: Baseline, pairs: Sequence[VariantPair]
    ) -> tuple[SuiteChange | None, SuiteCheck | None]:
        assert baseline.revision
        statuses, target_changes = {}, []
        for pair in pairs:
            candidate, earlier = pair.candidate, baseline.find_counterpart(pair.candidate, self._current)
            is_known = baseline.revision.old_config.is_variant_known
            statuses[candidate.label] = earlier.compare_with(candidate) if is_known else "changed"
            if candidate.target.kind == "recording" != parse_target_name(earlier.target_name).kind:
                target_changes.append(
                    f"Replaced {earlier.target_name} with {candidate.target.name}, which runs nothing."
                )
        changed_pairs = [pair for pair in pairs if statuses[pair.candidate.label] != "same"]
        if not (baseline.variants and (pairs or baseline.revision.old_config.is_variant_known)):
            changed_pairs = [VariantPair(None, variant) for variant in self._current]
        suite = OldSuite.from_revision(baseline.revision)
        change = suite.compute_change(target_changes)
        if change is None or change.accepted or not changed_pairs:
            return change, None
        uncertain_labels = frozenset(label for label, status in statuses.items() if status == "unknown")
        return change, SuiteCheck(suite, change, changed_pairs, uncertain_labels)


def _get_baseline_label(pair: VariantPair) -> str:
    return pair.baseline.label if pair.baseline else ""


def _is_same_variant(earlier: EarlierVariant, variant: Variant) -> bool:
    has_same_code = earlier.code_digest in (None, variant.code_digest)
    return has_same_code and (earlier.prompt.digest, earlier.target_name) == (
        variant.prompt.digest,
        variant.target.name,
    )
