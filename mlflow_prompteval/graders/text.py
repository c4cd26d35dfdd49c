"""Graders that compare the output as text."""

import re
from typing import Any, ClassVar, Literal

from pydantic import Field
lazy from rapidfuzz.distance.Levenshtein import normalized_similarity

from mlflow_prompteval.core import Case, Grade, to_text

from .check import Check, GraderContext, RegexPattern
from .normalization import Strictness, contains_whole_words, normalize_answer, normalize_text
from .pattern_worker import has_match
from .patterns import apply_pattern
from .values import (
    Text,
    TextList,
    are_values_equal,
    ensure_list,
    format_alternatives,
    format_value,
    get_expected_answers,
    try_parse_json,
)

PASSING_GRADE = Grade(True)


class TextCheck(Check):
    """Compares the output with `value` and `values` or, if neither is set, with the expected value."""

    criterion_keys: ClassVar = ("value", "values")
    parse_list: ClassVar[bool] = False

    value: Text | list[Text] | None = None
    """The text to compare with, instead of the expected value."""
    values: TextList = []
    """Several texts to compare with."""
    case_sensitive: bool = False
    strict: bool = False
    """Compare verbatim: letter case, surrounding whitespace and typographic forms all count."""

    @property
    def strictness(self) -> Strictness:
        return "verbatim" if self.strict else "case_sensitive" if self.case_sensitive else "ignore_case"

    def get_expected_values(self, case: Case) -> list[Any]:
        return [*ensure_list(self.value), *self.values] or get_expected_answers(case, parse_list=self.parse_list)

    def is_applicable(self, case: Case) -> bool:
        return bool(self.get_expected_values(case))

    def normalize_value(self, value: object) -> str:
        return normalize_text(to_text(value), self.strictness)

    def normalize_answer(self, value: object) -> str:
        return normalize_answer(to_text(value), self.strictness)


class Exact(TextCheck):
    """The output equals one of the expected values, ignoring case and surrounding whitespace."""

    def get_expected_values(self, case: Case) -> list[Any]:
        # An expected list is either a list of alternatives or the answer itself.
        expected = super().get_expected_values(case)
        return [*expected, case.expected] if expected == case.expected else expected

    async def grade(self, output: str, context: GraderContext) -> Grade:
        if any(self._matches_answer(output, answer) for answer in self.get_expected_values(context.case)):
            return PASSING_GRADE
        expected, actual = super().get_expected_values(context.case), output if self.strict else output.strip()
        return Grade(False, reason=f"Expected {format_alternatives(expected)}, got {format_value(actual)}")

    def _matches_answer(self, output: str, answer: object) -> bool:
        if self.normalize_answer(output) == self.normalize_answer(answer):
            return True
        return not isinstance(answer, str) and are_values_equal(try_parse_json(output), answer, self.strictness)


class OneOf(Exact):
    """The output is one of `values`, ignoring case and surrounding whitespace."""

    parse_list: ClassVar = True


class Contains(TextCheck):
    """The output contains the expected value as whole words, or `values` as substrings, ignoring case."""

    match: Literal["all", "any"] | None = None
    """Defaults to `all` for `values`, and to `any` for a list of expected values."""

    async def grade(self, output: str, context: GraderContext) -> Grade:
        text, expected = self.normalize_value(output), self.get_expected_values(context.case)
        has_values = self.value is not None or bool(self.values)
        if has_values:
            missing = [value for value in expected if self.normalize_value(value) not in text]
        else:
            missing = [value for value in expected if not contains_whole_words(text, self.normalize_answer(value))]
        requires_all = self.match == "all" if self.match else has_values
        if not missing or (not requires_all and len(missing) < len(expected)):
            return PASSING_GRADE
        return Grade(False, reason=f"Does not contain {format_alternatives(missing)}")


class NotContains(TextCheck):
    """The output contains none of the texts, ignoring case."""

    parse_list: ClassVar = True

    async def grade(self, output: str, context: GraderContext) -> Grade:
        text, forbidden = self.normalize_value(output), self.get_expected_values(context.case)
        matches = [format_value(value) for value in forbidden if self.normalize_value(value) in text]
        return Grade(False, reason=f"Contains {', '.join(matches)}") if matches else PASSING_GRADE


class Similar(TextCheck):
    """The output is close to the expected value. The score is the normalized Levenshtein similarity."""

    threshold: float = Field(0.8, ge=0, le=1)
    """The minimum passing similarity."""

    async def grade(self, output: str, context: GraderContext) -> Grade:
        text = self.normalize_answer(output)
        similarity, closest = max(
            (normalized_similarity(text, self.normalize_answer(answer)), to_text(answer))
            for answer in self.get_expected_values(context.case)
        )
        passed = round(similarity, 12) >= self.threshold  # rounded, so that 1 - 9/10 meets a threshold of 0.1
        return Grade(passed, similarity, f"Similarity to {format_value(closest)} is {similarity:.2f}")


class Regex(Check):
    """A regular expression matches somewhere in the output."""

    criterion_keys: ClassVar = ("pattern",)

    pattern: RegexPattern | None = None
    """Defaults to the expected value. Flags are inline, as in `(?i)yes`."""

    def is_applicable(self, case: Case) -> bool:
        try:
            return bool(self._compile_patterns(case))
        except re.error as error:
            raise ValueError(f"the expected value is not a regular expression: {error}.") from None

    async def grade(self, output: str, context: GraderContext) -> Grade:
        regexes = self._compile_patterns(context.case)
        for regex in regexes:
            if await apply_pattern(has_match, regex.pattern, output):
                return PASSING_GRADE
        return Grade(False, reason=f"Does not match {format_alternatives(regex.pattern for regex in regexes)}")

    def _compile_patterns(self, case: Case) -> list[re.Pattern[str]]:
        return [re.compile(to_text(pattern)) for pattern in ensure_list(self.pattern) or get_expected_answers(case)]
