"""`prompteval dataset add` and `export`"""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, BadParameter, Option

from .common import ConfigArgument, ConfigOption, JsonOption, create_console, print_json


def add(
    config_argument: ConfigArgument = None,
    inputs: Annotated[
        list[str] | None, Option("--input", metavar="NAME=VALUE", help="An input. Repeat it for each.")
    ] = None,
    trace: Annotated[
        str | None, Option(metavar="ID", help="Take the inputs from this production trace, redacted.")
    ] = None,
    expected: Annotated[str | None, Option(help="The right answer.")] = None,
    note: Annotated[str, Option(help="Why the case is here.")] = "",
    critical: Annotated[bool, Option("--critical", help="Fail the gate whenever it fails.")] = False,
    case_id: Annotated[str, Option("--id", help="The case's id. By default one is made.")] = "",
    annotations: Annotated[
        list[str] | None, Option("--annotation", metavar="NAME=VALUE", help="For graders and slices.")
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Keep a failure as a case, typed in or taken from a trace."""
    from mlflow_prompteval.workflows.datasets import add_case

    case = add_case(
        _parse_key_values(inputs, "--input"),
        expected,
        trace_id=trace,
        note=note,
        critical=critical,
        id=case_id,
        annotations=_parse_key_values(annotations, "--annotation"),
        config=config or config_argument,
    )
    if as_json:
        print_json(asdict(case))
    else:
        unanswered = " It has no expected value." if case.expected is None else ""
        _print_message(f"The dataset now has the {'critical ' if case.critical else ''}case {case.id}.{unanswered}")


def export(
    target: Annotated[
        str, Argument(help="A new .csv, .tsv, .xlsx, .json, .jsonl, .yaml or .parquet, a folder, or mlflow:NAME.")
    ],
    source: Annotated[
        str | None, Option("--from", metavar="SOURCE", help="Convert this, instead of the eval's dataset.")
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Convert the cases to another format, or to an MLflow evaluation dataset."""
    from mlflow_prompteval.core import format_plural
    from mlflow_prompteval.workflows.datasets import export_dataset

    count = export_dataset(target, source, config=config)
    if as_json:
        print_json({"target": target, "cases": count})
    else:
        _print_message(f"Wrote {format_plural(count, 'case')} to {target}.")


def _parse_key_values(arguments: list[str] | None, option_name: str) -> dict[str, str]:
    pairs = {}
    for text in arguments or ():
        name, equals, value = text.partition("=")
        if not (equals and name.strip()) or name in pairs:
            raise BadParameter(f"write NAME=VALUE, once for each name, not {text!r:.60}.", param_hint=option_name)
        pairs[name] = value
    return pairs


def _print_message(message: str) -> None:
    from mlflow_prompteval.reports.terminal import escape_control_characters

    create_console().print(escape_control_characters(message), soft_wrap=True)
