"""The file that `optimize` writes a better prompt to. An existing file is never replaced."""

import os
from itertools import count
from pathlib import Path

from mlflow_prompteval.config import dump_yaml
from mlflow_prompteval.config.prompts import TEXT_SUFFIXES, YAML_SUFFIXES, serialize_prompt
from mlflow_prompteval.core import Prompt, UsageError


def choose_output_path(output: Path | None, prompt: Prompt, source_path: Path) -> Path:
    """Validate `output` before any call. By default, choose an unused name beside `source_path`."""
    is_text = Prompt.from_text(prompt.text) == prompt
    if output is None:
        suffix = source_path.suffix if is_text and source_path.suffix.lower() in TEXT_SUFFIXES else ".yaml"
        names = (f"{source_path.stem}.optimized{f'-{number}' if number > 1 else ''}{suffix}" for number in count(1))
        output = next(path for name in names if not os.path.lexists(path := source_path.with_name(name)))
    if os.path.lexists(output):
        raise UsageError(f"--output: {output} exists, and optimize replaces no file. Name a new one.")
    suffixes = (*TEXT_SUFFIXES, *YAML_SUFFIXES) if is_text else YAML_SUFFIXES
    if output.suffix.lower() not in suffixes:
        raise UsageError(
            f"--output: the file for this prompt must end in {', '.join(suffixes)}, and {output} does not."
        )
    directory = next(parent for parent in output.absolute().parents if parent.exists())
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        raise UsageError(f"--output: {output} cannot be written, since {directory} is not a writable directory.")
    return output


def write_prompt_file(prompt: Prompt, path: Path) -> None:
    fields = {name: value for name, value in serialize_prompt(prompt).items() if value is not None}
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(dump_yaml(fields) if path.suffix.lower() in YAML_SUFFIXES else prompt.text + "\n")
