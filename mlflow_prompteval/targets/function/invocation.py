"""Calls a target function, in whichever process holds it, and converts the outcome to plain data."""

import asyncio
import inspect
import json
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Protocol

from pydantic import BaseModel

from mlflow_prompteval.core import Case, ModelResponse, Prompt, to_text
from mlflow_prompteval.models.functions import bind_arguments, format_exception, invoke_callable

from .span_capture import CaptureScope


@dataclass(frozen=True, slots=True)
class FunctionInput:
    """All that a function may receive. It excludes the expected value."""

    inputs: Mapping[str, Any]
    messages: list[dict[str, str]]
    prompt: Prompt | None = None  # only for a function that takes `render`
    later_messages: list[dict[str, str]] = field(default_factory=list)  # of a conversation; they follow `prompt`

    def render_messages(self, /, **variables: Any) -> list[dict[str, str]]:
        """Return the prompt's messages, with `variables` added to the case's inputs."""
        assert self.prompt is not None
        if not self.prompt.variables:
            return deepcopy(self.messages)
        values = {**self.inputs, **variables}
        missing_names = [name for name in self.prompt.variables if name not in values]
        if missing_names and not self.prompt.template:  # a Jinja2 template may give them defaults
            raise TypeError(f"render() needs a value for {', '.join(missing_names)}, which the case does not have")
        return self.prompt.render_request(Case(values), add_user_message=False).to_chat_messages() + deepcopy(
            self.later_messages
        )


@dataclass(frozen=True, slots=True)
class FunctionOutput:
    """The outcome of one call, as JSON-compatible data."""

    text: str = ""
    value: Any = None  # the return value, unless it is a string
    is_model_response: bool = False  # `value` holds the fields of a `ModelResponse`
    error: str | None = None
    latency_s: float = 0.0
    spans: list[dict[str, Any]] = field(default_factory=list)
    file_digests: dict[str, str] = field(default_factory=dict)  # by path, of the code that was imported during calls


class FunctionExecutor(Protocol):
    @property
    def parameter_names(self) -> list[str]: ...

    @property
    def code_digest(self) -> str | None: ...

    async def execute(self, function_input: FunctionInput) -> FunctionOutput: ...

    def close(self) -> None: ...


class InProcessExecutor:
    code_digest = None  # a closure's behaviour depends on the state of its process

    def __init__(self, name: str, function: Callable[..., Any], thread_pool: Executor | None = None) -> None:
        self._name, self._function, self._thread_pool = name, function, thread_pool
        self._signature = inspect.signature(function)
        self._scope = CaptureScope()
        self.parameter_names = list(self._signature.parameters)

    async def execute(self, function_input: FunctionInput) -> FunctionOutput:
        extra_arguments = {} if function_input.prompt is None else {"render": function_input.render_messages}
        inputs, messages = deepcopy((dict(function_input.inputs), function_input.messages))
        bound_function = bind_arguments(self._function, self._signature, messages, inputs, extra_arguments)
        with self._scope.capture_spans() as capture:
            started_at = time.perf_counter()
            try:
                output = self._convert_value(await invoke_callable(bound_function, self._thread_pool))
            except (Exception, asyncio.CancelledError) as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                output = FunctionOutput(error=format_exception(error))
            latency_s = time.perf_counter() - started_at
        return replace(output, latency_s=latency_s, spans=capture.export_spans())

    def close(self) -> None:
        self._scope.close()

    def _convert_value(self, value: object) -> FunctionOutput:
        if value is None:
            return FunctionOutput(error=f"{self._name} returned None.")
        if isinstance(value, str):
            return FunctionOutput(str.__str__(value))  # a subclass may be defined only in this process
        if isinstance(value, ModelResponse):
            return FunctionOutput(value=_to_json_data(asdict(value)), is_model_response=True)
        text = value.model_dump_json() if isinstance(value, BaseModel) else to_text(value)
        return FunctionOutput(text, _to_json_data(value))


def _to_json_data(value: object) -> Any:
    def encode_object(item: object) -> Any:
        return item.model_dump(warnings=False) if isinstance(item, BaseModel) else str(item)

    return json.loads(json.dumps(value, default=encode_object, skipkeys=True))
