"""What the speed benchmarks share: the loopback API as a process, and an eval to run against it."""

import csv
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[1]
MODEL = "claude-haiku-5-5"
EXPECTED_OUTPUT = "billing"
INSTRUCTION = "Classify this support ticket as billing, bug or other. Reply with the label alone."
OFFLINE_ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "NO_PROXY": "127.0.0.1",
}


@dataclass
class ApiProcess:
    environment: dict
    counts: dict | None = None  # answered, rejected and most_in_flight, once it has stopped


@contextmanager
def run_fake_api(*options):
    command = [sys.executable, "-m", "tests.support.fake_api", "--reply", EXPECTED_OUTPUT, *options]
    with subprocess.Popen(command, cwd=REPOSITORY_ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        cleared_prefixes = ("ANTHROPIC_", "OPENAI_", "MLFLOW_", "PROMPTEVAL_")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(cleared_prefixes)}
        api = ApiProcess(inherited | OFFLINE_ENVIRONMENT | json.loads(server.stdout.readline()))
        yield api
        api.counts = json.loads(server.communicate()[0])


def make_ticket(number):
    return f"Ticket {number:06}: I was charged twice for my order, and would like one payment back."


def write_eval(directory, case_count):
    """One prompt and exact match. Every tool reads the same cases.csv and prompt.md."""
    with (directory / "cases.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [("ticket", "expected"), *((make_ticket(n), EXPECTED_OUTPUT) for n in range(case_count))]
        )
    (directory / "prompt.md").write_text(INSTRUCTION + "\n{{ticket}}")
    config = {"name": "bench", "prompts": {"v1": "prompt.md"}, "dataset": "cases.csv", "models": {"target": MODEL}}
    (directory / "eval.yaml").write_text(json.dumps(config))
