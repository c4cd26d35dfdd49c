import os
from pathlib import Path

import pytest
lazy import mlflow

from mlflow_prompteval.config import dump_yaml
from mlflow_prompteval.workflows.project import Project
from tests.support.case_generator import FakeCaseGenerator
lazy from tests.support.evals import respond_from_prompt
lazy from tests.support.fake_api import FakeApi

# MLflow reads these at import time, so it is imported lazily.
os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    DO_NOT_TRACK="1",
    MLFLOW_MODEL_CATALOG_URI="",
    MLFLOW_DISABLE_AGENT_HINT="true",
    HARBOR_TELEMETRY="0",
)
PRESERVED_ENV_VARS = {"MLFLOW_DISABLE_TELEMETRY", "MLFLOW_MODEL_CATALOG_URI", "MLFLOW_DISABLE_AGENT_HINT"}
CLEARED_ENV_PREFIXES = (
    "ANTHROPIC_",
    "OPENAI_",
    "AWS_BEARER",
    "MLFLOW_",
    "PROMPTEVAL_",
    "GITHUB_",
    "CI_MERGE_",
    "CLOUD_ML",
)
SHARED_DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Run each test in an empty directory, without the developer's API keys or server settings."""
    for name in os.environ.keys() - PRESERVED_ENV_VARS:
        if name.startswith(CLEARED_ENV_PREFIXES):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shared_data():
    if not SHARED_DATA_DIRECTORY.is_dir():
        pytest.skip(f"the public reference data is not in {SHARED_DATA_DIRECTORY}")
    return SHARED_DATA_DIRECTORY


@pytest.fixture
def api(monkeypatch):
    """A `FakeApi` server on loopback, with the provider SDKs configured to use it."""
    with FakeApi() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "mlflow.db"
    mlflow.MlflowClient(f"sqlite:///{path}").search_experiments()
    return path.read_bytes()


@pytest.fixture
def store(tmp_path, monkeypatch, empty_database):
    """A client for a new MLflow store, which is also set as MLFLOW_TRACKING_URI."""
    (tmp_path / "mlflow.db").write_bytes(empty_database)
    uri = f"sqlite:///{tmp_path / 'mlflow.db'}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    yield mlflow.MlflowClient(uri)
    while mlflow.active_run():
        mlflow.end_run()
    mlflow.set_tracking_uri(None)


@pytest.fixture
def model(api):
    """The `api` fixture, responding as the prompts from `tests.support.evals` specify."""
    api.responder = respond_from_prompt
    return api


@pytest.fixture
def write_file():
    """Write a file in the test's directory: a string verbatim, and any other value as YAML."""

    def write_file(path, content):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(content if isinstance(content, str) else dump_yaml(content))

    return write_file


@pytest.fixture
def write_config(write_file):
    """Write prompt.md and eval.yaml. Keyword arguments override the config's keys."""

    def write_config(template="Route this ticket: {{ ticket }}", **options):
        write_file("prompt.md", template)
        write_file("eval.yaml", {"name": "tickets", "prompt": "prompt.md", "dataset": "cases"} | options)

    return write_config


@pytest.fixture
def case_generator(api):
    api.responder = FakeCaseGenerator()
    return api.responder


@pytest.fixture
def load_cases():
    """Load the dataset as a run does, and return its cases sorted by id."""

    def load_cases():
        project = Project.from_config()
        return sorted(project.load_dataset(project.load_prompts()).cases, key=lambda case: case.id)

    return load_cases
