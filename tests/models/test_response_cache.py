import asyncio
import itertools
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from mlflow_prompteval.core import ModelResponse, ServiceError, ToolCall, Usage, UsageError
from mlflow_prompteval.models.cache import ResponseCache
from tests.models.helpers import HAIKU, make_request, run_with_models, send_request, send_requests
from tests.support.fake_api import FakeApi, FakeApiError, FakeResponse
from tests.support.servers import wait_until

REPOSITORY = Path(__file__).parents[2]
DATABASE = Path(".prompteval/replies.db")
FORMAT_1_SAMPLE = Path(__file__).with_name("replies-format-1.sql")
FORMAT_1_REQUEST = make_request("Where is my order?", system="Be brief.", max_tokens=100)
FORMAT_1_RESPONSE = ModelResponse(
    "Let me look.", (ToolCall("find_order", {"id": "007"}),), "end", Usage(12, 5, 1024, 0), 1.4e-05, 0.5, True
)


@pytest.fixture
def counting_api(api):
    counter = itertools.count()
    api.responder = lambda call: str(next(counter))
    return api


def start_python(code):
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY)}
    return subprocess.Popen([sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE, text=True)


def test_each_repeat_has_its_own_cache_entry(counting_api):
    async def generate_repeats(models):
        return [await models.get_model(HAIKU).generate_response(make_request("Hi"), repeat) for repeat in range(-2, 3)]

    first, second = run_with_models(generate_repeats), run_with_models(generate_repeats)

    assert [response.text for response in first] == list("01234")
    assert second == [replace(response, cached=True) for response in first]
    assert len(counting_api.calls) == 5


def test_any_change_to_the_request_or_endpoint_is_a_cache_miss(counting_api, monkeypatch):
    def make_schema(*names):
        return {"type": "object", "properties": {name: {"type": "string"} for name in names}}

    requests = [
        make_request("Hi"),
        make_request("Hi", system="Be brief"),
        make_request("Hi", max_tokens=99),
        make_request("Hi", effort="low"),
        make_request("Hi", thinking={"type": "disabled"}),
        make_request("Hi", stop_sequences=["END"]),
        make_request("Hi", tools=[{"name": "look", "input_schema": make_schema()}]),
        make_request("Hi", output_schema=make_schema("reason", "verdict")),
        make_request("Hi", output_schema=make_schema("verdict", "reason")),
    ]
    assert not any(response.cached for response in send_requests(requests))
    assert not send_request(make_request("Hi"), "claude-sonnet-5-6").cached
    with FakeApi() as other_api:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", other_api.url)
        assert not send_request(make_request("Hi")).cached


def test_identical_requests_in_flight_are_sent_once(counting_api):
    counting_api.latency = 0.02
    responses = send_requests([make_request("Hi")] * 20)

    assert {response.text for response in responses} == {"0"}
    assert [response.cached for response in responses] == [False] + [True] * 19


def test_request_is_sent_when_its_duplicate_is_cancelled(counting_api):
    counting_api.latency = 0.05

    async def run_job(models):
        first, second = (
            asyncio.create_task(models.get_model(HAIKU).generate_response(make_request("Hi"))) for _ in range(2)
        )
        await asyncio.sleep(0)
        first.cancel()
        return await second

    assert not run_with_models(run_job).cached


def test_fresh_sends_the_request_once_and_replaces_the_cache_entry(counting_api):
    send_request(make_request("Hi"))

    assert [response.text for response in send_requests([make_request("Hi")] * 2, fresh=True)] == ["1", "1"]
    assert send_request(make_request("Hi")).text == "1"


def test_error_is_shared_with_duplicate_requests_and_is_not_cached(api):
    api.responder = lambda call: FakeApiError(400, "Too long")
    assert [str(error) for error in send_requests([make_request("Hi")] * 3)] == ["HTTP 400: Too long"] * 3
    assert len(api.calls) == 1

    api.responder = lambda call: "fine"
    assert send_request(make_request("Hi")).text == "fine"


def test_rejected_response_is_not_served_from_the_cache(counting_api):
    async def generate_accepted_response(models):
        return await models.get_model(HAIKU).generate_response(
            make_request("Hi"), accept=lambda response: response.text == "2"
        )

    assert send_request(make_request("Hi")).text == "0"
    assert [run_with_models(generate_accepted_response).text for _ in range(3)] == ["1", "2", "2"]


def test_cached_job_needs_no_api_key_and_imports_no_sdk(api, monkeypatch):
    send_request(make_request("Hi"))
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    child = start_python(
        "import sys; from tests.models.helpers import *\n"
        "print(send_request(make_request('Hi')).text, {'anthropic', 'genai_prices'} & set(sys.modules))"
    )

    assert child.communicate()[0] == "ok set()\n"


def test_cache_contains_no_credentials_or_requests_and_is_ignored_by_git(api):
    send_request(make_request("a private question"))
    subprocess.run(["git", "init", "-q"], check=True)

    assert subprocess.check_output(["git", "status", "--porcelain"]) == b""
    assert api.key.encode() not in DATABASE.read_bytes()
    assert b"private" not in DATABASE.read_bytes()


def test_other_files_in_a_custom_cache_directory_are_not_ignored_by_git(api, monkeypatch, tmp_path):
    monkeypatch.setenv("PROMPTEVAL_CACHE_DIR", str(tmp_path))
    Path("prompt.md").touch()
    send_request(make_request("Hi"))
    subprocess.run(["git", "init", "-q"], check=True)

    assert subprocess.check_output(["git", "status", "--porcelain"]) == b"?? prompt.md\n"


def test_in_memory_cache_neither_reads_nor_writes_the_disk(counting_api):
    assert [response.text for response in send_requests([make_request("Hi")] * 2, use_disk_cache=False)] == ["0", "0"]
    assert not DATABASE.parent.exists()
    send_request(make_request("Hi"))
    assert send_request(make_request("Hi"), use_disk_cache=False).text == "2"


def test_entries_from_four_concurrent_processes_survive_sigkill():
    code = """
import os; from pathlib import Path
from mlflow_prompteval.core import ModelResponse
from mlflow_prompteval.models.cache import ResponseCache
cache = ResponseCache(Path(".prompteval"))
for index in range(200):
    cache.put_response(f"{os.getpid()}-{index}", ModelResponse("kept"))
os.kill(os.getpid(), 9)
"""
    children = [start_python(code) for _ in range(4)]
    for child in children:
        child.communicate()

    cache = ResponseCache(DATABASE.parent)
    assert all(cache.get_response(f"{child.pid}-{index}") for child in children for index in range(200))
    cache.close()


def execute_sql(script):
    DATABASE.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(DATABASE)) as connection:
        connection.executescript(script)


