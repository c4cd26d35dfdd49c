"""A leading reasoning block is kept as reasoning, and never graded."""

from pathlib import Path

import pytest

from mlflow_prompteval import evaluate
from mlflow_prompteval.core import ModelResponse
from tests.models.helpers import make_request, send_request


@pytest.mark.parametrize(
    ("output", "text", "reasoning"),
    [
        ("<think>maybe bug</think>\nbilling", "billing", "maybe bug"),
        ("\n<THINKING>\na\n</THINKING><think>b</think> billing", "billing", "a\n\nb"),
        ("[THINK]maybe bug[/THINK]billing", "billing", "maybe bug"),
        ("maybe bug\n</think>\n\nbilling", "billing", "maybe bug"),
        ("<think>maybe billing", "", "maybe billing"),
        ("Write <think>\nthis\n</think>\nfirst", "Write <think>\nthis\n</think>\nfirst", ""),
        ("Close it with </think>.", "Close it with </think>.", ""),
    ],
)
def test_only_a_leading_block_is_reasoning(output, text, reasoning):
    response = ModelResponse(output).separate_reasoning()

    assert (response.text, response.reasoning) == (text, reasoning)


def test_reasoning_is_separated_from_a_cache_entry_before_stop_sequences_apply(api):
    api.responder = lambda call: "<think>\nmaybe bug\n</think>\nbilling\nsince"

    for is_cached in (False, True):
        response = send_request(make_request("Hi", stop_sequences=["\n"]))
        assert (response.text, response.reasoning, response.cached) == ("billing", "maybe bug", is_cached)
    assert b"<think>" in Path(".prompteval/replies.db").read_bytes()  # stored as earlier releases stored it


@pytest.mark.parametrize("model", ["openai-chat:llama3", "recorded:reply", lambda prompt: "<think>bug</think>billing"])
def test_reasoning_of_any_target_or_judge_is_not_graded(api, store, model):
    verdict = '<think>{"passed": false}</think>{"reason": "Right.", "verdict": "pass", "passed": true}'
    api.responder = lambda call: verdict if call.schema else "<think>bug</think>billing"
    cases = [{"ticket": "Charged twice", "reply": "<think>bug</think>billing", "expected": "billing"}]
    graders = ["exact", {"type": "judge", "criteria": "It is a team.", "model": "openai-chat:llama3"}]
    result = evaluate("{{ ticket }}", cases, model=model, graders=graders, name="tickets")

    assert (result.accuracy, result.outcomes[0].response.reasoning) == (1, "bug")
    assert "bug" not in api.calls[-1].text
