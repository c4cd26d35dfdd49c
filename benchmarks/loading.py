"""Loading a dataset, and our share of `import mlflow`. `python -m benchmarks.loading [ROWS]`"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas
from pydantic import BaseModel

from mlflow_prompteval.datasets import append_cases, load_dataset

IMPORT_TIMING_SCRIPT = """
import json, time, typing
start = time.process_time()
import mlflow_prompteval.integrations.mlflow.dataset_source
print(time.process_time() - start)
"""


class Ticket(BaseModel):
    ticket: str
    channel: str
    expected: str


def write_csv(path, count):
    """Texts of 25 words, a tenth of them with a comma, a quote and a line break. There is no id column."""
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlué", k=rng.randint(2, 9))) for _ in range(3000)]
    rows = [
        (" ".join(rng.choices(words, k=25)) + ',\n"why"' * (n % 10 == 0), rng.choice(words[:3]), words[n % 77])
        for n in range(count)
    ]
    pandas.DataFrame(rows, columns=list(Ticket.model_fields)).to_csv(path, index=False)


def load_with_pandas(path):
    rows = pandas.read_csv(path, dtype=str, keep_default_na=False).to_dict("records")
    return [Ticket.model_validate(row) for row in rows]


def measure_cpu_seconds(function, *arguments, trial_count=3):
    """The minimum CPU time of a few trials."""
    times = []
    for _ in range(trial_count):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def main(count=100_000):
    with tempfile.TemporaryDirectory() as directory:
        write_csv(path := Path(directory, "cases.csv"), count)
        our_seconds, pandas_seconds = (
            measure_cpu_seconds(load_dataset, path),
            measure_cpu_seconds(load_with_pandas, path),
        )
        print(f"{count:,} rows of CSV: {our_seconds:.2f} s; pandas.read_csv and pydantic: {pandas_seconds:.2f} s")
        print(f"  ratio {our_seconds / pandas_seconds:.2f} (target: under 3)")
        cases = load_dataset(path).cases
        for suffix in (".jsonl", ".json", ".yaml", ".parquet", ".xlsx"):
            write_seconds = measure_cpu_seconds(append_cases, path.with_suffix(suffix), cases, trial_count=1)
            read_seconds = measure_cpu_seconds(load_dataset, path.with_suffix(suffix), trial_count=1)
            print(f"{suffix:9} read in {read_seconds:.2f} s, written and checked in {write_seconds:.2f} s", flush=True)
    import_seconds = min(float(subprocess.check_output([sys.executable, "-c", IMPORT_TIMING_SCRIPT])) for _ in range(3))
    print(f"The entry point adds {import_seconds * 1000:.1f} ms to import mlflow (target: under 20)")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
