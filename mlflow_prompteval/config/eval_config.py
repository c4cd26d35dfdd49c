"""The schema of eval.yaml. Editors show the docstrings of the fields as help."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, field_validator, model_validator

from mlflow_prompteval.core import UsageError
from mlflow_prompteval.core.validation import ConfigSection

from .interaction import ConversationConfig, ToolsConfig

ACCEPT_KEY = "gate.accept_suite_change"
DEFAULT_MODEL = "claude-haiku-5-5"
DEFAULT_TIMEOUT_SECONDS = 600.0


def _wrap_string(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


StringList = Annotated[list[str], BeforeValidator(_wrap_string, json_schema_input_type=str | list[str])]


def _check_prompt_entry(value: Any) -> Any:
    if not isinstance(value, str | dict | list):
        raise ValueError(f"should be a file, a prompts:/ URI or the prompt itself, not {value!r:.60}.")
    return value


PromptEntry = Annotated[str | dict[str, Any] | list[Any], BeforeValidator(_check_prompt_entry)]


class ConfigNotFoundError(UsageError):
    """No config was found."""


class ModelsConfig(ConfigSection):
    target: StringList = Field([DEFAULT_MODEL], min_length=1)
    """The model under test, or a list of models to compare."""
    judge: str = DEFAULT_MODEL
    """Judges outputs, generates cases and detects names to redact."""


class DatasetConfig(ConfigSection):
    path: str | None = None
    """A table, a directory of case directories, or `mlflow:NAME` for an MLflow evaluation dataset."""
    case_schema: str | dict[str, Any] | None = Field(None, alias="schema")
    """The structure of a case: prose, or a JSON Schema that is enforced."""
    inputs: StringList | None = None
    """The input columns. By default, every column that has no other role."""
    expected: str | None = None
    """The column of expected values."""
    id: str | None = None
    """The column of case ids."""
    files: StringList | None = None
    """The input columns that name files. Detected by default. `[]` for none."""
    encoding: str | None = None
    """The encoding of a text table that has no byte-order mark, such as `cp1252`. UTF-8 by default."""

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"'{encoding}' is not a text encoding. Use a name such as cp1252 or shift_jis.") from None
        return encoding


class GateConfig(ConfigSection):
    metric: str | None = None
    """The metric that decides the verdict: `accuracy` or a grader's name."""
    margin: float = Field(0.02, ge=0, lt=1)
    """A change up to this fraction of the scale counts as equivalent."""
    strict: bool = False
    """Also fail a run that cannot rule out a loss beyond the margin."""
    min: dict[str, float] = {}
    """Lower bounds on the candidate's metrics."""
    max: dict[str, float] = {}
    """Upper bounds on the candidate's metrics, including `errors` and `regressions`."""
    accept_suite_change: str | None = None
    """The digest that a failed pull request printed. It accepts that one change to the cases, graders and gate."""


class MlflowConfig(ConfigSection):
    experiment: str | None = None
    tracking_uri: str | None = None


class TracesConfig(ConfigSection):
    experiment: str
    """The MLflow experiment that holds the production traces."""
    since: str | None = None
    """An age such as `7d`, or a date."""
    until: str | None = None
    status: Literal["OK", "ERROR"] | None = None
    tags: dict[str, str] = {}
    prompt: str | None = None
    """Only traces linked to this prompt version, written `name/3`."""
    feedback: dict[str, bool | float | str] = {}
    """Only traces whose feedback has these values."""
    filter: str | None = None
    """An MLflow trace filter."""
    inputs: dict[str, str] = {}
    """Where each of the prompt's variables is in the root span's inputs, as a dotted path."""
    redact: Literal["all", "patterns", "none"] = "all"


class SeedConfig(ConfigSection):
    category: str = Field(min_length=1)
    count: PositiveInt
    description: str | None = None
    builtin: str | None = None
    prompt_file: str | None = None
    prompt: str | None = None

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        if sum(map(bool, (self.builtin, self.prompt_file, self.prompt))) != 1:
            raise ValueError("a seed needs exactly one of builtin, prompt_file and prompt.")
        return self


