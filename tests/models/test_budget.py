"""Cost, the budget and the dry run."""

from pathlib import Path

import pytest
from pydantic import BaseModel

from mlflow_prompteval.core import ModelCallError, ModelResponse, UsageError
from mlflow_prompteval.models import generate_structured_response
from tests.models.helpers import HAIKU, gather_responses, make_request, make_requests, run_with_models, send_requests
from tests.support.fake_api import responses as response_builders

SONNET = "claude-sonnet-4-6"  # per million tokens: $3 input, $15 output, $3.75 cache write, $0.30 cache read
CALL_USD = (2 * 3 + 1000 * 15) / 1e6


@pytest.fixture
def verbose_api(api):
    api.responder = lambda call: "word" * 1000
    api.latency = 0.005
    return api


def send_with_budget(requests, **options):
    """Return the successful responses, all results including errors, and the cost of the job."""

    async def run_job(models):
        return await gather_responses(models.get_model(SONNET), requests), models.spent_usd

    results, spent_usd = run_with_models(run_job, **options)
    return [response for response in results if isinstance(response, ModelResponse)], results, spent_usd


def test_prompt_cache_reads_and_writes_have_separate_prices(api):
    plain, written, read = send_requests(
        [make_request(f"Q{index}", system="rule" * 2000) for index in range(3)], SONNET
    )

    assert plain.cost_usd == pytest.approx((2001 * 3 + 15) / 1e6)
    assert written.cost_usd == pytest.approx((2000 * 3.75 + 3 + 15) / 1e6)
    assert read.cost_usd == pytest.approx((2000 * 0.3 + 3 + 15) / 1e6)


def test_unknown_price_gives_no_cost_and_rejects_a_budget(api):
    async def run_job(models):
        response = await models.get_model("claude-unpriced-9").generate_response(make_request("Hi"))
        return response.cost_usd, models.spent_usd

    assert run_with_models(run_job) == (None, None)
    with pytest.raises(UsageError, match="price of claude-unpriced-9 is unknown"):
        run_with_models(run_job, budget_usd=5)


@pytest.mark.parametrize("max_tokens", [None, 1000])
def test_requests_in_flight_count_against_the_budget(verbose_api, max_tokens):
    responses, results, spent_usd = send_with_budget(
        make_requests(60, max_tokens=max_tokens), budget_usd=20.5 * CALL_USD, concurrency=64
    )

    assert len(responses) == len(verbose_api.calls) == 20
    assert spent_usd == pytest.approx(20 * CALL_USD)
    assert str(results[-1]).startswith("over budget")


def test_job_that_barely_fits_the_budget_completes(verbose_api):
    assert len(send_with_budget(make_requests(20), budget_usd=20.01 * CALL_USD)[0]) == 20


def test_large_budget_does_not_serialize_requests(verbose_api):
    verbose_api.latency = 0.2
    send_with_budget(make_requests(8), budget_usd=10)

    assert verbose_api.peak_in_flight > 1


def test_cached_responses_do_not_count_against_the_budget(verbose_api):
    send_with_budget(make_requests(3))
    responses, _, spent_usd = send_with_budget(make_requests(4), budget_usd=0)

    assert (len(responses), spent_usd) == (3, 0)


def test_models_share_one_budget(verbose_api):
    async def run_job(models):
        await models.get_model(SONNET).generate_response(make_request("Hi"))
        await models.get_model(HAIKU).generate_response(make_request("Hi"))

    with pytest.raises(ModelCallError, match="over budget"):
        run_with_models(run_job, budget_usd=1.01 * CALL_USD)
    assert [call.model for call in verbose_api.calls] == [SONNET, HAIKU]


def test_response_truncated_by_the_budget_is_an_error_and_is_not_cached(verbose_api):
    verbose_api.responder = lambda call: "word" * 1000 if call.text == "case 2" else "short"
    responses, results, spent_usd = send_with_budget(make_requests(3), budget_usd=CALL_USD / 2)

    assert (len(responses), spent_usd <= CALL_USD / 2) == (2, True)
    assert str(results[2]).startswith("over budget: response truncated")
    assert [(response.cached, response.stop) for response in send_with_budget(make_requests(3))[0]] == [
        (True, "end"),
        (True, "end"),
        (False, "end"),
    ]


def test_response_without_usage_has_unknown_cost_and_consumes_its_maximum(verbose_api, monkeypatch):
    build_body = response_builders.build_message_body
    monkeypatch.setattr(response_builders, "build_message_body", lambda *args: build_body(*args) | {"usage": None})
    responses, _, spent_usd = send_with_budget(make_requests(9, max_tokens=1000), budget_usd=3.1 * CALL_USD)

    assert ([response.cost_usd for response in responses], spent_usd) == ([None] * 3, None)


class Verdict(BaseModel):
    passed: bool


def plan_judged_job(target, count, batch=False):
    async def run_job(models):
        async def generate_and_judge():
            for response in await gather_responses(models.get_model(target), make_requests(count)):
                await generate_structured_response(
                    models.get_model(HAIKU), make_request(f"Judge: {response.text}"), Verdict
                )

        return await models.plan_job(generate_and_judge, batch)

    return run_with_models(run_job)


def test_dry_run_counts_judge_requests_without_an_api_key_or_disk_writes():
    plan = plan_judged_job(SONNET, 5)

    assert {name: model.calls for name, model in plan.models.items()} == {SONNET: 5, HAIKU: 5}
    assert plan.to_dict()["calls"] == 10
    assert plan.cost_usd > 0
    assert not list(Path().iterdir())


def test_dry_run_estimates_cost_from_cached_responses(verbose_api):
    send_with_budget(make_requests(3))
    target = plan_judged_job(SONNET, 5).models[SONNET]

    assert (target.calls, target.cached) == (2, 3)
    assert target.cost_usd == pytest.approx(2 * CALL_USD, rel=0.01)
    assert len(verbose_api.calls) == 3


def test_dry_run_does_not_call_a_function(monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("app.py").write_text("import pytest\ndef answer(): pytest.fail('called')")
    plan = plan_judged_job("python:app.py:answer", 2)

    assert (plan.calls, plan.cost_usd) == (4, None)


def test_dry_run_of_a_batch_is_half_the_price():
    assert plan_judged_job(SONNET, 5, batch=True).cost_usd == pytest.approx(plan_judged_job(SONNET, 5).cost_usd / 2)
