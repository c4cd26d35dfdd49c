"""The `trajectory` grader."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from mlflow_prompteval.core import Case, Grade, ToolCall, ToolResult, Trajectory, is_blank

from .check import Check, GraderContext, RegexPattern
from .pattern_worker import has_match
from .patterns import apply_pattern
from .tool_calls import ARGUMENT_KEYS, NO_TOOL, find_unmatched_calls, parse_expected_call
from .values import TextList, are_values_equal, ensure_list, format_value, try_parse_json

MAX_LISTED_CALLS = 3


class ExpectedCall(NamedTuple):
    name: str
    arguments: Mapping[str, Any] | None  # None matches any arguments


class TrajectoryCheck(Check):
    """The tool calls of all steps match the expected list. Repeated calls count."""

    criterion_keys: ClassVar = ("calls",)

    calls: Any = None
    """The expected tool names or calls. Defaults to the expected value."""
    mode: Literal["unordered", "strict", "in_order", "subset", "superset"] = "unordered"
    """`subset` allows missing calls, `superset` allows extra calls, and `in_order` is `superset` with the order."""
    arguments: Literal["exact", "subset", "ignore"] = "exact"
    """With `subset`, a call may have more arguments than the expected ones."""
    tools: TextList = []
    """Compare only the calls of these tools, in both lists."""
    failed_result: RegexPattern | None = None
    """A regex. Calls whose result matches it are left out."""

    def list_tool_names(self) -> list[str]:
        return [*self.tools, *(call.name for call in _parse_expected_calls(self.calls) or ())]

    def is_applicable(self, case: Case) -> bool:
        return self._get_expected_calls(case) is not None

    async def grade(self, output: str, context: GraderContext) -> Grade:
        expected = [call for call in self._get_expected_calls(context.case) or () if self._is_selected(call.name)]
        actual = await self._select_actual_calls(context.trajectory)
        mismatch = self._describe_set_mismatch(expected, actual) or self._describe_order_mismatch(expected, actual)
        return Grade(not mismatch, reason=mismatch)

    def _get_expected_calls(self, case: Case) -> list[ExpectedCall] | None:
        return _parse_expected_calls(case.expected if self.calls is None else self.calls)

    def _is_selected(self, tool_name: str) -> bool:
        return not self.tools or tool_name in self.tools

    async def _select_actual_calls(self, trajectory: Trajectory) -> list[ToolCall]:
        exchanges = (exchange for exchange in trajectory.tool_exchanges if self._is_selected(exchange.call.name))
        return [call for call, result in exchanges if not await self._is_failed_result(result)]

    async def _is_failed_result(self, result: ToolResult | None) -> bool:
        if self.failed_result is None or result is None:
            return False
        return await apply_pattern(has_match, self.failed_result, result.content)

    def _matches_call(self, expected: ExpectedCall, actual: ToolCall) -> bool:
        if expected.name != actual.name:
            return False
        if expected.arguments is None or self.arguments == "ignore":
            return True
        allow_extra_keys = self.arguments == "subset"
        return are_values_equal(actual.arguments, expected.arguments, "verbatim", allow_extra_keys=allow_extra_keys)

    def _describe_set_mismatch(self, expected: list[ExpectedCall], actual: list[ToolCall]) -> str:
        missing, extra = find_unmatched_calls(expected, actual, self._matches_call)
        problems = []
        if missing and self.mode != "subset":
            problems.append(f"Missing {_format_calls(missing)}")
        if extra and self.mode not in ("superset", "in_order"):
            problems.append(f"Unexpected {_format_calls(extra)}")
        return ". ".join(problems)

    def _describe_order_mismatch(self, expected: list[ExpectedCall], actual: list[ToolCall]) -> str:
        """After the set comparison, `strict` has lists of equal length, so a subsequence is the whole list."""
        remaining = iter(actual)
        if self.mode not in ("strict", "in_order") or all(
            any(self._matches_call(expected_call, call) for call in remaining) for expected_call in expected
        ):
            return ""
        expected_order, actual_order = (", ".join(call.name for call in calls) for calls in (expected, actual))
        return f"Wrong order: expected {expected_order:.200}, got {actual_order:.200}"


def _parse_expected_calls(value: Any) -> list[ExpectedCall] | None:
    if is_blank(value):
        return None
    calls = [_parse_call_pattern(item) for item in ensure_list(try_parse_json(value)) if not is_blank(item)]
    return [] if [call.name.lower() for call in calls] == [NO_TOOL] else calls


def _parse_call_pattern(item: Any) -> ExpectedCall:
    call, parsed = parse_expected_call(item), try_parse_json(item)
    has_arguments = isinstance(parsed, Mapping) and any(key in parsed.get("function", parsed) for key in ARGUMENT_KEYS)
    return ExpectedCall(call.name, call.arguments if has_arguments else None)


def _format_calls(calls: Sequence[ExpectedCall | ToolCall]) -> str:
    texts = [
        call.name + (f"({format_value(call.arguments, 200)})" if call.arguments else "")
        for call in calls[:MAX_LISTED_CALLS]
    ]
    omitted_count = len(calls) - len(texts)
    return ", ".join(texts) + (f" and {omitted_count:,} more" if omitted_count else "")
