"""These tests use a virtual clock, so their timings are the same on every machine."""

import pytest

from mlflow_prompteval.core import ModelCallError, ModelResponse, ServiceError
from mlflow_prompteval.models.providers.base import RetryableError
from mlflow_prompteval.models.rate_limit import get_loop_time
from tests.models.helpers import make_requests, send_requests
from tests.models.simulation import SimulatedProvider, simulate_requests
from tests.support.fake_api import TokenBucket


@pytest.mark.parametrize(
    ("provider", "requests_per_second"),
    [
        (SimulatedProvider(limits_per_minute={"requests": 3960}), 66),
        (SimulatedProvider(limits_per_minute={"requests": 3960}, latency=3), 66),
        (SimulatedProvider(limits_per_minute={"requests": 1200}, burst_seconds=60), 20),
        (SimulatedProvider(limits_per_minute={"input-tokens": 1_500_000}), 50),
        (SimulatedProvider(limits_per_minute={"output-tokens": 300_000}), 50),
        (SimulatedProvider(limits_per_minute={"requests": 3960}, advertise_limits=False), 66),
        (SimulatedProvider(limits_per_minute={"requests": 12_000}, advertise_limits=False, latency=0.3), 200),
        (SimulatedProvider(limits_per_minute={"input-tokens": 1_500_000}, advertise_limits=False), 50),
    ],
)
def test_throughput_converges_to_the_rate_limit(provider, requests_per_second):
    responses, seconds = simulate_requests(provider, 2000)

    assert all(isinstance(response, ModelResponse) for response in responses)
    assert seconds < 1.15 * (2000 / requests_per_second - provider.burst_seconds + provider.latency)
    assert provider.rate_limited_count < 0.05 * provider.request_count


def test_concurrency_does_not_grow_on_a_serial_server():
    provider = SimulatedProvider(max_concurrency=1, latency=30)
    simulate_requests(provider, 100)

    assert provider.peak_in_flight == provider.initial_concurrency


def test_variable_response_length_is_not_mistaken_for_queueing():
    provider = SimulatedProvider(latency=3, length_sigma=0.8)
    simulate_requests(provider, 1000)

    assert provider.peak_in_flight > 200


def test_explicit_concurrency_applies_from_the_first_request():
    provider = SimulatedProvider()
    _, seconds = simulate_requests(provider, 128, concurrency=64)

    assert provider.peak_in_flight == 64
    assert seconds < 2.1


def test_no_request_is_sent_until_retry_after_has_elapsed():
    send_times = []

    def reject_early_requests(request_number):
        send_times.append(get_loop_time())
        return get_loop_time() < 5 and RetryableError("rate_limited", "429", 20)

    provider = SimulatedProvider(error_factory=reject_early_requests)
    responses, _ = simulate_requests(provider, 30)

    assert all(isinstance(response, ModelResponse) for response in responses)
    assert not [time for time in send_times if 0.1 < time < 20]


def test_request_rate_recovers_after_an_outage():
    provider = SimulatedProvider(
        latency=0.05,
        error_factory=lambda request_number: get_loop_time() < 3 and RetryableError("rate_limited", "429", 1),
    )

    assert simulate_requests(provider, 300)[1] < 20


def test_failing_request_is_abandoned_after_its_retries():
    provider = SimulatedProvider(error_factory=lambda request_number: RetryableError("failed", "HTTP 500"))
    (error,), seconds = simulate_requests(provider, 1)

    assert isinstance(error, ModelCallError)
    assert str(error) == "HTTP 500 (tried 4 times)"
    assert seconds < 4


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (RetryableError("rate_limited", "429", 1), "has failed for over 90 s"),
        (RetryableError("rate_limited", "429", 3600), "requires a retry delay of 3,600 s"),
        (RetryableError("unreachable", "refused"), "Cannot reach simulated"),
    ],
)
def test_persistent_outage_stops_the_job(error, message):
    provider = SimulatedProvider(error_factory=lambda request_number: error)
    with pytest.raises(ServiceError, match=message):
        simulate_requests(provider, 500)


@pytest.mark.parametrize("use_openai_headers", [False, True])
def test_rate_limit_reported_in_headers_is_never_exceeded(use_openai_headers):
    provider = SimulatedProvider(limits_per_minute={"input-tokens": 1_500_000}, use_openai_headers=use_openai_headers)
    simulate_requests(provider, 300)

    assert provider.rate_limited_count == 0


def test_no_request_fails_under_a_rate_limit_over_http(api):
    api.limits, api.advertise_limits = {"requests": TokenBucket(6000, burst_seconds=0.05)}, False

    assert [response.text for response in send_requests(make_requests(20))] == ["ok"] * 20


@pytest.mark.parametrize("retry_after", [0, 0.02])
def test_no_request_fails_when_retry_after_is_near_zero(retry_after):
    provider = SimulatedProvider(limits_per_minute={"requests": 600}, advertise_limits=False, retry_after=retry_after)
    responses, _ = simulate_requests(provider, 1000)

    assert all(isinstance(response, ModelResponse) for response in responses)
    assert provider.rate_limited_count < 0.25 * provider.request_count


def test_rejections_unrelated_to_the_rate_do_not_collapse_throughput():
    provider = SimulatedProvider(
        latency=0.2,
        error_factory=lambda request_number: request_number % 10 == 0 and RetryableError("rate_limited", "429", 1),
    )

    assert 1000 / simulate_requests(provider, 1000)[1] > 5


@pytest.mark.parametrize("kind", ["rate_limited", "overloaded"])
def test_no_request_fails_when_the_server_rejects_concurrent_requests(kind):
    provider = SimulatedProvider(
        latency=5, error_factory=lambda request_number: provider.in_flight_count and RetryableError(kind, "Busy")
    )

    assert all(isinstance(response, ModelResponse) for response in simulate_requests(provider, 100)[0])


@pytest.mark.parametrize(("per_minute", "request_count", "latency"), [(20, 100, 1), (50, 100, 1), (50, 300, 5)])
def test_low_rate_limit_without_headers_is_approached(per_minute, request_count, latency):
    provider = SimulatedProvider(latency, limits_per_minute={"requests": per_minute}, advertise_limits=False)
    responses, seconds = simulate_requests(provider, request_count)

    assert all(isinstance(response, ModelResponse) for response in responses)
    assert seconds < 1.25 * ((request_count - 1) * 60 / per_minute + latency)


@pytest.mark.parametrize("slot_error", [("rate_limited", None), ("rate_limited", 1), ("overloaded", None)])
@pytest.mark.parametrize(("slot_count", "latency", "length_sigma"), [(1, 30, 0), (2, 5, 0.5), (4, 0.5, 0), (8, 5, 0.5)])
def test_server_with_fixed_slots_is_kept_full_and_no_request_fails(slot_error, slot_count, latency, length_sigma):
    _, floor_seconds = simulate_requests(SimulatedProvider(latency, length_sigma), 100, concurrency=slot_count)
    provider = SimulatedProvider(latency, length_sigma, slot_count=slot_count, slot_error=slot_error)
    responses, seconds = simulate_requests(provider, 100)

    assert all(isinstance(response, ModelResponse) for response in responses)
    assert seconds < 1.25 * floor_seconds


@pytest.mark.parametrize("kind", ["rate_limited", "overloaded"])
def test_single_rejection_does_not_cap_the_concurrency(kind):
    provider = SimulatedProvider(
        error_factory=lambda request_number: request_number == 5 and RetryableError(kind, "No")
    )
    simulate_requests(provider, 500)

    assert provider.peak_in_flight > 20
