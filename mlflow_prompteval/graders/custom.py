"""Graders that are user-defined functions."""

import inspect
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

from pydantic.json_schema import SkipJsonSchema

from mlflow_prompteval.core import Case, Grade, GraderError, GraderInfo, format_suggestion
from mlflow_prompteval.models import call_function

from .check import Check, GraderContext
from .dependencies import compute_dependency_digest
from .fingerprint import compute_fingerprint
from .values import JsonObject

INJECTABLE_PARAMETERS = ("output", "expected", "inputs", "annotations", "tool_calls", "trajectory")


class Custom(Check):
    """A function that receives its arguments by parameter name, and returns a bool, a number or a Grade."""

    propagated_errors: ClassVar[tuple[type[Exception], ...]] = (GraderError,)

    function: SkipJsonSchema[Callable[..., Any]]
    scale: tuple[float, float] | None = None
    """The minimum and maximum score that the function returns. Defaults to [0, 1]."""
    pass_at: float | None = None
    """The worst passing score. Defaults to the midpoint of the scale."""
    higher_is_better: bool = True
    """If false, scores up to `pass_at` pass, true fails, and a rise in the mean is a loss."""
    arguments: JsonObject = {}
    """Additional keyword arguments for the function."""

    def build_info(self, type_: str, settings: Mapping[str, Any]) -> GraderInfo:
        function_name, fingerprint = self.get_identity()
        info = super().build_info("python", {**settings, "function": fingerprint})
        name = self.name or re.sub(r"\W+", "_", function_name).strip("_") or "custom"
        return replace(
            info,
            name=name,
            scale=self._score_range,
            higher_is_better=self.higher_is_better,
            dependency_digest=compute_dependency_digest(self.get_user_code()),
            settings=None,
        )

    def get_user_code(self) -> Any:
        return self.function

    def get_identity(self) -> tuple[str, object]:
        """Return the function's name and its fingerprint."""
        unwrapped = getattr(self.function, "func", self.function)
        name = getattr(unwrapped, "__name__", type(unwrapped).__name__)
        return name.replace("<lambda>", "custom"), compute_fingerprint(self.function)

    def validate_settings(self) -> None:
        if self.scale and self.scale[0] >= self.scale[1]:
            raise ValueError(f"scale: must be [minimum, maximum], not {list(self.scale)}.")
        if self.scale and self.pass_at is not None and not self.scale[0] <= self.pass_at <= self.scale[1]:
            raise ValueError(f"pass_at: {self.pass_at:g} is outside the scale {list(self.scale)}.")
        for name in self.required_parameters:
            if name not in (available := self.list_available_parameters()):
                raise ValueError(f"unknown function parameter '{name}'. {format_suggestion(name, available)}")

    def list_available_parameters(self) -> list[str]:
        return [*INJECTABLE_PARAMETERS, *self.arguments]

    @cached_property
    def required_parameters(self) -> list[str]:
        parameters = inspect.signature(self.function).parameters.values()
        named = (item for item in parameters if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD))
        return [parameter.name for parameter in named if parameter.default is parameter.empty]

    def is_applicable(self, case: Case) -> bool:
        return case.expected is not None or "expected" not in self.required_parameters

    async def grade(self, output: str, context: GraderContext) -> Grade | None:
        try:
            return await self.invoke_function(output, context)
        except self.propagated_errors:
            raise
        except (Exception, SystemExit) as error:
            raise GraderError(f"{type(error).__name__}: {error}") from error

    async def invoke_function(self, output: str, context: GraderContext) -> Grade | None:
        return self.convert_result(await call_function(self.function, await self.build_arguments(output, context)))

    async def build_arguments(self, output: str, context: GraderContext) -> dict[str, Any]:
        case, trajectory = context.case, context.trajectory
        values = (output, case.expected, dict(case.inputs), case.columns, trajectory.tool_calls, trajectory)
        return dict(zip(INJECTABLE_PARAMETERS, values, strict=True)) | self.arguments

    def convert_result(self, result: Any) -> Grade:
        if getattr(result, "shape", None) == ():  # NumPy's booleans are neither bool nor Real
            result = result.item()
        if isinstance(result, bool):
            result = Grade(result == self.higher_is_better, self._score_range[result])
        elif isinstance(result, Real | Decimal):
            result = Grade(None, float(result))
        if not isinstance(result, Grade):
            raise GraderError(f"The function returned {result!r:.60}, not a bool, a number or a Grade.")
        if not math.isfinite(result.score):
            raise GraderError(f"The function returned {result.score}, which is not a finite score.")
        if self.scale and not self.scale[0] <= result.score <= self.scale[1]:
            raise GraderError(f"The function returned {result.score:g}, which is outside the scale {list(self.scale)}.")
        passed = self._is_passing_score(result.score) if result.passed is None else result.passed
        return Grade(passed, result.score, str(result.reason or ""), result.answer)

    def _is_passing_score(self, score: float) -> bool:
        # Rounded, because floating-point error can put a ratio or a cosine slightly above 1.
        if self.pass_at is None and self.scale is None and not 0 <= round(score, 6) <= 1:
            raise GraderError(f"The function returned {score:g}, outside [0, 1]. Set `scale: [1, 10]` or `pass_at`.")
        threshold = sum(self._score_range) / 2 if self.pass_at is None else self.pass_at
        return score >= threshold if self.higher_is_better else score <= threshold

    @property
    def _score_range(self) -> tuple[float, float]:
        return self.scale or (0.0, 1.0)