def get_format_version():
    with closing(sqlite3.connect(DATABASE)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


def test_format_1_cache_is_read_without_being_migrated():
    execute_sql(FORMAT_1_SAMPLE.read_text())

    assert send_request(FORMAT_1_REQUEST) == FORMAT_1_RESPONSE
    assert get_format_version() == 1


def test_first_write_migrates_a_format_1_cache_and_keeps_its_entries(api, monkeypatch):
    execute_sql(FORMAT_1_SAMPLE.read_text())
    api.responder = lambda call: FakeResponse(tool_calls=[("find", {})], reasoning="Look it up.")
    send_request(make_request("Hi"))
    response = send_request(make_request("Hi"))

    assert get_format_version() == 2
    assert (response.cached, response.tool_calls[0].id, response.reasoning) == (True, "toolu_0", "Look it up.")
    monkeypatch.delenv("ANTHROPIC_BASE_URL")  # the sample's cache key has the default endpoint
    monkeypatch.delenv("ANTHROPIC_API_KEY")  # so that a cache miss fails without sending a request
    assert send_request(FORMAT_1_REQUEST) == FORMAT_1_RESPONSE


def test_newer_format_is_rejected(api):
    send_request(make_request("Hi"))
    assert get_format_version() == 2
    execute_sql("PRAGMA user_version = 3")

    with pytest.raises(UsageError, match=r"has format 3.*Upgrade"):
        send_request(make_request("Hi"))


def test_corrupt_cache_error_names_the_file(api):
    DATABASE.parent.mkdir()
    DATABASE.write_text("not a database, but long enough to be read as one")

    with pytest.raises(UsageError, match=r"replies\.db is corrupt"):
        send_request(make_request("Hi"))


def test_cache_creation_failure_is_raised_before_any_request(api):
    DATABASE.parent.touch()

    with pytest.raises(ServiceError, match="Cannot use the response cache"):
        send_request(make_request("Hi"))
    assert not api.calls


def test_full_disk_during_a_write_is_a_service_error():
    cache = ResponseCache(DATABASE.parent)
    cache.open_connection().execute("PRAGMA max_page_count = 1")

    with pytest.raises(ServiceError, match=r"disk is full.*Free some disk space"):
        cache.put_response("key", ModelResponse("x" * 100_000))
    cache.close()


def test_no_request_is_sent_while_the_disk_is_full(api, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(total=10**9, free=4096))

    with pytest.raises(ServiceError, match="disk is full"):
        send_request(make_request("Hi"))
    assert not api.calls


@pytest.mark.parametrize(("timeout_seconds", "call_count"), [(600, 1), (0, 2)])
def test_request_locked_by_another_process_waits_until_the_timeout(
    counting_api, monkeypatch, timeout_seconds, call_count
):
    async def run_job(models):
        task = asyncio.create_task(models.get_model(HAIKU).generate_response(make_request("Hi")))
        await asyncio.wait([task], timeout=1 if timeout_seconds else None)
        other_process.send_signal(signal.SIGCONT)
        return await task

    monkeypatch.setattr("mlflow_prompteval.models.cache.LOCK_TIMEOUT_SECONDS", timeout_seconds)
    counting_api.responder = lambda call: other_process.send_signal(signal.SIGSTOP) or "ok"
    other_process = start_python("from tests.models.helpers import *; send_request(make_request('Hi'))")
    os.waitpid(other_process.pid, os.WUNTRACED)
    response = run_with_models(run_job)
    other_process.communicate()

    assert (len(counting_api.calls), response.cached) == (call_count, call_count == 1)


def test_request_locked_by_a_killed_process_is_sent_without_waiting(api):
    async def run_job(models):
        task = asyncio.create_task(models.get_model(HAIKU).generate_response(make_request("Hi")))
        await asyncio.wait([task], timeout=0.5)
        other_process.kill()
        return await asyncio.wait_for(task, 30)

    api.responder = lambda call: FakeResponse("ok", delay=600 if len(api.calls) == 1 else 0)
    other_process = start_python("from tests.models.helpers import *; send_request(make_request('Hi'))")
    wait_until(lambda: api.calls)
    response = run_with_models(run_job)
    other_process.communicate()

    assert (response.text, len(api.calls)) == ("ok", 2)
