"""The user's tool functions: a module in a worker process, or callables in this one."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from mlflow_prompteval.core import ToolCall, UsageError, compute_digest, format_suggestion

from .function.invocation import FunctionExecutor, FunctionInput, FunctionOutput, InProcessExecutor
from .function.tool_dispatch import ToolDispatcher, ToolSignature
from .function.worker import WorkerExecutor, WorkerSpec


@dataclass(frozen=True)
class ToolFunctions:
    name: str
    executor: FunctionExecutor
    signatures: Mapping[str, ToolSignature]
    code_digest: str

    @classmethod
    def from_module(cls, spec: WorkerSpec) -> Self:
        executor = WorkerExecutor(spec)
        return cls(spec.name, executor, executor.tool_signatures, executor.code_digest)

    @classmethod
    def from_callables(cls, functions: Mapping[str, Callable[..., Any]]) -> Self:
        name, dispatcher = ",".join(functions), ToolDispatcher(functions)
        code_digest = compute_digest({name: _read_source(function) for name, function in functions.items()})
        return cls(name, InProcessExecutor(name, dispatcher.call_tool), dispatcher.list_signatures(), code_digest)

    def validate_tools(self, tools: Sequence[Mapping[str, Any]]) -> None:
        """Raise UsageError unless each tool has a function that can take the arguments of its `input_schema`."""
        for tool in tools:
            name, schema = tool["name"], tool["input_schema"]
            if (signature := self.signatures.get(self._get_function_name(name))) is None:
                hint = format_suggestion(name, self.signatures)
                raise UsageError(f"tools.functions: there is no function for the tool '{name}'. {hint}")
            if not (properties := schema.get("properties")):
                continue
            location = f"tools.functions: the function for the tool '{name}'"
            for argument in properties:
                if signature.accepted_names is not None and argument not in signature.accepted_names:
                    raise UsageError(f"{location} has no parameter '{argument}', which its input_schema lists.")
            for parameter in signature.required_names:
                if parameter not in properties:
                    raise UsageError(f"{location} requires '{parameter}', which its input_schema does not list.")

    async def call_tool(self, tool_call: ToolCall) -> FunctionOutput:
        inputs = {"name": self._get_function_name(tool_call.name), "arguments": tool_call.arguments}
        return await self.executor.execute(FunctionInput(inputs, []))

    def _get_function_name(self, tool_name: str) -> str:
        return tool_name if tool_name in self.signatures else re.sub(r"\W", "_", tool_name)


def _read_source(function: Callable[..., Any]) -> str:
    try:
        return inspect.getsource(function)
    except OSError, TypeError:  # a callable object, or a function that no file defines
        return getattr(function, "__qualname__", type(function).__qualname__)
