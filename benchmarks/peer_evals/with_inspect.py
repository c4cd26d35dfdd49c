"""Inspect AI, which writes its log of every sample."""

import sys
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import FieldSpec, csv_dataset
from inspect_ai.scorer import match
from inspect_ai.solver import generate, prompt_template

model, *concurrency = sys.argv[1:]
task = inspect_ai.Task(
    dataset=csv_dataset("cases.csv", FieldSpec(input="ticket", target="expected")),
    solver=[prompt_template(Path("prompt.md").read_text().replace("{{ticket}}", "{prompt}")), generate()],
    scorer=match("exact"),
)
options = {"max_tokens": 1024} | ({"max_connections": int(concurrency[0])} if concurrency else {})
# Left alone it would stream the response, which the loopback API does not do.
(log,) = inspect_ai.eval(task, f"anthropic/{model}", model_args={"streaming": False}, display="none", **options)
print(round(log.results.scores[0].metrics["accuracy"].value * log.results.completed_samples))
