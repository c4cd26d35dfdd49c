import asyncio
import sys
import threading
from functools import partial
from pathlib import Path

import pytest

from mlflow_prompteval.core import ModelCallError, ModelResponse, UsageError, cancel_tasks, gather_or_cancel
from tests.targets.helpers import CALL, CASE, run_target, run_with_targets


async def run_agent(ticket, messages):
    return [ticket, messages]


@pytest.mark.parametrize(
    ("function", "expected_output"),
    [
        (lambda prompt: prompt, "Classify: Help"),
        (lambda inputs, prompt: [inputs, prompt], '[{"ticket": "Help"}, "Classify: Help"]'),
        (lambda text, row: [text, row], '["Classify: Help", {"ticket": "Help"}]'),
        (lambda *args: args, '["Classify: Help", {"ticket": "Help"}]'),
        (lambda *, ticket, expected="unseen": ticket + expected, "Helpunseen"),
        (lambda **kwargs: sorted(kwargs), '["inputs", "messages", "prompt", "ticket"]'),
        (run_agent, '["Help", [{"role": "user", "content": "Classify: Help"}]]'),
        (lambda: ModelResponse("priced", cost_usd=1), "priced"),
    ],
)
def test_function_receives_the_arguments_in_its_signature(function, expected_output):
    assert run_target(function).response.text == expected_output
    assert not Path(".prompteval").exists()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: 1 / 0, "ZeroDivisionError: division by zero"),
        (lambda: None, "returned None"),
        (lambda: sys.exit(0), r"sys.exit\(0\)"),
        (lambda: next(iter(())), "StopIteration"),
    ],
)
def test_function_failure_is_a_case_error(function, message):
    with pytest.raises(ModelCallError, match=message):
        run_target(function)


def test_function_cannot_mutate_the_case():
    run_target(lambda inputs: inputs.pop("ticket"))

    assert CASE.inputs == {"ticket": "Help"}


def test_sync_functions_run_concurrently():
    barrier = threading.Barrier(40, timeout=10)

    async def run_cases(targets):
        target = targets.get_target(lambda: barrier.wait())
        return await gather_or_cancel(target.run_case(CALL) for _ in range(40))

    assert len({trajectory.response.text for trajectory in run_with_targets(run_cases, concurrency=40)}) == 40


def test_blocked_function_delays_neither_cancellation_nor_exit():
    started, release, threads = threading.Event(), threading.Event(), []

    def block_until_released():
        threads.append(threading.current_thread())
        started.set()
        release.wait(30)

    async def start_and_cancel(targets):
        task = asyncio.create_task(targets.get_target(block_until_released).run_case(CALL))
        await asyncio.to_thread(started.wait)
        await cancel_tasks([task])

    run_with_targets(start_and_cancel)
    assert threads[0].is_alive() and threads[0].daemon
    release.set()


def test_file_imports_sibling_modules_and_is_reloaded_after_an_edit(monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("app").mkdir()
    Path("app/greetings.py").write_text("HELLO = 'hello'")
    for suffix in "!?":
        Path("app/main.py").write_text(f"from greetings import HELLO\ndef answer(): return HELLO + '{suffix}'")
        assert run_target("python:app/main.py:answer").response.text == f"hello{suffix}"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("python:app.py", "name the file and the function"),
        ("python:missing.py:answer", "there is no file"),
        ("python:app.py:anwser", "Did you mean 'answer'"),
        ("python:broken.py:answer", "SyntaxError"),
        ("python:no_such_package.module:answer", "ModuleNotFoundError"),
    ],
)
def test_load_failure_is_a_usage_error(monkeypatch, spec, message):
    monkeypatch.syspath_prepend(".")
    Path("app.py").write_text("def answer(): pass")
    Path("broken.py").write_text("def answer(:")

    with pytest.raises(UsageError, match=message):
        run_target(spec)


def test_functions_with_the_same_name_get_distinct_target_names():
    first, second = lambda: "a", lambda: "b"

    async def get_names(targets):
        return [targets.get_target(function).name for function in (first, second, first, partial(run_agent, "x"))]

    assert run_with_targets(get_names) == [
        "python:<lambda>",
        "python:<lambda>-2",
        "python:<lambda>",
        "python:run_agent",
    ]
