"""Adapts `mlflow.genai` scorers to graders. MLflow is imported only if a scorer is used."""

import asyncio
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, cast

lazy from mlflow.exceptions import MlflowException
lazy from mlflow.genai.judges import Judge
lazy from mlflow.genai.judges.utils import get_default_model
lazy from mlflow.genai.scorers import RegexMatch, Scorer

from mlflow_prompteval.core import Case, Grade, GraderError, GraderInfo, PromptEvalError, UsageError, is_blank
from mlflow_prompteval.graders import GraderContext
from mlflow_prompteval.graders.custom import Custom
from mlflow_prompteval.graders.fingerprint import compute_fingerprint
from mlflow_prompteval.graders.pattern_worker import has_match
from mlflow_prompteval.graders.patterns import apply_pattern
from mlflow_prompteval.graders.values import try_parse_json
from mlflow_prompteval.models import run_in_thread

from .guard import guard_mlflow_calls
from .judge_routing import JudgeRouter, active_router, install_judge_routing, resolve_model_name
from .storage_keys import EXPECTED_RESPONSE_KEY
lazy from .in_memory_traces import build_in_memory_session, build_in_memory_trace

LIST_EXPECTATION_KEYS = ("expected_facts", "guidelines", "expected_tool_calls")  # read by MLflow's built-in scorers
BOOLEAN_RATINGS = {"yes": True, "no": False}


def select_grader_class(function: Callable[..., Any]) -> type[Custom]:
    """Return the grader class that wraps `function`, for `build_graders`."""
    if "mlflow.genai.scorers" in sys.modules:  # Otherwise no scorer can exist yet, so skip the slow import.
        if isinstance(function, type) and issubclass(function, Scorer):
            raise UsageError(f"{function.__name__} is a scorer class. Pass an instance: {function.__name__}().")
        if isinstance(function, Scorer):
            return ScorerGrader
    return TraceGrader if "trace" in inspect.signature(function).parameters else Custom


class TraceGrader(Custom):
    """A custom grader that asks for `trace`."""

    def list_available_parameters(self) -> list[str]:
        return [*super().list_available_parameters(), "trace"]

    async def build_arguments(self, output: str, context: GraderContext) -> dict[str, Any]:
        with guard_mlflow_calls():
            trace = build_in_memory_trace(context.case.inputs, output, context.trajectory, context.request)
        return {"trace": trace} | await super().build_arguments(output, context)


