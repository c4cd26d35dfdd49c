"""A digest of the user's code in other modules that a custom grader depends on."""

import ast
import dis
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from mlflow_prompteval.core import compute_digest

from .fingerprint import collect_constants, compute_fingerprint, walk_code_objects

LIBRARY_DIRECTORIES = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1])


def compute_dependency_digest(function: Any) -> str:
    """Cover each function, class and constant that `function` reaches in the user's modules, at any depth."""
    fingerprints, pending, visited = [], [function], {}
    while pending:
        if id(value := pending.pop()) in visited:
            continue
        visited[id(value)] = value  # The reference keeps its id from being reused.
        if isinstance(value, FunctionType) and _is_user_module(value.__module__):
            references = dict(_iter_references(value))
            fingerprints += [compute_fingerprint(value), collect_constants(references), *_iter_imported_sources(value)]
            pending += references.values()
        elif isinstance(value, type) and _is_user_module(value.__module__):
            members = {name: member for name, member in vars(value).items() if not _is_class_metadata(name, member)}
            fingerprints.append(collect_constants(members))
            pending += [*members.values(), *value.__bases__]
        elif not isinstance(value, type | ModuleType):
            pending += _list_wrapped_values(value)
    return compute_digest(sorted(set(map(compute_digest, fingerprints))))


def _is_class_metadata(name: str, member: object) -> bool:
    return name.startswith("__") and not isinstance(member, FunctionType)


def _list_wrapped_values(value: Any) -> list[Any]:
    match value:
        case partial():
            return [value.func, *value.args, *value.keywords.values()]
        case property():
            return [value.fget]
        case staticmethod() | classmethod():
            return [value.__func__]
        case dict() | list() | tuple():
            return list(filter(callable, value.values() if isinstance(value, dict) else value))
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    return [type(value), inspect.getattr_static(value, "__wrapped__", None)]


def _iter_references(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Yield the globals and nonlocals that `function` names, and the attributes that it names on the user's modules."""
    names = sorted({name for code in walk_code_objects(function.__code__) for name in code.co_names})
    references = [(name, function.__globals__[name]) for name in names if name in function.__globals__]
    references += inspect.getclosurevars(function).nonlocals.items()
    visited_modules = set()
    for qualified_name, value in references:
        yield qualified_name, value
        if isinstance(value, ModuleType) and value not in visited_modules and _is_user_module(value.__name__):
            visited_modules.add(value)
            references += [(f"{qualified_name}.{name}", vars(value)[name]) for name in names if name in vars(value)]


def _iter_imported_sources(function: FunctionType) -> Iterator[str]:
    """An import inside `function` has not run yet, so the whole source of its module counts."""
    for code in walk_code_objects(function.__code__):
        for name in (item.argval for item in dis.get_instructions(code) if item.opname == "IMPORT_NAME"):
            with suppress(ImportError, ValueError, OSError, SyntaxError):
                if (
                    (package := find_spec(name.partition(".")[0]))
                    and package.origin
                    and not _is_user_file(package.origin)
                ):
                    continue
                if (spec := find_spec(name)) and spec.origin:
                    yield ast.unparse(ast.parse(Path(spec.origin).read_bytes()))


def _is_user_module(name: str | None) -> bool:
    path = getattr(sys.modules.get(name or ""), "__file__", None)
    return _is_user_file(path) if path else name == "__main__"


def _is_user_file(filename: str) -> bool:
    path = Path(filename)
    is_installed = bool({"site-packages", "dist-packages"} & {*path.parts})
    return path.suffix == ".py" and not is_installed and not any(map(path.is_relative_to, LIBRARY_DIRECTORIES))
