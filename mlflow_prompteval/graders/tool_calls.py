"""The `tool_call` grader, and the parsing and matching of tool calls."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

lazy from scipy.sparse import csr_array
lazy from scipy.sparse.csgraph import maximum_bipartite_matching

from mlflow_prompteval.core import Case, Grade, ToolCall

from .check import GraderContext
from .structured import FieldCheck
from .values import JsonObject, format_value, get_expected_answers, try_parse_json

NO_TOOL = "none"
ARGUMENT_KEYS = ("arguments", "input", "args", "kwargs", "parameters")
CALL_METADATA_KEYS = {"name", "tool", "type", "id", "call_id", "status", "index", "caller"}


def parse_tool_call(raw_call: Any) -> ToolCall | None:
    """Parse a tool call in Anthropic, OpenAI or LangChain format. Return None for any other value.

    >>> parse_tool_call({"type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}).arguments
    {'a': 1}
    """
    match raw_call:
        case {"function": Mapping() as function}:
            return parse_tool_call(function)
        case {"name": str(name)} | {"tool": str(name)}:
            values = [raw_call[key] for key in ARGUMENT_KEYS if key in raw_call]
            if not values and raw_call.keys() - CALL_METADATA_KEYS:  # arguments under another key would be ignored
                return None
            arguments = try_parse_json(values[0] or {}) if values else {}
            return ToolCall(name, arguments) if isinstance(arguments, Mapping) else None
    return None


def parse_expected_call(answer: object) -> ToolCall:
    """Parse a tool name or a call. Raise ValueError for any other value."""
    parsed = try_parse_json(answer)
    if isinstance(parsed, str) and not parsed.lstrip().startswith(("{", "[")):
        return ToolCall(parsed.strip(), {})
    if call := parse_tool_call(parsed):
        return call
    syntax_help = 'Use a tool name, or {"name": ..., "arguments": {...}}.'
    raise ValueError(f"the expected value {format_value(answer)} is not a tool call. {syntax_help}")


def find_unmatched_calls[T](
    expected: Sequence[T], actual: Sequence[ToolCall], matches: Callable[[T, ToolCall], bool]
) -> tuple[list[T], list[ToolCall]]:
    """Pair as many calls as possible, each at most once, and return the rest of both lists.

    Greedy pairing could give a call to a less specific expected call, and leave the more specific one unmatched.
    """
    if not (expected and actual):
        return list(expected), list(actual)
    graph = csr_array([[matches(expected_call, call) for call in actual] for expected_call in expected])
    actual_indices = maximum_bipartite_matching(graph, perm_type="column").tolist()
    missing = [call for call, index in zip(expected, actual_indices, strict=True) if index < 0]
    return missing, [call for index, call in enumerate(actual) if index not in actual_indices]


class ToolCallCheck(FieldCheck):
    """Some step calls the expected tool, with at least the expected arguments."""

    criterion_keys: ClassVar = ("tool",)

    tool: str | None = None
    """The tool name, or `none` for no call. Defaults to the expected value."""
    arguments: JsonObject = {}
    """A mapping of argument names, or dotted paths, to expected values."""

    def list_tool_names(self) -> list[str]:
        return [self.tool] if self.tool and self.tool.lower() != NO_TOOL else []

    def is_applicable(self, case: Case) -> bool:
        return bool(self._get_expected_calls(case))

    async def grade(self, output: str, context: GraderContext) -> Grade:
        case, calls = context.case, context.trajectory.tool_calls
        expected_calls = self._get_expected_calls(case)
        mismatches = [self._describe_mismatch(calls, expected) for expected in expected_calls]
        # A list of names is a list of alternatives. A list of call objects is a recorded response, so all must match.
        has_names = self.tool or any(isinstance(answer, str) for answer in get_expected_answers(case, parse_list=True))
        failed = all(mismatches) if has_names else any(mismatches)
        if failed:
            return Grade(False, reason=next(filter(None, mismatches)))
        if not has_names and calls and len(expected_calls) > 1:
            missing, _ = find_unmatched_calls(expected_calls, calls, self._matches_call)
            if missing:
                return Grade(False, reason=f"Called {missing[0].name} fewer times than expected")
        return Grade(True)

    def _matches_call(self, expected: ToolCall, actual: ToolCall) -> bool:
        return not self._describe_mismatch((actual,), expected)

    def _get_expected_calls(self, case: Case) -> list[ToolCall]:
        if self.tool:
            return [ToolCall(self.tool, self.arguments)]
        if try_parse_json(case.expected) == []:
            return [ToolCall(NO_TOOL, {})]
        calls = map(parse_expected_call, get_expected_answers(case, parse_list=True))
        return [ToolCall(call.name, {**call.arguments, **self.arguments}) for call in calls]

    def _describe_mismatch(self, calls: tuple[ToolCall, ...], expected: ToolCall) -> str:
        summary = f"Called {', '.join(call.name for call in calls) or 'no tool':.200}"
        if expected.name.lower() == NO_TOOL:
            return f"{summary}, where no call was wanted" if calls else ""
        differences_by_call = [
            self.find_differences(call.arguments, expected.arguments, from_cells=bool(self.arguments))
            for call in calls
            if call.name == expected.name
        ]
        closest = min(differences_by_call, key=len, default=[f"{summary}, not {expected.name}"])
        return "; ".join(closest)
