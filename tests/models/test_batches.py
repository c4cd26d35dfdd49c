from contextlib import suppress
from pathlib import Path

import pytest

from mlflow_prompteval.core import ModelCallError, ModelResponse, UsageError
from mlflow_prompteval.models import batches, retries
from mlflow_prompteval.models.providers.base import RetryableError
from mlflow_prompteval.models.providers.batch_api import BatchApi
from tests.models.helpers import HAIKU, gather_responses, make_request, make_requests, run_with_models, send_request
from tests.support.fake_api import FakeApiError, FakeResponse


class SimulatedCrash(Exception):
    pass


@pytest.fixture(autouse=True)
def uppercase_responder(api, monkeypatch):
    api.responder = lambda call: call.text.upper()
    monkeypatch.setattr(batches, "INITIAL_POLL_INTERVAL_SECONDS", 0.001)
    monkeypatch.setattr(retries, "INITIAL_BACKOFF_SECONDS", 0.001)


def run_batched(count, target=HAIKU, judge=None, on_progress=lambda message: None, **options):
    """Return the last stage's responses and the cost of the job."""

    async def fill_cache_and_run(models):
        async def run_job():
            responses = await gather_responses(models.get_model(target), make_requests(count))
            outputs = [response.text for response in responses if isinstance(response, ModelResponse)]
            judge_requests = [make_request(f"judge {output}") for output in outputs]
            return await gather_responses(models.get_model(judge), judge_requests) if judge and outputs else responses

        await models.fill_cache_by_batch(run_job, on_progress)
        return await run_job(), models.spent_usd

    return run_with_models(fill_cache_and_run, **options)


def get_batch_sizes(api):
    return [len(items) for items in api.batches.submitted.values()]


def test_unordered_results_are_matched_to_requests_at_half_price(api):
    responses, spent_usd = run_batched(5)

    assert [response.text for response in responses] == [f"CASE {index}" for index in range(5)]
    assert {call.api for call in api.calls} == {"batch"}
    assert sum(response.spent_usd for response in responses) == pytest.approx(spent_usd)
    assert responses[0].cost_usd == pytest.approx(send_request(make_request("case 9")).cost_usd / 2)
    assert run_batched(5)[1] == 0
    assert get_batch_sizes(api) == [5]


def test_batch_responses_keep_tool_call_ids_and_reasoning(api):
    api.responder = lambda call: FakeResponse(tool_calls=[("find", {})], reasoning="Look it up.")
    (response,), _ = run_batched(1)

    assert (response.tool_calls[0].id, response.reasoning) == ("toolu_0", "Look it up.")
    assert response.reasoning_blocks == ({"type": "thinking", "thinking": "Look it up.", "signature": "c2ln"},)


def test_judge_requests_are_sent_in_a_second_batch(api):
    verdicts, _ = run_batched(3, judge="claude-sonnet-5-6")

    assert verdicts[0].text == "JUDGE CASE 0"
    assert get_batch_sizes(api) == [3, 3]


