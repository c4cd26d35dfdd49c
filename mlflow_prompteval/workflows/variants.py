"""Combines prompts with targets, and assigns each combination its baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from mlflow_prompteval.config.prompts import check_prompt
from mlflow_prompteval.core import Dataset, Prompt, UsageError, format_suggestion, parse_target_name
from mlflow_prompteval.evaluation import Variant
from mlflow_prompteval.models import ModelPool
from mlflow_prompteval.targets import InteractiveTarget, TargetPool, TargetSpec, accepts_render
from mlflow_prompteval.targets.recording import parse_recording


def build_variants(
    prompts: Mapping[str, Prompt],
    target_overrides: Sequence[TargetSpec],
    default_targets: Sequence[str],
    targets: TargetPool,
) -> list[Variant]:
    """Return a variant for each prompt and model, baselines first.

    Each prompt is compared with the first prompt on the same model, so that one factor changes at a
    time. With a single prompt, each model is compared with the first.
    """
    variants: dict[tuple[str, str], Variant] = {}
    baselines: dict[tuple[str, str], tuple[str, str]] = {}
    for spec in target_overrides or default_targets:
        keys = []
        for label, prompt in prompts.items():
            target = targets.get_target(spec if target_overrides else prompt.model or spec)
            keys.append((label, target.name))
            variants.setdefault(keys[-1], Variant(label, prompt, target, prompt_label=label))
        for key in keys:
            baselines.setdefault(key, keys[0] if len(prompts) > 1 else next(iter(variants)))

    has_multiple_models = len(variants) > len(prompts)
    labels = {key: "/".join(key) if has_multiple_models else key[0] for key in variants}
    recorded_columns = frozenset(filter(None, (parse_target_name(name).recorded_column for _, name in variants)))
    baseline_labels = {key: labels[baselines[key]] for key in variants} if len(variants) > 1 else {}
    return [
        replace(variants[key], label=labels[key], baseline=baseline_labels.get(key), recorded_columns=recorded_columns)
        for key in sorted(variants, key=lambda key: baselines[key] != key)
    ]


def check_variant(variant: Variant, dataset: Dataset, models: ModelPool, source: str) -> None:
    """Raise `UsageError` if `variant` cannot run on `dataset`. `source` names its prompt in the message."""
    cases, target = dataset.cases, variant.target
    check_prompt(variant.prompt, dataset, source, accepts_render(target))
    if target.kind == "model":
        models.check_settings(target.name, variant.prompt.settings)
    # A baseline's recording comes from its own version of the dataset.
    if (column := parse_target_name(target.name).recorded_column) and not variant.is_external:
        columns = list(dict.fromkeys(name for case in cases for name in (*case.inputs, *case.annotations)))
        if column not in columns and column not in cases[0].columns:
            raise UsageError(f"{target.name}: {dataset.name} has no such column. {format_suggestion(column, columns)}")
        for case in cases:
            parse_recording(case, column)  # Raises on a malformed message list.
    if isinstance(target, InteractiveTarget):
        target.validate_cases(variant.prompt, cases)
    if not variant.prompt.variables:
        for case in cases:
            variant.build_request(case)  # Raises unless the case has exactly one input.
