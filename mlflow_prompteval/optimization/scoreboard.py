"""The results of all candidates so far, so that no case is run twice on one prompt."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence

from mlflow_prompteval.comparison.measures import Measure
from mlflow_prompteval.core import Case, CaseResult, Prompt, ServiceError, gather_or_cancel

from .allowance import Allowance
from .candidates import Candidate

type CaseEvaluator = Callable[[Prompt, Sequence[Case]], Awaitable[Sequence[CaseResult]]]

MIN_ERRORS_FOR_OUTAGE = 8


class Scoreboard:
    def __init__(self, evaluate_cases: CaseEvaluator, measure: Measure, allowance: Allowance) -> None:
        self._evaluate_cases, self._measure, self.allowance = evaluate_cases, measure, allowance
        self._results: dict[str, dict[str, CaseResult]] = defaultdict(dict)  # by prompt digest, then by case id

    def get_results(self, candidate: Candidate) -> dict[str, CaseResult]:
        return self._results[candidate.prompt.digest]

    def get_score(self, candidate: Candidate, case: Case) -> float | None:
        """From 0 (worst) to 1 (best). None after an error, or if the case is ungraded or has not been run."""
        result = self.get_results(candidate).get(case.id)
        value = self._measure.get_value(result) if result else None
        if value is None:
            return None
        fraction = (value - self._measure.scale[0]) / self._measure.scale_width
        return fraction if self._measure.higher_is_better else 1 - fraction

    async def evaluate_candidates(self, candidates: Sequence[Candidate], cases: Sequence[Case]) -> bool:
        """Run the cases that each candidate lacks. Return False, and run none, if the allowance is too small."""
        missing = [(item, [case for case in cases if case.id not in self.get_results(item)]) for item in candidates]
        missing = [(candidate, new_cases) for candidate, new_cases in missing if new_cases]
        if not (sample_count := sum(len(new_cases) for _, new_cases in missing)):
            return True
        if not self.allowance.can_afford(sample_count):
            return False
        with self.allowance.meter_samples(sample_count):
            batches = await gather_or_cancel(self._run_cases(candidate, new_cases) for candidate, new_cases in missing)
        errors = [result.error for batch in batches for result in batch if result.error]
        if len(errors) == sample_count >= MIN_ERRORS_FOR_OUTAGE and not self.allowance.is_exhausted:
            raise ServiceError(f"{sample_count} cases in a row got an error, so the search stopped: {errors[0]}")
        return True

    async def _run_cases(self, candidate: Candidate, cases: Sequence[Case]) -> Sequence[CaseResult]:
        results = await self._evaluate_cases(candidate.prompt, cases)
        self.get_results(candidate).update((result.case.id, result) for result in results)
        return results
