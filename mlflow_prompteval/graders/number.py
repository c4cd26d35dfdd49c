"""The `number` grader."""

from contextlib import suppress
from decimal import Decimal, localcontext
from typing import ClassVar

from pydantic import Field

from mlflow_prompteval.core import Case, Grade, GraderError, to_text

from .check import Check, GraderContext
from .number_parser import DECIMAL_CONTEXT, NumberOverflowError, UnreadableNumberError, find_numbers
from .values import Text, ensure_list, format_alternatives, format_value, get_expected_answers

ROUNDING_TOLERANCE = Decimal("1e-90")  # relative, so that 2√2 equals √8


def _parse_single_number(answer: object) -> Decimal:
    with suppress(UnreadableNumberError):
        if len(expressions := find_numbers(to_text(answer))) == 1:
            return expressions[0].compute_value()
    raise ValueError(f"{format_value(answer)} is not one number. Correct it, or exclude the case with `if`.")


class Number(Check):
    """The last number in the output equals the expected value. Formats include 1,234, -$5.00, 3/4 and (42)."""

    criterion_keys: ClassVar = ("value",)

    value: Text | None = None
    """The number to compare with. Defaults to the expected value."""
    tolerance: Decimal = Field(Decimal(0), ge=0)
    """The maximum absolute difference."""
    relative_tolerance: Decimal = Field(Decimal(0), ge=0)
    """The maximum difference as a fraction of the expected number. Meeting either tolerance passes."""

    def is_applicable(self, case: Case) -> bool:
        return bool(self._get_expected_numbers(case))

    async def grade(self, output: str, context: GraderContext) -> Grade:
        if not (expressions := find_numbers(output)):
            return Grade(False, reason="The output has no number")
        try:
            actual = expressions[-1].compute_value()
        except NumberOverflowError as error:
            return Grade(False, reason=str(error))
        except UnreadableNumberError as error:
            if context.response.stop == "cut_off":
                return Grade(False, reason="The output was cut off inside an expression")
            raise GraderError(f"{error}. Ask for a plain number, or select one with `extract`.") from None
        expected = self._get_expected_numbers(context.case)
        relative_tolerance = max(self.relative_tolerance, ROUNDING_TOLERANCE)
        with localcontext(DECIMAL_CONTEXT):
            for number in expected:
                if abs(actual - number) <= max(self.tolerance, relative_tolerance * abs(number)):
                    return Grade(True)
        return Grade(False, reason=f"Expected {format_alternatives(expected)}, got {format_value(actual, 30)}")

    def _get_expected_numbers(self, case: Case) -> list[Decimal]:
        return list(map(_parse_single_number, ensure_list(self.value) or get_expected_answers(case, parse_list=True)))
