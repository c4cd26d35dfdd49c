"""The phases of an evaluation: the first pass over the cases, then the rechecks that the gate needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf

from mlflow_prompteval.comparison import EarlyStop, Rechecks, attach_metrics
from mlflow_prompteval.config.eval_config import GateConfig
from mlflow_prompteval.core import Case, CaseResult, Result, Settings, format_plural, gather_or_cancel
from mlflow_prompteval.graders import Grader
from mlflow_prompteval.models import ModelPool, Plan
from mlflow_prompteval.targets import PromptTarget, get_target_settings

from .events import EventListener, Notice, ignore_event
from .rechecks import RecheckPolicy
from .runner import Runner
from .sampling import AllCasesPolicy, EarlyStopPolicy
from .variant import Variant


@dataclass(frozen=True)
class Evaluation:
    variants: Sequence[Variant]
    cases: Sequence[Case]
    graders: Sequence[Grader]
    models: ModelPool
    gate: GateConfig
    slices: Sequence[str] | None = None
    repeats: int = 1
    partial: bool = False  # `cases` are only part of the dataset
    on_event: EventListener = ignore_event
    max_recheck_samples: float = inf  # for each candidate

    @property
    def labels(self) -> list[str]:
        return [variant.label for variant in self.variants]

    @property
    def candidates(self) -> list[Variant]:
        return [variant for variant in self.variants if variant.baseline != variant.label]

    async def plan_calls(self, batch: bool = False) -> Plan:
        return await self.models.plan_job(self.issue_all_requests, batch)

    async def evaluate_variants(self, *, batch: bool = False, early_stop: bool = False) -> dict[str, Result]:
        """Run the first pass, and return the results by label."""
        for variant in self.variants:
            if variant.target.kind == "model":
                self.models.register_prefixes(variant.target.name, map(variant.build_request, self.cases))
        if batch:
            await self.models.fill_cache_by_batch(self.issue_all_requests, lambda text: self.on_event(Notice(text)))
        if early_stop and len(self.variants) > 1:
            policy: AllCasesPolicy = self._create_early_stop_policy()
        else:
            policy = AllCasesPolicy(self.cases, self.labels, self.repeats)
        await self._create_runner().run_policy(policy)
        return {variant.label: self._build_result(variant, policy.results[variant.label]) for variant in self.variants}

    async def run_rechecks(self, results: Mapping[str, Result]) -> dict[str, Rechecks]:
        """Return the rechecks by the candidate's label."""
        rechecks = await gather_or_cancel(self._recheck_candidate(variant, results) for variant in self.candidates)
        return dict(zip((variant.label for variant in self.candidates), rechecks, strict=True))

    async def _recheck_candidate(self, candidate: Variant, results: Mapping[str, Result]) -> Rechecks:
        sides = [variant for variant in self.variants if variant.label in (candidate.label, candidate.baseline)]
        if all(map(self._is_deterministic, sides)):
            return Rechecks(is_deterministic=True)
        policy = RecheckPolicy(
            results.get(candidate.baseline or ""),
            results[candidate.label],
            self.gate,
            self.slices,
            self.max_recheck_samples,
        )
        if policy.first_round_size:
            self.on_event(Notice(f"Rechecking {format_plural(policy.first_round_size, 'case')}."))
        await self._create_runner().run_policy(policy)
        return policy.rechecks

    def _is_deterministic(self, variant: Variant) -> bool:
        """Whether the variant's grades are known to repeat. Nothing is known about a user's function."""
        return (
            isinstance(variant.target, PromptTarget)
            and self.models.is_deterministic(variant.target.name, variant.prompt.settings)
            and all(grader.info.type != "python" for grader in self.graders)
            and all(
                self.models.is_deterministic(judge, Settings())
                for grader in self.graders
                if (judge := grader.info.judge)
            )
        )

    def _create_runner(self) -> Runner:
        return Runner(self.variants, self.graders, self.models.get_model, self.on_event)

    async def issue_all_requests(self) -> None:
        judges = [grader for grader in self.graders if grader.info.judge]  # Custom graders run only in the real pass.
        policy = AllCasesPolicy(self.cases, self.labels, self.repeats)
        await Runner(self.variants, judges, self.models.get_model).run_policy(policy)

    def _create_early_stop_policy(self) -> EarlyStopPolicy:
        graders = [grader.info for grader in self.graders]
        label_pairs = [(candidate.baseline or "", candidate.label) for candidate in self.candidates]
        tests = {labels: EarlyStop(self.gate, graders, self.cases, self.slices) for labels in label_pairs}
        if limits := next(iter(tests.values())).blocking_limits:
            self.on_event(Notice(f"Only `worse` stops this run early: {', '.join(limits)} needs every case."))
        return EarlyStopPolicy(tests, self.labels, self.repeats)

    def _build_result(self, variant: Variant, case_results: list[CaseResult]) -> Result:
        case_count = sum(map(variant.has_case, self.cases))
        stopped_early = len(case_results) < case_count * self.repeats
        graders = tuple(grader.info for grader in self.graders)
        result = Result(variant.label, variant.prompt, variant.target.name, graders, tuple(case_results), self.repeats)
        is_partial = self.partial or stopped_early or case_count < len(self.cases)
        result = replace(result, partial=is_partial, stopped_early=stopped_early)
        result = replace(result, interaction=get_target_settings(variant.target))
        return attach_metrics(result, self.slices)
