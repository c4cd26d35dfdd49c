"""What code graders cost, and the coverage of the corrected interval. `python -m benchmarks.graders`"""

import asyncio
import itertools
import time

from mlflow_prompteval.core import Case, ModelResponse, Trajectory
from mlflow_prompteval.graders import GraderContext, build_graders
from tests.graders.simulation import PARAMETER_GRID, simulate_coverage

TEXT_OUTPUT = "The total, e.g. with tax, comes to $1,234.50. That is all. "
JSON_OUTPUT = '{"label": "billing", "total": 1234.5, "items": [1, 2, 3]}'
SCHEMA = {"type": "object", "required": ["label"], "properties": {"total": {"type": "number"}}}
GRADERS = {
    "exact": ({"type": "exact"}, TEXT_OUTPUT),
    "exact, extract": ({"type": "exact", "extract": r"\$([\d,.]+)"}, TEXT_OUTPUT),
    "exact, if": ({"type": "exact", "if": "annotations.get('channel') == 'email'"}, TEXT_OUTPUT),
    "contains": ({"type": "contains"}, TEXT_OUTPUT),
    "regex": ({"type": "regex"}, TEXT_OUTPUT),
    "similar": ({"type": "similar"}, TEXT_OUTPUT),
    "number": ({"type": "number"}, TEXT_OUTPUT),
    "length": ({"type": "length", "max_sentences": 3, "max_words": 50}, TEXT_OUTPUT),
    "length, from the case": ({"type": "length", "max_sentences": "{{ limit }}"}, TEXT_OUTPUT),
    "syntax": ({"type": "syntax", "language": "python"}, JSON_OUTPUT),
    "json, fields": ({"type": "json", "fields": {"label": "billing"}}, JSON_OUTPUT),
    "json, schema": ({"type": "json", "schema": SCHEMA}, JSON_OUTPUT),
    "function": ({"type": lambda output: bool(output)}, TEXT_OUTPUT),
}
CASE = Case({"question": "How much?", "channel": "email", "limit": "3"}, "1234.5", "one")


async def measure_cpu_seconds(spec: dict[str, object], output: str, iteration_count: int) -> float:
    (grader,), context = build_graders([spec]), GraderContext(CASE, Trajectory.from_response(ModelResponse(output)))
    # A warm-up, since imports are not part of a case's cost.
    await grader.grade(GraderContext(CASE, Trajectory.from_response(ModelResponse(JSON_OUTPUT))))
    start_time = time.process_time()
    for _ in range(iteration_count):
        await grader.grade(context)
    return (time.process_time() - start_time) / iteration_count


async def main() -> None:
    print(f"{'CPU time':24}{'a case (target: µs)':>20}{'1 MB':>10}{'10 MB':>10}")
    for name, (spec, output) in GRADERS.items():
        small = await measure_cpu_seconds(spec, output, 5000)
        large = [
            await measure_cpu_seconds(spec, TEXT_OUTPUT * (size // len(TEXT_OUTPUT)), 1) for size in (10**6, 10**7)
        ]
        print(f"{name:24}{small * 1e6:17.1f} µs", *(f"{seconds * 1e3:6.0f} ms" for seconds in large))
    coverages = [simulate_coverage(truth, *judge, *sizes) for truth, judge, sizes in itertools.product(*PARAMETER_GRID)]
    print(f"Corrected interval: covers {min(coverages):.1%} to {max(coverages):.1%} (target: at least 93%)")


if __name__ == "__main__":
    asyncio.run(main())
