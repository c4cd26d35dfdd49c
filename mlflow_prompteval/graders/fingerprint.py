"""Fingerprints of custom graders. Stored grader digests depend on their exact structure."""

import ast
import dis
import inspect
import re
import textwrap
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from .values import ensure_list

IMMUTABLE_TYPES = (str, bytes, int, float, tuple, frozenset, re.Pattern)
# An allowlist, because each Python version adds its own instructions for stack management and optimization.
OPERATION_PATTERN = re.compile(
    r"BINARY_|UNARY_|BUILD_|CALL|(?:COMPARE|CONTAINS|IS)_OP|CONVERT_VALUE|(?:STORE|DELETE)_S|UNPACK_|MATCH_"
    r"|POP_JUMP_IF_|JUMP_|FOR_ITER|RETURN_VALUE|YIELD_VALUE|RAISE_"
)


def compute_fingerprint(function: Any, visited: frozenset[object] = frozenset()) -> list[Any]:
    """Serialize the code of `function`, with the constants and the same-module functions that it references.

    Comments, formatting and the rest of the file are ignored, so editing them keeps earlier runs comparable.
    """
    if isinstance(function, partial):
        return [compute_fingerprint(function.func), *map(_canonicalize_value, (function.args, function.keywords))]
    if inspect.ismethod(function):
        return [compute_fingerprint(function.__func__), collect_constants(getattr(function.__self__, "__dict__", {}))]
    if hasattr(function, "__wrapped__"):
        return [collect_constants(vars(function)), compute_fingerprint(function.__wrapped__, visited)]
    if not isinstance(function, FunctionType):
        method = function.__call__
        return compute_fingerprint(method) if inspect.ismethod(method) else [getattr(function, "__qualname__", "")]
    names = (name for code in walk_code_objects(function.__code__) for name in code.co_names)
    references = {name: function.__globals__.get(name) for name in names}
    references.update(inspect.getclosurevars(function).nonlocals)
    visited |= {function}
    helpers = {
        name: compute_fingerprint(value, visited)
        for name, value in references.items()
        if isinstance(value, FunctionType) and value.__module__ == function.__module__ and value not in visited
    }
    defaults = _canonicalize_value([function.__defaults__, function.__kwdefaults__])
    return [_serialize_code(function), defaults, collect_constants(references), helpers]


def _serialize_code(function: FunctionType) -> object:
    """Return the normalized source or, without source, the operations. Raw bytecode varies by Python version."""
    with suppress(OSError, SyntaxError):
        if function.__name__ != "<lambda>":
            return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function))))
        if node := _find_lambda_node(function):
            return ast.unparse(node)
    operations = [_list_operations(code) for code in walk_code_objects(function.__code__)]
    return _canonicalize_value([list(inspect.signature(function).parameters), operations])


def _find_lambda_node(function: FunctionType) -> ast.Lambda | None:
    """Find the innermost lambda whose body contains all instructions. `inspect.getsource` returns whole lines."""
    code = function.__code__
    spans = [((line, start), (end_line, end)) for line, end_line, start, end in code.co_positions() if end]
    matches = [
        node
        for node in ast.walk(ast.parse("".join(inspect.findsource(function)[0])))
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno
        if all((node.body.lineno, node.body.col_offset) <= start for start, _ in spans)
        if all(end <= (node.body.end_lineno, node.body.end_col_offset) for _, end in spans)
    ]
    return matches[-1] if spans and matches else None  # `-X no_debug_ranges` omits the columns


def _list_operations(code: CodeType) -> list[tuple[str, object]]:
    """Reduce bytecode to constants, names, operators, calls and branches. A jump target is an index in the result."""
    instructions = list(dis.get_instructions(code))
    for guard, test, jump in zip(instructions, instructions[1:], instructions[2:], strict=False):
        if guard.opname == "LOAD_COMMON_CONSTANT" and callable(guard.argval) and test.opname == "IS_OP":
            # The compiler's inlined fast path for a call such as `any(generator)`. The ordinary call follows it.
            instructions = [item for item in instructions if not guard.offset <= item.offset < jump.argval]
    rows = [(item.offset, item.jump_target, *pair) for item in instructions for pair in _decode_instruction(item)]
    offsets = [offset for offset, *_ in rows]
    return [(name, value if target is None else bisect_left(offsets, target)) for _, target, name, value in rows]


def _decode_instruction(instruction: dis.Instruction) -> list[tuple[str, object]]:
    name, value = instruction.opname, instruction.argval
    if name in ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"):
        return [("CONSTANT", value if isinstance(value, frozenset | CodeType) else instruction.argrepr or repr(value))]
    if instruction.opcode in (*dis.hasname, *dis.haslocal, *dis.hasfree):
        # A superinstruction, such as STORE_FAST_LOAD_FAST, accesses two variables.
        return list(zip(re.findall("LOAD|STORE|DELETE|IMPORT", name), ensure_list(value), strict=False))
    return [(name, instruction.argrepr if name == "BINARY_OP" else value)] if OPERATION_PATTERN.match(name) else []


def walk_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code_objects(constant)


def collect_constants(values: dict[str, Any]) -> dict[str, Any]:
    """Skip mutable values, which may be state such as a call log, unless their name is uppercase."""
    names = (
        name
        for name, value in values.items()
        if name.rpartition(".")[2].isupper() or isinstance(value, IMMUTABLE_TYPES)
    )
    return {name: _canonicalize_value(values[name]) for name in names}


def _canonicalize_value(value: object) -> object:
    """Drop what varies between processes: memory addresses and the iteration order of sets."""
    if isinstance(value, set | frozenset):
        return sorted(repr(_canonicalize_value(item)) for item in value)
    if isinstance(value, list | tuple | dict):
        return [_canonicalize_value(item) for item in (value.items() if isinstance(value, dict) else value)]
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags]
    return repr(value) if isinstance(value, IMMUTABLE_TYPES) else None
