"""How close the default rate limiting comes to what a rate limit allows, over real HTTP and in real time.

The floor is the time that a client would take if it knew the limit beforehand. The clock covers the
model calls alone, and not start-up or MLflow.
"""

import argparse
import asyncio
import os
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from mlflow_prompteval.core import Case, Prompt
from mlflow_prompteval.models import ModelPool
from tests.support.fake_api.types import estimate_tokens

from .loopback import INSTRUCTION, MODEL, make_ticket, run_fake_api

PROMPT = Prompt.from_text(INSTRUCTION + "\n{{ticket}}")
RESPONSE_TEXT = "word" * 100
USAGE_PER_REQUEST = {
    "requests": 1,
    "input-tokens": estimate_tokens(f"{INSTRUCTION}\n{make_ticket(0)}"),
    "output-tokens": estimate_tokens(RESPONSE_TEXT),
}


class Scenario(NamedTuple):
    limit_name: str
    requests_per_second: int
    latency_seconds: float
    advertise_limits: bool = True
    burst_seconds: int = 1


SCENARIOS = [
    Scenario("requests", 66, 1),
    Scenario("requests", 66, 3),
    Scenario("requests", 200, 0.2),
    Scenario("requests", 25, 1, burst_seconds=60),
    Scenario("input-tokens", 80, 1),
    Scenario("output-tokens", 80, 1),
    Scenario("requests", 66, 1, advertise_limits=False),
    Scenario("input-tokens", 80, 0.5, advertise_limits=False),
]


async def time_requests(case_count):
    with tempfile.TemporaryDirectory() as directory:
        async with ModelPool(Path(directory)) as models:
            model = models.get_model(MODEL)
            await model.provider.connect()
            start_time = time.perf_counter()
            await asyncio.gather(
                *(
                    model.generate_response(PROMPT.render_request(Case({"ticket": make_ticket(n)})))
                    for n in range(case_count)
                )
            )
            return time.perf_counter() - start_time


def benchmark_scenario(scenario, case_count):
    limit, rate, latency, headers, burst = scenario
    options = [f"--{limit}={60 * rate * USAGE_PER_REQUEST[limit]}", f"--latency={latency}", f"--burst={burst}"]
    with run_fake_api(*options, f"--reply={RESPONSE_TEXT}", *([] if headers else ["--hide-limits"])) as api:
        os.environ.update(api.environment)
        seconds = asyncio.run(time_requests(case_count))
    floor = max(case_count / rate - burst, 0) + latency
    rejected = api.counts["refused"] / (api.counts["refused"] + api.counts["answered"])
    print(
        f"| {limit} | {rate} | {burst} s | {latency} s | {'yes' if headers else 'no'} | {floor:.1f} s "
        f"| {seconds:.1f} s | {seconds / floor:.2f}x | {rejected:.1%} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=2000)
    parser.add_argument("--only", type=int, nargs="+", choices=range(len(SCENARIOS)), help="rows, from 0")
    options = parser.parse_args()
    print(f"{options.cases:,} cases. Targets: within 1.15x of the floor, and under 5% rejected.\n")
    print("| Limit on | Calls a second | Burst | Latency | Headers | Floor | Time | Over floor | Rejected |")
    print("|---" * 9 + "|")
    for row in options.only or range(len(SCENARIOS)):
        benchmark_scenario(SCENARIOS[row], options.cases)


if __name__ == "__main__":
    main()
