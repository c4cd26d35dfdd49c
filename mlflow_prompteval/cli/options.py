"""The options that commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

# Typer does not resolve `type` aliases.
CONFIG_HELP = "eval.yaml, or its directory. Discovered by default."
ConfigArgument = Annotated[Path | None, Argument(help=CONFIG_HELP, metavar="[CONFIG]", show_default=False)]
ConfigOption = Annotated[Path | None, Option("--config", "-c", help=CONFIG_HELP, show_default=False)]
RunArgument = Annotated[
    str, Argument(help="A run id, version number, label, @alias, latest, previous, or an MLflow filter.")
]
BudgetOption = Annotated[float | None, Option(min=0, metavar="USD", help="The maximum amount to spend.")]
FreshOption = Annotated[bool, Option("--fresh", help="Send requests even if their responses are cached.")]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON document on stdout.")]
DryRunOption = Annotated[bool, Option("--dry-run", help="Show the plan. Call no model, write nothing.")]
ReportOption = Annotated[
    list[Path] | None, Option("--report", metavar="FILE", help="Also write a .md, .html, .xml (JUnit) or .json report.")
]
