"""gepa and DSPy's BootstrapFewShot on the task that benchmarks.optimization_banking77 writes to stdin."""

import json
import os
import sys
from statistics import fmean
from types import SimpleNamespace

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # Otherwise importing DSPy downloads a price table.

import dspy
import gepa
import openai
from gepa.adapters.default_adapter.default_adapter import EvaluationResult

task, client, calls = json.load(sys.stdin), openai.OpenAI(), []


def is_correct(output, label):
    return output.strip().casefold() == label.casefold()


def call_model(messages, **settings):
    calls.append(messages)
    return client.chat.completions.create(model="model", messages=messages, **settings).choices[0].message.content


def call_target(messages):
    return call_model(messages, max_tokens=16, temperature=0)


def run_gepa():
    def grade_response(case, response):
        return EvaluationResult(float(is_correct(response, case["answer"])), f"The right label is {case['answer']}.")

    feedback, selection = (
        [{"input": text, "answer": label, "additional_context": {}} for text, label in task[name]]
        for name in ("feedback", "selection")
    )
    result = gepa.optimize(
        {"system": task["system"]},
        trainset=feedback,
        valset=selection,
        task_lm=call_target,
        evaluator=grade_response,
        reflection_lm=lambda prompt: call_model([{"role": "user", "content": prompt}]),
        max_metric_calls=task["max_calls"],
        logger=SimpleNamespace(log=lambda message: None),
    )
    system = {"role": "system", "content": result.best_candidate["system"]}
    return len(calls), lambda text: call_target([system, {"role": "user", "content": text}])


def run_dspy():
    model = dspy.LM("openai/model", api_base=str(client.base_url), temperature=0, max_tokens=64, cache=False)
    dspy.configure(lm=model)
    examples = [
        dspy.Example(text=text, label=label).with_inputs("text") for text, label in task["feedback"] + task["selection"]
    ]
    optimizer = dspy.BootstrapFewShot(
        lambda case, output, trace=None: is_correct(output.label, case.label), max_errors=len(examples)
    )
    program = optimizer.compile(dspy.Predict(dspy.Signature("text -> label", task["system"])), trainset=examples)

    def predict_label(text):
        try:
            return program(text=text).label
        except dspy.utils.exceptions.AdapterParseError:
            return ""

    return len(model.history), predict_label


for name, run_optimizer in {"DSPy": run_dspy, "gepa": run_gepa}.items():
    call_count, predict_label = run_optimizer()
    accuracy = fmean(is_correct(predict_label(text), label) for text, label in task["test"])
    print(f"{name}: {accuracy:.1%} on the test set, after {call_count} calls", flush=True)
