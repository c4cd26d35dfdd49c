"""Presents a set of tool functions as one function, so that an executor can run them in any process."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from mlflow_prompteval.core import to_text
from mlflow_prompteval.models.functions import invoke_callable


class ToolSignature(NamedTuple):
    required_names: list[str]
    accepted_names: list[str] | None  # None if the function takes **kwargs


class ToolDispatcher:
    def __init__(self, namespace: Mapping[str, Any]) -> None:
        self._functions = {name: value for name, value in namespace.items() if callable(value)}

    def list_signatures(self) -> dict[str, ToolSignature]:
        signatures = {}
        for name, function in self._functions.items():
            with suppress(ValueError, TypeError):  # some built-in callables have no signature
                signatures[name] = _read_signature(function)
        return signatures

    async def call_tool(self, inputs: Mapping[str, Any]) -> str:
        result = await invoke_callable(partial(self._functions[inputs["name"]], **inputs["arguments"]))
        return result if isinstance(result, str) else to_text(to_jsonable_python(result, fallback=str))


def _read_signature(function: Callable[..., Any]) -> ToolSignature:
    parameters = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values()
    named = [item for item in parameters if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)]
    has_kwargs = any(item.kind is item.VAR_KEYWORD for item in parameters)
    required_names = [item.name for item in named if item.default is item.empty]
    return ToolSignature(required_names, None if has_kwargs else [item.name for item in named])
