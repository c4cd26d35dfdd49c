"""One build with the `skill` or `synthetic` strategy: plans, generates and saves the cases."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from mlflow_prompteval.config.prompts import SINGLE_BRACES_PATTERN
from mlflow_prompteval.core import CaseResult, Dataset, PromptEvalError, ServiceError, UsageError, format_plural
from mlflow_prompteval.datasets import append_cases
from mlflow_prompteval.datasets.formats import open_table
from mlflow_prompteval.models import ModelPool, Plan

from .checkpoint import CheckpointStore
from .coverage import BASE_CASE_TYPES, get_max_case_number, parse_case_number
from .eval_spec import EvalSpec
from .fields import infer_expected_column
from .generator import CaseGenerator
from .plan import is_fresh_dataset, plan_slots
from .response_schema import CaseDraft


@dataclass(frozen=True)
class GenerationResult:
    dataset: Path
    strategy: str
    mode: Literal["fresh", "augment"]
    model: str
    goals: dict[str, int]  # planned case count by goal
    required_targets: list[str]  # coverage targets that should each have a case
    created: list[str]
    resumed: int  # how many of `created` were saved before an interruption
    rejected: dict[str, int]  # rejection count by reason
    spent_usd: float | None
    plan: Plan | None  # set only in a dry run

    @property
    def planned(self) -> int:
        return sum(self.goals.values())

    @property
    def shortfall(self) -> int:
        return 0 if self.plan else max(0, self.planned - len(self.created))

    @property
    def exit_code(self) -> int:
        return ServiceError.exit_code if self.shortfall else 0

    def to_dict(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "required_targets"}
        return fields | {
            "dataset": str(self.dataset),
            "plan": self.plan and self.plan.to_dict(),
            "dry_run": bool(self.plan),
            "planned": self.planned,
            "shortfall": self.shortfall,
        }


class GenerationJob:
    def __init__(
        self, eval_spec: EvalSpec, dataset: Dataset, case_count: int, failures: Sequence[CaseResult], models: ModelPool
    ) -> None:
        self._dataset_config = eval_spec.config.dataset
        if not dataset.cases:
            _check_new_dataset_config(eval_spec)
            if (column := infer_expected_column(eval_spec, dataset)) != "expected":
                self._dataset_config = self._dataset_config.model_copy(update={"expected": column})
        self._eval_spec, self._models = eval_spec, models
        self._checkpoint_store = CheckpointStore(eval_spec.root, eval_spec.dataset_path)
        failure_ids = [failure.case.id for failure in failures]
        command = [case_count, failure_ids, eval_spec.config.model_dump(), dict(eval_spec.templates)]
        self._checkpoint = self._checkpoint_store.load_or_create_checkpoint(command, get_max_case_number(dataset.cases))
        resumed_cases = [case for case in dataset.cases if parse_case_number(case) > self._checkpoint.highest]
        initial_cases = tuple(case for case in dataset.cases if parse_case_number(case) <= self._checkpoint.highest)
        initial_dataset, model = replace(dataset, cases=initial_cases), models.get_model(eval_spec.config.models.judge)
        self._generator = CaseGenerator(eval_spec, initial_dataset, resumed_cases, model, self._checkpoint.nonce)
        self._pending_drafts: list[CaseDraft] = []
        self._write_lock = asyncio.Lock()
        self._is_fresh = is_fresh_dataset(initial_cases)
        self._slots = plan_slots(eval_spec, initial_cases, case_count, failures)
        self._resumed_count = len(resumed_cases)
        self._created_cases = resumed_cases.copy()

    async def estimate_cost(self) -> GenerationResult:
        return self._build_result(await self._models.plan_job(lambda: self._generator.simulate_requests(self._slots)))

    async def generate_cases(self, on_progress: Callable[[str], None]) -> GenerationResult:
        async def save_drafts(drafts: list[CaseDraft]) -> None:
            # Drafts that arrive during a write are batched, so a large dataset is not rewritten for every response.
            self._pending_drafts += drafts
            async with self._write_lock:
                if self._pending_drafts:
                    batch, self._pending_drafts = self._pending_drafts, []
                    await asyncio.to_thread(self._append_drafts, batch)
                    on_progress(f"{len(self._created_cases):,} of {format_plural(len(self._slots), 'case')} saved")

        if not self._slots:
            return self._build_result(None)
        with self._checkpoint_store.keep_checkpoint(self._checkpoint):
            try:
                await self._generator.generate_cases(self._slots, save_drafts)
            except PromptEvalError as error:
                if not self._created_cases:
                    raise
                raise type(error)(
                    f"{error}\nThe generated cases are saved. Rerun the command to add the rest."
                ) from None
        return self._build_result(None)

    def _build_result(self, plan: Plan | None) -> GenerationResult:
        config = self._eval_spec.config
        grader_names = [requirement.name for requirement in self._eval_spec.requirements]
        targets = [*BASE_CASE_TYPES, *grader_names] if self._is_fresh else grader_names
        return GenerationResult(
            self._eval_spec.dataset_path,
            config.generation.strategy,
            "fresh" if self._is_fresh else "augment",
            config.models.judge,
            goals=Counter(map(str, self._slots)),
            required_targets=targets if config.generation.strategy == "skill" else [],
            created=[case.id for case in sorted(self._created_cases, key=parse_case_number)],
            resumed=self._resumed_count,
            rejected=self._generator.rejection_counts,
            spent_usd=self._models.spent_usd,
            plan=plan,
        )

    def _append_drafts(self, drafts: list[CaseDraft]) -> None:
        cases = sorted((draft.case for draft in drafts), key=parse_case_number)
        files = {draft.case.id: draft.files for draft in drafts}
        append_cases(self._eval_spec.dataset_path, cases, self._dataset_config, self._eval_spec.variables, files)
        self._created_cases += cases


def _check_new_dataset_config(eval_spec: EvalSpec) -> None:
    """Reject the config errors that loading a dataset would report, before any case is generated."""
    if not eval_spec.has_case_directories:
        open_table(eval_spec.dataset_path, b"", [])  # raises UsageError for an unknown format
    match = SINGLE_BRACES_PATTERN.search("\n".join(eval_spec.templates.values()))
    if match and not (eval_spec.variables or eval_spec.input_file or eval_spec.config.dataset.inputs):
        raise UsageError(
            f"The prompt has no variables, and {match[0]} would be sent literally. Write "
            f"{{{{ {match[1]} }}}} or, if that is intended, name the single input in dataset.inputs."
        )
