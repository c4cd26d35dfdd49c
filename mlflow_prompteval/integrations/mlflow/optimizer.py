"""Our search as an optimizer for `mlflow.genai.optimize_prompts`."""

import asyncio
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from mlflow.genai.optimize.optimizers.base import BasePromptOptimizer
from mlflow.genai.optimize.types import EvaluationResultRecord, PromptOptimizerOutput

from mlflow_prompteval.comparison import compare_results
from mlflow_prompteval.comparison.measures import Measure
from mlflow_prompteval.config.eval_config import DEFAULT_MODEL, GateConfig
from mlflow_prompteval.config.prompts import is_prompt_compatible, parse_prompt_mapping
from mlflow_prompteval.core import (
    Case,
    CaseResult,
    Grade,
    GraderInfo,
    ModelResponse,
    Prompt,
    Result,
    Trajectory,
    UsageError,
    compute_digest,
    to_text,
)
from mlflow_prompteval.models import ModelPool, RequestMeter, run_in_thread
from mlflow_prompteval.optimization import Allowance, Proposer, Scoreboard, Search, split_cases
from mlflow_prompteval.tracking.sync import run_sync

type Record = dict[str, Any]
type EvalFunction = Callable[[dict[str, str], list[Record]], list[EvaluationResultRecord]]

GRADER = GraderInfo("score", "python", "", "rating")
PREDICT_ERROR_PREFIX = "Failed to invoke the predict_fn"  # MLflow scores this text in place of raising.


class PromptEvalOptimizer(BasePromptOptimizer):
    """Returns a new prompt only if it is `better` on a held-out third of `train_data`, and else the starting prompt.

    The scores that it reports are those of the held-out cases, and are None if no candidate reached them.

    Args:
        proposer: The model that rewrites the instruction.
        max_calls: The maximum number of `predict_fn` calls and proposer requests together.
        seed: Seeds the search.
    """

    def __init__(self, proposer: str = DEFAULT_MODEL, *, max_calls: int | None = None, seed: int = 0) -> None:
        self.proposer, self.max_calls, self.seed = proposer, max_calls, seed

    def optimize(
        self,
        eval_fn: EvalFunction,
        train_data: list[Record],
        target_prompts: dict[str, str],
        enable_tracking: bool = True,
    ) -> PromptOptimizerOutput:
        if len(target_prompts) != 1:
            raise UsageError(f"prompt_uris: give one prompt at a time, not {len(target_prompts)}.")
        [(name, template)] = target_prompts.items()
        return run_sync(self._optimize_prompt(_RecordEvaluator(eval_fn, train_data, name, template)))

    async def _optimize_prompt(self, evaluator: _RecordEvaluator) -> PromptOptimizerOutput:
        start, splits = evaluator.parse_start_prompt(), split_cases(evaluator.cases)
        allowance = Allowance(evaluator.meter, len(splits.test), self.max_calls)
        scoreboard = Scoreboard(evaluator.evaluate_cases, Measure.from_grader(GRADER), allowance)
        async with ModelPool(Path()) as models:
            models.job.budget.meter = evaluator.meter
            proposer, is_valid = (
                Proposer(models.get_model(self.proposer)),
                partial(is_prompt_compatible, original=start),
            )
            search = Search(scoreboard, proposer, splits.feedback, splits.selection, Random(self.seed), is_valid)
            finalist = await search.find_finalist(start)
        unchanged = {evaluator.name: evaluator.template}
        if finalist == start:
            return PromptOptimizerOutput(unchanged)
        allowance.release_reserve()
        baseline, candidate = [
            Result(
                label,
                prompt,
                "python:predict_fn",
                (GRADER,),
                tuple(await evaluator.evaluate_cases(prompt, splits.test)),
            )
            for label, prompt in (("start", start), ("finalist", finalist))
        ]
        score = compare_results(baseline, candidate, GateConfig()).score
        if score and score.verdict == "better":
            return PromptOptimizerOutput(evaluator.format_prompts(finalist), score.baseline, score.candidate)
        start_score = score.baseline if score else None
        return PromptOptimizerOutput(unchanged, start_score, start_score)


@dataclass
class _RecordEvaluator:
    """Runs cases through MLflow's `eval_fn`."""

    eval_function: EvalFunction
    records: list[Record]
    name: str
    template: str
    meter: RequestMeter = field(default_factory=RequestMeter)
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # `eval_fn` patches a class for the whole process.

    def __post_init__(self) -> None:
        self._record_by_id = {compute_digest(record["inputs"]): record for record in self.records}
        self.cases = [
            Case(record["inputs"], _get_expected_value(record), key) for key, record in self._record_by_id.items()
        ]
        self._is_chat = self.template.startswith('[{"')

    def parse_start_prompt(self) -> Prompt:
        return (
            parse_prompt_mapping(json.loads(self.template), self.name)
            if self._is_chat
            else Prompt.from_text(self.template)
        )

    def format_prompts(self, prompt: Prompt) -> dict[str, str]:
        return {self.name: json.dumps(prompt.to_chat_messages()) if self._is_chat else prompt.text}

    async def evaluate_cases(self, prompt: Prompt, cases: Sequence[Case]) -> list[CaseResult]:
        for _ in cases:
            self.meter.count_function_call()
        records = [self._record_by_id[case.id] for case in cases]
        async with self._lock:
            results = await run_in_thread(partial(self.eval_function, self.format_prompts(prompt), records))
        return list(map(_convert_result, cases, results, strict=True))


def _get_expected_value(record: Record) -> object:
    expectations = record.get("expectations") or {"expected_response": record.get("outputs")}
    return next(iter(expectations.values())) if len(expectations) == 1 else expectations


def _convert_result(case: Case, record: EvaluationResultRecord) -> CaseResult:
    if record.score is None:
        raise UsageError("scorers: PromptEvalOptimizer needs at least one scorer.")
    if (output := to_text(record.outputs)).startswith(PREDICT_ERROR_PREFIX):
        return CaseResult(case, model_error=output)
    grade = Grade(record.score >= 1, record.score, "; ".join(filter(None, record.rationales.values())))
    return CaseResult(case, 0, Trajectory.from_response(ModelResponse(output)), {GRADER.name: grade})
