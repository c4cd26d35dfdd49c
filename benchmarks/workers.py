"""The time that a worker process adds to each case of a function target. `python -m benchmarks.workers [CASES]`"""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

from mlflow_prompteval.core import Case, Prompt, gather_or_cancel
from mlflow_prompteval.models import ModelPool, load_function
from mlflow_prompteval.targets import TargetCall, TargetPool, TargetSpec

APP_SOURCE = "def sync_answer(question): return question\nasync def async_answer(question): return question\n"
PROMPT = Prompt.from_text("{{ question }}")
TARGET_MILLISECONDS = 1


async def measure_milliseconds(root: Path, spec: TargetSpec, concurrency: int, case_count: int) -> float:
    """Return the wall time per case, after the worker has started."""
    cases = [Case({"question": f"Question {index}"}, id=str(index)) for index in range(case_count + 1)]
    warm_up_call, *calls = (TargetCall(case, PROMPT, PROMPT.render_request(case)) for case in cases)
    async with ModelPool(root, concurrency=concurrency, fresh=True) as models:
        target = TargetPool(root, models).get_target(spec)
        await target.run_case(warm_up_call)
        start_time = time.perf_counter()
        await gather_or_cancel(map(target.run_case, calls))
        return (time.perf_counter() - start_time) / case_count * 1000


async def main(case_count: int = 5000) -> None:
    print(f"{'ms a case':32}{'in process':>12}{'in a worker':>12}{'added':>8}  (target: at most {TARGET_MILLISECONDS})")
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        (root / "app.py").write_text(APP_SOURCE)
        for name in ("sync_answer", "async_answer"):
            for concurrency in (1, 16):
                specs = load_function(f"app.py:{name}", root), f"python:app.py:{name}"
                local, worker = [await measure_milliseconds(root, spec, concurrency, case_count) for spec in specs]
                print(f"{f'{name}, concurrency {concurrency}':32}{local:12.2f}{worker:12.2f}{worker - local:8.2f}")


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
