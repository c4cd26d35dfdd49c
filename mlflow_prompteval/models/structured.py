import re
from dataclasses import replace
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, ValidationError

from mlflow_prompteval.core import ModelCallError, ModelResponse, Request

from .model import Model
from .plan import PlaceholderResponse
from .schemas import append_instruction, format_schema_instruction

MAX_ATTEMPTS = 3
CODE_FENCE_PATTERN = re.compile(r"\s*```(?:json)?(.*?)(?:```)?\s*", re.DOTALL)


async def generate_structured_response[T: BaseModel](
    model: Model, request: Request, schema: type[T], repeat: int = 0
) -> T:
    """Return the response as an instance of `schema`, or raise `ModelCallError` after `MAX_ATTEMPTS` invalid ones.

    Only the last invalid response is not cached, so a rerun replays a success and retries a failure once.
    """
    json_schema = _get_json_schema(schema)
    request = initial_request = replace(request, settings=replace(request.settings, output_schema=json_schema))

    def is_valid(response: ModelResponse) -> bool:
        return not isinstance(_parse_response(response, schema), str)

    for attempt in range(1, MAX_ATTEMPTS + 1):
        response = await model.generate_response(request, repeat, accept=is_valid if attempt == MAX_ATTEMPTS else None)
        if not isinstance(parsed := _parse_response(response, schema), str):
            return parsed
        if isinstance(response, PlaceholderResponse):
            break
        feedback = f"Attempt {attempt} could not be used: {parsed}. {format_schema_instruction(json_schema)}"
        request = append_instruction(initial_request, feedback)
    raise ModelCallError(f"{model.name} returned no valid response: {parsed}. Last response: {response.text[:200]!r}")


@lru_cache(maxsize=64)
def _get_json_schema(schema: type[BaseModel]) -> dict[str, Any]:
    return schema.model_json_schema()


def _parse_response[T: BaseModel](response: ModelResponse, schema: type[T]) -> T | str:
    """Return the instance, or an error message. The message goes into the retry, so it is part of a cache key."""
    if response.stop != "end":
        return "the reply was cut off at max_tokens" if response.stop == "cut_off" else "the model refused"
    fence_match = CODE_FENCE_PATTERN.fullmatch(response.text)
    try:
        return schema.model_validate_json(fence_match[1] if fence_match else response.text)
    except ValidationError as error:
        messages = (f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors()[:3])
        return "; ".join(message.removeprefix(": ") for message in messages)
