"""`prompteval optimize`"""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

lazy from mlflow_prompteval.reports.terminal import print_report
lazy from mlflow_prompteval.workflows.optimization import optimize

from .options import BudgetOption, ConfigArgument, ConfigOption, JsonOption
from .output import create_console, print_output, redirect_stdout_to_stderr


def optimize_prompt(
    config: ConfigArgument = None,
    config_option: ConfigOption = None,
    model: Annotated[str | None, Option("--model", "-m", help="Optimise for this model.")] = None,
    max_calls: Annotated[int | None, Option(min=1, help="The maximum number of requests, of every kind.")] = None,
    budget: BudgetOption = None,
    seed: Annotated[int, Option(help="Seeds the search. The test set does not depend on it.")] = 0,
    output: Annotated[Path | None, Option(metavar="FILE", help="A new file for a better prompt.")] = None,
    concurrency: Annotated[int | None, Option(min=1, help="Concurrent requests. Adaptive by default.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Search for a better prompt, and test it on held-out cases."""
    with redirect_stdout_to_stderr():
        report = optimize(
            config or config_option,
            model=model,
            max_calls=max_calls,
            budget=budget,
            seed=seed,
            output=output,
            concurrency=concurrency,
        )
    if report.test_report and not as_json:
        print_report(report.test_report.document, create_console())
        print()
    print_output(as_json, report.to_dict(), report.format_lines())
    raise Exit(report.exit_code)
