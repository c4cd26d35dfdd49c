"""A grader's `if`: a Python expression over the case's columns, interpreted and never executed."""

import ast
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

lazy from simpleeval import EvalWithCompoundTypes, InvalidExpression

from mlflow_prompteval.core import Case, format_suggestion, is_blank

from .values import try_parse_json

BOOLEAN_STRINGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
ALLOWED_FUNCTIONS = {"len": len, "int": int, "float": float, "str": str}
ALLOWED_METHODS = {"get", "lower", "upper", "strip", "startswith", "endswith", "split"}
ALLOWED_NODE_TYPES = (
    *(ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Subscript, ast.Call, ast.Load),
    *(ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.USub, ast.Compare, ast.cmpop),
)
SYNTAX_HELP = "A condition combines annotations.get('column') with comparisons, `in`, `and`, `or` and `not`."


class CellText(str):
    """A string value of a case. Table cells are always strings, so `false`, `no` and `0` are falsy."""

    def __bool__(self) -> bool:
        return BOOLEAN_STRINGS.get(self.strip().lower(), True)


class ColumnValues(dict[str, Any]):
    """The columns of a case. Blank and missing columns read as None."""

    def __init__(self, columns: Mapping[str, Any]) -> None:
        non_blank = ((name, value) for name, value in columns.items() if not is_blank(value))
        super().__init__((name, CellText(value) if isinstance(value, str) else value) for name, value in non_blank)

    def __missing__(self, name: str) -> None:
        return None


def _coerce_cell(value: Any, other: Any) -> Any:
    """Convert a `CellText` to the type of `other`, if it parses as that type."""
    if not isinstance(value, CellText):
        return value
    if isinstance(other, bool):
        return BOOLEAN_STRINGS.get(value.strip().lower(), value)
    if isinstance(other, int | float):
        try:
            return float(value) if isinstance(other, float) or "." in value else int(value)
        except ValueError:
            return value
    return try_parse_json(value) if isinstance(other, list | dict) else value


def _are_equal(left: Any, right: Any) -> bool:
    return (is_blank(left) and is_blank(right)) or bool(_coerce_cell(left, right) == _coerce_cell(right, left))


def _are_identical(left: Any, right: Any) -> bool:
    return _coerce_cell(left, right) is _coerce_cell(right, left)


def _is_member(item: Any, container: Any) -> bool:
    container = _coerce_cell(container, [])
    if isinstance(container, list | tuple | set):
        return any(_are_equal(item, element) for element in container)
    return item is not None and container is not None and item in container


def _compare_order(compare: Callable[[Any, Any], bool], left: Any, right: Any) -> bool:
    if isinstance(left, CellText) and isinstance(right, CellText):
        left = _coerce_cell(left, 0.0)
    return left is not None and right is not None and compare(_coerce_cell(left, right), _coerce_cell(right, left))


OPERATORS = {
    ast.Eq: _are_equal,
    ast.NotEq: lambda left, right: not _are_equal(left, right),
    ast.Is: _are_identical,
    ast.IsNot: lambda left, right: not _are_identical(left, right),
    ast.In: _is_member,
    ast.NotIn: lambda item, container: not _is_member(item, container),
    ast.Lt: partial(_compare_order, operator.lt),
    ast.LtE: partial(_compare_order, operator.le),
    ast.Gt: partial(_compare_order, operator.gt),
    ast.GtE: partial(_compare_order, operator.ge),
    ast.Not: operator.not_,
    ast.USub: operator.neg,
}


class Condition:
    """A parsed condition. An invalid expression, or a failed evaluation, raises ValueError.

    >>> Condition("annotations.get('urgent')").matches_case(Case({"urgent": "FALSE"}))
    False
    """

    def __init__(self, text: str) -> None:
        self.text = text
        try:
            self._tree = ast.parse(f"({text}\n)", mode="eval").body
        except SyntaxError, ValueError, RecursionError, MemoryError:
            raise ValueError(f"{text!r:.80} is not a Python expression. {SYNTAX_HELP}") from None
        for node in ast.walk(self._tree):
            if not _is_allowed_node(node) or isinstance(self._tree, ast.Tuple):
                raise ValueError(f"{ast.unparse(node) or text!r:.80} is not allowed. {SYNTAX_HELP}")

    def describe_missing_column(self, cases: Iterable[Case]) -> str:
        """Describe the first referenced column that no case has. Return an empty string if all exist."""
        columns = dict.fromkeys(name for case in cases for name in case.columns)
        for node in ast.walk(self._tree):
            match node:
                case ast.Call(ast.Attribute(ast.Name("annotations"), "get"), [ast.Constant(str(name)), *_]) | (
                    ast.Subscript(ast.Name("annotations"), ast.Constant(str(name)))
                ) if name not in columns:
                    return f" No case has a column '{name}'. {format_suggestion(name, columns)}"
        return ""

    def matches_case(self, case: Case) -> bool:
        names = {"annotations": ColumnValues(case.columns)}
        try:
            return bool(EvalWithCompoundTypes(OPERATORS, dict(ALLOWED_FUNCTIONS), names).eval(self.text, self._tree))
        except (InvalidExpression, TypeError, ValueError, LookupError, OverflowError, RecursionError) as error:
            raise ValueError(f"if: {self.text} cannot be evaluated: {error}") from None


def _is_allowed_node(node: ast.AST) -> bool:
    if isinstance(node, ast.Name):
        return node.id == "annotations" or node.id in ALLOWED_FUNCTIONS
    if isinstance(node, ast.Attribute):
        return node.attr in ALLOWED_METHODS
    return isinstance(node, ALLOWED_NODE_TYPES)
