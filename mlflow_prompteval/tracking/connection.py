"""Connects to a tracking store, failing fast if it is unreachable, and wraps common client calls."""

import logging
import socket
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag, TraceInfo
from mlflow.exceptions import MlflowException

from mlflow_prompteval.core import ServiceError, UsageError, compute_digest

from . import internals
from .destination import TrackingDestination

CONNECT_TIMEOUT_SECONDS = 5
DATABASE_PORTS = {"postgresql": 5432, "mysql": 3306, "mssql": 1433}


def connect_client(destination: TrackingDestination) -> MlflowClient:
    if destination.sqlite_path:
        with create_store_lock(destination):
            if destination.is_uninitialized:
                _create_sqlite_store(destination.sqlite_path)
            return MlflowClient(destination.uri)
    try:
        url = urlsplit(destination.uri)
        if url.hostname and (port := DATABASE_PORTS.get(url.scheme.partition("+")[0])):
            socket.create_connection((url.hostname, url.port or port), CONNECT_TIMEOUT_SECONDS).close()
            internals.check_database_connection(destination.uri)
        client = MlflowClient(destination.uri)
        if destination.is_server:
            internals.check_server_health(client, CONNECT_TIMEOUT_SECONDS)
    except (OSError, MlflowException) as error:
        if getattr(error, "error_code", None) == "INVALID_PARAMETER_VALUE":
            raise
        raise ServiceError(
            f"MLflow at {destination} cannot be reached, so no model request was sent. Start the server, or change "
            "MLFLOW_TRACKING_URI or mlflow.tracking_uri."
        ) from None
    except ValueError:  # Its message can quote part of a password as the port.
        raise UsageError(
            f"The MLflow tracking URI {destination} is malformed. Check its port, and percent-encode any password."
        ) from None
    except ImportError as error:
        raise UsageError(f"The MLflow tracking URI {destination} cannot be used: {error}") from None
    return client


def create_store_lock(destination: TrackingDestination) -> FileLock:
    """Create the inter-process lock for get-or-create operations, which are not atomic in MLflow."""
    file_name = f"prompteval-{compute_digest([destination.uri, str(Path.home())])}.lock"
    return FileLock(Path(tempfile.gettempdir(), file_name), poll_interval=0.02)


def paginate_search(search: Callable[..., Any]) -> Iterator[Any]:
    """Yield every result of a client search method, fetching pages on demand."""
    yield from (page := search(page_token=None))
    while page.token:
        yield from (page := search(page_token=page.token))


def iter_trace_infos(client: MlflowClient, experiment_id: str, query: str, page_size: int = 500) -> Iterator[TraceInfo]:
    search = partial(client.search_traces, locations=[experiment_id], filter_string=query, include_spans=False)
    return (trace.info for trace in paginate_search(partial(search, max_results=page_size)))


def iter_run_traces(client: MlflowClient, experiment_id: str, run_id: str) -> Iterator[TraceInfo]:
    return iter_trace_infos(client, experiment_id, f"metadata.`mlflow.sourceRun` = '{run_id}'")


def log_batch(
    client: MlflowClient,
    run_id: str,
    *,
    metrics: Mapping[str, float] = frozendict(),
    params: Mapping[str, str] = frozendict(),
    tags: Mapping[str, str] = frozendict(),
) -> None:
    now_ms = time.time_ns() // 10**6
    client.log_batch(
        run_id,
        metrics=[Metric(name, value, now_ms, 0) for name, value in metrics.items()],
        params=[Param(name, value) for name, value in params.items()],
        tags=[RunTag(name, value) for name, value in tags.items()],
        synchronous=True,
    )


@contextmanager
def disable_logger(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    logger.disabled = True
    try:
        yield
    finally:
        logger.disabled = False


@disable_logger("mlflow.store.db.utils")
def _create_sqlite_store(database_path: Path) -> None:
    try:
        internals.create_database(database_path)
    except OSError as error:
        raise ServiceError(f"The MLflow store {database_path} cannot be created: {error.strerror}.") from None
