"""Loads the prompt of each entry in `generation.seeds`: built-in, from a file, or inline."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlflow_prompteval.config import read_text, read_yaml
from mlflow_prompteval.config.eval_config import SeedConfig
from mlflow_prompteval.core import UsageError, format_suggestion

BUILTIN_PROMPTS_DIRECTORY = Path(__file__).with_name("builtin_prompts")


@dataclass(frozen=True)
class SeedPrompt:
    name: str  # a built-in's name, a file's path, or "inline"
    prompt: str
    description: str = ""
    annotations: dict[str, dict[str, Any]] = field(default_factory=dict)  # JSON Schema by annotation name
    is_user_defined: bool = False  # a user-defined prompt may name additional annotations in prose


def load_builtin_prompts() -> list[SeedPrompt]:
    files = sorted(BUILTIN_PROMPTS_DIRECTORY.glob("*/*.yaml"))
    return [SeedPrompt(f"{file.parent.name}/{file.stem}", **read_yaml(file)) for file in files]


def load_seed_prompt(seed: SeedConfig, root: Path) -> SeedPrompt:
    if seed.prompt:
        return SeedPrompt("inline", seed.prompt, is_user_defined=True)
    if seed.prompt_file:
        return SeedPrompt(seed.prompt_file, read_text(root / seed.prompt_file), is_user_defined=True)
    builtin_prompts = {prompt.name: prompt for prompt in load_builtin_prompts()}
    for name, prompt in builtin_prompts.items():
        if seed.builtin in (name, name.partition("/")[2]):
            return prompt
    raise UsageError(
        f"generation.seeds, category '{seed.category}': unknown builtin '{seed.builtin}'. "
        f"{format_suggestion(str(seed.builtin), builtin_prompts)}"
    )
