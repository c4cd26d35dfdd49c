"""The starter eval, and the JSON Schema that editors use to complete eval.yaml."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

from mlflow_prompteval.config.eval_config import DEFAULT_MODEL, Config
from mlflow_prompteval.core import UsageError
from mlflow_prompteval.graders import build_grader_schema

STARTER_FILENAMES = ("eval.yaml", "prompt.md", "cases.csv", "eval.schema.json")


def init(directory: str | Path = ".", model: str | None = None) -> list[Path]:
    """Write a small working eval, like `prompteval init`.

    Args:
        directory: The output directory, which is created if necessary.
        model: The target model, instead of the default.

    Returns:
        The paths of the files written.

    Raises:
        UsageError: One of the files already exists, or `directory` cannot be created.
    """
    paths = [Path(directory, name) for name in STARTER_FILENAMES]
    if conflicts := [str(path) for path in paths if path.exists()]:
        raise UsageError(f"Files exist: {', '.join(conflicts)}. Choose another directory: prompteval init DIRECTORY")
    try:
        Path(directory).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"{directory}: cannot create the directory: {error.strerror}.") from None
    for path in paths:
        text = (files("mlflow_prompteval") / "starter" / path.name).read_text(encoding="utf-8")
        if model:
            text = text.replace(f"target: {DEFAULT_MODEL}", f"target: {json.dumps(model)}")
        path.write_text(text, encoding="utf-8")
    if not (gitignore_path := Path(directory, ".gitignore")).exists():
        gitignore_path.write_text("mlflow.db*\nmlruns/\n")
        paths.append(gitignore_path)
    return paths


def build_config_schema() -> dict[str, Any]:
    """Return the content of `starter/eval.schema.json`, which `make schema` writes."""
    schema = Config.model_json_schema()
    schema["properties"]["graders"]["items"] = build_grader_schema()
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "eval.yaml"}
