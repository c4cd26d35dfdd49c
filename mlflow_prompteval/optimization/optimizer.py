"""Runs the search on an ordinary evaluation, then compares its finalist with the starting prompt on the test set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

from mlflow_prompteval.comparison import Comparison, compare_results
from mlflow_prompteval.comparison.measures import select_primary_measure
from mlflow_prompteval.config.prompts import is_prompt_compatible
from mlflow_prompteval.core import Case, CaseResult, Prompt, UsageError
from mlflow_prompteval.evaluation import AllCasesPolicy, Evaluation, Notice, Runner
from mlflow_prompteval.models import Model, RequestMeter

from .allowance import Allowance
from .proposer import Proposer
from .scoreboard import Scoreboard
from .search import Search, SearchRecord
from .splits import CaseSplits, split_cases


@dataclass(frozen=True)
class OptimizationResult:
    start: Prompt
    finalist: Prompt
    comparison: Comparison | None  # None if no candidate beat `start`, so that the test set was not used
    splits: CaseSplits
    records: Sequence[SearchRecord]
    rejected_count: int

    @property
    def is_improvement(self) -> bool:
        return self.comparison is not None and self.comparison.verdict == "better" and self.comparison.passed


class Optimizer:
    """`evaluation` has one variant, the starting point. The constructor validates, and makes no call."""

    def __init__(self, evaluation: Evaluation, proposer: Model, max_calls: int | None = None, seed: int = 0) -> None:
        [self._start] = evaluation.variants
        self._evaluation, self._budget = evaluation, evaluation.models.job.budget
        # A preference exists only between two variants, so it is left to the final test.
        self._graders = [grader for grader in evaluation.graders if grader.info.kind != "preference"]
        if not self._graders or evaluation.gate.metric in {
            grader.info.name for grader in evaluation.graders if grader not in self._graders
        }:
            raise UsageError(
                "optimize cannot rank candidates by `pairwise`. Add another grader, or change gate.metric."
            )
        measure = select_primary_measure(evaluation.gate.metric, [grader.info for grader in self._graders])
        cases = [case for case in evaluation.cases if any(grader.is_applicable(case) for grader in self._graders)]
        self.splits = split_cases(cases)
        self.meter = evaluation.models.job.budget.meter = RequestMeter()
        judge_count = sum(1 + (grader.info.kind == "preference") for grader in evaluation.graders if grader.info.judge)
        self._allowance = Allowance(
            self.meter, len(self.splits.test), max_calls, self._budget.limit_usd, 1 + judge_count
        )
        self._search = Search(
            Scoreboard(self._evaluate_cases, measure, self._allowance),
            Proposer(proposer),
            self.splits.feedback,
            self.splits.selection,
            Random(seed),
            is_valid_prompt=lambda prompt: is_prompt_compatible(prompt, self._start.prompt),
            on_record=self._report_progress,
        )

    async def optimize_prompt(self) -> OptimizationResult:
        start = self._start.prompt
        finalist = await self._search.find_finalist(start)
        comparison = None if finalist == start else await self._test_finalist(finalist)
        return OptimizationResult(
            start, finalist, comparison, self.splits, self._search.records, self._search.rejected_count
        )

    async def _evaluate_cases(self, prompt: Prompt, cases: Sequence[Case]) -> Sequence[CaseResult]:
        if (budget_usd := self._allowance.budget_usd) is not None:
            self._budget.limit_usd = max(budget_usd - self._allowance.reserved_usd, 0)
        policy = AllCasesPolicy(cases, [self._start.label])
        await Runner(
            [replace(self._start, prompt=prompt)], self._graders, self._evaluation.models.get_model
        ).run_policy(policy)
        return policy.results[self._start.label]

    async def _test_finalist(self, finalist: Prompt) -> Comparison:
        self._allowance.release_reserve()
        self._budget.limit_usd = self._allowance.budget_usd
        baseline = replace(self._start, baseline=self._start.label)
        candidate = replace(baseline, label=f"{baseline.label}.optimized", prompt=finalist)
        evaluation = replace(self._evaluation, variants=[baseline, candidate], cases=self.splits.test)
        evaluation.on_event(Notice(f"Testing the finalist on {len(self.splits.test):,} held-out cases."))
        results = await evaluation.evaluate_variants()
        evaluation = replace(evaluation, max_recheck_samples=self._allowance.count_remaining_samples())
        rechecks = (await evaluation.run_rechecks(results))[candidate.label]
        return compare_results(
            results[baseline.label], results[candidate.label], evaluation.gate, rechecks, evaluation.slices
        )

    def _report_progress(self, record: SearchRecord) -> None:
        if record.is_accepted and record.call_count:
            score = f"{record.selection_score:.0%} on {record.case_count:,} selection cases"
            self._evaluation.on_event(Notice(f"After {record.call_count:,} calls, a new best candidate: {score}."))
