"""mlflow.genai.evaluate, which records a trace for each case in SQLite."""

import sys
from pathlib import Path

import anthropic
import mlflow
import pandas
from mlflow.genai.scorers import scorer

client, template = anthropic.Anthropic(), Path("prompt.md").read_text()


@mlflow.trace
def predict_label(ticket):
    messages = [{"role": "user", "content": template.replace("{{ticket}}", ticket)}]
    response = client.messages.create(model=sys.argv[1], max_tokens=1024, messages=messages)
    return "".join(block.text for block in response.content if block.type == "text")


@scorer
def exact(outputs, expectations):
    return outputs == expectations["expected"]


rows = pandas.read_csv("cases.csv").itertuples()
data = [{"inputs": {"ticket": row.ticket}, "expectations": {"expected": row.expected}} for row in rows]
result = mlflow.genai.evaluate(data=data, predict_fn=predict_label, scorers=[exact])
print(int(result.result_df["exact/value"].eq(True).sum()))
