"""Finds and parses the config that an eval had at a commit."""

from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from mlflow_prompteval.config import decode_text, parse_yaml
from mlflow_prompteval.config.eval_config import Config
from mlflow_prompteval.core import UsageError
from mlflow_prompteval.workflows.git import GitRepository

VARIANT_KEYS = frozenset({"prompt", "prompts", "models", "tools", "conversation"})


@dataclass(frozen=True)
class OldConfig:
    config: Config
    path: Path  # in the work tree, where it may no longer exist
    error: str | None = None  # If the file is invalid, `config` has the current value of each invalid key.
    is_variant_known: bool = True


def load_old_config(repository: GitRepository, commit: str, config: Config, path: Path) -> OldConfig | None:
    """Return the earlier version of `config`, which is now at `path`, or None if the eval is new."""
    if (old_path := _find_config_path(repository, commit, config, path)) is None:
        return None
    source, data = f"{old_path.name} at {commit[:8]}", None
    try:
        data = _read_yaml_at(repository, commit, old_path, source)
        return OldConfig(Config.parse_mapping(data, source), old_path)
    except UsageError as error:
        if not isinstance(data, dict):
            return OldConfig(config, old_path, str(error), is_variant_known=False)
        return _repair_config(data, config, old_path, str(error))


def _find_config_path(repository: GitRepository, commit: str, config: Config, path: Path) -> Path | None:
    if repository.read_file_at(commit, path) is not None:
        return path
    # The config was moved. The same name identifies it. Without that, it is the most similar deleted config.
    ranked_paths = []
    for old_path in repository.search_files_at(commit, "dataset", "*.yaml", "*.yml", f"*{path.suffix}"):
        with suppress(UsageError):
            data = _read_yaml_at(repository, commit, old_path, "")
            if isinstance(data, dict) and {"name", "dataset"} <= data.keys():
                has_same_name, is_deleted = str(data["name"]) == config.name, not old_path.exists()
                if has_same_name or is_deleted:
                    texts = (repr(data), repr(config.model_dump(exclude_unset=True)))
                    ranked_paths.append((has_same_name, is_deleted, SequenceMatcher(None, *texts).ratio(), old_path))
    if ranked_paths:
        return max(ranked_paths)[-1]
    renamed_path = repository.find_path_at(commit, path)
    return renamed_path if renamed_path != path else None


def _read_yaml_at(repository: GitRepository, commit: str, path: Path, source: str) -> Any:
    return parse_yaml(decode_text(repository.read_file_at(commit, path) or b"", source)[0], source)


def _repair_config(data: dict[str, Any], current: Config, path: Path, error: str) -> OldConfig:
    """Keep each valid key, so that a change to the model cannot hide behind the fix of another key."""
    current_data = current.model_dump(by_alias=True, exclude_unset=True)
    valid_data, is_variant_known = {key: current_data[key] for key in ("name", "dataset")}, True
    for key, value in data.items():
        if _is_valid_config({**valid_data, key: value}):
            valid_data[key] = value
        elif key in VARIANT_KEYS:
            is_variant_known = False
    for key in current_data.keys() - valid_data.keys():
        is_missing_prompt = key in ("prompt", "prompts") and not {"prompt", "prompts"} & valid_data.keys()
        if (key in data or is_missing_prompt) and _is_valid_config({**valid_data, key: current_data[key]}):
            valid_data[key] = current_data[key]
    return OldConfig(Config.parse_mapping(valid_data, ""), path, error, is_variant_known)


def _is_valid_config(data: dict[str, Any]) -> bool:
    try:
        Config.parse_mapping(data, "")
    except UsageError:
        return False
    return True
