"""mlflow.genai.evaluate on a tool loop, with a span for each model call and each tool call."""

import sys
from pathlib import Path

import agent_tools
import anthropic
import mlflow
import pandas
import yaml
from mlflow.genai.scorers import scorer

mlflow.anthropic.autolog()
client, template = anthropic.Anthropic(), Path("prompt.md").read_text()
tools = yaml.safe_load(Path("agent_prompt.yaml").read_text())["tools"]
get_payment = mlflow.trace(agent_tools.get_payment, span_type="TOOL")


@mlflow.trace
def run_agent(ticket):
    messages = [{"role": "user", "content": template.replace("{{ticket}}", ticket)}]
    while True:
        response = client.messages.create(model=sys.argv[1], max_tokens=1024, messages=messages, tools=tools)
        if not (calls := [block for block in response.content if block.type == "tool_use"]):
            return "".join(block.text for block in response.content if block.type == "text")
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": get_payment(**call.input)} for call in calls
        ]
        messages += [{"role": "assistant", "content": response.content}, {"role": "user", "content": results}]


@scorer
def exact(outputs, expectations):
    return outputs == expectations["expected"]


rows = pandas.read_csv("cases.csv").itertuples()
data = [{"inputs": {"ticket": row.ticket}, "expectations": {"expected": row.expected}} for row in rows]
result = mlflow.genai.evaluate(data=data, predict_fn=run_agent, scorers=[exact])
print(int(result.result_df["exact/value"].eq(True).sum()))
