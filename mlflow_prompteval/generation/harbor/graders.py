"""The source files, data files and environment variables that graders need inside a Harbor task."""

import ast
import re
from collections.abc import Iterator
from os.path import isdir, isfile, normpath
from pathlib import Path

from mlflow_prompteval.core import UsageError
from mlflow_prompteval.graders import Grader

from ..eval_spec import EvalSpec

PROVIDER_ENVIRONMENT_VARIABLES = {  # by model name prefix, as NAME or NAME=default
    "claude-": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL=https://api.anthropic.com"),
    "openai": ("OPENAI_API_KEY", "OPENAI_BASE_URL=https://api.openai.com/v1"),
    "bedrock:": ("AWS_BEARER_TOKEN_BEDROCK", "AWS_REGION"),
}
_DATA_FILE_PATH = re.compile(r"(\.\.?/)*\w[\w .-]*(/\w[\w .-]*)*/?")


def check_graders_packageable(eval_spec: EvalSpec) -> None:
    """Raise UsageError for an unsupported grader. Omitting it would reward answers that fail a local run."""
    reasons = [
        (requirement.name, _get_unsupported_reason(requirement.grader)) for requirement in eval_spec.requirements
    ]
    if lines := [f"  {name}: {reason}" for name, reason in reasons if reason]:
        raise UsageError("\n".join(["These graders cannot be packaged for Harbor. Replace or remove them:", *lines]))
    if not eval_spec.requirements:
        raise UsageError("The config has no judge to package for Harbor. Add one.")
    collect_grader_files(eval_spec)


def build_verifier_environment(eval_spec: EvalSpec) -> dict[str, str]:
    """Return variable references that Harbor expands at run time, so that no API key is written into a task."""
    variables: list[str] = []
    for prefix, provider_variables in PROVIDER_ENVIRONMENT_VARIABLES.items():
        if any((grader.info.judge or "").startswith(prefix) for grader in eval_spec.graders):
            variables += provider_variables
    return {variable.partition("=")[0]: f"${{{variable.replace('=', ':-')}}}" for variable in variables}


def collect_grader_files(eval_spec: EvalSpec) -> list[Path]:
    """Return each custom grader's source file, its local imports, and the data files that they reference."""
    root = eval_spec.root.resolve()
    source_files: set[Path] = set()
    for grader in (grader for grader in eval_spec.graders if grader.info.type == "python"):
        location = grader.spec["type"].removeprefix("python:").rpartition(":")[0]
        is_file = location.endswith(".py")
        pending_files = [(root / location).resolve()] if is_file else list(_find_module_files(root, location))
        search_directory = pending_files[0].parent if is_file else root
        while pending_files:
            if not (file := pending_files.pop()).is_relative_to(root) or Path(location).is_absolute():
                raise UsageError(
                    f"{grader.source}: {location} cannot be packaged for Harbor. Move it into the config's "
                    "directory, and reference it by a relative path."
                )
            if file not in source_files:
                source_files.add(file)
                pending_files += _find_imported_files(file, search_directory)
    data_files = {data_file for file in source_files for data_file in _find_data_files(file, root, eval_spec)}
    for file in (file for file in data_files if not file.is_relative_to(root)):
        raise UsageError(f"The data file {file} cannot be packaged for Harbor. Move it into the config's directory.")
    return sorted(file.relative_to(root) for file in source_files | data_files)


def _get_unsupported_reason(grader: Grader | None) -> str | None:
    if grader is None:
        return "only a plain llm_rubric with feedback_type: bool has an equivalent grader."
    if grader.info.kind == "preference":
        return "a task has no baseline to compare with."
    if grader.info.type == "tool_call":
        return "the verifier receives only the agent's answer, not its tool calls."
    if grader.info.judge and not grader.info.judge.startswith(tuple(PROVIDER_ENVIRONMENT_VARIABLES)):
        return f"its judge, {grader.info.judge}, cannot be called from a container with only an API key."
    return None


def _find_imported_files(file: Path, search_directory: Path) -> Iterator[Path]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _find_module_files(search_directory, alias.name)
        elif isinstance(node, ast.ImportFrom):
            directory = file.parents[node.level - 1] if node.level else search_directory
            for alias in node.names:
                yield from _find_module_files(directory, f"{node.module or ''}.{alias.name}")


def _find_data_files(file: Path, root: Path, eval_spec: EvalSpec) -> Iterator[Path]:
    """Yield the files named by literals in `file` or by `arguments`, except hidden files, which may hold secrets."""
    values = [node.value for node in ast.walk(ast.parse(file.read_bytes())) if isinstance(node, ast.Constant)]
    for grader in eval_spec.graders:
        if isinstance(arguments := grader.spec.get("arguments"), dict):
            values += arguments.values()
    names = {value for value in values if isinstance(value, str) and _DATA_FILE_PATH.fullmatch(value)}
    directories = [file.parent, root]
    for directory in directories:  # the list grows during iteration, to resolve a path such as `"data" / "words.txt"`
        paths = [Path(normpath(directory / name)) for name in names]
        yield from filter(isfile, paths)
        directories += (path for path in filter(isdir, paths) if path.is_relative_to(root) and path not in directories)


def _find_module_files(directory: Path, module_name: str) -> Iterator[Path]:
    """Yield the files under `directory` that importing `module_name` would execute."""
    for part in filter(None, module_name.split(".")):
        directory /= part
        yield from (file for file in (directory.with_suffix(".py"), directory / "__init__.py") if file.is_file())
