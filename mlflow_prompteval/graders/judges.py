"""Graders that call a judge model."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, cast

from pydantic import BaseModel, BeforeValidator, Field

from mlflow_prompteval.config.eval_config import StringList
from mlflow_prompteval.core import (
    Case,
    Grade,
    GraderError,
    GraderInfo,
    ModelCallError,
    ModelResponse,
    Retrieval,
    ToolResult,
    Trajectory,
)
from mlflow_prompteval.core.text import compute_digest, format_suggestion, is_blank, to_text
from mlflow_prompteval.models import generate_structured_response
from mlflow_prompteval.models.plan import PlaceholderResponse

from . import judge_prompts
from .check import Check, GraderContext
from .judge_prompts import JudgeVerdict, PairwiseVerdict, RubricVerdict, build_judge_request, format_trajectory
from .values import get_expected_answers

DEFAULT_PASS_SCORE = 7


def _format_criteria(criteria: object) -> object:
    return "\n".join(f"- {to_text(line)}" for line in criteria) if isinstance(criteria, list) else criteria


class ModelCheck(Check):
    criterion_keys: ClassVar = ("criteria",)
    instructions: ClassVar[str]
    kind: ClassVar[Literal["check", "rating", "preference"]] = "check"
    scale: ClassVar[tuple[float, float]] = (0.0, 1.0)

    criteria: Annotated[str, BeforeValidator(_format_criteria, json_schema_input_type=str | list[str])] = ""
    """The criteria for a good output. The `criteria` column of each case is appended."""
    model: str = ""
    """The judge model. Defaults to `models.judge`."""
    inputs: StringList | None = None
    """The columns sent to the judge. Defaults to the inputs that the prompt uses."""
    reference: bool = True
    """Whether the expected value is sent to the judge."""

    @classmethod
    def resolve_settings(cls, settings: Mapping[str, Any], root: Path, judge: str) -> Mapping[str, Any]:
        return {**settings, "model": settings.get("model") or judge}

    def build_info(self, type_: str, settings: Mapping[str, Any]) -> GraderInfo:
        digest = compute_digest([type_, settings, self.instructions])
        return GraderInfo(self.name or type_, type_, digest, self.kind, self.scale, self.model)

    def get_response_text(self, response: ModelResponse) -> str:
        return response.display_text

    def is_applicable(self, case: Case) -> bool:
        for name in self.inputs or ():
            if name not in case.columns:
                raise ValueError(f"inputs: the case has no column '{name}'. {format_suggestion(name, case.columns)}")
        return True

    def build_sections(self, output: str, trajectory: Trajectory | None, suffix: str = "") -> dict[str, str]:
        """Return the texts that show one output to the judge, by tag. With `extract`, it sees only that part."""
        steps = format_trajectory(trajectory) if self.extract is None else ""
        return ({f"trajectory{suffix}": steps} if steps else {}) | {f"output{suffix}": output}

    async def request_verdict[T: BaseModel](self, context: GraderContext, schema: type[T], **outputs: str) -> T:
        case, columns = context.case, context.case.columns
        case_criteria = to_text(_format_criteria(columns.get("criteria")))
        texts = [self.criteria] if case_criteria in self.criteria else [self.criteria, case_criteria]
        criteria = [text for text in texts if not is_blank(text)]
        inputs = context.judge_inputs if self.inputs is None else {name: columns[name] for name in self.inputs}
        references = get_expected_answers(case) if self.reference else []
        request = replace(build_judge_request(self.instructions, criteria, inputs, references, outputs), case=case)
        model = context.model_factory(self.model)
        try:
            return await generate_structured_response(model, request, schema, context.sample.storage_index)
        except ModelCallError as error:
            raise GraderError(str(error)) from error


class Rubric(ModelCheck):
    """A model scores the output from 1 to 10, and gives a short reason."""

    instructions: ClassVar = judge_prompts.RUBRIC_INSTRUCTIONS
    kind: ClassVar = "rating"
    scale: ClassVar = (1.0, 10.0)

    pass_at: float = Field(DEFAULT_PASS_SCORE, ge=1, le=10)
    """The minimum passing score."""

    async def grade(self, output: str, context: GraderContext) -> Grade:
        verdict = await self.request_verdict(context, RubricVerdict, **self.build_sections(output, context.trajectory))
        return Grade(verdict.score >= self.pass_at, verdict.score, verdict.reason)


class Judge(ModelCheck):
    """A model passes or fails the output, and gives a short reason."""

    instructions: ClassVar = judge_prompts.JUDGE_INSTRUCTIONS

    async def grade(self, output: str, context: GraderContext) -> Grade:
        verdict = await self.request_verdict(context, JudgeVerdict, **self.build_sections(output, context.trajectory))
        return Grade(verdict.passed, reason=verdict.reason)


class Grounded(ModelCheck):
    """A model decides whether the retrieved documents, taken together, support every claim in the output."""

    instructions: ClassVar = judge_prompts.GROUNDED_INSTRUCTIONS

    reference: bool = False
    """Whether the expected value is sent to the judge."""

    async def grade(self, output: str, context: GraderContext) -> Grade:
        sources = self._list_sources(context)
        sections = {f"document_{number}": text for number, text in enumerate(dict.fromkeys(sources), 1)}
        verdict = await self.request_verdict(context, JudgeVerdict, **sections, output=output)
        return Grade(verdict.passed, reason=verdict.reason)

    def _list_sources(self, context: GraderContext) -> list[str]:
        trajectory = context.trajectory
        if any(isinstance(step, Retrieval) for step in trajectory.steps):
            if trajectory.documents and not any(document.text for document in trajectory.documents):
                raise GraderError("The retrieved documents have no text. Return it as `page_content`.")
            return [f"[{document.id}] {document.text}" for document in trajectory.documents]
        results = [step.content for step in trajectory.steps if isinstance(step, ToolResult)]
        if not results and not isinstance(context.response, PlaceholderResponse):
            raise GraderError("There is no RETRIEVER span or tool result, so there are no documents to check against.")
        return results


class Pairwise(ModelCheck):
    """A model compares the output with the baseline's, in both orders. Inconsistent verdicts are a tie."""

    instructions: ClassVar = judge_prompts.PAIRWISE_INSTRUCTIONS
    kind: ClassVar = "preference"

    async def grade(self, output: str, context: GraderContext) -> Grade:
        assert context.baseline_response
        baseline_output = await self.extract_output(context.baseline_response) or ""
        trajectories = context.trajectory, context.baseline_trajectory
        if self.build_sections(output, trajectories[0]) == self.build_sections(baseline_output, trajectories[1]):
            return Grade(None, 0.5, "The same as the baseline's output")
        original, swapped = await self.compare_both_orders(output, baseline_output, context, trajectories)
        match original.winner, swapped.winner:
            case "A", "B":
                return Grade(None, 1, f"Better than the baseline (B) in both orders: {original.reason}")
            case "B", "A":
                return Grade(None, 0, f"Worse than the baseline (B) in both orders: {original.reason}")
            case "tie", "tie":
                return Grade(None, 0.5, f"As good as the baseline (B): {original.reason}")
        return Grade(None, 0.5, "A tie: the judge changed its mind when the order changed")

    async def compare_both_orders(
        self, first: str, second: str, context: GraderContext, trajectories: Sequence[Trajectory | None] = (None, None)
    ) -> list[PairwiseVerdict]:
        """Return the verdict with `first` as output A, then the verdict with `second` as output A."""
        sides = list(zip((first, second), trajectories, strict=True))
        original, swapped = (
            self.request_verdict(
                context, PairwiseVerdict, **self.build_sections(*a, "_a"), **self.build_sections(*b, "_b")
            )
            for a, b in (sides, sides[::-1])
        )
        # A failure does not cancel the other request, so that its billed response reaches the cache.
        results = await asyncio.gather(original, swapped, return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return cast(list[PairwiseVerdict], results)
