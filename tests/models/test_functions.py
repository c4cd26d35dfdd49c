import asyncio

from mlflow_prompteval.models import call_function


def test_call_function_passes_only_the_named_arguments():
    def add_tax(price, tax=3):
        return price + tax

    assert asyncio.run(call_function(add_tax, {"quantity": 1, "price": 2})) == 5
