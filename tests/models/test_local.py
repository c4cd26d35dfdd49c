import asyncio
from typing import Literal

import pytest
from pydantic import BaseModel

from mlflow_prompteval.core import Message, ModelCallError, ModelResponse, Request, Settings, ToolCall, UsageError
from mlflow_prompteval.models import generate_structured_response
from tests.models.helpers import make_request, run_with_models, send_request

pytest.importorskip("mistralrs")
SMALL_MODEL = "local:HuggingFaceTB/SmolLM2-135M-Instruct"


class Mood(BaseModel):
    mood: Literal["happy", "sad"]


@pytest.mark.heavy
def test_real_model_generates_responses(api, monkeypatch):
    async def run_job(models):
        model = models.get_model(SMALL_MODEL)
        story_request = make_request("Tell me a story.", max_tokens=8)
        first = await model.generate_response(story_request)
        assert (first.stop, first.usage.output_tokens, first.cost_usd) == ("cut_off", 8, 0)

        cancelled_task = asyncio.create_task(model.generate_response(make_request("Count to 100.", max_tokens=20)))
        await asyncio.sleep(0.02)
        cancelled_task.cancel()
        assert (
            await model.generate_response(story_request, repeat=1)
        ).text == first.text  # not the cancelled request's

        continuation = await model.generate_response(
            make_request("Count to ten.", prefill="1, 2, 3,", stop_sequences=["6"])
        )
        assert continuation.text.strip() == "4, 5,"
        structured = await generate_structured_response(model, make_request("I won! How do I feel?"), Mood)
        assert structured.mood in ("happy", "sad")
        with pytest.raises(ModelCallError):
            await model.generate_response(make_request("word " * 10_000))

    run_with_models(run_job)

    monkeypatch.setenv("HF_ENDPOINT", api.url)
    api.request_count = 0
    send_request(make_request("Hi", max_tokens=1), SMALL_MODEL)
    assert api.request_count == 0  # a downloaded model does not contact the hub


@pytest.mark.heavy
def test_real_model_applies_sampling_settings_and_reads_tool_turns():
    async def run_job(models):
        model = models.get_model(SMALL_MODEL)
        request = make_request("Say anything.", max_tokens=6, temperature=2, top_p=1, extra_body={"top_k": 50})
        assert len({(await model.generate_response(request, repeat)).text for repeat in range(3)}) > 1

        async def count_input_tokens(arguments):
            call = ModelResponse("", (ToolCall("find", arguments, "a"),)).to_message()
            result = Message("user", ({"type": "tool_result", "tool_use_id": "a", "content": "Sent"},))
            request = Request((Message("user", "Hi"), call, result), settings=Settings(max_tokens=1))
            return (await model.generate_response(request)).usage.input_tokens

        assert await count_input_tokens({"query": "my last order"}) > await count_input_tokens({})
        with pytest.raises(UsageError, match="chat template ignores `tools`"):
            await model.generate_response(make_request("Hi", tools=[{"name": "find", "input_schema": {}}]))

    run_with_models(run_job)


def test_missing_directory_is_a_usage_error():
    with pytest.raises(UsageError, match="there is no directory"):
        send_request(make_request("Hi"), "local:./weights")


def test_directory_without_a_model_names_the_required_files(tmp_path):
    (tmp_path / "weights").mkdir()

    with pytest.raises(UsageError, match=r"needs config\.json"):
        send_request(make_request("Hi"), "local:weights")
