"""Plans a build as one numbered slot per case, before any request is sent."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, cycle, islice, repeat

from mlflow_prompteval.core import Case, CaseResult

from .coverage import BASE_CASE_TYPES, ConditionBranch, Coverage, compute_coverage, get_max_case_number
from .eval_spec import EvalSpec
from .seeds import SeedPrompt, load_seed_prompt

DEFAULT_CASE_COUNT = 5
BASE_CASE_GOALS = {
    "simple": "A simple, typical case that any working prompt should pass.",
    "complex": "A complex case: longer, with several details or constraints that all matter.",
    "edge": "An edge case: an unusual but valid input, at the limits of the task.",
}
COVERAGE_GAP_GOAL = "A realistic case that tests something that no other case does."
FAILURE_VARIANT_GOAL = "A new case that exposes the same weakness as this failure, with other wording and other facts."


@dataclass(frozen=True)
class CaseSlot:
    goal: str
    coverage_target: str = ""  # a base case type, a grader name or a seed category; part of the case id
    branch: ConditionBranch | None = None
    failure: CaseResult | None = None
    seed: SeedPrompt | None = None
    number: int = 0

    def __str__(self) -> str:
        if self.seed:
            return f"{self.coverage_target} (prompt: {self.seed.name})"
        if self.failure:
            return f"like the failure of {self.failure.case.id}"
        return (self.coverage_target or "what no case covers yet") + (f", where {self.branch}" if self.branch else "")


def is_fresh_dataset(cases: Sequence[Case]) -> bool:
    return len(cases) < len(BASE_CASE_TYPES)


def plan_slots(
    eval_spec: EvalSpec, cases: Sequence[Case], case_count: int, failures: Sequence[CaseResult]
) -> list[CaseSlot]:
    if not case_count:
        return []
    coverage = compute_coverage(eval_spec, cases)
    if eval_spec.config.generation.strategy == "synthetic":
        slots = list(_plan_seed_slots(eval_spec, coverage))
    elif failures:
        slots = [CaseSlot(FAILURE_VARIANT_GOAL, failure=failure) for failure in islice(cycle(failures), case_count)]
    else:
        slots = _plan_coverage_slots(eval_spec, coverage, is_fresh_dataset(cases), case_count)
    return [replace(slot, number=number) for number, slot in enumerate(slots, get_max_case_number(cases) + 1)]


def _plan_seed_slots(eval_spec: EvalSpec, coverage: Coverage) -> Iterator[CaseSlot]:
    unassigned_counts = Counter(coverage.categories)  # several seeds may share a category
    for seed in eval_spec.config.generation.seeds:
        prompt = load_seed_prompt(seed, eval_spec.root)
        existing_count = min(seed.count, unassigned_counts[seed.category])
        unassigned_counts[seed.category] -= existing_count
        goal = f"A case of the category '{seed.category}'. {seed.description or ''}".strip()
        yield from repeat(CaseSlot(goal, seed.category, seed=prompt), seed.count - existing_count)


def _plan_coverage_slots(eval_spec: EvalSpec, coverage: Coverage, is_fresh: bool, case_count: int) -> list[CaseSlot]:
    slots = [CaseSlot(goal, name) for name, goal in BASE_CASE_GOALS.items() if is_fresh and not coverage.targets[name]]
    true_branches = {branch.condition.text: branch for branch in coverage.branches if branch.expected_result}
    for requirement in eval_spec.requirements:
        if not coverage.targets[requirement.name]:
            goal = f"A case on which a careless answer would fail the grader '{requirement.name}'."
            branch = true_branches[requirement.condition.text] if requirement.condition else None
            slots.append(CaseSlot(goal, requirement.name, branch))
    slots = list(islice(chain(slots, repeat(CaseSlot(COVERAGE_GAP_GOAL))), case_count))
    # A slot has at most one branch, since two conditions may be mutually exclusive.
    assigned_branches = {slot.branch for slot in slots}
    remaining_branches = (branch for branch in coverage.uncovered_branches if branch not in assigned_branches)
    return [slot if slot.branch else replace(slot, branch=next(remaining_branches, None)) for slot in slots]
