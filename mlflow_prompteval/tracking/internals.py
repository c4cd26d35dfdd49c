"""Calls to MLflow's private API. Tests pin them to the supported MLflow versions."""

import sqlite3
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import batched
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Span, Trace, TraceInfo
from mlflow.store.tracking.rest_store import RestStore
from mlflow.utils.rest_utils import http_request
from packaging.version import InvalidVersion, Version
lazy import sqlalchemy
lazy from mlflow.store.db.utils import _initialize_tables, create_sqlalchemy_engine

from mlflow_prompteval.core import ServiceError

from . import bulk_insert
from .column_limits import fit_trace_info
from .guard import guard_mlflow_calls
from .storage_keys import parse_linked_prompts
from .trace_builder import TraceRecord

MAX_CONCURRENT_REQUESTS = 4
MAX_SPANS_PER_REQUEST = 2000  # The server rejects more than 10,000.
VERSION_TIMEOUT_SECONDS = 30
MIN_SERVER_VERSION = Version("3.4")  # for spans


def get_tracking_store(client: MlflowClient) -> Any:
    return client._tracking_client.store


def check_server_health(client: MlflowClient, timeout_seconds: int) -> None:
    """Send one request, without retries, using the client's TLS and authentication settings."""
    http_request(get_tracking_store(client).get_host_creds(), "/health", "GET", max_retries=0, timeout=timeout_seconds)


def load_server_version(client: MlflowClient) -> None:
    """Give the store the server's version, without which it logs no spans.

    MLflow would request it with a 3 s timeout and no retry, and cache a failure.
    """
    store = get_tracking_store(client)
    response = http_request(store.get_host_creds(), "/version", "GET", timeout=VERSION_TIMEOUT_SECONDS)
    try:
        version = Version(response.text)
    except InvalidVersion:
        client.search_experiments(max_results=1)  # Raises if the API is unavailable too, which is the real cause.
        raise ServiceError(
            f"MLflow's /version endpoint returned HTTP {response.status_code} and no version, which writing traces "
            "requires. Let any proxy forward /version, or use --no-traces."
        ) from None
    if version < MIN_SERVER_VERSION:
        raise ServiceError(
            f"The MLflow server has version {version}, and writing traces requires {MIN_SERVER_VERSION}. "
            "Upgrade it, or use --no-traces."
        )
    store._get_server_version = lambda _: version


def check_database_connection(database_uri: str) -> None:
    """Connect once. MLflow would retry a wrong password or database name for 100 s."""
    engine = create_sqlalchemy_engine(database_uri)
    engine.connect().close()
    engine.dispose()


def load_dataset_records(client: MlflowClient, dataset_id: str) -> list[dict[str, Any]]:
    """Read from the store of `client`. MLflow's public record methods always use the global store."""
    records, _ = get_tracking_store(client)._load_dataset_records(dataset_id, max_results=None)
    return [vars(record) for record in records]


def add_dataset_records(client: MlflowClient, dataset_id: str, records: list[dict[str, Any]]) -> None:
    get_tracking_store(client).upsert_dataset_records(dataset_id, records)


def create_database(path: Path) -> None:
    """Run the migrations in memory, then rename the file to `path`, so that a crash leaves no partial schema."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(path.name + ".new")
    temporary_path.unlink(missing_ok=True)
    with closing(sqlite3.connect(":memory:")) as source, closing(sqlite3.connect(temporary_path)) as target:
        _initialize_tables(sqlalchemy.create_engine("sqlite://", creator=lambda: source))
        source.backup(target)
    temporary_path.replace(path)


def get_traces(client: MlflowClient, trace_ids: list[str]) -> list[Trace]:
    """Fetch traces with their spans. `search_traces` fetches ten at a time, and takes three times as long."""
    return list(get_tracking_store(client).batch_get_traces(trace_ids))


def write_traces(client: MlflowClient, experiment_id: str, traces: Sequence[TraceRecord]) -> None:
    """Store finished traces with their assessments. Idempotent."""
    for info, _ in traces:
        fit_trace_info(info)
    store = get_tracking_store(client)
    if bulk_insert.is_store_supported(store):
        bulk_insert.insert_traces(store, experiment_id, traces)
        return

    @guard_mlflow_calls()  # Worker threads do not inherit the context.
    def write_trace_info(info: TraceInfo) -> None:
        store.start_trace(info)
        if prompts := parse_linked_prompts(info.tags):
            store.link_prompts_to_trace(info.trace_id, prompts)

    # Only spans have a batch endpoint. The other requests are concurrent, so that their round trips overlap.
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS if isinstance(store, RestStore) else 1) as executor:
        list(executor.map(write_trace_info, (info for info, _ in traces)))
    for spans in batched((*trace.spans for trace in traces), MAX_SPANS_PER_REQUEST, strict=False):
        store.log_spans(experiment_id, list(map(Span.from_dict, spans)))
