"""Prints the plan of `--dry-run`."""

from rich.console import Console

from mlflow_prompteval.core import format_plural
from mlflow_prompteval.models import Plan

from .metrics import format_cost, format_count
from .table import Row, Table
from .terminal import print_line, print_table


def print_plan(plan: Plan, console: Console) -> None:
    cost = "at an unknown price" if plan.cost_usd is None else f"for about {format_cost(plan.cost_usd)}"
    cost = cost.replace("about <", "under ")
    calls = f"{format_plural(plan.calls, 'call')}, {cost}" if plan.calls else "no calls"
    print_line(f"This would make {'at least ' if plan.is_lower_bound else ''}{calls}.", console, "bold")
    if plan.is_lower_bound:
        print_line("A tool loop is counted only up to its first uncached step.", console, "dim")
    rows = [
        Row([name, format_count(model.calls), format_count(model.cached), format_cost(model.cost_usd)])
        for name, model in plan.models.items()
    ]
    if rows:
        print_table(Table("By model", ["", "calls", "cached", "estimated cost"], rows), console)
    print_line("\nDry run: no model was called, and nothing was written.", console, "dim")
