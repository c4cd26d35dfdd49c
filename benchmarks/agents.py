"""Whole processes, ours beside Inspect AI and mlflow.genai.evaluate: a tool loop with instant responses and traces.

Memory is the peak resident size of the largest process. `--scale` runs only ours, with ten times the cases and then
with 100 steps. Every request carries the whole history, so the bytes sent grow with the square of the steps.
It has the same requirements as benchmarks.peers.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from . import peers
from .loopback import run_fake_api, write_eval

CONCURRENCY = 64
SPEEDUP_TARGET = 2
LONG_STEP_COUNT = 100
INVOCATIONS = {
    "prompteval": peers.build_prompteval_invocation(CONCURRENCY),
    "inspect": peers.build_python_invocation("agent_with_inspect.py", CONCURRENCY),
    "mlflow": peers.build_mlflow_invocation(CONCURRENCY, "agent_with_mlflow.py"),
}


class Measurement(NamedTuple):
    seconds: float
    megabytes: float


def write_agent_eval(directory, case_count):
    write_eval(directory, case_count)
    for name in ("agent_tools.py", "agent_prompt.yaml"):
        shutil.copy(peers.PEER_EVALS_DIRECTORY / name, directory)
    shutil.copy(peers.PEER_EVALS_DIRECTORY / "agent_eval.yaml", directory / "eval.yaml")


def measure_tool(tool_name, case_count, step_count):
    """Run the tool once, check that it did all the work, and print a table row."""
    invocation = INVOCATIONS[tool_name]
    with tempfile.TemporaryDirectory() as temporary_directory, tempfile.TemporaryFile("w+") as log:
        write_agent_eval(directory := Path(temporary_directory), case_count)
        with run_fake_api(f"--tool-steps={step_count}") as api:
            environment = api.environment | invocation.environment | {"XDG_DATA_HOME": temporary_directory}
            options = {"cwd": directory, "env": environment, "stdout": subprocess.PIPE, "stderr": log, "text": True}
            start_time = time.perf_counter()
            with subprocess.Popen(invocation.command, **options) as process:
                output = process.stdout.read()
                _, status, usage = os.wait4(process.pid, 0)
            measurement = Measurement(time.perf_counter() - start_time, usage.ru_maxrss / 1024)
        request_count = api.counts["answered"]
        is_complete = not status and request_count >= case_count * (step_count + 1)
        if not is_complete or invocation.pass_count_parser(output, directory) != case_count:
            log.seek(0)
            sys.exit(f"{tool_name} did not pass every case, after {request_count} requests:\n{log.read()[-3000:]}")
    figures = f"{request_count:,} | {measurement.seconds:.1f} s | {measurement.megabytes:.0f} MB"
    print(f"| {tool_name} | {case_count:,} | {step_count} | {figures} |", flush=True)
    return measurement


def compare_tools(tool_names, case_count, step_count):
    seconds = {name: measure_tool(name, case_count, step_count).seconds for name in tool_names}
    for peer in sorted(seconds.keys() - {"prompteval"}) if "prompteval" in seconds else ():
        ratio = seconds[peer] / seconds["prompteval"]
        status = "met" if ratio >= SPEEDUP_TARGET else "MISSED"
        print(f"\nprompteval is {ratio:.2f}x as fast as {peer}: target {SPEEDUP_TARGET}x, {status}")


def measure_scaling(case_count, step_count):
    base = measure_tool("prompteval", case_count, step_count)
    scaled = [
        ("cases", 10, measure_tool("prompteval", 10 * case_count, step_count)),
        ("steps", LONG_STEP_COUNT / step_count, measure_tool("prompteval", case_count, LONG_STEP_COUNT)),
    ]
    for unit, factor, measurement in scaled:
        time_ratio, memory_ratio = measurement.seconds / base.seconds, measurement.megabytes / base.megabytes
        status = "met" if max(time_ratio, memory_ratio) <= factor else "MISSED"
        print(f"\n{factor:g}x the {unit}: {time_ratio:.1f}x the time and {memory_ratio:.1f}x the memory, {status}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", nargs="+", choices=INVOCATIONS, default=list(INVOCATIONS))
    parser.add_argument("--cases", type=int, default=500)
    parser.add_argument("--steps", type=int, default=5, help="tool calls in each case, before the answer")
    parser.add_argument("--scale", action="store_true")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.isolated:
        peers.install_tools([] if options.scale else options.tools)
        peers.restart_in_network_namespace("benchmarks.agents")
    print("| Tool | Cases | Steps | Requests | Time | Memory |\n|---|---|---|---|---|---|")
    if options.scale:
        measure_scaling(options.cases, options.steps)
    else:
        compare_tools(options.tools, options.cases, options.steps)


if __name__ == "__main__":
    main()
