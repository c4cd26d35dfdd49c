"""The options of a run, shared by the CLI and Python, and the argument types of the Python API."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypedDict

from pydantic import NonNegativeFloat, PositiveInt, field_validator
lazy from pandas import DataFrame

from mlflow_prompteval.core import Case, Prompt
from mlflow_prompteval.core.validation import ConfigSection
from mlflow_prompteval.targets import TargetSpec


class MlflowPromptVersion(Protocol):
    @property
    def uri(self) -> str: ...


class MlflowDataset(Protocol):
    def to_df(self) -> DataFrame: ...


type StrPath = str | os.PathLike[str]
type PromptSource = StrPath | Mapping[str, Any] | Sequence[Mapping[str, Any]] | Prompt | MlflowPromptVersion
type DatasetSource = StrPath | DataFrame | Iterable[Case] | Iterable[Mapping[str, Any]] | MlflowDataset
type GraderSpec = str | Mapping[str, Any] | Callable[..., Any]


class ExecutionArguments(TypedDict, total=False):
    repeats: int
    limit: int | None
    concurrency: int | None
    fresh: bool
    traces: bool
    batch: bool
    budget: float | None
    early_stop: bool
    confirm: bool


class RunArguments(ExecutionArguments, total=False):
    model: TargetSpec | Sequence[TargetSpec] | None
    baseline: str | None


class RunOptions(ConfigSection):
    """Validated `RunArguments`, with their defaults."""

    model: list[TargetSpec] = []
    baseline: str | None = None
    repeats: PositiveInt = 1
    limit: PositiveInt | None = None
    concurrency: PositiveInt | None = None
    fresh: bool = False
    traces: bool = True
    batch: bool = False
    budget: NonNegativeFloat | None = None
    early_stop: bool = False
    confirm: bool = True

    @field_validator("model", mode="before")
    @classmethod
    def _coerce_to_list(cls, model: object) -> object:
        return [model] if isinstance(model, str) or callable(model) else model
