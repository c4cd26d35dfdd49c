"""Loads and calls user-defined functions: targets and graders."""

import asyncio
import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from functools import cache, lru_cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from mlflow_prompteval.core import UsageError, compute_digest, format_suggestion

from .threads import run_in_thread

DEFAULT_FUNCTION_CONCURRENCY = 16


def load_function(spec: str, root: Path) -> Callable[..., Any]:
    """Load the function that `spec` names, as `app.py:name` or `package.module:name`, relative to `root`."""
    location, _, name = spec.rpartition(":")
    if not (location and name):
        raise UsageError(f"python:{spec}: name the file and the function, as in python:app.py:answer.")
    module = load_module(location, root, f"python:{spec}")
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        suggestion = format_suggestion(name, (key for key, value in vars(module).items() if callable(value)))
        raise UsageError(f"python:{spec}: {location} has no function '{name}'. {suggestion}")
    return function


def load_module(location: str, root: Path, source: str) -> ModuleType:
    """Load `app.py` or `package.module`, relative to `root`. An error names `source`."""
    path, is_file = (root / location).resolve(), location.endswith(".py")
    if is_file and not path.is_file():
        raise UsageError(f"{source}: there is no file {path}.")
    if (directory := str(path.parent if is_file else root.resolve())) not in sys.path:
        sys.path.insert(0, directory)  # as `python app.py` does, so that it can import sibling modules
    try:
        return _execute_module(path, path.read_bytes()) if is_file else importlib.import_module(location)
    except (Exception, SystemExit) as error:
        raise UsageError(f"{source}: loading {location} failed with {format_exception(error)}") from error


@cache
def _execute_module(path: Path, source: bytes) -> ModuleType:
    """Cached by `source` as well as `path`, so that a notebook picks up edits to the file."""
    module = ModuleType(f"{path.stem}_{compute_digest(str(path), 8)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec"), vars(module))
    return module


async def call_function(function: Callable[..., Any], available_arguments: Mapping[str, Any]) -> Any:
    """Call a sync or async function with those of `available_arguments` that its signature names."""
    arguments = select_arguments(inspect.signature(function), available_arguments)
    async with _get_semaphore(asyncio.get_running_loop()):
        return await invoke_callable(partial(function, **arguments))


@lru_cache(maxsize=8)
def _get_semaphore(loop: asyncio.AbstractEventLoop) -> asyncio.Semaphore:
    return asyncio.Semaphore(DEFAULT_FUNCTION_CONCURRENCY)


def select_arguments(signature: inspect.Signature, available_arguments: Mapping[str, Any]) -> dict[str, Any]:
    has_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())
    return {name: value for name, value in available_arguments.items() if has_kwargs or name in signature.parameters}


def bind_arguments(
    function: Callable[..., Any],
    signature: inspect.Signature,
    messages: list[dict[str, str]],
    inputs: dict[str, Any],
    extra_arguments: Mapping[str, Any] = frozendict(),
) -> Callable[[], Any]:
    """Bind a function that stands in for a model to the request values that its signature names."""
    prompt = "\n\n".join(message["content"] for message in messages)
    available = {**inputs, "prompt": prompt, "messages": messages, "inputs": inputs, **extra_arguments}
    parameters = signature.parameters.values()
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        return partial(function, prompt, inputs, **extra_arguments)
    positional = (parameter for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD)
    required_names = [parameter.name for parameter in positional if parameter.default is parameter.empty]
    # The first two required parameters receive the prompt and the inputs, unless their names select other values.
    args = [available.pop(name, default) for name, default in zip(required_names, (prompt, inputs), strict=False)]
    return partial(function, *args, **select_arguments(signature, available))


async def invoke_callable(function: Callable[[], Any], executor: Executor | None = None) -> Any:
    try:
        result = function() if inspect.iscoroutinefunction(function) else await run_in_thread(function, executor)
        return await result if inspect.isawaitable(result) else result
    except SystemExit as error:  # otherwise the function's exit status would become the job's
        raise RuntimeError(f"the function called sys.exit({error.code!r})") from error


def format_exception(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")
