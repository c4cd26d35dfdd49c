"""Whole processes, ours beside the peers', on one loopback Messages API: one prompt, exact match.

Each run starts in an empty directory, so it also pays for creating its store. The peers are installed into
.tools/. The runs happen in a network namespace that has only loopback, since promptfoo sends an event even
with telemetry off. That needs Linux, with `unshare` and `ip`; promptfoo needs Node.js 26.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from .loopback import MODEL, REPOSITORY_ROOT, run_fake_api, write_eval

TOOLS_DIRECTORY, PEER_EVALS_DIRECTORY = REPOSITORY_ROOT / ".tools", Path(__file__).with_name("peer_evals")
PYTHON_PEER_REQUIREMENTS = ["inspect-ai==0.3.299", "pydantic-evals==2.85.*", "anthropic==2.25.*"]


class Scenario(NamedTuple):
    title: str
    case_count: int
    api_options: list
    concurrency: int | None
    speedup_targets: list  # our tool, the peer, and how many times as fast ours should be


class ToolInvocation(NamedTuple):
    command: list
    environment: dict = {}
    pass_count_parser: object = lambda output, directory: int(output.split()[-1])


SCENARIOS = {
    "A": Scenario(
        "instant responses, concurrency 64",
        2000,
        [],
        64,
        [
            ("prompteval", "mlflow", 6),
            ("prompteval", "inspect", 1.5),
            ("prompteval-no-traces", "promptfoo", 2),
            ("prompteval-no-traces", "pydantic-evals", 1),
        ],
    ),
    "B": Scenario(
        "1 s responses, 66 requests a second, default settings",
        500,
        ["--latency=1", "--requests=3960"],
        None,
        [("prompteval", "mlflow", 3)],
    ),
}


def build_prompteval_invocation(concurrency, *options):
    def parse_pass_count(output, directory):
        metrics = json.loads(output)["runs"][0]["metrics"]
        return round(metrics["accuracy"] * metrics["cases"])

    concurrency_options = [f"--concurrency={concurrency}"] if concurrency else []
    return ToolInvocation(
        [Path(sys.executable).with_name("prompteval"), "run", "--json", *concurrency_options, *options],
        pass_count_parser=parse_pass_count,
    )


def build_mlflow_invocation(concurrency, script="with_mlflow.py"):
    # It stalls with 64 workers, so its best is its default of 10 with its rate limiter off.
    unlimited = {"MLFLOW_GENAI_EVAL_PREDICT_RATE_LIMIT": "0", "MLFLOW_GENAI_EVAL_MAX_WORKERS": "10"}
    return ToolInvocation([sys.executable, PEER_EVALS_DIRECTORY / script, MODEL], unlimited if concurrency else {})


def build_python_invocation(script, concurrency):
    return ToolInvocation(
        [
            TOOLS_DIRECTORY / "peers/bin/python",
            PEER_EVALS_DIRECTORY / script,
            MODEL,
            *([str(concurrency)] if concurrency else []),
        ]
    )


def build_promptfoo_invocation(concurrency):
    def parse_pass_count(output, directory):
        return json.loads((directory / "out.json").read_text())["results"]["stats"]["successes"]

    command = [
        TOOLS_DIRECTORY / "promptfoo/node_modules/.bin/promptfoo",
        "eval",
        "-c",
        "promptfoo.yaml",
        "-o",
        "out.json",
    ]
    command += ["--providers", f"anthropic:messages:{MODEL}", "--no-table", "--no-progress-bar"]
    offline_variables = {"PROMPTFOO_DISABLE_TELEMETRY": "1", "PROMPTFOO_DISABLE_UPDATE": "1"}
    concurrency_options = ["-j", str(concurrency)] if concurrency else []
    return ToolInvocation(
        command + concurrency_options, offline_variables | {"PROMPTFOO_CONFIG_DIR": ".promptfoo"}, parse_pass_count
    )


INVOCATION_BUILDERS = {
    "prompteval": build_prompteval_invocation,
    "prompteval-no-traces": lambda concurrency: build_prompteval_invocation(concurrency, "--no-traces"),
    "mlflow": build_mlflow_invocation,
    "inspect": lambda concurrency: build_python_invocation("with_inspect.py", concurrency),
    "promptfoo": build_promptfoo_invocation,
    "pydantic-evals": lambda concurrency: build_python_invocation("with_pydantic_evals.py", concurrency),
}


def install_tools(tool_names):
    def run_command(*command):
        subprocess.run(command, check=True)

    if {"inspect", "pydantic-evals"} & set(tool_names) and not (TOOLS_DIRECTORY / "peers/bin/inspect").exists():
        run_command(sys.executable, "-m", "venv", TOOLS_DIRECTORY / "peers")
        run_command(TOOLS_DIRECTORY / "peers/bin/pip", "install", "-q", *PYTHON_PEER_REQUIREMENTS)
    if "promptfoo" in tool_names and not (TOOLS_DIRECTORY / "promptfoo/node_modules/.bin/promptfoo").exists():
        run_command("npm", "install", "--silent", "--prefix", TOOLS_DIRECTORY / "promptfoo", "promptfoo@0.126")


def benchmark_tool(tool_name, scenario, case_count):
    """Seconds, cases passed, and requests rejected."""
    invocation = INVOCATION_BUILDERS[tool_name](scenario.concurrency)
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_eval(directory := Path(temporary_directory), case_count)
        shutil.copy(PEER_EVALS_DIRECTORY / "promptfoo.yaml", directory)
        with run_fake_api(*scenario.api_options) as api:
            environment = api.environment | invocation.environment | {"XDG_DATA_HOME": temporary_directory}
            start_time = time.perf_counter()
            process = subprocess.run(invocation.command, cwd=directory, env=environment, capture_output=True, text=True)
            seconds = time.perf_counter() - start_time
        try:
            return seconds, invocation.pass_count_parser(process.stdout, directory), api.counts["refused"]
        except ValueError, LookupError, OSError:
            sys.exit(
                f"{tool_name} ended with status {process.returncode}:\n{(process.stdout + process.stderr)[-3000:]}"
            )


def compare_tools(label, tool_names, case_count, run_count):
    scenario, times = SCENARIOS[label], {}
    case_count = case_count or scenario.case_count
    print(f"\n{label}. {case_count:,} cases, {scenario.title}; median of {run_count}\n")
    print("| Tool | Time | Cases lost | Requests rejected |\n|---|---|---|---|")
    for name in tool_names:
        results = [benchmark_tool(name, scenario, case_count) for _ in range(run_count)]
        times[name], passed, rejected = map(statistics.median_low, zip(*results, strict=True))
        print(f"| {name} | {times[name]:.1f} s | {case_count - passed} | {rejected} |", flush=True)
    print()
    for our_tool, peer, target in scenario.speedup_targets:
        if our_tool in times and peer in times:
            ratio = times[peer] / times[our_tool]
            status = "met" if ratio >= target else "MISSED"
            print(f"{our_tool} is {ratio:.2f}x as fast as {peer}: target {target}x, {status}")


def restart_in_network_namespace(module_name):
    isolated_command = [sys.executable, "-m", module_name, "--isolated", *sys.argv[1:]]
    os.execvp("unshare", ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *isolated_command])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--tools", nargs="+", choices=INVOCATION_BUILDERS, default=list(INVOCATION_BUILDERS))
    parser.add_argument("--cases", type=int, help="instead of each scenario's own number")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.isolated:
        install_tools(options.tools)
        restart_in_network_namespace("benchmarks.peers")
    for label in options.scenarios:
        compare_tools(label, options.tools, options.cases, options.runs)


if __name__ == "__main__":
    main()
