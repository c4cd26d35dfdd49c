"""The results of `dataset build` and `dataset validate`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow_prompteval.core import UsageError, format_plural
lazy from mlflow_prompteval.generation.job import GenerationResult
lazy from mlflow_prompteval.generation.validation import ValidationResult

from .metrics import format_cost
from .text import format_preview
from .trace_import import TraceImportReport

MAX_LISTED_ITEMS = 10


@dataclass(frozen=True)
class BuildReport:
    build_result: GenerationResult | TraceImportReport
    validation: ValidationResult | None = None  # None in a dry run
    notes: tuple[str, ...] = ()
    tasks_directory: Path | None = None  # of the Harbor tasks
    packaging_skipped: bool = False  # tasks were requested, but the dataset has errors or placeholders

    @property
    def created(self) -> list[str]:
        if isinstance(self.build_result, TraceImportReport):
            return [case.id for case in self.build_result.added]
        return list(self.build_result.created)

    @property
    def missing(self) -> list[str]:
        """Descriptions of the missing coverage and expected values."""
        if self.validation is None:
            return []
        coverage, unlabelled_count = self.validation.coverage, self.validation.without_expected
        targets = () if isinstance(self.build_result, TraceImportReport) else self.build_result.required_targets
        return [
            *(f"a case aimed at '{target}'" for target in targets if not coverage.targets[target]),
            *(f"a case where {branch}" for branch in coverage.uncovered_branches),
            *(
                [f"an expected value or reference for {format_plural(unlabelled_count, 'case')}"]
                if unlabelled_count
                else []
            ),
        ]

    @property
    def exit_code(self) -> int:
        is_invalid = self.packaging_skipped or (self.validation and self.validation.errors)
        return self.build_result.exit_code or (UsageError.exit_code if is_invalid else 0)

    def to_dict(self) -> dict[str, Any]:
        return self.build_result.to_dict() | {
            "created": self.created,
            "missing": self.missing,
            "notes": self.notes,
            "validation": self.validation and self.validation.to_dict(),
            "harbor_tasks": self.tasks_directory and str(self.tasks_directory),
        }

    def format_lines(self) -> Iterator[str]:
        yield from self.notes
        result = self.build_result
        yield from str(result).splitlines() if isinstance(result, TraceImportReport) else _format_generation(result)
        if self.validation:
            yield from _format_section("Coverage", _format_coverage(self.validation))
            yield from _format_section("Still missing", self.missing)
            yield ""
            yield from format_validation(self.validation)
        if self.packaging_skipped:
            yield "No Harbor task was written. Fix the problems listed above, and run this with --count 0."
        elif self.tasks_directory:
            yield f"Wrote a Harbor task for each case to {self.tasks_directory}."


def format_validation(validation: ValidationResult) -> Iterator[str]:
    counts = [format_plural(len(validation.errors), "error"), format_plural(len(validation.warnings), "warning")]
    yield f"Checked {format_plural(validation.cases, 'case')} in {validation.dataset}: {', '.join(counts)}."
    counts_by_check: Counter[str] = Counter()
    for finding in (*validation.errors, *validation.warnings):
        counts_by_check[finding.check] += 1
        if counts_by_check[finding.check] <= MAX_LISTED_ITEMS:
            location = f"case {finding.case_id}: " if finding.case_id else ""
            yield f"  {finding.level} ({finding.check}): {location}{format_preview(finding.message, 400)}"
    for check, count in counts_by_check.items():
        if count > MAX_LISTED_ITEMS:
            yield f"  and {count - MAX_LISTED_ITEMS:,} more ({check}), which --json lists"
    if validation.model_labelled:
        yield f"Model-labelled: the expected values of {format_plural(validation.model_labelled, 'case')}."
    todos = (f"{todo.case_id}: replace {todo.placeholder} with {todo.needs}" for todo in validation.todos)
    yield from _format_section("To fill in before a run", todos)


def _format_generation(generation: GenerationResult) -> Iterator[str]:
    method = f"{generation.strategy}, {generation.mode}, by {generation.model}"
    if plan := generation.plan:
        cost = "an unknown cost" if plan.cost_usd is None else f"about {format_cost(plan.cost_usd)}"
        cases = format_plural(generation.planned - generation.resumed, "case")
        yield f"Would add {cases} to {generation.dataset} ({method})."
        yield from (f"{count:>6,}  {goal}" for goal, count in generation.goals.items())
        yield f"That takes {format_plural(plan.calls, 'call')}, for {cost}."
        return
    cost = f", for {format_cost(generation.spent_usd)}" if generation.spent_usd else ""
    yield f"Added {format_plural(len(generation.created), 'case')} to {generation.dataset} ({method}{cost})."
    if generation.resumed:
        yield f"That includes {generation.resumed:,} from the interrupted build that this one finished."
    yield from (f"  {case_id}" for case_id in generation.created[:MAX_LISTED_ITEMS])
    if len(generation.created) > MAX_LISTED_ITEMS:
        yield f"  and {len(generation.created) - MAX_LISTED_ITEMS:,} more"
    rejections = Counter(generation.rejected).most_common(MAX_LISTED_ITEMS)
    yield from _format_section(
        "Rejected", (f"{count:,}: {format_preview(reason, 300)}" for reason, count in rejections)
    )
    if shortfall := generation.shortfall:
        yield f"Shortfall: {shortfall:,} of {generation.planned:,} could not be written. Build again for them."


def _format_coverage(validation: ValidationResult) -> Iterator[str]:
    for counts in validation.coverage.to_dict().values():
        yield from (f"{count:>4,}  {name}" for name, count in counts.items() if count)


def _format_section(title: str, items: Iterable[str]) -> list[str]:
    lines = [f"  {item}" for item in items]
    return ["", f"{title}:", *lines] if lines else []
