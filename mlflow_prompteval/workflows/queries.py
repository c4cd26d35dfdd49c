"""The Python API for stored runs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

lazy from pandas import DataFrame

from mlflow_prompteval.comparison import Comparison
from mlflow_prompteval.config.eval_config import GateConfig
from mlflow_prompteval.core import Result

from .stored_runs import RUN_COLUMNS, StoredRuns


def compare(
    baseline: Result | str,
    candidate: Result | str,
    *,
    name: str | None = None,
    config: str | Path | None = None,
    gate: Mapping[str, Any] | None = None,
) -> Comparison:
    """Compare two runs, without calling a model or logging anything.

    Args:
        baseline: A result, or a run reference: a run id, a version number, a name, a label, `@alias`, `latest`,
            `previous`, or an MLflow filter that matches one run.
        candidate: A result or a run reference.
        name: The name of the eval whose runs are searched, if it has no config.
        config: The path of eval.yaml or of its directory. Discovered by default, unless `name` is given.
        gate: A gate as in eval.yaml, which overrides the config's.

    Returns:
        The comparison, with `verdict`, `change`, `interval`, `regressions` and `passed`.

    Raises:
        UsageError: A reference does not match exactly one run, or the runs have different graders.
        ServiceError: MLflow is unavailable.
    """
    gate_config = None if gate is None else GateConfig.parse_mapping(gate, "gate")
    return StoredRuns.from_config(config, name).compare_runs(baseline, candidate, gate_config).comparisons[0]


def load_run(reference: str, *, name: str | None = None, config: str | Path | None = None) -> Result:
    """Load a stored run.

    Args:
        reference: A run reference as for `compare`.
        name, config: The eval whose runs are searched, as for `compare`.

    Returns:
        The run's result.

    Raises:
        UsageError: `reference` does not match exactly one run.
        ServiceError: MLflow is unavailable.
    """
    return StoredRuns.from_config(config, name).load_run(reference)


def history(
    name: str | None = None,
    filter: str = "",
    *,
    limit: int | None = None,
    include_reruns: bool = False,
    config: str | Path | None = None,
) -> DataFrame:
    """List the eval's finished runs.

    Args:
        name, config: The eval whose runs are searched, as for `compare`.
        filter: An MLflow filter, such as `params.model = 'claude-haiku-5-5'`.
        limit: Include only the newest `limit` runs.
        include_reruns: Also list the runs that only repeat an earlier variant on the same suite.

    Returns:
        One row per run, oldest first.

    Raises:
        UsageError: `filter` is invalid.
        ServiceError: MLflow is unavailable.
    """
    return _build_dataframe(StoredRuns.from_config(config, name).list_runs(filter, limit, include_reruns))


def case_history(
    name: str | None = None,
    filter: str = "",
    *,
    case: str | None = None,
    limit: int | None = None,
    include_reruns: bool = False,
    config: str | Path | None = None,
) -> DataFrame:
    """List the case results of the eval's finished runs.

    Args:
        name, filter, limit, include_reruns, config: The runs to include, as for `history`.
        case: Include only the case with this id.

    Returns:
        One row per run, case and repeat, oldest run first.

    Raises:
        UsageError: `filter` is invalid, or no run has `case`.
        ServiceError: MLflow is unavailable.
    """
    store = StoredRuns.from_config(config, name)
    return _build_dataframe(store.list_case_rows(store.list_runs(filter, limit, include_reruns), case))


def promote(
    run: Result | str, *, force: bool = False, name: str | None = None, config: str | Path | None = None
) -> int:
    """Move the alias `champion` to a run's prompt version.

    Args:
        run: A result, or a run reference as for `compare`.
        force: Promote the run even if it failed its gate, or is incomplete or partial.
        name, config: The eval whose runs are searched, as for `compare`.

    Returns:
        The number of the promoted version.

    Raises:
        UsageError: The run does not exist, has no registered prompt, or requires `force`.
        ServiceError: MLflow is unavailable.
    """
    reference = run.run_id if isinstance(run, Result) else run
    return int(StoredRuns.from_config(config, name).promote_run(reference, force)["prompt_version"])


def _build_dataframe(rows: list[dict[str, Any]]) -> DataFrame:
    return DataFrame(rows, columns=None if rows else RUN_COLUMNS)