def test_function_is_called_once_per_case_across_rounds(api, monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("app.py").write_text("from itertools import count\ncounter = count()\ndef answer(): return next(counter)")
    verdicts, _ = run_batched(3, target="python:app.py:answer", judge=HAIKU)

    assert sorted(verdict.text for verdict in verdicts) == ["JUDGE 0", "JUDGE 1", "JUDGE 2"]


@pytest.mark.parametrize(("limit", "value"), [("MAX_BATCH_REQUESTS", 2), ("MAX_BATCH_BYTES", 450)])
def test_batch_is_split_at_the_api_limits(api, monkeypatch, limit, value):
    monkeypatch.setattr(batches, limit, value)
    run_batched(5)

    assert get_batch_sizes(api) == [2, 2, 1]


def test_retryable_items_are_resubmitted_and_others_become_case_errors(api):
    def respond(call):
        if call.text == "case 1":
            return FakeApiError(400, "Too long")
        return FakeApiError(529) if call.text == "case 2" and len(get_batch_sizes(api)) == 1 else "ok"

    api.responder = respond
    api.batches.expiry_predicate = lambda call: call.text == "case 3"
    valid, invalid, overloaded, expired = run_batched(4)[0]

    assert valid.text == overloaded.text == "ok"
    assert str(invalid) == "HTTP 400: Too long"
    assert "expired" in str(expired)
    assert get_batch_sizes(api) == [4, 2, 1]
    assert {call.api for call in api.calls} == {"batch"}


def test_spend_limit_during_a_batch_keeps_the_completed_responses(api):
    api.responder = lambda call: FakeApiError(402) if call.text == "case 1" and len(get_batch_sizes(api)) == 1 else "ok"
    with pytest.raises(UsageError, match="spend limit"):
        run_batched(3)

    assert [response.text for response in run_batched(3)[0]] == ["ok"] * 3
    assert get_batch_sizes(api) == [3, 1]


def test_unknown_model_stops_the_job():
    with pytest.raises(UsageError, match="has no model"):
        run_batched(2, "claude-hiaku")


@pytest.mark.parametrize("fresh", [False, True])
def test_submitted_batch_is_collected_after_a_crash(api, fresh):
    def raise_crash(message):
        if "elapsed" in message:
            raise SimulatedCrash

    api.batches.is_paused = True
    with pytest.raises(SimulatedCrash):
        run_batched(3, on_progress=raise_crash, fresh=fresh)
    api.batches.is_paused = False
    with pytest.raises(UsageError, match="Add --batch to collect it"):
        send_request(make_request("case 0"))

    assert len(run_batched(4, fresh=fresh)[0]) == len(api.calls) == 4
    assert get_batch_sizes(api) == [3, 1]


@pytest.mark.parametrize("error", [SimulatedCrash(), RetryableError("failed", "Connection reset")])
def test_batch_with_a_lost_id_is_recovered_and_not_resubmitted(api, monkeypatch, error):
    create_batch = BatchApi.create_batch

    async def create_batch_and_fail(self, bodies):
        await create_batch(self, bodies)
        raise error

    with monkeypatch.context() as patch, suppress(SimulatedCrash):
        patch.setattr(BatchApi, "create_batch", create_batch_and_fail)
        run_batched(3)

    assert [response.text for response in run_batched(3)[0]] == ["CASE 0", "CASE 1", "CASE 2"]
    assert get_batch_sizes(api) == [3]


@pytest.mark.parametrize(("affordable_calls", "response_count"), [(10.5, 10), (30.1, 30)])
def test_batch_cost_stays_within_the_budget(api, affordable_calls, response_count):
    api.responder = lambda call: "word" * 1000
    budget_usd = affordable_calls * send_request(make_request("case x")).cost_usd / 2
    responses, spent_usd = run_batched(30, budget_usd=budget_usd)

    assert sum(isinstance(response, ModelResponse) for response in responses) == response_count
    assert all("over budget" in str(response) for response in responses if isinstance(response, ModelCallError))
    assert spent_usd <= budget_usd
    assert len(get_batch_sizes(api)) <= 6


@pytest.mark.parametrize("affordable_calls", [6, 12, 25, 45])
def test_budget_is_enforced_when_responses_grow_after_the_first_batch(api, affordable_calls):
    api.responder = lambda call: "word" * 4000
    budget_usd = affordable_calls * send_request(make_request("case x")).cost_usd / 2
    api.responder = lambda call: "word" * (100 if len(api.batches.submitted) < 2 else 4000)
    responses, spent_usd = run_batched(30, budget_usd=budget_usd)

    assert budget_usd / 3 < spent_usd <= budget_usd
    assert all(response.stop == "end" for response in responses if isinstance(response, ModelResponse))
    assert all("over budget" in str(response) for response in responses if isinstance(response, ModelCallError))
    assert all(response.stop == "end" for response in run_batched(30)[0])


def test_resumed_batch_does_not_cache_a_response_truncated_by_the_budget(api):
    def raise_crash(message):
        if len(get_batch_sizes(api)) == 2:
            raise SimulatedCrash

    api.responder = lambda call: "word" * 4000
    budget_usd = 6 * send_request(make_request("case x")).cost_usd / 2
    api.responder = lambda call: "word" * (100 if len(api.batches.submitted) < 2 else 4000)
    with pytest.raises(SimulatedCrash):
        run_batched(30, budget_usd=budget_usd, on_progress=raise_crash)

    assert [response.stop for response in run_batched(30)[0]] == ["end"] * 30
    assert get_batch_sizes(api) == [1, 29, 29]


def test_paid_model_without_batch_support_is_a_usage_error(api):
    with pytest.raises(UsageError, match="does not support batches"):
        run_batched(2, "openai:gpt-5")
    assert not api.calls


@pytest.mark.parametrize(("status", "message"), [(404, "does not support batches"), (403, "denied access")])
def test_rejected_batch_does_not_block_direct_requests(api, status, message):
    api.batches.create_error = FakeApiError(status)
    with pytest.raises(UsageError, match=message):
        run_batched(2)

    assert send_request(make_request("case 0")).text == "CASE 0"
