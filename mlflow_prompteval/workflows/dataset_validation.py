from pathlib import Path

from mlflow_prompteval.core import Dataset
from mlflow_prompteval.generation.validation import ValidationResult, validate_cases

from .dataset_context import DatasetContext


def validate_dataset(config: str | Path | None = None) -> ValidationResult:
    """Validate every case of the eval's dataset, without calling a model or writing anything.

    Args:
        config: The path of eval.yaml or of its directory. Discovered by default.

    Returns:
        The findings, as `errors`, `warnings` and `todos`. An invalid case raises nothing.

    Raises:
        UsageError: The config, a prompt or the dataset as a whole cannot be read.
    """
    return load_and_validate(DatasetContext(config))[1]


def load_and_validate(context: DatasetContext) -> tuple[Dataset, ValidationResult]:
    read_errors: list[tuple[str, str]] = []
    dataset = context.load_dataset(lambda case_id, message: read_errors.append((case_id, message)))
    return dataset, validate_cases(context.build_spec(dataset), dataset.cases, read_errors)
