"""gepa on the simulated tasks. Arguments: TASK SEED_COUNT CASE_COUNT BUDGET VALIDATION_SIZE (0 for its default)."""

import json
import sys
from random import Random
from types import SimpleNamespace

import gepa
from gepa.adapters.default_adapter.default_adapter import EvaluationResult

from benchmarks.simulated_tasks import INSTRUCTION, TASKS


def grade_response(case, response):
    is_correct = response == case["answer"]
    return EvaluationResult(float(is_correct), "Correct." if is_correct else f"The answer is {case['answer']}.")


def run_trial(task, seed, case_count, budget, validation_size):
    random, calls = Random(seed), []
    cases = [
        {"input": text, "answer": label, "additional_context": {}}
        for text, label in task.generate_cases(seed, case_count)
    ]

    def call_target(messages):
        calls.append("target")
        return task.answer_case("\n".join(message["content"] for message in messages))

    def call_proposer(prompt):
        calls.append("proposer")
        return f"```\n{task.propose_instruction(prompt, random)}\n```"

    result = gepa.optimize(
        {"instruction": INSTRUCTION},
        trainset=cases[validation_size:],
        valset=cases[:validation_size] or None,
        task_lm=call_target,
        evaluator=grade_response,
        reflection_lm=call_proposer,
        max_metric_calls=budget,
        seed=seed,
        logger=SimpleNamespace(log=lambda message: None),
    )
    return task.compute_true_score(result.best_candidate["instruction"]), len(calls)


task_name, seed_count, *sizes = sys.argv[1:]
print(json.dumps([run_trial(TASKS[task_name], seed, *map(int, sizes)) for seed in range(int(seed_count))]))
