import asyncio
from pathlib import Path

from mlflow_prompteval.core import Case, Message, ModelCallError, Request, Settings, gather_or_cancel
from mlflow_prompteval.models import ModelPool

HAIKU = "claude-haiku-5-5"
APIS = {
    HAIKU: "messages",
    "vertex:claude-haiku-4-5@20251001": "vertex",
    "bedrock:us.anthropic.claude-haiku-4-5-20251001-v1:0": "bedrock",
    "bedrock:anthropic.claude-haiku-5-5": "bedrock",
    "openai:gpt-5": "responses",
    "openai-chat:gpt-5": "chat",
}


def make_request(text, system=None, prefill=None, **settings):
    messages = (Message("user", text), *([Message("assistant", prefill)] if prefill else []))
    return Request(messages, system, Settings(**settings), Case({"text": text}, expected="secret", id=str(text)))


def make_requests(count, **settings):
    return [make_request(f"case {index}", **settings) for index in range(count)]


def run_with_models(callback, **options):
    async def run_callback():
        async with ModelPool(Path.cwd(), **options) as models:
            return await callback(models)

    return asyncio.run(run_callback())


async def gather_responses(model, requests):
    """Return a response or a ModelCallError for each request. Any other error cancels the rest, as in a run."""

    async def generate_response(request):
        try:
            return await model.generate_response(request)
        except ModelCallError as error:
            return error

    return await gather_or_cancel(map(generate_response, requests))


def send_requests(requests, model_name=HAIKU, **options):
    return run_with_models(lambda models: gather_responses(models.get_model(model_name), requests), **options)


def send_request(request, model_name=HAIKU, **options):
    return run_with_models(lambda models: models.get_model(model_name).generate_response(request), **options)
