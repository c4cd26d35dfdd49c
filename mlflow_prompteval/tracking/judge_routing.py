"""Sends the requests of MLflow's model judges through this package's models: cached, counted and budgeted.

MLflow has no parameter for a judge's client, so one private method is wrapped. The wrapper acts only in a context
where `active_router` is set, which is while a scorer runs as a grader.
"""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, wraps
from typing import Any

lazy from mlflow.environment_variables import MLFLOW_JUDGE_MAX_ITERATIONS
lazy from mlflow.genai.judges.adapters import gateway_adapter
lazy from mlflow.genai.judges.tools import list_judge_tools
lazy from mlflow.genai.judges.utils.tool_calling_utils import _process_tool_calls
lazy from mlflow.types.llm import FunctionToolCallArguments
lazy from mlflow.types.llm import ToolCall as MlflowToolCall

from mlflow_prompteval.core import GraderError, Message, PromptEvalError, Request, Settings, ToolCall, to_text
from mlflow_prompteval.graders import GraderContext
from mlflow_prompteval.models import Model, generate_structured_response

SAMPLING_SETTINGS = ("max_tokens", "temperature", "top_p", "seed")
FINAL_ANSWER_INSTRUCTION = "Give your final assessment now."

active_router: ContextVar[JudgeRouter | None] = ContextVar("active_router", default=None)


def resolve_model_name(model_uri: str, base_url: str | None, extra_headers: object) -> str | None:
    """Return this package's name for an MLflow model URI, or None if no model here would use the same endpoint."""
    provider, _, model = model_uri.partition(":/")
    if base_url or extra_headers:
        return None
    if provider == "anthropic" and model.startswith("claude-"):
        return model
    # MLflow prefers OPENAI_API_BASE, which the OpenAI SDK does not read.
    if provider == "openai" and os.environ.get("OPENAI_API_BASE") in (None, os.environ.get("OPENAI_BASE_URL")):
        return f"openai-chat:{model}"
    return None


@dataclass
class JudgeRouter:
    """Serves one scorer call, which runs on a thread, from the event loop that owns the models."""

    context: GraderContext
    loop: asyncio.AbstractEventLoop
    fatal_error: PromptEvalError | None = None  # kept here, since scorers catch exceptions

    def request_assessment(
        self, model_name: str, messages: Sequence[Any], trace: Any, schema: Any, parameters: Mapping[str, Any]
    ) -> str:
        coroutine = self._request_assessment(model_name, _build_request(messages, parameters), trace, schema)
        try:
            return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()
        except PromptEvalError as error:
            self.fatal_error = error
            raise

    async def _request_assessment(self, model_name: str, request: Request, trace: Any, schema: Any) -> str:
        model, request = self.context.model_factory(model_name), replace(request, case=self.context.case)
        if trace is not None:
            request = await self._inspect_trace(model, request, trace)
        assessment = await generate_structured_response(model, request, schema, self.context.sample.storage_index)
        return str(assessment.model_dump_json())

    async def _inspect_trace(self, model: Model, request: Request, trace: Any) -> Request:
        """Let the judge call MLflow's trace tools, and return the request for its final assessment."""
        definitions = (tool.get_definition().to_dict()["function"] for tool in list_judge_tools())
        tools: list[Mapping[str, Any]] = [
            {"name": item["name"], "description": item["description"], "input_schema": item["parameters"]}
            for item in definitions
        ]
        request = replace(request, settings=replace(request.settings, tools=tools))
        for _ in range(max_steps := MLFLOW_JUDGE_MAX_ITERATIONS.get()):
            response = await model.generate_response(request, self.context.sample.storage_index)
            results = tuple(_call_trace_tool(call, trace) for call in response.tool_calls)
            reply = Message("user", results or FINAL_ANSWER_INSTRUCTION)
            request = replace(request, messages=(*request.messages, response.to_message(), reply))
            if not results:
                return replace(request, settings=replace(request.settings, tool_choice={"type": "none"}))
        raise GraderError(f"The judge exceeded MLFLOW_JUDGE_MAX_ITERATIONS ({max_steps}) while reading the trace.")


def _build_request(messages: Sequence[Any], parameters: Mapping[str, Any]) -> Request:
    system = "\n\n".join(message.content for message in messages if message.role == "system")
    turns = tuple(Message(message.role, message.content) for message in messages if message.role != "system")
    extra_body = {name: value for name, value in parameters.items() if name not in SAMPLING_SETTINGS}
    settings = Settings(**{name: parameters.get(name) for name in SAMPLING_SETTINGS}, extra_body=extra_body or None)
    return Request(turns, system or None, settings)


def _call_trace_tool(call: ToolCall, trace: Any) -> dict[str, Any]:
    function = FunctionToolCallArguments(name=call.name, arguments=to_text(call.arguments))
    result = _process_tool_calls([MlflowToolCall(function, call.id)], trace)[0]
    return {"type": "tool_result", "tool_use_id": call.id, "content": to_text(result.content)}


@cache
def install_judge_routing() -> None:
    adapter_class: Any = gateway_adapter.GatewayAdapter
    invoke_directly: Callable[..., Any] = adapter_class._invoke_and_handle_tools

    @wraps(invoke_directly)
    def invoke_judge(adapter: Any, **arguments: Any) -> Any:
        router, model_uri = active_router.get(), f"{arguments['provider']}:/{arguments['model_name']}"
        model_name = resolve_model_name(model_uri, arguments.get("base_url"), arguments.get("extra_headers"))
        if router is None or model_name is None:
            return invoke_directly(adapter, **arguments)
        schema = arguments.get("response_format") or gateway_adapter._get_default_judge_response_schema()
        parameters = arguments.get("inference_params") or {}
        text = router.request_assessment(model_name, arguments["messages"], arguments["trace"], schema, parameters)
        return gateway_adapter.InvokeOutput(text, None, None, None)

    adapter_class._invoke_and_handle_tools = invoke_judge
