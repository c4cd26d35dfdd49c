"""pydantic-evals, which stores nothing. Its task calls the Anthropic SDK directly."""

import csv
import sys
from pathlib import Path

import anthropic
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected

model, *concurrency = sys.argv[1:]
client, template = anthropic.AsyncAnthropic(), Path("prompt.md").read_text()


async def classify_ticket(ticket):
    messages = [{"role": "user", "content": template.replace("{{ticket}}", ticket)}]
    response = await client.messages.create(model=model, max_tokens=1024, messages=messages)
    return "".join(block.text for block in response.content if block.type == "text")


with Path("cases.csv").open() as file:
    cases = [Case(inputs=row["ticket"], expected_output=row["expected"]) for row in csv.DictReader(file)]
dataset = Dataset(name="bench", cases=cases, evaluators=[EqualsExpected()])
report = dataset.evaluate_sync(
    classify_ticket, max_concurrency=int(concurrency[0]) if concurrency else None, progress=False
)
print(sum(case.assertions["EqualsExpected"].value for case in report.cases))
