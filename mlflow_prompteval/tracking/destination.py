"""The tracking store and experiment that receive runs, and their UI links."""

import os
import re
import sys
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlencode

from mlflow_prompteval.config.eval_config import MlflowConfig
from mlflow_prompteval.core import UsageError, mask_uri_credentials, quote_argument

from .storage_keys import PARENT_RUN_TAG

SQLITE_URI_PREFIX = "sqlite:///"
DEFAULT_UI_PORT = "5000"
MAX_NAME_LENGTH = 250  # MLflow's columns for the names of experiments and prompts have 256 characters.
DATABRICKS_URI_PATTERN = re.compile(
    r"(?i)databricks(?:-uc)?(?::|$)|https?://[^/]*\.(?:databricks\.com|azuredatabricks\.net)(?:[:/?]|$)"
)

_caller_active_run: ContextVar[Any] = ContextVar("caller_active_run", default=None)


@dataclass(frozen=True)
class TrackingDestination:
    uri: str = field(repr=False)
    eval_name: str | None  # also the name of the registered prompt
    experiment_name: str | None
    experiment_id: str | None = None  # takes precedence over `experiment_name`
    parent_run_id: str | None = None

    def __post_init__(self) -> None:
        if any(map(DATABRICKS_URI_PATTERN.match, (self.uri, os.environ.get("MLFLOW_REGISTRY_URI", "")))):
            raise UsageError(
                "Databricks is not supported as a tracking store or prompt registry. Set MLFLOW_TRACKING_URI or "
                "mlflow.tracking_uri, and any MLFLOW_REGISTRY_URI, to an open-source MLflow server or a database, "
                "such as sqlite:///mlflow.db."
            )
        for subject, name in {"eval": self.eval_name, "experiment": self.experiment_name}.items():
            if name and len(name) > MAX_NAME_LENGTH:
                raise UsageError(f"The {subject}'s name has {len(name)} characters. The limit is {MAX_NAME_LENGTH}.")

    @classmethod
    def resolve_from_config(cls, eval_name: str | None, config: MlflowConfig, root: Path) -> TrackingDestination:
        """Resolve in order of precedence: the caller's active run, the MLFLOW_* variables, then `config`."""
        if uri := os.environ.get("MLFLOW_TRACKING_URI"):
            uri = _make_uri_absolute(uri, Path.cwd())
        elif config.tracking_uri:
            uri = _make_uri_absolute(config.tracking_uri, root)
        else:
            uri = _make_uri_absolute(SQLITE_URI_PREFIX + "mlflow.db", Path.cwd())
        active_run = _caller_active_run.get() or _get_active_run()
        return cls(
            uri,
            eval_name,
            experiment_name=os.environ.get("MLFLOW_EXPERIMENT_NAME") or config.experiment or eval_name,
            experiment_id=active_run.info.experiment_id if active_run else os.environ.get("MLFLOW_EXPERIMENT_ID"),
            parent_run_id=active_run.info.run_id if active_run else os.environ.get("MLFLOW_RUN_ID"),
        )

    @property
    def sqlite_path(self) -> Path | None:
        if not self.uri.startswith(SQLITE_URI_PREFIX):
            return None
        return Path(unquote(self.uri.removeprefix(SQLITE_URI_PREFIX).partition("?")[0]))

    @property
    def is_uninitialized(self) -> bool:
        """Whether the store is a SQLite file that does not exist yet. A read must not create it."""
        return self.sqlite_path is not None and not self.sqlite_path.exists()

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def parent_run_tags(self) -> dict[str, str]:
        return {PARENT_RUN_TAG: self.parent_run_id} if self.parent_run_id else {}

    def __str__(self) -> str:
        return mask_uri_credentials(self.uri)

    @property
    def ui_command(self) -> str | None:
        if self.is_server:
            return None
        if self.sqlite_path == Path.cwd() / "mlflow.db":
            return "mlflow ui"
        return f"mlflow ui --backend-store-uri {quote_argument(str(self))}"

    def build_run_url(self, experiment_id: str, run_id: str, baseline_run_id: str | None = None) -> str:
        """Return the URL of the run's per-case view, compared with `baseline_run_id` if that is given."""
        local_url = f"http://127.0.0.1:{os.environ.get('MLFLOW_PORT') or DEFAULT_UI_PORT}"  # as `mlflow ui` reads it
        base_url = re.sub(r"//[^/]*@", "//", self.uri).rstrip("/") if self.is_server else local_url
        # Only a selected pair of traces makes the UI open the Details tab. It then deselects a pair that is unknown.
        selection = {"baselineTraceId": "none", "candidateTraceId": "none"}
        is_comparison = baseline_run_id not in (None, run_id)
        query = {"compare": "true", "compareRuns": run_id, **selection} if is_comparison else {}
        if (workspace := os.environ.get("MLFLOW_WORKSPACE", "").strip()) not in ("", "default"):
            query["workspace"] = workspace
        url = f"{base_url}/#/experiments/{experiment_id}/evaluation-runs/{baseline_run_id or run_id}/details"
        return f"{url}?{urlencode(query)}" if query else url


def capture_active_run() -> None:
    """Save MLflow's thread-local active run in the current context, for use on another thread."""
    _caller_active_run.set(_get_active_run())


def _get_active_run() -> Any:
    return sys.modules["mlflow"].active_run() if "mlflow" in sys.modules else None


def _make_uri_absolute(uri: str, base_directory: Path) -> str:
    if not uri.startswith(SQLITE_URI_PREFIX) or Path(path := uri.removeprefix(SQLITE_URI_PREFIX)).is_absolute():
        return uri
    escaped_directory = base_directory.resolve().as_posix().replace("%", "%25").replace("?", "%3F")
    return f"{SQLITE_URI_PREFIX}{escaped_directory}/{path}"
