"""`prompteval dataset build`, `gold`, `validate` and `prompts`"""

from typing import Annotated

from typer import Exit, Option

lazy from mlflow_prompteval.generation.seeds import load_builtin_prompts
lazy from mlflow_prompteval.reports.dataset_build import format_validation
lazy from mlflow_prompteval.workflows.dataset_build import build_dataset
lazy from mlflow_prompteval.workflows.dataset_validation import validate_dataset
lazy from mlflow_prompteval.workflows.gold import fill_gold

from .options import BudgetOption, ConfigArgument, ConfigOption, DryRunOption, JsonOption, RunArgument
from .output import create_console, print_output, redirect_stdout_to_stderr


def build_cases(
    config: ConfigArgument = None,
    config_option: ConfigOption = None,
    count: Annotated[int | None, Option(help="The number of cases to add. Default: 5, or 100 from traces.")] = None,
    run_id: Annotated[str | None, Option(metavar="RUN", help="Target the failures of this run.")] = None,
    budget: BudgetOption = None,
    harbor: Annotated[bool, Option("--harbor", help="Also write a Harbor task for each case.")] = False,
    image: Annotated[str | None, Option(help="The container image that the tasks run in.")] = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Add cases to the dataset, by generation.strategy."""
    with redirect_stdout_to_stderr():
        report = build_dataset(
            config or config_option,
            count=count,
            run_id=run_id,
            dry_run=dry_run,
            harbor=harbor,
            image=image,
            budget=budget,
            on_progress=create_console(stderr=True).print,
        )
    print_output(as_json, report.to_dict(), report.format_lines())
    raise Exit(report.exit_code)


def fill_references(
    run: RunArgument, config: ConfigOption = None, dry_run: DryRunOption = False, as_json: JsonOption = False
) -> None:
    """Fill missing references with outputs that passed in a run."""
    report = fill_gold(run, config, dry_run=dry_run)
    print_output(as_json, report.to_dict(), report.format_lines())


def validate_cases(
    config: ConfigArgument = None, config_option: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Check every case. Warnings alone exit 0."""
    with redirect_stdout_to_stderr():
        validation = validate_dataset(config or config_option)
    print_output(as_json, validation.to_dict(), format_validation(validation))
    raise Exit(validation.exit_code)


def list_builtin_prompts(as_json: JsonOption = False) -> None:
    """List the built-in prompts that generation.seeds can name."""
    prompts = load_builtin_prompts()
    keys = ("name", "description", "prompt", "annotations")
    document = [{key: getattr(prompt, key) for key in keys} for prompt in prompts]
    print_output(as_json, document, (f"{prompt.name:<22}{prompt.description}" for prompt in prompts))
