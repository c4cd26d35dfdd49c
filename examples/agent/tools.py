"""A shop's tools. They keep no state, so every case starts from the same orders."""

import mlflow

STATUS_BY_ORDER = {f"A{number}": "shipped" if number % 4 == 0 else "processing" for number in range(100, 120)}


@mlflow.trace(span_type="TOOL")
def get_order(order_id):
    if order_id not in STATUS_BY_ORDER:
        raise LookupError(f"There is no order {order_id}.")
    return {"order_id": order_id, "status": STATUS_BY_ORDER[order_id]}


@mlflow.trace(span_type="TOOL")
def cancel_order(order_id):
    if STATUS_BY_ORDER[order_id] == "shipped":
        raise ValueError(f"Order {order_id} has shipped.")
    return {"order_id": order_id, "status": "cancelled"}
