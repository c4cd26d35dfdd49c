"""Builds the request that an eval sent, for use in production."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlflow_prompteval.config.eval_config import ConfigNotFoundError
from mlflow_prompteval.core import Case, UsageError, format_suggestion
from mlflow_prompteval.datasets.attachments import read_input_file
from mlflow_prompteval.models import build_sdk_arguments

from .options import PromptSource
from .project import Project


def build_request(
    prompt: PromptSource, inputs: Mapping[str, Any], *, model: str | None = None, config: str | Path | None = None
) -> dict[str, Any]:
    """Return the keyword arguments of the model's SDK call, equal to what an eval sends for `inputs`.

        response = anthropic.Anthropic().messages.create(**build_request("prompts:/tickets@champion", {"ticket": text}))

    Args:
        prompt: A `prompts:/` URI, or any other prompt that `evaluate` takes.
        inputs: The values of the prompt's variables. A `Path` is read as a file, and a string never is.
        model: Overrides the prompt's model, which overrides the config's `models.target`.
        config: The eval.yaml that names the registry and the default model. Discovered by default, and not required.

    Returns:
        The arguments of `messages.create`, `responses.create` or `chat.completions.create`. They omit the cache
        breakpoints that a run adds, which change the price and not the response.

    Raises:
        UsageError: The prompt is invalid, a variable has no value, or the model has no SDK.
        ServiceError: MLflow's registry is unavailable.
    """
    project = _discover_project(config)
    _, template = project.resolve_prompt(prompt)
    if not template.template and (missing := [name for name in template.variables if inputs.get(name) is None]):
        hint = format_suggestion(missing[0], (name for name in inputs if name not in template.variables))
        raise UsageError(f"inputs: has no value for {{{{ {missing[0]} }}}}. {hint}".removesuffix(" There are none."))
    values = {name: _load_file(value) if isinstance(value, os.PathLike) else value for name, value in inputs.items()}
    request = template.render_request(Case(values, id="`inputs`"))
    return build_sdk_arguments(model or template.model or _get_default_model(project), request)


def _discover_project(config: str | Path | None) -> Project:
    try:
        return Project.from_config(config)
    except ConfigNotFoundError:
        if config:
            raise
        return Project.from_name("prompteval")


def _get_default_model(project: Project) -> str:
    if len(models := project.config.models.target) > 1:
        raise UsageError(f"{project.source}: models.target lists {len(models)} models. Choose one with `model`.")
    return models[0]


def _load_file(path: os.PathLike[str]) -> object:
    return read_input_file(Path(path).name, Path(path))
