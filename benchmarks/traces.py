"""Time and memory of a build from traces, beside a bare paged `search_traces` with spans.

python -m benchmarks.traces [TRACES [STORE_FILE]]
"""

import asyncio
import json
import os
import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="", MLFLOW_DISABLE_AGENT_HINT="true")

import mlflow
from mlflow.entities import Span
from mlflow.tracing.client import TracingClient
from opentelemetry.sdk.trace import TracerProvider

from mlflow_prompteval.config.eval_config import Config
from mlflow_prompteval.core import Case
from mlflow_prompteval.datasets.duplicates import DuplicateIndex
from mlflow_prompteval.trace_import.ranking import DiversityRanker
from mlflow_prompteval.workflows.project import Project
from mlflow_prompteval.workflows.trace_import import import_traces


def generate_tickets(count):
    """Distinct texts of 30 words, a fifth of them with an email address and a phone number."""
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 9))) for _ in range(3000)]
    for number in range(count):
        contact = f" Write to user{number}@example.com or call 212-555-0147." * (number % 5 == 0)
        yield f"{' '.join(rng.choices(words, k=30))}, order {number}.{contact}"


def build_spans(ticket, tracer):
    """A handler and its model call. Only the rendered text is there, so the template must be matched."""
    request = {"model": "claude-haiku-5-5", "messages": [{"role": "user", "content": f"Classify: {ticket}"}]}
    with tracer.start_as_current_span("handle") as root, tracer.start_as_current_span("create") as call:
        trace_id = f"tr-{root.get_span_context().trace_id:032x}"
        for span, kind, inputs in [(root, "CHAIN", {"job": 1}), (call, "CHAT_MODEL", request)]:
            values = {"traceRequestId": trace_id, "spanType": kind, "spanInputs": inputs, "spanOutputs": "bug"}
            span.set_attributes({f"mlflow.{key}": json.dumps(value) for key, value in values.items()})
    return [Span(span._readable_span()) for span in (root, call)]


def populate_store(uri, count):
    experiment_id = mlflow.MlflowClient(uri).create_experiment("prod", tempfile.gettempdir())
    tracer, texts = TracerProvider().get_tracer("app"), list(generate_tickets(count))
    for start in range(0, count, 100):
        spans = [span for text in texts[start : start + 100] for span in build_spans(text, tracer)]
        TracingClient(uri).log_spans(experiment_id, spans)


def scan_traces(uri, _count):
    client, token, read = mlflow.MlflowClient(uri), None, 0
    experiment_id = client.get_experiment_by_name("prod").experiment_id
    while token or not read:
        page = client.search_traces(locations=[experiment_id], max_results=500, page_token=token)
        token, read = page.token, read + len(page)
    return read


def build_cases(uri, count):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "prompt.md").write_text("Classify: {{ ticket }}")
        generation = {"strategy": "from-traces", "traces": {"experiment": "prod", "redact": "patterns"}}
        config = {"name": "tickets", "prompt": "prompt.md", "dataset": "cases.csv", "generation": generation}
        project = Project(Config.parse_mapping({**config, "mlflow": {"tracking_uri": uri}}, "config"), Path(directory))
        report = asyncio.run(import_traces(project, count))
    assert len(report.added) == count
    return len(report.import_statuses)


def measure_resource_usage(job, uri, count):
    mlflow.MlflowClient(uri).search_experiments()
    wall, cpu = time.perf_counter(), time.process_time()
    read = job(uri, count)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return read, time.perf_counter() - wall, time.process_time() - cpu, peak_mb


def run_in_subprocess(function, *arguments):
    """In a new process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def time_case_selection(count):
    cases = [Case({"ticket": text}, annotations={"trace_id": ""}) for text in generate_tickets(count)]
    start, index = time.process_time(), DuplicateIndex()
    DiversityRanker([]).sort_cases([case for case in cases if index.add_case(case)], {"": 0})
    return time.process_time() - start


def main(count, store):
    uri = f"sqlite:///{store}"
    if not store.exists():
        run_in_subprocess(populate_store, uri, count)
    read, bare_wall, bare_cpu, _ = run_in_subprocess(measure_resource_usage, scan_traces, uri, count)
    print(f"bare search_traces: {read:,} traces in {bare_wall:.1f} s ({bare_cpu:.1f} s CPU)")
    for case_count in (count, 100):
        read, wall, cpu, peak_mb = run_in_subprocess(measure_resource_usage, build_cases, uri, case_count)
        print(
            f"build of {case_count:,} cases: read {read:,} in {wall:.1f} s, {wall / bare_wall:.2f}x bare "
            f"({cpu / bare_cpu:.2f}x in CPU; target 1.5x), {peak_mb:.0f} MB (target 500)"
        )
    small, large = time_case_selection(count // 4), time_case_selection(count)
    print(f"de-duplicating and choosing: 4x the cases take {large / small:.1f}x the time (quadratic is 16x)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        traces = int(sys.argv[1]) if sys.argv[1:] else 20_000
        main(traces, Path(sys.argv[2] if sys.argv[2:] else f"{temporary_directory}/mlflow.db").resolve())
