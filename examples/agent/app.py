"""A rule-based support agent, which needs no model. It cancels an order once the customer has confirmed."""

import re

import mlflow
from tools import cancel_order, get_order


@mlflow.trace(span_type="AGENT")
def respond(messages):
    texts = [message["content"] for message in messages if message["role"] == "user"]
    if not (order_ids := re.findall(r"A\d{3}", " ".join(texts))):
        return "What is your order number?"
    order_id = order_ids[-1]
    if get_order(order_id)["status"] == "shipped":
        return f"Order {order_id} has shipped, so it cannot be cancelled."
    if not texts[-1].lower().startswith("yes"):
        return f"Order {order_id} is being processed. Say yes to cancel it."
    cancel_order(order_id)
    return f"Order {order_id} is cancelled."


def respond_with_short_history(messages):
    """The change under test: only the last three messages are kept, as one would do to save tokens."""
    return respond(messages[-3:])
