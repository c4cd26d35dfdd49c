"""Identifies the part of a variant that its prompt and its target's name do not describe."""

from mlflow_prompteval.config.eval_config import Config
from mlflow_prompteval.core import Dataset, compute_digest, parse_target_name
from mlflow_prompteval.graders.fingerprint import compute_fingerprint
from mlflow_prompteval.targets import Target, TargetSpec, get_code_digest
from mlflow_prompteval.workflows.job import Job


def get_interaction_settings(config: Config) -> dict[str, object]:
    """Return the keys that turn a single call into a tool loop or a conversation. Empty if there are none."""
    settings = config.model_dump(include={"tools", "conversation"}, exclude_none=True)
    has_simulated_user = "goal" in settings.get("conversation", ())
    return settings | ({"simulated_user": config.models.judge} if has_simulated_user else {})


def get_target_spec(job: Job, target_name: str) -> TargetSpec:
    """Return the function that the caller passed under this name, or else the name."""
    functions = (spec for spec in job.options.model if callable(spec))
    return next((spec for spec in functions if job.targets.get_target(spec).name == target_name), target_name)


def compute_code_digest(job: Job, target: Target) -> str | None:
    """Return a digest of the code, the tools and the recorded outputs, or None for a single call to a model."""
    if column := parse_target_name(target.name).recorded_column:
        return compute_recording_digest(job.full_dataset, column)
    if callable(spec := get_target_spec(job, target.name)):
        return compute_digest([compute_fingerprint(spec), get_code_digest(target)])
    return get_code_digest(target)


def compute_recording_digest(dataset: Dataset, column: str) -> str:
    return compute_digest({case.id: case.columns.get(column) for case in dataset.cases})
