"""The inputs of RunWriter. They are plain data, so that they can be pickled for the writer process."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mlflow_prompteval.core import Dataset, GraderInfo, Prompt


@dataclass(frozen=True)
class RunSpec:
    """What is known about a run before its first response."""

    label: str
    prompt: Prompt
    model: str
    graders: tuple[GraderInfo, ...]
    dataset: Dataset
    params: Mapping[str, str]
    tags: Mapping[str, str]
    name_stem: str  # the run's name without its version
    input_names: frozenset[str]  # the columns that the variant receives
    log_traces: bool = True
    is_limited: bool = False  # --limit excluded some cases
    is_baseline: bool = False  # the run serves only as the baseline of another


@dataclass(frozen=True)
class RunOutputs:
    artifact_directory: Path
    metrics: Mapping[str, float]
    tags: Mapping[str, str]
    uncompared_tags: Mapping[str, str] = frozendict()  # logged only if the run has never had a verdict


@dataclass(frozen=True)
class RunOrigin:
    """The identity of a stored run's variant."""

    run_id: str
    label: str
    prompt_digest: str
    model: str
    code_digest: str | None  # None for a single call to a model
    code_commit: str | None  # None if the code had uncommitted changes
