"""Measures a judge against human labels."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict, Unpack

from mlflow_prompteval.comparison.calibration import Calibration, Judgement, Label, detect_selection_bias
from mlflow_prompteval.core import GraderError, Result, UsageError, format_suggestion, gather_or_cancel
from mlflow_prompteval.evaluation.runner import MAX_PENDING_CALLS
from mlflow_prompteval.graders import Grader, GraderContext, build_graders, grade_trajectory, validate_graders
from mlflow_prompteval.graders.judges import Pairwise
from mlflow_prompteval.graders.values import ensure_list
from mlflow_prompteval.models import ModelPool, Plan
from mlflow_prompteval.tracking.scorers import select_grader_class
from mlflow_prompteval.tracking.sync import run_sync
lazy from mlflow_prompteval.reports.calibration import render_run_description
lazy from mlflow_prompteval.tracking.calibration import log_calibration

from .calibration_examples import CalibrationExample, load_column_examples, load_feedback_examples
from .human_labels import resolve_majority_labels
from .options import DatasetSource, GraderSpec
from .project import Project

ORIGINAL_ORDER_LABELS: dict[str, Label] = {"A": "first", "B": "second", "tie": "tie"}
SWAPPED_ORDER_LABELS: dict[str, Label] = {"A": "second", "B": "first", "tie": "tie"}


class CalibrationArguments(TypedDict, total=False):
    grader: GraderSpec | None
    labels: str | None
    outputs: str | Sequence[str]
    dataset: DatasetSource | None
    runs: str | Result | Sequence[str | Result]
    pass_at: float | None


def calibrate(
    config: str | Path | None = None,
    *,
    name: str | None = None,
    budget: float | None = None,
    fresh: bool = False,
    **options: Unpack[CalibrationArguments],
) -> Calibration:
    """Measure a judge against human labels, and log the calibration as an MLflow run.

    Later runs in the same experiment that use this judge also report its corrected pass rate.

    Args:
        config: The path of eval.yaml or of its directory. Discovered by default, unless `name` is given.
        name: The name of an eval that has no config, as passed to `evaluate`.
        budget: The spending limit in USD.
        fresh: Call the judge again, ignoring stored grades and the response cache.
        **options: Any of the following.
            grader: The name of a grader in the config, or an entry as in eval.yaml. Defaults to the only judge.
            labels: The name of the column or feedback that holds the human labels.
            outputs: The column that was labelled, or the two columns that were compared.
            dataset: The dataset with those columns. Defaults to the config's.
            runs: Results or run references whose traces have the feedback. Replaces `outputs` and `dataset`.
            pass_at: The lowest passing score, if the labels are scores.

    Returns:
        The calibration, with `metrics`, `beats_chance` and `disagreements`.

    Raises:
        UsageError: The grader, a column or a label is invalid, or no output has a label.
        ServiceError: MLflow or a provider is unavailable.
    """
    project = Project.from_name(name) if name and config is None else Project.from_config(config)
    return run_sync(CalibrationJob.from_project(project, **options).run_calibration(budget, fresh))


@dataclass(frozen=True)
class CalibrationJob:
    """A judge, and the labelled outputs that it will grade."""

    project: Project
    grader: Grader
    label_source: str
    labelled_examples: Sequence[tuple[CalibrationExample, Label]]
    skipped_examples: Sequence[CalibrationExample]

    @classmethod
    def from_project(
        cls,
        project: Project,
        *,
        grader: GraderSpec | None = None,
        labels: str | None = None,
        outputs: str | Sequence[str] = (),
        dataset: DatasetSource | None = None,
        runs: str | Result | Sequence[str | Result] = (),
        pass_at: float | None = None,
    ) -> CalibrationJob:
        judge = _select_grader(project, grader)
        if references := [run.run_id if isinstance(run, Result) else run for run in ensure_list(runs)]:
            if outputs or dataset is not None:
                raise UsageError("--run reads outputs and labels from a run. Leave out --outputs and --dataset.")
            examples, source = load_feedback_examples(project, judge, labels, references)
        else:
            examples, source = load_column_examples(project, judge, labels, ensure_list(outputs), dataset)
        warning = judge.validate_cases([example.context.case for example in examples]) if examples else None
        pairs = list(zip(examples, resolve_majority_labels(examples, judge, pass_at), strict=True))
        if not (labelled_examples := [(example, label) for example, label in pairs if label]):
            raise UsageError(warning or f"No output that {judge.info.name} grades has a label in {source}.")
        return cls(project, judge, source, labelled_examples, [example for example, label in pairs if not label])

    async def plan_calls(self, fresh: bool = False) -> Plan:
        """Plan the requests of `run_calibration`. A custom grader is not called, since it may call a model itself."""
        async with ModelPool(self.project.root, fresh=fresh) as models:
            job = self if self.grader.info.judge else replace(self, labelled_examples=())
            return await models.plan_job(lambda: job._judge_examples(models, fresh))

    async def run_calibration(
        self, budget: float | None = None, fresh: bool = False, on_judged: Callable[[], None] = lambda: None
    ) -> Calibration:
        validate_graders([self.grader], (), has_budget=budget is not None)
        async with ModelPool(self.project.root, fresh=fresh, budget_usd=budget) as models:
            if self.grader.info.judge:
                models.get_model(self.grader.info.judge)  # Raises on an unknown model name.
            tracker = self.project.tracker
            _ = tracker.experiment_id  # Raises on an unreachable store before any request is sent.
            judgements, errors = await self._judge_examples(models, fresh, on_judged)
        labelled_verdicts = _get_stored_verdicts(example for example, _ in self.labelled_examples)
        calibration = Calibration(
            self.grader.info,
            self.label_source,
            judgements,
            errors,
            skipped=len(self.skipped_examples),
            has_selection_bias=detect_selection_bias(labelled_verdicts, _get_stored_verdicts(self.skipped_examples)),
            spent_usd=None if self.grader.calls_model_directly else models.spent_usd,
        )
        if not judgements:  # If it were logged, it would supersede the judge's last valid calibration.
            return calibration
        return replace(calibration, run_id=log_calibration(tracker, calibration, render_run_description(calibration)))

    async def _judge_examples(
        self, models: ModelPool, fresh: bool, on_judged: Callable[[], None] = lambda: None
    ) -> tuple[tuple[Judgement, ...], list[tuple[str, str]]]:
        pending_examples = enumerate(self.labelled_examples)
        judgements: list[Judgement | None] = [None] * len(self.labelled_examples)
        errors = []

        async def run_worker() -> None:
            for index, (example, label) in pending_examples:
                try:
                    judgements[index] = await self._judge_example(example, label, models, fresh)
                except GraderError as error:
                    errors.append((example.context.case.id, str(error)))
                on_judged()

        await gather_or_cancel(run_worker() for _ in range(min(len(judgements), MAX_PENDING_CALLS)))
        return tuple(filter(None, judgements)), sorted(errors)

    async def _judge_example(
        self, example: CalibrationExample, label: Label, models: ModelPool, fresh: bool
    ) -> Judgement | None:
        context = replace(example.context, model_factory=models.get_model)
        can_reuse_grade = example.is_grade_current and not fresh and not example.preference_labels
        grade = example.stored_grade if can_reuse_grade else None
        if not grade and (missing := example.missing_attachments):
            raise GraderError(f"The judge needs the file {missing[0]}, which the config's dataset does not have.")
        if isinstance(check := self.grader.resolve_check(context.case), Pairwise):
            return await _judge_pair(check, context, label)
        if grade is None:
            case_result = await grade_trajectory([self.grader], context)
            if error := case_result.grader_errors.get(self.grader.info.name):
                raise GraderError(error)
            grade = case_result.grades.get(self.grader.info.name)
        return Judgement(context.case.id, label, "pass" if grade.passed else "fail", grade.reason) if grade else None


async def _judge_pair(check: Pairwise, context: GraderContext, label: Label) -> Judgement | None:
    if context.baseline_response is None:
        return None
    first, second = [await check.extract_output(item) or "" for item in (context.response, context.baseline_response)]
    original, swapped = await check.compare_both_orders(first, second, context)
    orders = ORIGINAL_ORDER_LABELS[original.winner], SWAPPED_ORDER_LABELS[swapped.winner]
    return Judgement(context.case.id, label, orders[0] if orders[0] == orders[1] else "tie", original.reason, orders)


def _get_stored_verdicts(examples: Iterable[CalibrationExample]) -> list[bool]:
    grades = filter(None, (example.stored_grade for example in examples))
    return [grade.passed for grade in grades if grade.passed is not None]


def _select_grader(project: Project, spec: GraderSpec | None) -> Grader:
    graders = {grader.info.name: grader for grader in project.build_graders()}
    if spec is None:
        judge_names = [name for name, grader in graders.items() if grader.info.judge]
        if len(judge_names) != 1:
            problem, choices = "several judges" if judge_names else "no judge", ", ".join(judge_names or graders)
            raise UsageError(f"{project.source} has {problem}. Choose with --grader: {choices}.")
        return graders[judge_names[0]]
    if isinstance(spec, str) and project.config.graders:
        if spec not in graders:
            raise UsageError(f"--grader: {project.source} has no grader '{spec}'. {format_suggestion(spec, graders)}")
        return graders[spec]
    judge = project.config.models.judge
    return build_graders([spec], root=project.root, judge=judge, source="grader", adapt=select_grader_class)[0]
