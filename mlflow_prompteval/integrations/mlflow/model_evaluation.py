"""Applies graders and metrics to the predictions of `mlflow.models.evaluate`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas
from mlflow import MlflowClient
from mlflow.models import EvaluationResult
from mlflow.models.evaluation.artifacts import JsonEvaluationArtifact

from mlflow_prompteval.comparison import attach_metrics
from mlflow_prompteval.config.eval_config import DEFAULT_MODEL
from mlflow_prompteval.core import Case, Prompt, Result, TargetKind, Trajectory, format_suggestion
from mlflow_prompteval.core.errors import ModelCallError, UsageError
from mlflow_prompteval.core.validation import ConfigSection
from mlflow_prompteval.datasets.values import convert_dataframe, normalize_value
from mlflow_prompteval.evaluation import AllCasesPolicy, Runner, Variant
from mlflow_prompteval.graders import Grader, validate_graders
from mlflow_prompteval.graders.values import ensure_list
from mlflow_prompteval.models import ModelPool
from mlflow_prompteval.models.transcripts import MalformedTranscriptError, parse_trajectory
from mlflow_prompteval.targets import TargetCall
from mlflow_prompteval.tracking.connection import log_batch
from mlflow_prompteval.tracking.storage_keys import sanitize_metric_names
from mlflow_prompteval.tracking.sync import run_sync

from .scorer import build_mlflow_graders

RESULTS_TABLE_NAME = "eval_results_table"  # MLflow's conventional key in `EvaluationResult.tables`


class EvaluatorConfig(ConfigSection):
    graders: list[Any] = []
    judge: str = DEFAULT_MODEL


@dataclass
class PredictionTarget:
    """Replays predictions by case id."""

    outputs: Mapping[str, Any]
    name: str = "recorded:predictions"
    kind: TargetKind = "recording"

    async def run_case(self, call: TargetCall) -> Trajectory:
        if (output := self.outputs[call.case.id]) is None:
            raise ModelCallError("The prediction is missing.")
        try:
            return parse_trajectory(output)
        except MalformedTranscriptError as error:
            raise ModelCallError(f"The prediction is malformed: {error}.") from None


def evaluate_model(
    *, dataset: Any, run_id: str, evaluator_config: Any, model: Any = None, predictions: str | None = None, **_: Any
) -> EvaluationResult:
    """Grade the predictions of `model`, or those in `dataset` if `model` is None, and log the result to `run_id`."""
    config = EvaluatorConfig.parse_mapping(evaluator_config or {}, "evaluator_config")
    graders = build_mlflow_graders(config.graders, Path(), config.judge, "evaluator_config: graders")
    inputs = convert_dataframe(pandas.DataFrame(dataset.features_data, columns=dataset.feature_names))
    targets = normalize_value(dataset.labels_data) if dataset.has_targets else [None] * len(inputs)
    rows = enumerate(zip(inputs, targets, strict=True))
    cases = [Case(normalize_value(row), expected, str(index)) for index, (row, expected) in rows]
    notes = validate_graders(graders, cases)
    if not any(grader.is_applicable(case) for case in cases for grader in graders):
        raise UsageError(" ".join([*notes, "Pass `targets`, or use graders that need no expected value."]))
    for note in notes:
        warnings.warn(note, stacklevel=2)
    outputs = _collect_predictions(model, dataset, predictions)
    if len(outputs) != len(cases):
        raise UsageError(
            f"The model must return one prediction per row: expected {len(cases):,}, got {len(outputs):,}."
        )
    target = PredictionTarget({case.id: output for case, output in zip(cases, outputs, strict=True)})
    return _log_result(attach_metrics(run_sync(_grade_predictions(target, cases, graders))), run_id)


def _collect_predictions(model: Any, dataset: Any, prediction_column: str | None) -> list[Any]:
    if model is None:
        if dataset.predictions_data is None:
            raise UsageError("`model` is None, so `predictions` must name the column of `data` that has the outputs.")
        return ensure_list(normalize_value(dataset.predictions_data))
    outputs = model.predict(dataset.features_data.copy())
    if isinstance(outputs, dict | pandas.DataFrame) or (prediction_column and isinstance(outputs, list)):
        table = pandas.DataFrame(outputs, dtype=object).rename(columns=str)
        if len(table.columns) == 1:
            return ensure_list(normalize_value(table.iloc[:, 0]))
        if prediction_column not in table.columns:
            choices = format_suggestion(prediction_column or "", table.columns)
            raise UsageError(f"`predictions` must name the model's output column to grade. {choices}")
        outputs = table[prediction_column]
    return ensure_list(normalize_value(outputs))


async def _grade_predictions(target: PredictionTarget, cases: Sequence[Case], graders: Sequence[Grader]) -> Result:
    async with ModelPool(Path()) as models:
        variant = Variant("model", Prompt(), target)
        policy = AllCasesPolicy(cases, [variant.label])
        await Runner([variant], graders, models.get_model).run_policy(policy)
    grader_infos = tuple(grader.info for grader in graders)
    return Result(variant.label, variant.prompt, target.name, grader_infos, tuple(policy.results[variant.label]))


def _log_result(result: Result, run_id: str) -> EvaluationResult:
    client, metrics = MlflowClient(), sanitize_metric_names(result.metrics)
    log_batch(client, run_id, metrics=metrics)
    client.log_table(run_id, result.to_pandas(), f"{RESULTS_TABLE_NAME}.json")
    table = JsonEvaluationArtifact(f"{client.get_run(run_id).info.artifact_uri}/{RESULTS_TABLE_NAME}.json")
    return EvaluationResult(metrics, {RESULTS_TABLE_NAME: table}, run_id)