class ScorerGrader(Custom):
    """An `mlflow.genai` scorer. A case passes if all its feedbacks pass, and is ungraded if there are none."""

    propagated_errors: ClassVar = (GraderError, PromptEvalError)

    @property
    def scorer(self) -> Scorer:
        return cast(Scorer, self.function)

    def build_info(self, type_: str, settings: Mapping[str, Any]) -> GraderInfo:
        return replace(super().build_info(type_, settings), judge=self._get_judge_model())

    def get_user_code(self) -> Any:
        return [getattr(self.scorer, "_original_func", None) or self.scorer, self.scorer.pass_if]

    def get_identity(self) -> tuple[str, object]:
        scorer = self.scorer
        if decorated_function := getattr(scorer, "_original_func", None):
            settings, code = {}, compute_fingerprint(decorated_function)
        else:
            try:
                settings, code = dict(scorer.model_dump()), []
            except MlflowException:  # MLflow cannot serialize a user-defined subclass.
                settings, code = {name: repr(value) for name, value in scorer}, compute_fingerprint(scorer)
        settings = {key: value for key, value in settings.items() if not key.endswith("_version")}
        return scorer.name, [settings, code, scorer.pass_if and compute_fingerprint(scorer.pass_if)]

    def list_available_parameters(self) -> list[str]:
        return ["inputs", "outputs", "expectations", "trace", "session"]

    def calls_model_directly(self) -> bool:
        return self._is_model_judge() and self._get_judge_model() is None

    def _is_model_judge(self) -> bool:
        # Built-in checks such as RegexMatch also subclass Judge, but have no model.
        return isinstance(self.scorer, Judge) and hasattr(self.scorer, "model")

    def _get_judge_model(self) -> str | None:
        if not self._is_model_judge():
            return None
        judge: Any = self.scorer
        headers = getattr(judge, "extra_headers", None) or getattr(judge, "_extra_headers", None)
        return resolve_model_name(judge.model or get_default_model(), getattr(judge, "_base_url", None), headers)

    def is_applicable(self, case: Case) -> bool:
        scorer, expectations = self.scorer, _build_expectations(case)
        if validate_columns := getattr(scorer, "validate_columns", None):  # defined by built-in scorers
            try:
                validate_columns({*self.list_available_parameters(), *(f"expectations/{key}" for key in expectations)})
            except MlflowException:
                return False
            return True
        input_fields = [field.name for field in scorer.get_input_fields()] if isinstance(scorer, Judge) else []
        return bool(expectations) or "expectations" not in [*input_fields, *self.required_parameters]

    async def invoke_function(self, output: str, context: GraderContext) -> Grade | None:
        if isinstance(scorer := self.scorer, RegexMatch):  # Its own match has no timeout, so this one runs first.
            await apply_pattern(has_match, _build_equivalent_pattern(scorer), output)
        router = JudgeRouter(context, asyncio.get_running_loop())
        try:
            result = await run_in_thread(partial(self._run_scorer, output, context, router))
        finally:
            if router.fatal_error:
                raise router.fatal_error
        feedbacks = result if isinstance(result, list) else [result]
        grades = [self._convert_feedback(feedback) for feedback in feedbacks if feedback is not None]
        if not grades:
            return None
        reason = "; ".join(grade.reason for grade in grades if grade.reason)
        return Grade(all(grade.passed for grade in grades), sum(grade.score for grade in grades) / len(grades), reason)

    @guard_mlflow_calls()
    def _run_scorer(self, output: str, context: GraderContext, router: JudgeRouter) -> Any:
        install_judge_routing()
        active_router.set(router)  # The thread has its own copy of the context.
        inputs = context.judge_inputs if isinstance(self.scorer, Judge) else dict(context.case.inputs)
        arguments: dict[str, Any] = {"inputs": inputs, "expectations": _build_expectations(context.case)}
        parameters = inspect.signature(self.scorer.__call__).parameters
        for name, build_argument in (("trace", build_in_memory_trace), ("session", build_in_memory_session)):
            if name in parameters:
                arguments[name] = build_argument(inputs, output, context.trajectory, context.request)
        scorer = self.scorer
        if scorer.timeout is None and self._get_judge_model():
            # MLflow's default timeout would include the wait for the rate limiter. Each request has its own.
            scorer = scorer.model_copy(update={"timeout": 0})
        try:
            return scorer.run(outputs=output, **arguments)
        except Exception as error:
            raise GraderError(f"{type(error).__name__}: {error}") from error

    def _convert_feedback(self, feedback: Any) -> Grade:
        if error := getattr(feedback, "error", None):
            raise GraderError(error.error_message or error.error_code)
        value, reason = getattr(feedback, "value", feedback), getattr(feedback, "rationale", None) or ""
        passed = self.scorer.pass_if(value) if self.scorer.pass_if else None
        if isinstance(value, str):
            value, reason = BOOLEAN_RATINGS.get(value.strip().lower(), passed), reason or str(value)
            if value is None:
                raise GraderError(f"The scorer returned {reason!r:.60}, not yes or no. Set its pass_if.")
        is_decided_score = passed is not None and isinstance(value, int | float)
        grade = self.convert_result(Grade(bool(passed), float(value)) if is_decided_score else value)
        return Grade(grade.passed if passed is None else passed, grade.score, reason)


def _build_equivalent_pattern(scorer: RegexMatch) -> str:
    """Express the scorer's options in its pattern. Global flags must stay at the start."""
    flags, body = re.split(r"^((?:\(\?[aiLmsux]+\))*)", scorer.pattern, maxsplit=1)[1:]
    if scorer.match_type == "fullmatch":
        body = rf"\A(?:{body}{'\n' if 'x' in flags else ''})\Z"
    return f"{'(?i)' if scorer.case_insensitive else ''}{flags}{body}"


def _build_expectations(case: Case) -> dict[str, Any]:
    columns = case.columns
    expectations = {**case.annotations, **{key: try_parse_json(columns.get(key)) for key in LIST_EXPECTATION_KEYS}}
    if isinstance(case.expected, Mapping):
        expectations |= case.expected
    if all(try_parse_json(case.expected) != expectations[key] for key in LIST_EXPECTATION_KEYS):
        expectations.setdefault(EXPECTED_RESPONSE_KEY, case.expected)
    return {key: value for key, value in expectations.items() if not is_blank(value)}
