"""An eval: its config, and the prompts, cases, graders and tracking store that the config references."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from mlflow_prompteval.config import read_yaml
from mlflow_prompteval.config.eval_config import Config, find_config
from mlflow_prompteval.config.prompts import (
    TEXT_SUFFIXES,
    YAML_SUFFIXES,
    is_inline_prompt,
    load_prompt,
    parse_inline_prompt,
    parse_prompt_mapping,
)
from mlflow_prompteval.core import Dataset, Prompt, Result, UsageError, parse_target_name
from mlflow_prompteval.datasets import load_dataset
from mlflow_prompteval.datasets.promptfoo import PLAIN_VALUE_GRADER, is_assertion_column
from mlflow_prompteval.datasets.table import CaseErrorHandler
from mlflow_prompteval.graders import Grader, build_graders
from mlflow_prompteval.models import ModelPool
from mlflow_prompteval.targets import Checkout, TargetPool
from mlflow_prompteval.tracking.datasets import is_mlflow_dataset, read_mlflow_dataset
from mlflow_prompteval.tracking.destination import TrackingDestination
from mlflow_prompteval.tracking.guard import guard_mlflow_calls
from mlflow_prompteval.tracking.scorers import select_grader_class
lazy from mlflow_prompteval.tracking.run_reader import RunReader

from .options import DatasetSource, PromptSource

ARGUMENTS_SOURCE = "arguments"


class Project:
    def __init__(self, config: Config, root: Path, source: str = "eval.yaml") -> None:
        self.config = config
        self.root = root
        self.source = source
        self.destination = TrackingDestination.resolve_from_config(config.name, config.mlflow, root)

    @classmethod
    def from_config(cls, config: str | Path | None = None) -> Project:
        path = find_config(config)
        return cls(Config.parse_mapping(read_yaml(path), str(path)), path.parent, str(path))

    @classmethod
    def from_name(cls, name: str, **config_values: object) -> Project:
        """Create an eval without a config file. `config_values` are top-level keys of eval.yaml."""
        config = Config.parse_mapping({"name": name, "dataset": {}, **config_values}, ARGUMENTS_SOURCE)
        return cls(config, Path(), ARGUMENTS_SOURCE)

    @property
    def has_file(self) -> bool:
        """False for an eval that `from_name` created."""
        return self.source != ARGUMENTS_SOURCE

    @property
    def dataset_path(self) -> Path:
        if not self.config.dataset.path:
            raise UsageError(f"{self.source}: dataset.path is required. Name a file or a directory of cases.")
        return self.root / self.config.dataset.path

    @property
    def prompt_sources(self) -> dict[str, str]:
        """The path or registry URI of each prompt that is not written inline, by label."""
        if source := self.config.prompt:
            return {Path(source).stem: source}
        return {label: str(entry) for label, entry in self.config.prompts.items() if not is_inline_prompt(entry)}

    @property
    def source_paths(self) -> list[Path]:
        """The user's source files, which a report must not overwrite."""
        relative_paths = [*self.prompt_sources.values(), self.config.dataset.path]
        return [Path(self.source), *(self.root / path for path in relative_paths if path)]

    @cached_property
    def tracker(self) -> RunReader:
        """The first access imports MLflow."""
        return open_tracker(self.destination)

    def load_run(self, reference: str) -> Result:
        return self.tracker.load_result(self.tracker.find_run_id(reference))

    def load_prompts(self) -> dict[str, Prompt]:
        return self.collect_prompts(self.load_prompt)

    def collect_prompts(self, load_source: Callable[[str], Prompt]) -> dict[str, Prompt]:
        """Parse the inline prompts, and get the others from `load_source`."""
        sources = self.prompt_sources
        return {
            label: load_source(sources[label])
            if label in sources
            else parse_inline_prompt(entry, f"{self.source}: prompts.{label}")
            for label, entry in (self.config.prompts or sources).items()
        }

    def resolve_prompt(self, source: PromptSource | None) -> tuple[str, Prompt]:
        """Return the default label and the prompt for an API argument. A path is relative to the working directory."""
        match getattr(source, "uri", source):  # An MLflow PromptVersion is loaded by its URI.
            case str(uri) if uri.startswith("prompts:/"):
                return uri.removeprefix("prompts:/"), self.load_prompt(uri)
            case str() | os.PathLike() as path if _is_prompt_path(path):
                return Path(path).stem, load_prompt(Path(path))
            case str() | None as text:
                prompt = Prompt.from_text(text) if text else Prompt()
            case _:
                prompt = source if isinstance(source, Prompt) else parse_prompt_mapping(source, "prompt")
        return f"prompt-{prompt.digest[:6]}", prompt

    def load_prompt(self, source: str) -> Prompt:
        return self.tracker.load_prompt(source) if source.startswith("prompts:/") else load_prompt(self.root / source)

    def load_dataset(
        self,
        prompts: Iterable[Prompt] | dict[str, Prompt] = (),
        source: DatasetSource | None = None,
        on_error: CaseErrorHandler | None = None,
        reserved_columns: Iterable[str] = (),
        targets: Iterable[object] = (),
    ) -> Dataset:
        """Load `source`, by default the config's dataset.

        The prompts' variables and `reserved_columns` are never inferred to be the expected column.
        `targets` override models.target, and may name recorded columns.
        """
        config = self.config
        prompts = list(prompts.values() if isinstance(prompts, dict) else prompts)
        variable_names = list_prompt_variables(prompts)
        expected_names = ("expected", "__expected", config.dataset.expected)  # `check_prompt` rejects these
        variable_names = [*(name for name in variable_names if name not in expected_names), *reserved_columns]
        interaction_columns = [config.tools.results] if config.tools and config.tools.results else []
        if config.conversation:
            interaction_columns += filter(None, [config.conversation.turns, config.conversation.goal])
        cases: Any = config.dataset.path if source is None else source
        if is_mlflow_dataset(cases):
            with guard_mlflow_calls():
                cases = read_mlflow_dataset(self.tracker.client, cases)
        elif source is None:
            cases = self.dataset_path
        # A column that the config references takes the config's spelling, whatever the header's letter case.
        referenced_columns = _extract_identifiers([config.graders, config.slices])
        target_names = [*(targets or config.models.target), *(prompt.model for prompt in prompts)]
        recorded_columns = (parse_target_name(name).recorded_column for name in target_names if isinstance(name, str))
        referenced_columns = [*filter(None, recorded_columns), *referenced_columns]
        referenced_columns += interaction_columns
        return load_dataset(cases, config.dataset, variable_names, referenced_columns, on_error=on_error)

    def create_target_pool(self, models: ModelPool, checkout: Checkout | None = None) -> TargetPool:
        return TargetPool(self.root, models, self.config.timeout_seconds, checkout, self.config)

    def build_graders(self, dataset: Dataset | None = None) -> list[Grader]:
        specs = [*self.config.graders, *(dataset.graders if dataset else ())]
        if not specs and dataset and is_assertion_column(dataset.expected_column):
            specs = [PLAIN_VALUE_GRADER]
        judge, source = self.config.models.judge, f"{self.source}: graders"
        return build_graders(specs, root=self.root, judge=judge, source=source, adapt=select_grader_class)


@guard_mlflow_calls()
def open_tracker(destination: TrackingDestination) -> RunReader:
    return RunReader(destination)


def list_prompt_variables(prompts: Iterable[Prompt]) -> list[str]:
    return list(dict.fromkeys(name for prompt in prompts for name in prompt.variables))


def _is_prompt_path(source: str | os.PathLike[str]) -> bool:
    if not isinstance(source, str):
        return True
    has_prompt_suffix = source.lower().endswith(TEXT_SUFFIXES + YAML_SUFFIXES)
    return has_prompt_suffix and (len(source.split()) == 1 or Path(source).is_file())


def _extract_identifiers(value: object) -> list[str]:
    """Return the identifiers in every string of a config value, at any depth and including mapping keys."""
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return [identifier for item in value for identifier in _extract_identifiers(item)]
    return re.findall(r"\w[\w.-]*", value) if isinstance(value, str) else []
