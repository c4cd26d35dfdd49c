import pytest
from pydantic import BaseModel, Field

from mlflow_prompteval.core import ModelCallError
from mlflow_prompteval.models import generate_structured_response
from tests.models.helpers import HAIKU, make_request, run_with_models
from tests.support.fake_api import FakeResponse


class Rating(BaseModel):
    reason: str
    score: int = Field(ge=1, le=10)


class Row(BaseModel):
    cells: dict[str, str]


VALID_JSON = '{"reason": "Has ``` in it", "score": 7}'


def generate_rating(name=HAIKU, schema=Rating):
    return run_with_models(
        lambda models: generate_structured_response(models.get_model(name), make_request("Rate it"), schema)
    )


@pytest.mark.parametrize("text", [VALID_JSON, f"```json\n{VALID_JSON}\n```"])
def test_schema_with_bounds_is_converted_for_the_api(api, text):
    api.responder = lambda call: text

    assert generate_rating() == Rating(reason="Has ``` in it", score=7)
    assert list(api.calls[0].schema["properties"]) == ["reason", "score"]


def test_retry_includes_the_validation_error_and_a_rerun_is_cached(api):
    api.responder = lambda call: (
        VALID_JSON if "score: Input should be less" in call.text else {"reason": "", "score": 11}
    )

    assert generate_rating().score == generate_rating().score == 7
    assert len(api.calls) == 2


@pytest.mark.parametrize(
    "invalid_response",
    ["GRID: C", {"reason": "bad"}, FakeResponse(VALID_JSON, "max_tokens"), FakeResponse("", "refusal")],
)
def test_three_invalid_responses_raise_an_error_and_a_rerun_retries_once(api, invalid_response):
    api.responder = lambda call: invalid_response
    with pytest.raises(ModelCallError, match="returned no valid response"):
        generate_rating()

    api.responder = lambda call: VALID_JSON
    assert generate_rating().score == 7
    assert len(api.calls) == 4


def test_model_without_structured_outputs_gets_a_prefill_and_stop_sequence(api):
    api.responder = lambda call: f"\n{VALID_JSON}\n```\nI hope that helps!"

    assert generate_rating("claude-sonnet-4").score == generate_rating("claude-sonnet-4").score == 7
    assert [call.prefill for call in api.calls] == ["```json"]
    assert len(api.validation_errors) == 1


def test_schema_with_additional_properties_is_sent_as_an_instruction(api):
    api.responder = lambda call: {"cells": {"any": "key"}}

    assert generate_rating(schema=Row).cells == {"any": "key"}
    assert api.calls[0].schema is None
    assert "JSON Schema" in api.calls[0].text
