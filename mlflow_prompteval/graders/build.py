"""Builds graders from the `graders:` list of a config."""

import re
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from mlflow_prompteval.config.eval_config import DEFAULT_MODEL
from mlflow_prompteval.core import UsageError, format_suggestion
from mlflow_prompteval.models import load_function

from .check import Check
from .custom import Custom
from .grader import RUN_LEVEL_SETTINGS, Grader
from .judges import Grounded, Judge, Pairwise, Rubric
from .length import Length
from .number import Number
from .retrieval import RetrievalCheck
from .structured import Json
from .syntax import Syntax
from .text import Contains, Exact, NotContains, OneOf, Regex, Similar
from .tool_calls import ToolCallCheck
from .trajectory import TrajectoryCheck

CHECK_TYPES: dict[str, type[Check]] = {
    "exact": Exact,
    "number": Number,
    "contains": Contains,
    "not_contains": NotContains,
    "regex": Regex,
    "one_of": OneOf,
    "similar": Similar,
    "length": Length,
    "syntax": Syntax,
    "json": Json,
    "tool_call": ToolCallCheck,
    "trajectory": TrajectoryCheck,
    "retrieval": RetrievalCheck,
    "rubric": Rubric,
    "judge": Judge,
    "grounded": Grounded,
    "pairwise": Pairwise,
}
PYTHON_PREFIX = "python:"
GRADER_NAME_PATTERN = re.compile(r"\w(?:[\w .-]{0,98}\w)?")  # valid as the prefix of an MLflow metric name

type CheckAdapter = Callable[[Callable[..., Any]], type[Custom]]


def build_graders(
    specs: Sequence[Any],
    *,
    root: Path = Path(),
    judge: str = DEFAULT_MODEL,
    source: str = "graders",
    adapt: CheckAdapter = lambda function: Custom,
) -> list[Grader]:
    """Build a grader from each type name, mapping with `type`, function or Grader. Empty `specs` means `exact`.

    Duplicate default names get a numeric suffix. `adapt` selects the check class for a function or MLflow scorer.

    >>> [grader.info.name for grader in build_graders(["exact", "regex", {"type": "regex", "pattern": "a"}])]
    ['exact', 'regex', 'regex_2']
    """
    graders = [
        spec if isinstance(spec, Grader) else _build_grader(spec, root, judge, f"{source}[{index}]", adapt)
        for index, spec in enumerate(specs or ["exact"])
    ]
    return _assign_unique_names(graders)


def _build_grader(entry: Any, root: Path, judge: str, source: str, adapt: CheckAdapter) -> Grader:
    mapping = entry if isinstance(entry, Mapping) else {"type": entry}
    spec = {"if" if key == "condition" else key: value for key, value in mapping.items() if value is not None}
    match spec.get("type"):
        case str(name) if name in CHECK_TYPES:
            return Grader(CHECK_TYPES[name], CHECK_TYPES[name].resolve_settings(spec, root, judge), source)
        case str(name) if name.startswith(PYTHON_PREFIX):
            function = load_function(name.removeprefix(PYTHON_PREFIX), root)
        case str(name):
            suggestion = format_suggestion(name, [*CHECK_TYPES, "python:file.py:function"])
            raise UsageError(f"{source}: unknown grader '{name}'. {suggestion}")
        case grader_type if callable(grader_type):
            function = grader_type
        case _:
            raise UsageError(f"{source}: should be a type (exact) or a mapping ({{type: exact}}), not {entry!r:.60}.")
    return Grader(adapt(function), spec, source, function=function)


def _assign_unique_names(graders: list[Grader]) -> list[Grader]:
    used_names: set[str] = set()
    for grader in (grader for grader in graders if "name" in grader.spec):
        name = grader.info.name
        if not GRADER_NAME_PATTERN.fullmatch(name):
            raise UsageError(f"{grader.source}: name: use only letters, digits, spaces and _ . - in {name!r:.60}.")
        if name in used_names:
            raise UsageError(f"{grader.source}: name: another grader is named '{name}'. Names must be unique.")
        used_names.add(name)
    graders = [grader if "name" in grader.spec else copy(grader) for grader in graders]
    for grader in (grader for grader in graders if "name" not in grader.spec):
        candidates = (grader.info.name + (f"_{number}" if number > 1 else "") for number in count(1))
        grader.info = replace(grader.info, name=next(name for name in candidates if name not in used_names))
        used_names.add(grader.info.name)
    return graders


def build_grader_schema() -> dict[str, Any]:
    """Return the JSON Schema of one entry of `graders:`, for editors. It contains no `$ref`."""
    python_type = {"type": "string", "pattern": f"^{PYTHON_PREFIX}.+:.+"}
    mappings = [_build_mapping_schema(check_class, {"const": name}) for name, check_class in CHECK_TYPES.items()]
    return {"anyOf": [{"enum": list(CHECK_TYPES)}, python_type, *mappings, _build_mapping_schema(Custom, python_type)]}


def _build_mapping_schema(check_class: type[Check], type_schema: dict[str, Any]) -> dict[str, Any]:
    schema = check_class.model_json_schema()
    placeholder = {"type": "string", "pattern": r"\{\{.+\}\}"}
    properties = {"type": type_schema, **schema["properties"]}
    for key, setting in schema["properties"].items():
        if key not in RUN_LEVEL_SETTINGS:
            properties[key] = {"description": setting.get("description", ""), "anyOf": [setting, placeholder]}
    return schema | {"properties": properties, "required": ["type"]}
