"""How long `prompteval dataset build --count 500` takes, beside the minimum that a rate limit allows.

python -m benchmarks.generation
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.case_generator import FakeCaseGenerator
from tests.support.fake_api import FakeApi, TokenBucket

CASE_COUNT = 500
LATENCY_SECONDS = 1
RATE_LIMITS = [{"requests": 1000, "input-tokens": 2_000_000, "output-tokens": 400_000}, {"requests": 120}]


class MeteredTokenBucket(TokenBucket):
    consumed_tokens = 0

    def consume_tokens(self, amount):
        self.consumed_tokens += amount
        super().consume_tokens(amount)

    @property
    def minimum_seconds(self):
        return (self.consumed_tokens - self.capacity) / self.rate


def pad_case(case, goal):
    """To about 170 tokens a case."""
    case["inputs"]["ticket"] += " My order came late and the box was damaged." * 13


def benchmark_generation(limits, dataset):
    with FakeApi() as api, tempfile.TemporaryDirectory() as directory:
        api.responder, api.latency = FakeCaseGenerator(pad_case), LATENCY_SECONDS
        api.limits = {name: MeteredTokenBucket(per_minute) for name, per_minute in limits.items()}
        Path(directory, "prompt.md").write_text("Route this ticket: {{ ticket }}")
        Path(directory, "eval.yaml").write_text(f"{{name: tickets, prompt: prompt.md, dataset: {dataset}}}")
        command = [Path(sys.executable).with_name("prompteval"), "dataset", "build", "--count", str(CASE_COUNT)]
        start_time, cpu = time.perf_counter(), get_child_cpu_seconds()
        subprocess.run(command, cwd=directory, env=os.environ | api.environment, check=True, capture_output=True)
        seconds, cpu = time.perf_counter() - start_time, get_child_cpu_seconds() - cpu
        minimum_seconds, binding = max((meter.minimum_seconds, name) for name, meter in api.limits.items())
    print(
        f"{CASE_COUNT} cases to {dataset}, at {limits[binding]:,} {binding} a minute: {seconds:.1f} s in all "
        f"({cpu:.1f} s CPU), {seconds / minimum_seconds:.2f}x the {minimum_seconds:.1f} s allowed (target 1.5x); "
        f"{len(api.calls)} calls, {api.rate_limited_count} refused"
    )


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    for rate_limits in RATE_LIMITS:
        for path in ("cases.csv", "cases/"):
            benchmark_generation(rate_limits, path)
