"""Stores an optimisation as a parent run, with a child run for each candidate that raced.

They have no eval name tag, so `history`, `latest` and the default baselines skip them.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from mlflow.entities import Metric

from . import storage_keys as keys
from .connection import log_batch, paginate_search
from .guard import guard_mlflow_calls
from .run_reader import FINISHED_FILTER, RunReader

TESTED_EVAL_TAG = "prompteval.optimization.tested"  # the eval's name, if the run used its test set
SCORE_METRIC = "selection_score"


@dataclass(frozen=True)
class OptimizationRun:
    name: str
    params: Mapping[str, str]
    metrics: Mapping[str, float]
    artifacts: Mapping[str, str]  # text, by file name
    tags: Mapping[str, str] = field(default_factory=dict)


@guard_mlflow_calls()
def count_test_set_uses(run_reader: RunReader, eval_name: str) -> int:
    query = f"{keys.build_tag_filter(TESTED_EVAL_TAG, eval_name)} AND {FINISHED_FILTER}"
    return sum(1 for _ in paginate_search(partial(run_reader.client.search_runs, [run_reader.experiment_id], query)))


@guard_mlflow_calls()
def log_optimization(
    run_reader: RunReader, parent: OptimizationRun, children: Sequence[OptimizationRun], scores: Mapping[int, float]
) -> str:
    """Return the parent run's id. `scores`, by call count, become a metric that the UI charts against its step."""
    run_id = _log_run(run_reader, parent, run_reader.destination.parent_run_tags)
    now_ms = time.time_ns() // 10**6
    metrics = [Metric(SCORE_METRIC, score, now_ms, call_count) for call_count, score in scores.items()]
    run_reader.client.log_batch(run_id, metrics, synchronous=True)
    for child in children:
        _log_run(run_reader, child, {"mlflow.parentRunId": run_id})
    return run_id


def _log_run(run_reader: RunReader, run: OptimizationRun, parent_tags: Mapping[str, str]) -> str:
    client, tags = run_reader.client, {keys.FORMAT_TAG: str(keys.FORMAT_VERSION), **run.tags, **parent_tags}
    run_id: str = client.create_run(run_reader.experiment_id, tags=tags, run_name=run.name).info.run_id
    status = "FAILED"
    try:
        log_batch(client, run_id, metrics=run.metrics, params=run.params)
        for file_name, text in run.artifacts.items():
            client.log_text(run_id, text, file_name)
        status = "FINISHED"
    finally:
        client.set_terminated(run_id, status)
    return run_id
