"""Decides, without importing MLflow, whether model requests may be sent before a job's runs have started."""

import sqlite3
from contextlib import closing

from .destination import TrackingDestination

CONFLICTS_QUERY = """
SELECT 1 FROM registered_models WHERE name = :eval_name AND name NOT IN (
    SELECT name FROM registered_model_tags WHERE key = 'mlflow.prompt.is_prompt' AND value = 'true'
)
UNION ALL
SELECT 1 FROM experiments WHERE name = :experiment_name AND lifecycle_stage != 'active'
"""


def is_store_ready(destination: TrackingDestination) -> bool:
    """Whether the store is a SQLite file in which no registered model or deleted experiment has the eval's name.

    Any other store may be down or reject the job, so it has to respond first.
    """
    if destination.sqlite_path is None or destination.is_uninitialized:
        return destination.is_uninitialized
    names = {"eval_name": destination.eval_name, "experiment_name": destination.experiment_name}
    try:
        with closing(sqlite3.connect(destination.sqlite_path, timeout=0)) as connection:
            return connection.execute(CONFLICTS_QUERY, names).fetchone() is None
    except sqlite3.Error:
        return False
