"""Each feature through the interfaces that users call, as whole processes, on instant responses.

Every row starts in a directory of its own. Memory is the peak of all the processes together, from /proc.
"""

import argparse
import csv
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from mlflow_prompteval.datasets import load_dataset
from tests.support.servers import MlflowServer, find_free_port

from .loopback import EXPECTED_OUTPUT, INSTRUCTION, MODEL, REPOSITORY_ROOT, make_ticket, run_fake_api, write_eval

BIN_DIRECTORY = Path(sys.executable).parent
CLI_EXECUTABLE = BIN_DIRECTORY / "prompteval"
INTERFACES = {
    "CLI": [CLI_EXECUTABLE, "run"],
    "Python": [sys.executable, "-c", "import mlflow_prompteval as pe; pe.run()"],
    "pytest": [BIN_DIRECTORY / "pytest", "-q", "eval.yaml"],
    "mlflow run": [BIN_DIRECTORY / "mlflow", "run", REPOSITORY_ROOT, "--env-manager=local", "-P", "config=."],
}


def measure_memory_mb(pid):
    with suppress(OSError, IndexError):
        own_mb = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1000
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
        return own_mb + sum(map(measure_memory_mb, children.split()))
    return 0


def benchmark_command(name, command, environment, expected_exit_code=0):
    with tempfile.TemporaryFile() as log:
        start_time, peak = time.perf_counter(), 0
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        while process.returncode is None:
            peak = max(peak, measure_memory_mb(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
        seconds = time.perf_counter() - start_time
        log.seek(0)
        assert process.returncode == expected_exit_code, log.read().decode()[-3000:]
    print(f"| {name} | {seconds:.2f} s | {f'{peak:,.0f} MB' if seconds > 1 else ''} |", flush=True)


@contextmanager
def create_temporary_eval(case_count, prompt_count=1, **config):
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        write_eval(Path(), case_count)
        Path("v2.md").write_text(INSTRUCTION + " Think first.\n{{ticket}}")
        versions = dict([("v1", "prompt.md"), ("v2", "v2.md")][:prompt_count])
        merged_config = json.loads(Path("eval.yaml").read_text()) | {"prompts": versions} | config
        Path("eval.yaml").write_text(json.dumps(merged_config))
        yield
        os.chdir(REPOSITORY_ROOT)


def benchmark_startup(environment):
    with create_temporary_eval(1, promts={}):
        benchmark_command("import mlflow", [sys.executable, "-c", "import mlflow"], environment)
        benchmark_command("--help", [CLI_EXECUTABLE, "--help"], environment)
        benchmark_command("a config error", [CLI_EXECUTABLE, "run"], environment, expected_exit_code=2)
    with create_temporary_eval(1):
        unreachable_environment = environment | {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{find_free_port()}"}
        benchmark_command(
            "an unreachable MLflow", [CLI_EXECUTABLE, "run"], unreachable_environment, expected_exit_code=3
        )
    with (
        create_temporary_eval(20_000),
        subprocess.Popen([CLI_EXECUTABLE, "run"], env=environment, stderr=subprocess.DEVNULL) as job,
    ):
        time.sleep(6)
        start_time = time.perf_counter()
        job.send_signal(signal.SIGINT)
        assert job.wait() == 130
        print(f"| from Ctrl-C to exit | {time.perf_counter() - start_time:.2f} s | |")


def benchmark_interfaces(environment, store="SQLite", case_counts=(30, 1000)):
    for case_count in case_counts:
        for number, (name, command) in enumerate(INTERFACES.items()):
            with create_temporary_eval(case_count, prompt_count=2, name=f"bench-{case_count}-{number}"):
                benchmark_command(f"{name}, {store}, 2 prompts x {case_count:,} cases", command, environment)
                if name == "CLI":
                    benchmark_command("the same again", command, environment)
                    benchmark_command("compare", [CLI_EXECUTABLE, "compare", "v1", "v2"], environment)


def benchmark_http_tracking(environment):
    with tempfile.TemporaryDirectory() as directory, MlflowServer(directory) as server:
        benchmark_interfaces(environment | {"MLFLOW_TRACKING_URI": server.url}, "HTTP", (30, 300))


def benchmark_large_datasets(environment):
    for case_count in (10_000, 100_000):
        with create_temporary_eval(case_count):
            benchmark_command(f"{case_count:,} cases, --no-traces", [CLI_EXECUTABLE, "run", "--no-traces"], environment)
    with create_temporary_eval(20_000):
        benchmark_command("20,000 cases", [CLI_EXECUTABLE, "run"], environment)
        benchmark_command("--dry-run of those", [CLI_EXECUTABLE, "run", "--dry-run"], environment)


def benchmark_workloads(environment):
    with create_temporary_eval(500, prompt_count=2):
        with Path("cases.csv").open("w", newline="") as file:
            rows = ((" ".join(make_ticket(n + k) for k in range(1200)), EXPECTED_OUTPUT) for n in range(500))
            csv.writer(file).writerows([("ticket", "expected"), *rows])
        benchmark_command("2 prompts x 500 documents of 100 KB", [CLI_EXECUTABLE, "run"], environment)
    graders = [{"type": "not_contains", "name": f"g{n}", "value": f"word{n}"} for n in range(30)]
    with create_temporary_eval(1000, prompt_count=2, graders=graders):
        benchmark_command("2 prompts x 1,000 cases x 30 graders", [CLI_EXECUTABLE, "run"], environment)
    with create_temporary_eval(100, prompt_count=2):
        benchmark_command("2 prompts x 100 cases x 30 repeats", [CLI_EXECUTABLE, "run", "--repeats=30"], environment)


def benchmark_stored_runs(environment):
    populate_script = (
        "import mlflow_prompteval as pe\n"
        "for n in range(1000):\n"
        "    prompt = f'{n} {{{{ticket}}}}'\n"
        "    pe.evaluate(prompt, 'cases.csv', model=lambda: 'billing', name='bench', traces=False)"
    )
    query_script = "import mlflow_prompteval as pe; assert len(pe.{}('bench')) == {}"
    with create_temporary_eval(30):
        benchmark_command("1,000 `evaluate` calls, 30 cases each", [sys.executable, "-c", populate_script], environment)
        benchmark_command("history", [CLI_EXECUTABLE, "history"], environment)
        benchmark_command("history --case", [CLI_EXECUTABLE, "history", "--case", get_first_case_id()], environment)
        benchmark_command("history()", [sys.executable, "-c", query_script.format("history", 1000)], environment)
        benchmark_command(
            "case_history()", [sys.executable, "-c", query_script.format("case_history", 30_000)], environment
        )
        benchmark_command("compare previous latest", [CLI_EXECUTABLE, "compare", "previous", "latest"], environment)
        benchmark_command("one more run", [CLI_EXECUTABLE, "run", "--model", MODEL], environment)


def get_first_case_id():
    return load_dataset("cases.csv").cases[0].id


def benchmark_comparison(environment):
    script = """
import time, mlflow, mlflow.genai, scipy.stats
from mlflow_prompteval import compare, run
old, new = (result.run_id for result in run().runs)
def time_call(call):
    start_time = time.perf_counter()
    call()
    return time.perf_counter() - start_time
print(f"| compare, 2,000 cases, after imports | {time_call(lambda: compare(old, new)):.2f} s | |")
mlflow_seconds = time_call(lambda: mlflow.genai.compare_evaluations(new, old))
print(f"| MLflow's compare_evaluations | {mlflow_seconds:.2f} s | |")
"""
    with create_temporary_eval(2000, prompt_count=2):
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)


BENCHMARKS = [
    benchmark_startup,
    benchmark_interfaces,
    benchmark_http_tracking,
    benchmark_large_datasets,
    benchmark_workloads,
    benchmark_stored_runs,
    benchmark_comparison,
]


def main():
    parts = {part.__name__: part for part in BENCHMARKS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    print("| Job | Time | Memory |\n|---|---|---|")
    with run_fake_api() as api:
        for name in parser.parse_args().parts:
            parts[name](api.environment | {"PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"})


if __name__ == "__main__":
    main()
