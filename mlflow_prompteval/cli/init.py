"""`prompteval init`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

lazy from mlflow_prompteval.core import quote_argument
lazy from mlflow_prompteval.workflows.starter import init


def init_eval(
    directory: Annotated[Path, Argument(help="The output directory.")] = Path(),
    model: Annotated[str | None, Option(help="The model to test. Claude Haiku by default.")] = None,
) -> None:
    """Write a small working eval."""
    for path in init(directory, model):
        print(f"Wrote {path}")
    argument = "" if directory == Path() else f" {quote_argument(str(directory))}"
    print(f"\nNext: prompteval run{argument}\nThen edit prompt.md and run it again, to see what the edit did.")
