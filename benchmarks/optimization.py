"""`optimize` beside gepa on simulated tasks, and its false positive rate: `python -m benchmarks.optimization`.

gepa needs Python 3.14, so it gets an environment of its own in .tools/, through `micromamba`.
"""

import argparse
import asyncio
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import fmean, stdev

from mlflow_prompteval.config.eval_config import GateConfig
from mlflow_prompteval.core import Case, ModelResponse, Prompt, Trajectory
from mlflow_prompteval.evaluation import Evaluation, Variant
from mlflow_prompteval.graders import build_graders
from mlflow_prompteval.models import ModelPool
from mlflow_prompteval.optimization import Optimizer

from .loopback import REPOSITORY_ROOT
from .simulated_tasks import INSTRUCTION, NULL_TASK, TASKS, SimulatedTask

CASE_COUNT = 300
BUDGET = 3000
SMALL_VALIDATION_SIZE = 30
GEPA_ENVIRONMENT = REPOSITORY_ROOT / ".tools/gepa"


@dataclass
class SimulatedBackend:
    """Serves as both the target and the proposer."""

    task: SimulatedTask
    models: ModelPool
    random: Random
    name: str = "simulated"
    kind: str = "function"

    async def run_case(self, call):
        self.models.job.budget.meter.count_function_call()
        text = f"{call.request.system}\n{call.request.messages[-1].text}"
        return Trajectory.from_response(ModelResponse(self.task.answer_case(text, call.sample.storage_index)))

    async def generate_response(self, request, repeat=0, *, accept=None):
        self.models.job.budget.meter.count_function_call()
        instruction = self.task.propose_instruction(request.messages[-1].text, self.random)
        return ModelResponse(json.dumps({"diagnosis": "", "instruction": instruction}))


def run_optimizer(task, seed, max_calls, case_count=CASE_COUNT):
    """Return whether the verdict was `better`, the true score of the prompt that a user ends with, and the calls."""
    cases = [Case({"ticket": text}, label, text) for text, label in task.generate_cases(seed, case_count)]
    models = ModelPool(Path(), use_disk_cache=False)
    backend = SimulatedBackend(task, models, Random(seed))
    variant = Variant("start", Prompt(system=INSTRUCTION), backend)
    optimizer = Optimizer(
        Evaluation([variant], cases, build_graders(["exact"]), models, GateConfig()), backend, max_calls, seed
    )
    result = asyncio.run(optimizer.optimize_prompt())
    prompt = result.finalist if result.is_improvement else result.start
    is_better = result.comparison is not None and result.comparison.verdict == "better"
    return is_better, task.compute_true_score(prompt.text), optimizer.meter.sent_count


def install_gepa():
    if not (GEPA_ENVIRONMENT / "bin/python").exists():
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", GEPA_ENVIRONMENT, "-c", "conda-forge", "python=3.14", "pip"],
            check=True,
        )
        subprocess.run([GEPA_ENVIRONMENT / "bin/pip", "install", "-q", "gepa", "dspy", "openai"], check=True)
    return GEPA_ENVIRONMENT / "bin/python"


def run_gepa(task_name, seed_count, validation_size):
    arguments = map(str, (task_name, seed_count, CASE_COUNT, BUDGET, validation_size))
    command = [install_gepa(), "-m", "benchmarks.peer_evals.with_gepa", *arguments]
    return json.loads(subprocess.check_output(command, cwd=REPOSITORY_ROOT))


def format_trials(trials):
    scores, call_counts = zip(*trials, strict=True)
    return f"{fmean(scores):.1%} ± {stdev(scores) / len(scores) ** 0.5:.1%}, {fmean(call_counts):,.0f} calls"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--null-trials", type=int, default=400)
    options = parser.parse_args()
    print("Target: with half the budget, ours reaches the better of gepa's two scores.\n")
    print("| Task | Start | gepa, defaults | gepa, small valset | Ours, half the budget | Ours |")
    print("|---" * 6 + "|")
    for name, task in TASKS.items():
        columns = [run_gepa(name, options.seeds, size) for size in (0, SMALL_VALIDATION_SIZE)]
        for max_calls in (BUDGET // 2, BUDGET):
            columns.append([run_optimizer(task, seed, max_calls)[1:] for seed in range(options.seeds)])
        print(
            f"| {name} | {task.compute_true_score(''):.1%} |", " | ".join(map(format_trials, columns)), "|", flush=True
        )
    better_count = sum(run_optimizer(NULL_TASK, seed, BUDGET // 4)[0] for seed in range(options.null_trials))
    print(
        f"\nWhere no prompt is better, {better_count} of {options.null_trials} runs say `better` (target: at most 5%)."
    )


if __name__ == "__main__":
    main()
