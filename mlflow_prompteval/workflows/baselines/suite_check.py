"""Applies the suite of the baseline's commit to the variants that changed together with the suite."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from mlflow_prompteval.comparison import Rechecks
from mlflow_prompteval.comparison.suite_change import SuiteChange
from mlflow_prompteval.config.eval_config import ACCEPT_KEY
from mlflow_prompteval.core import Result, UsageError
from mlflow_prompteval.evaluation import Evaluation, Event, Notice, Variant
from mlflow_prompteval.graders import Grader, validate_graders
from mlflow_prompteval.targets.replay import OtherDatasetTarget
from mlflow_prompteval.workflows.variants import check_variant

from .old_suite import OldSuite
from .pairs import VariantPair, get_gate, replay_variant
from .references import list_code_locations

type MetricCorrector = Callable[[Sequence[Grader], Mapping[str, Result]], Awaitable[dict[str, Result]]]


@dataclass(frozen=True)
class SuiteCheck:
    """`pairs` have the changed variants. Those in `uncertain_labels` count as changed only if an output differs."""

    suite: OldSuite
    change: SuiteChange
    pairs: Sequence[VariantPair]
    uncertain_labels: frozenset[str]

    def _create_evaluation(self, evaluation: Evaluation, graders: Sequence[Grader]) -> Evaluation:
        """Return `evaluation` with the old suite. Raises `UsageError` if that cannot be applied."""
        revision, job = self.suite.revision, self.suite.revision.job
        if obstacle := self.change.error or next(iter(self.change.targets), None):
            raise UsageError(obstacle)
        judges = [grader.info.judge for grader in graders]
        if list_code_locations(judges) and revision.find_changed_dependencies(judges, judges):
            raise UsageError("the code of its judge has changed.")
        dataset = replace(revision.dataset, cases=revision.dataset.cases[: job.options.limit])
        validate_graders(graders, dataset.cases, has_budget=job.options.budget is not None)
        variants = {variant.label: variant for pair in self._list_pairs() for variant in pair.variants}
        for variant in variants.values():
            if variant.target.kind != "recording":
                check_variant(variant, dataset, job.models, variant.label)

        def forward_notice(event: Event) -> None:
            if isinstance(event, Notice):
                evaluation.on_event(event)

        return replace(
            evaluation,
            variants=list(variants.values()),
            cases=dataset.cases,
            graders=graders,
            gate=revision.config.gate,
            slices=revision.config.slices,
            on_event=forward_notice,
        )

    async def issue_requests(self, evaluation: Evaluation) -> None:
        """Issue the old suite's requests, for a dry run. One that cannot be applied has none."""
        with suppress(UsageError):
            await self._create_evaluation(evaluation, self.suite.graders).issue_all_requests()

    async def find_failures(
        self, evaluation: Evaluation, results: Mapping[str, Result], correct_metrics: MetricCorrector
    ) -> dict[str, list[str]]:
        """Return the reasons for which each candidate fails, by label. The outputs in `results` are reused."""
        subject = f"The suite at {self.suite.revision.commit[:8]}"
        evaluation.on_event(Notice("The variant and the suite both changed. Applying the earlier suite too."))
        try:
            with self.suite.load_graders() as graders:
                old_evaluation = self._create_evaluation(evaluation, graders)
                failures = {
                    pair.candidate.label: await self._check_pair(pair, old_evaluation, results, correct_metrics)
                    for pair in self._list_pairs()
                }
            failures = {label: [f"{subject} fails: {reason}" for reason in failures[label]] for label in failures}
        except UsageError as error:
            reason = f"{subject} cannot be applied: {self.change.error or error}"
            failures = {pair.candidate.label: [reason] for pair in self.pairs}
        advice = [
            "The variant and the suite both changed. To accept the change to the suite, add this line to the config:",
            f"{ACCEPT_KEY}: {self.change.digest}",
        ]
        return {label: [*reasons, *advice] for label, reasons in failures.items() if reasons}

    def _list_pairs(self) -> list[VariantPair]:
        """Each recording is read from its own version of the dataset."""
        cases_by_id = {case.id: case for case in self.suite.revision.job.full_dataset.cases}

        def adapt_variant(variant: Variant) -> Variant:
            if variant.target.kind == "recording" and not variant.is_external:
                return replace(variant, target=OtherDatasetTarget(variant.target, cases_by_id))
            return replace(variant, case_ids=None)

        return [
            VariantPair(pair.baseline and adapt_variant(pair.baseline), adapt_variant(pair.candidate))
            for pair in self.pairs
        ]

    async def _check_pair(
        self, pair: VariantPair, evaluation: Evaluation, results: Mapping[str, Result], correct_metrics: MetricCorrector
    ) -> Sequence[str]:
        options = self.suite.revision.job.options
        variants = [replay_variant(variant, results.get(variant.label), evaluation.cases) for variant in pair.variants]
        old_results = await replace(evaluation, variants=variants).evaluate_variants(batch=options.batch)
        outputs = {tuple(outcome.output for outcome in result.outcomes) for result in old_results.values()}
        if pair.candidate.label in self.uncertain_labels and len(outputs) == 1:
            return []
        rechecks = await pair.run_rechecks(evaluation, old_results) if options.confirm else Rechecks()
        old_results = await correct_metrics(evaluation.graders, old_results)
        return get_gate(pair.apply_gate(evaluation, old_results, rechecks)).reasons
