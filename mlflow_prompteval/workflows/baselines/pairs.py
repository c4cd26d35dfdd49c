"""The comparisons of a job: for each pair of variants, its rechecks and its gate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from mlflow_prompteval.comparison import Comparison, GateResult, Rechecks, check_run, compare_results
from mlflow_prompteval.core import Case, Result
from mlflow_prompteval.evaluation import Evaluation, Variant
from mlflow_prompteval.evaluation.events import ignore_event
from mlflow_prompteval.targets import accepts_render
from mlflow_prompteval.targets.replay import ReplayTarget

type PairOutcome = Comparison | GateResult  # the latter without a baseline


@dataclass(frozen=True)
class VariantPair:
    """A candidate, and one of its baselines if it has any."""

    baseline: Variant | None
    candidate: Variant
    is_informational: bool = False

    @property
    def variants(self) -> list[Variant]:
        """The two variants, as those of an evaluation of their own."""
        if self.baseline is None:
            return [replace(self.candidate, baseline=None)]
        return [replace(variant, baseline=self.baseline.label) for variant in (self.baseline, self.candidate)]

    def needs_regrading(self, evaluation: Evaluation) -> bool:
        """A preference is relative to one baseline, so the outputs are graded again for each further baseline."""
        has_preference = any(grader.info.kind == "preference" for grader in evaluation.graders)
        return has_preference and self.baseline is not None and self.candidate.baseline != self.baseline.label

    async def regrade_results(self, evaluation: Evaluation, results: Mapping[str, Result]) -> dict[str, Result]:
        variants = [replay_variant(variant, results[variant.label], evaluation.cases) for variant in self.variants]
        return await replace(evaluation, variants=variants, on_event=ignore_event).evaluate_variants()

    async def run_rechecks(self, evaluation: Evaluation, results: Mapping[str, Result]) -> Rechecks:
        """Stored outputs cannot be sampled again, so only the critical cases are rechecked against them."""
        pair = replace(self, baseline=None) if self.baseline and self.baseline.case_ids is not None else self
        return (await replace(evaluation, variants=pair.variants).run_rechecks(results))[self.candidate.label]

    def apply_gate(self, evaluation: Evaluation, results: Mapping[str, Result], rechecks: Rechecks) -> PairOutcome:
        result, gate, slices = results[self.candidate.label], evaluation.gate, evaluation.slices
        if self.baseline is None:
            return check_run(result, gate, rechecks.candidate, slices)
        comparison = compare_results(results[self.baseline.label], result, gate, rechecks, slices)
        if self.is_informational:
            return replace(comparison, gate=check_run(result, gate, rechecks.candidate, slices))
        errors = (outcome.model_error for outcome in comparison.baseline_result.outcomes if outcome.model_error)
        if comparison.gate.status == "incomplete" and self.baseline.is_external and (error := next(errors, None)):
            return add_reasons(comparison, [f"The baseline's first error was: {error}"])
        return comparison


def replay_variant(variant: Variant, result: Result | None, cases: Sequence[Case]) -> Variant:
    """Return `variant` with a target that runs only those of `cases` whose columns `result` does not have."""
    by_case = result.by_case if result else {}
    results_by_case = {
        case.id: results
        for case in cases
        if (results := by_case.get(case.id))
        and (results[0].case.inputs, results[0].case.annotations) == (case.inputs, case.annotations)
    }
    target = variant.target
    replay = ReplayTarget(target.name, target.kind, results_by_case, target, accepts_render=accepts_render(target))
    return replace(variant, target=replay)


def get_gate(outcome: PairOutcome) -> GateResult:
    return outcome.gate if isinstance(outcome, Comparison) else outcome


def add_reasons(outcome: PairOutcome, reasons: Sequence[str]) -> PairOutcome:
    """Return `outcome` with a gate that does not pass."""
    gate = get_gate(outcome)
    gate = GateResult("failed" if gate.passed else gate.status, (*gate.reasons, *reasons))
    return replace(outcome, gate=gate) if isinstance(outcome, Comparison) else gate