class GenerationConfig(ConfigSection):
    strategy: Literal["skill", "synthetic", "from-traces"] = "skill"
    seeds: list[SeedConfig] = []
    context: Any = None
    """Facts about your domain, sent with every request for cases."""
    traces: TracesConfig | None = None

    @model_validator(mode="after")
    def _check_strategy_keys(self) -> Self:
        for strategy, key in (("synthetic", "seeds"), ("from-traces", "traces")):
            if self.strategy == strategy and not getattr(self, key):
                raise ValueError(f"strategy {strategy} needs '{key}'. Add it.")
            if self.strategy != strategy and getattr(self, key):
                raise ValueError(f"'{key}' is only for strategy {strategy}. Set that strategy, or remove it.")
        return self


class Config(ConfigSection):
    name: str
    """Names the MLflow experiment and the registered prompt."""
    prompt: str | None = None
    """One prompt file that is edited in place."""
    prompts: dict[str, PromptEntry] = {}
    """Labels, each with a file, `prompts:/name@alias` or the prompt itself. The first is the baseline."""
    models: ModelsConfig = Field(default_factory=ModelsConfig)
    dataset: DatasetConfig
    tools: ToolsConfig | None = None
    """Executes the prompt's tool calls until the model answers."""
    conversation: ConversationConfig | None = None
    """Runs each case as a conversation of several turns."""
    graders: list[Any] = []
    """Each is a type alone, or a mapping with `type` and its settings. The default is `exact`."""
    slices: StringList | None = None
    """Columns to break the scores down by. By default, those with a few repeated values."""
    timeout_seconds: float = Field(DEFAULT_TIMEOUT_SECONDS, gt=0, allow_inf_nan=False)
    """The time that a `python:` target may take on one case."""
    gate: GateConfig = Field(default_factory=GateConfig)
    generation: GenerationConfig = Field(default_factory=GenerationConfig)
    mlflow: MlflowConfig = Field(default_factory=MlflowConfig)

    @model_validator(mode="before")
    @classmethod
    def _expand_dotted_key(cls, data: Any) -> Any:
        """The line `gate.accept_suite_change: DIGEST` is valid as it is printed."""
        if not (
            isinstance(data, Mapping) and ACCEPT_KEY in data and isinstance(gate := data.get("gate") or {}, Mapping)
        ):
            return data
        other_keys = {key: value for key, value in data.items() if key != ACCEPT_KEY}
        return other_keys | {"gate": {**gate, "accept_suite_change": data[ACCEPT_KEY]}}

    @field_validator("name")
    @classmethod
    def _validate_name(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
            suggestion = re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip("-") or "my-eval"
            raise ValueError(f"MLflow's registry allows only letters, digits and _ . - here. Try '{suggestion}'.")
        return name

    @field_validator("dataset", mode="before", json_schema_input_type=str | DatasetConfig)
    @classmethod
    def _expand_dataset_shorthand(cls, dataset: Any) -> Any:
        return {"path": dataset} if isinstance(dataset, str) else dataset

    @model_validator(mode="after")
    def _check_prompt_keys(self) -> Self:
        if self.prompt and self.prompts:
            raise ValueError("give either 'prompt' (one file) or 'prompts' (several versions), not both.")
        return self


def find_config(config_path: str | Path | None = None) -> Path:
    """Resolve `config_path`, a file or a directory. By default, search the working directory and its parents."""
    if config_path is not None and Path(config_path).is_file():
        return Path(config_path)
    directory = Path(config_path or ".")
    if not directory.is_dir():
        raise UsageError(f"{directory}: no such file or directory.")
    for patterns in (
        ["eval.yaml", "eval.yml"],
        ["eval/*.yaml", "eval/eval.yml", "evals/eval.y*ml", "eval/*/eval.y*ml", "evals/*/eval.y*ml"],
    ):
        matches = sorted(path for pattern in patterns for path in directory.glob(pattern))
        if len(matches) > 1:
            raise UsageError(f"Found several configs: {', '.join(map(str, matches))}. Name the one to use.")
        if matches:
            return matches[0]
    for parent in Path.cwd().parents if config_path is None else ():
        if (parent / "eval.yaml").is_file():
            return parent / "eval.yaml"
    raise ConfigNotFoundError(f"No eval.yaml in {directory.resolve()}. Name one, or start one with: prompteval init")
