"""`optimize`, gepa and DSPy's BootstrapFewShot on a real model and ten intents of banking77.

    python -m benchmarks.optimization_banking77 BANKING77_TEST_CSV http://127.0.0.1:PORT/v1

The URL is that of a llama.cpp server, whose model is both the target and the proposer. The peers get the cases that our
search gets, and the same number of calls. All three are scored on our test set.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from mlflow_prompteval import optimize

from .loopback import OFFLINE_ENVIRONMENT, REPOSITORY_ROOT
from .optimization import install_gepa

INTENT_COUNT = 10
CASES_PER_INTENT = 18
MAX_CALLS = 400


def write_eval(source_path):
    """Take every eighth intent, so that the choice is not ours."""
    with source_path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    intents = list(dict.fromkeys(row["category"] for row in rows))[::8][:INTENT_COUNT]
    cases = [
        *[{"text": row["text"].strip(), "expected": intent} for row in rows if row["category"] == intent][
            :CASES_PER_INTENT
        ]
        for intent in intents
    ]
    system = f"Classify the customer's message. Reply with exactly one of these labels: {', '.join(intents)}."
    prompt = {
        "system": system,
        "messages": [{"role": "user", "content": "{{ text }}"}],
        "max_tokens": 16,
        "temperature": 0,
    }
    models = {"target": "openai-chat:model", "judge": "openai-chat:model"}
    Path("cases.json").write_text(json.dumps(cases))
    Path("prompt.yaml").write_text(json.dumps(prompt))
    Path("eval.yaml").write_text(
        json.dumps({"name": "banking77", "prompt": "prompt.yaml", "dataset": "cases.json", "models": models})
    )
    return system


def main(source_path, base_url):
    os.environ.update(OFFLINE_ENVIRONMENT, OPENAI_BASE_URL=base_url, OPENAI_API_KEY="unused")
    source_path = Path(source_path).resolve()
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        system = write_eval(source_path)
        report = optimize(max_calls=MAX_CALLS, concurrency=1)
    print(*report.format_lines(), report.comparison and report.comparison.score, sep="\n", flush=True)
    splits = {
        name: [(case.inputs["text"], case.expected) for case in cases]
        for name, cases in report.result.splits._asdict().items()
    }
    task = json.dumps({"system": system, "max_calls": MAX_CALLS, **splits})
    command = [install_gepa(), "-m", "benchmarks.peer_evals.optimize_real_model"]
    subprocess.run(command, input=task, text=True, cwd=REPOSITORY_ROOT, check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
