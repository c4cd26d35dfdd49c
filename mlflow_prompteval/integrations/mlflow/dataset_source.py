"""The `mlflow.dataset_source` entry point, which loads the cases that a run evaluated.

Every `import mlflow` loads this module, so an eager import of MLflow here would be circular. `CasesSource`
subclasses MLflow's base class, and is therefore created on first access.
"""

from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any, Self

lazy from mlflow import MlflowClient, get_tracking_uri

lazy from mlflow_prompteval.core import Case, UsageError
lazy from mlflow_prompteval.tracking.destination import TrackingDestination
lazy from mlflow_prompteval.tracking.run_reader import FINISHED_FILTER, RunReader
lazy from mlflow_prompteval.tracking.storage_keys import DATASET_SOURCE_TYPE


class _CasesSource:
    def __init__(self, run_id: str, digest: str, cases: int, path: str | None = None) -> None:
        self.run_id, self.digest, self.cases, self.path = run_id, digest, cases, path

    def load(self, tracking_uri: str | None = None) -> list[Case]:
        """Load the cases from a run's results, since the dataset file may have changed."""
        run_reader = RunReader(TrackingDestination(tracking_uri or get_tracking_uri(), None, None))
        for run_id in self._iter_finished_run_ids(run_reader.client):
            cases = [case_results[0].case for case_results in run_reader.load_result(run_id).by_case.values()]
            if len(cases) == self.cases:
                return cases
        raise UsageError(f"No finished run contains all {self.cases:,} cases of the dataset {self.digest}.")

    def _iter_finished_run_ids(self, client: MlflowClient) -> Iterator[str]:
        """MLflow stores only the source of a dataset's first run, which may be incomplete, so search later runs too."""
        first_run = client.get_run(self.run_id).info
        if first_run.status == "FINISHED":
            yield self.run_id
        query = f"dataset.digest = '{self.digest}' AND {FINISHED_FILTER}"
        yield from (run.info.run_id for run in client.search_runs([first_run.experiment_id], query))

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_dict(cls, source_dict: dict[str, Any]) -> Self:
        return cls(**source_dict)

    @staticmethod
    def _get_source_type() -> str:
        return DATASET_SOURCE_TYPE

    @staticmethod
    def _can_resolve(raw_source: Any) -> bool:
        return False  # A user's path or URI must never resolve to this source.


@cache
def _create_source_class(base_class: type) -> type:
    return type("CasesSource", (_CasesSource, base_class), {"__module__": __name__})


def __getattr__(name: str) -> type:
    if name != "CasesSource":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Importing MLflow re-enters this function, and resolving a lazy import is not re-entrant.
    return _create_source_class(import_module("mlflow.data.dataset_source").DatasetSource)
