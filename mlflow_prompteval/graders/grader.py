"""A configured check: its name, its condition, and its settings, which may be templated per case."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from mlflow_prompteval.core import Case, Grade, GraderError, UsageError, format_suggestion

from .check import Check, GraderContext
from .conditions import Condition
from .placeholders import find_placeholders, render_settings
from .values import format_value

# Increment it when a grader can give a different grade with the same settings. `compare` then grades both runs again.
GRADER_REVISION = 1
RUN_LEVEL_SETTINGS = (
    "name",
    "if",
    "model",
    "scale",
    "higher_is_better",
)  # these apply to the whole run, so they cannot be templated


class Grader:
    """Created by `build_graders`. `spec` is its entry in eval.yaml, and `source` is the entry's location."""

    def __init__(self, check_class: type[Check], spec: Mapping[str, Any], source: str, **extra_settings: Any) -> None:
        self.spec = dict(spec)
        self.source = source
        self._settings = {key: value for key, value in spec.items() if key != "type"} | extra_settings
        self._templates = {key: value for key, value in self._settings.items() if find_placeholders(value)}
        for key in RUN_LEVEL_SETTINGS:
            if key in self._templates:
                raise UsageError(f"{source}: {key}: cannot be templated per case. Remove the {{{{ }}}} placeholder.")
        # Templated settings are unset until they are rendered for a case.
        self._check = check_class.parse_mapping(self._settings | dict.fromkeys(self._templates), source)
        self.condition = self._check.condition
        try:
            if not self._templates:
                self._check.validate_settings()
        except ValueError as error:
            raise UsageError(f"{source}: {error}") from None
        try:
            self._condition = None if self.condition is None else Condition(self.condition)
        except ValueError as error:
            raise UsageError(f"{source}: if: {error}") from None
        self.calls_model_directly = self._check.calls_model_directly()
        digest_settings = {key: value for key, value in self._settings.items() if key != "name"}
        self.info = replace(self._check.build_info(spec["type"], digest_settings), revision=GRADER_REVISION)

    def __repr__(self) -> str:
        return f"Grader({self.spec!r})"

    def is_applicable(self, case: Case) -> bool:
        return self.resolve_check(case) is not None

    async def grade(self, context: GraderContext) -> Grade | None:
        """Return None if the grader does not apply. Raise GraderError if it reaches no verdict."""
        check = self.resolve_check(context.case)
        if check is None or (self.info.kind == "preference" and context.baseline_response is None):
            return None
        if (output := await check.extract_output(context.response)) is None:
            return Grade(False, self.info.worst_score, f"Nothing matches extract: {format_value(check.extract)}", "")
        try:
            grade = await check.grade(output, context)
        except (RecursionError, ArithmeticError) as error:
            raise GraderError(f"The output is too deeply nested or too large to grade: {error}") from None
        return grade if grade is None or check.extract is None else replace(grade, answer=output)

    def resolve_check(self, case: Case) -> Check | None:
        """Return the check for `case`, or None if the condition is false or `case` lacks a required value."""
        try:
            if self._condition and not self._condition.matches_case(case):
                return None
            check = self._render_check(case) if self._templates else self._check
            return check if check and check.is_applicable(case) else None
        except ValueError as error:
            raise UsageError(f"{self.source}: case {case.id}: {error}") from None

    def _render_check(self, case: Case) -> Check | None:
        settings = self._settings | dict.fromkeys(self._templates) | render_settings(self._templates, case.columns)
        criteria = [settings[key] for key in self._check.criterion_keys if key in settings]
        if criteria and all(criterion is None for criterion in criteria):
            return None
        check = self._check.parse_mapping(settings, f"{self.source}: case {case.id}")
        check.validate_settings()
        return check

    def validate_tool_names(self, defined_names: Collection[str]) -> None:
        try:
            names = self._check.list_tool_names()
        except ValueError as error:
            raise UsageError(f"{self.source}: {error}") from None
        for name in names:
            if name not in defined_names:
                suggestion = format_suggestion(name, defined_names)
                raise UsageError(f"{self.source}: no prompt defines a tool '{name}'. {suggestion}")

    def validate_cases(self, cases: Sequence[Case]) -> str | None:
        """Validate the settings against every case. Return a warning if no case would be graded."""
        columns = {name for case in cases for name in case.columns} if self._templates else set()
        for name in find_placeholders(self._templates):
            if name not in columns:
                raise UsageError(f"{self.source}: no case has a column '{name}'. {format_suggestion(name, columns)}")
        if sum(map(self.is_applicable, cases)):  # `any` would skip the validation of later cases
            return None
        if self._condition and not any(map(self._condition.matches_case, cases)):
            cause = f"its condition is never true: {self.condition}.{self._condition.describe_missing_column(cases)}"
        elif self._templates:
            cause = "no case has values for its placeholders."
        else:
            cause = "no case has an expected value."
            if unset_keys := [key for key in self._check.criterion_keys if key not in self._settings]:
                cause += f" Add expected values, or set `{unset_keys[0]}`."
        return f"The grader {self.info.name} grades nothing, because {cause}"


def validate_graders(
    graders: Sequence[Grader], cases: Sequence[Case], *, has_budget: bool = False, tool_names: Collection[str] = ()
) -> list[str]:
    """Validate `graders` before any request is sent. Raise UsageError for an invalid one, and return warnings.

    `tool_names` are all the tools that the targets can call, or empty if those are unknown.
    """
    for grader in graders if tool_names else ():
        grader.validate_tool_names(tool_names)
    warnings = [warning for grader in graders if cases and (warning := grader.validate_cases(cases))]
    for name in (grader.info.name for grader in graders if grader.calls_model_directly):
        cause = f"The MLflow scorer {name} calls a model or an endpoint that is not supported here"
        if has_budget:
            raise UsageError(f"{cause}, so a budget cannot be kept. Remove --budget, or use a `judge` grader.")
        warnings.append(f"{cause}, so its responses are not cached and their cost is not counted.")
    return warnings
