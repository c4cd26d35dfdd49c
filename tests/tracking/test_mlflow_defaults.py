"""MLflow's defaults are overridden for this package's calls, without affecting the caller's process."""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock, patch

import pytest
from google.protobuf import json_format, wrappers_pb2
from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_MAX_RETRIES, MLFLOW_MODEL_CATALOG_URI

import mlflow_prompteval as pe
from mlflow_prompteval.tracking.guard import guard_mlflow_calls
from mlflow_prompteval.tracking.mlflow_defaults import set_mlflow_defaults
from tests.support.servers import find_free_port


def get_settings():
    return MLFLOW_HTTP_REQUEST_MAX_RETRIES.get(), MLFLOW_MODEL_CATALOG_URI.get()


def evaluate_recording():
    return pe.evaluate("{{ q }}", [{"q": "?", "expected": "a", "output": "a"}], model="recorded:output")


def test_guard_affects_neither_the_environment_nor_other_threads(monkeypatch):
    monkeypatch.delenv("MLFLOW_MODEL_CATALOG_URI")
    environment, caller_settings = dict(os.environ), get_settings()
    with ThreadPoolExecutor(1) as executor, guard_mlflow_calls():
        assert get_settings() == (2, "") != caller_settings
        assert executor.submit(get_settings).result() == caller_settings
        assert dict(os.environ) == environment
    assert get_settings() == caller_settings


def test_variable_set_by_the_user_takes_precedence(monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "5")
    with guard_mlflow_calls():
        assert MLFLOW_HTTP_REQUEST_MAX_RETRIES.get() == 5
    with patch.dict(os.environ):
        set_mlflow_defaults()
        assert MLFLOW_HTTP_REQUEST_MAX_RETRIES.get() == 5
        assert os.environ["MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR"] == "1"


def test_only_the_callers_mlflow_calls_record_telemetry(store, monkeypatch):
    telemetry_client = Mock(config=None)
    monkeypatch.setattr("mlflow.telemetry.track.get_telemetry_client", lambda: telemetry_client)
    monkeypatch.setattr("mlflow.telemetry.utils._IS_IN_CI_ENV_OR_TESTING", False)
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    monkeypatch.delenv("DO_NOT_TRACK")
    pe.load_run(evaluate_recording().run_id)
    telemetry_client.add_record.assert_not_called()
    store.create_experiment("caller")
    telemetry_client.add_record.assert_called_once()


def test_unreachable_server_fails_without_retries(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{find_free_port()}")
    monkeypatch.setattr("urllib3.util.Retry.sleep", lambda *_: pytest.fail("The request was retried."))
    with pytest.raises(pe.PromptEvalError, match="cannot be reached"):
        evaluate_recording()


def test_protobuf_warning_about_base64_span_ids_is_silenced():
    with warnings.catch_warnings(record=True, action="always") as caught, patch.dict(os.environ):
        json_format.ParseDict("ab+c", wrappers_pb2.BytesValue())
        assert len(caught) == 1
        set_mlflow_defaults()
        json_format.ParseDict("ab+c", wrappers_pb2.BytesValue())
    assert len(caught) == 1
