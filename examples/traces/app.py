"""A small support app that routes tickets. Run it to put a day of traffic, with feedback, into MLflow."""

import re
from pathlib import Path

import mlflow
from mlflow.entities import AssessmentSource

PROMPT = (Path(__file__).parent / "prompts" / "live.md").read_text()

# Each ticket, with the queue that a support agent says it belongs in, where one has said so.
TRAFFIC = [
    ("I was charged twice on card 4111 1111 1111 1111.", "billing"),
    ("Please send the invoice for March to dana@example.com.", "billing"),
    ("I want a refund for the annual plan.", "billing"),
    ("Your reminder promised a refund, but nothing came.", "billing"),
    ("Can I get a refund of $40?", "billing"),
    ("Can I get a refund of $400?", "billing"),
    ("We cancelled last week. When is the refund due?", "billing"),
    ("Half of the seats were never used, so a refund seems fair.", "billing"),
    ("The refund should go to DE89 3704 0044 0532 0130 00.", "billing"),
    ("The app shows a crash report as soon as I open it.", "bug"),
    ("Export gives error 500 from 203.0.113.7.", "bug"),
    ("The dashboard is blank since Monday. Call me on +44 20 7946 0958.", "bug"),
    ("I forgot my password.", "account"),
    ("My login code never arrives.", "account"),
    ("i forgot my password, thanks!", None),
    ("I want a refund for the annual plan", None),
]


def model(prompt: str) -> str:
    """Stands in for a language model, so that no key is needed: it follows the prompt's keywords."""
    rules, _, ticket = prompt.partition("Ticket:")
    for queue, keywords in re.findall(r"- (\w+): (.+)", rules):
        if any(keyword in ticket.lower() for keyword in keywords.split(", ")):
            return queue
    return "other"


def route(ticket: str) -> str:
    return model(PROMPT.replace("{{ ticket }}", ticket))


def serve_a_day() -> None:
    mlflow.set_experiment("support-prod")
    traced = mlflow.trace(route)
    agent = AssessmentSource("HUMAN", "support-desk")
    for ticket, right_queue in TRAFFIC:
        queue = traced(ticket)
        mlflow.flush_trace_async_logging()
        trace_id = mlflow.get_last_active_trace_id()
        if right_queue:
            mlflow.log_feedback(trace_id=trace_id, name="routed_well", value=queue == right_queue, source=agent)
            mlflow.log_expectation(trace_id=trace_id, name="queue", value=right_queue, source=agent)


if __name__ == "__main__":
    serve_a_day()
