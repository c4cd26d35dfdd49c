import asyncio
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from mlflow_prompteval.core import ServiceError, UsageError
from mlflow_prompteval.workflows.dataset_build import build_dataset, build_dataset_async
from tests.support.case_generator import FakeCaseGenerator
from tests.support.cli import CLI_EXECUTABLE
from tests.support.fake_api import FakeApiError, FakeResponse


def test_chunks_are_generated_concurrently_with_distinct_themes(write_config, case_generator, api, load_cases):
    write_config(dataset="cases.csv")
    api.latency = 0.1
    assert build_dataset(count=60).exit_code == 0
    themes = [re.search(r"this theme: (.*)", call.text)[1] for call in api.calls[1:]]
    assert len(set(themes)) == len(themes) == 6
    assert api.peak_in_flight > 1
    assert [int(case.id.split("-")[1]) for case in load_cases()] == list(range(1, 61))


def test_concurrent_builds_both_add_their_cases(write_config, case_generator, load_cases):
    async def build_twice():
        return await asyncio.gather(build_dataset_async(count=3), build_dataset_async(count=3))

    write_config(dataset="cases.csv")
    assert [report.exit_code for report in asyncio.run(build_twice())] == [0, 0]
    assert [int(case.id.split("-")[1]) for case in load_cases()] == list(range(1, 7))


def test_rerun_resumes_a_build_that_failed(write_config, api, load_cases):
    write_config()
    generator = FakeCaseGenerator()

    def fail_third_chunk(call):
        if "-21-0)" not in call.text:
            return generator(call)
        return FakeApiError(402, "Your credit balance is too low")

    api.responder = fail_third_chunk
    with pytest.raises((UsageError, ServiceError), match="credit"):
        build_dataset(count=30)
    api.responder = generator
    report = build_dataset(count=30)
    assert (len(report.created), len(load_cases())) == (30, 30)
    assert len(build_dataset(count=30).created) == 30
    assert len(load_cases()) == 60


def test_killed_build_keeps_complete_cases_and_requests_only_the_rest(write_config, api, load_cases, monkeypatch):
    monkeypatch.setattr("mlflow_prompteval.datasets.atomic.BUILD_LOCK_TIMEOUT_SECONDS", 0.1)
    write_config()
    generator = FakeCaseGenerator()
    api.responder = lambda call: FakeResponse(delay=60) if "-21-0)" in call.text else generator(call)
    with subprocess.Popen([CLI_EXECUTABLE, "dataset", "build", "--count", "30"], stderr=subprocess.PIPE) as process:
        assert any(b"20 of 30" in line for line in process.stderr)
        with pytest.raises(ServiceError, match="Another build"):
            build_dataset(count=30)
        process.kill()
    saved_cases = load_cases()
    assert len(saved_cases) == 20 and all(case.is_model_labelled for case in saved_cases)
    # Simulate a crash between caching a response and saving its cases.
    shutil.rmtree(Path("cases", saved_cases[12].id))
    api.responder, call_count = generator, len(api.calls)
    assert build_dataset(count=30).build_result.resumed == 19
    assert len(api.calls) == call_count + 1
    assert load_cases()[:20] == saved_cases and len(load_cases()) == 30
