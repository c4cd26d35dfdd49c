"""Inspect AI's tool loop, which writes its log of every sample."""

import sys
from pathlib import Path

import agent_tools
import inspect_ai
from inspect_ai.dataset import FieldSpec, csv_dataset
from inspect_ai.scorer import match
from inspect_ai.solver import generate, prompt_template, use_tools
from inspect_ai.tool import ToolDef


async def get_payment(number: int):
    return agent_tools.get_payment(number)


model, concurrency = sys.argv[1:]
tool = ToolDef(get_payment, description="Get one payment.", parameters={"number": "Its number."})
template = Path("prompt.md").read_text().replace("{{ticket}}", "{prompt}")
task = inspect_ai.Task(
    dataset=csv_dataset("cases.csv", FieldSpec(input="ticket", target="expected")),
    solver=[prompt_template(template), use_tools(tool), generate()],
    scorer=match("exact"),
)
options = {"max_tokens": 1024, "max_connections": int(concurrency), "model_args": {"streaming": False}}
(log,) = inspect_ai.eval(task, f"anthropic/{model}", display="none", **options)
print(round(log.results.scores[0].metrics["accuracy"].value * log.results.completed_samples))
