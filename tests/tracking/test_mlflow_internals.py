"""Pins the MLflow internals in use. Run these tests on a new MLflow version before supporting it."""

import json
import sqlite3
from contextlib import closing
from importlib.metadata import requires

import mlflow
import pytest
from mlflow.entities import Span
from mlflow.prompt.constants import PROMPT_EXPERIMENT_IDS_TAG_KEY
from opentelemetry.sdk.trace import TracerProvider
from packaging.requirements import Requirement

from mlflow_prompteval.core import Case, CaseResult, Grade, GraderInfo, ModelResponse, Prompt, Trajectory, Usage
from mlflow_prompteval.tracking import bulk_insert, internals, storage_keys
from mlflow_prompteval.tracking.trace_builder import TraceBuilder
from tests.support.trajectories import make_conversation, make_retrieval, make_tool_loop


def make_app_spans():
    """Two root spans, one of which repeats its child's usage. The other has OpenTelemetry's attribute names."""
    tracer, usage = TracerProvider().get_tracer("app"), {"input_tokens": 7, "cache_read_input_tokens": 3}
    with tracer.start_as_current_span("agent") as agent, tracer.start_as_current_span("chat") as chat:
        agent.set_attributes({"mlflow.chat.tokenUsage": json.dumps(usage), "session.id": '"production"'})
        chat.set_attributes({"mlflow.chat.tokenUsage": json.dumps(usage), "mlflow.llm.cost": '{"total_cost": 0.5}'})
        chat.set_attributes({"mlflow.spanType": '"CHAT_MODEL"', "mlflow.llm.model": '"small"'})
        chat.record_exception(ValueError("retried"))
    with tracer.start_as_current_span("other") as other:
        other.set_attributes({"gen_ai.operation.name": '"chat"', "gen_ai.request.model": '"large"'})
        other.set_attributes({"gen_ai.usage.input_tokens": "4", "gen_ai.usage.output_tokens": "1"})
    return tuple(Span(span._readable_span()).to_dict() for span in (agent, chat, other))


def dump_rows(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("UPDATE entity_associations SET association_id = '', created_time = 0")
        return sorted(line for line in database.iterdump() if line.startswith("INSERT"))


def test_installed_mlflow_version_is_supported():
    (requirement,) = [entry for entry in map(Requirement, requires("mlflow-prompteval")) if entry.name == "mlflow"]
    assert mlflow.__version__ in requirement.specifier
    assert storage_keys.PROMPT_EXPERIMENTS_TAG == PROMPT_EXPERIMENT_IDS_TAG_KEY


@pytest.mark.skipif(
    not mlflow.__version__.startswith(bulk_insert.KNOWN_SCHEMA_VERSION_PREFIX), reason="bulk insert is disabled"
)
def test_bulk_insert_writes_the_same_rows_as_mlflow(store, tmp_path, monkeypatch):
    reference_path = tmp_path / "reference.db"
    experiment_id = store.create_experiment("quiz")
    reference_path.write_bytes((tmp_path / "mlflow.db").read_bytes())
    graders = (GraderInfo("tone", "rubric", "d", "rating", (1, 10), "claude-haiku-5-5"),)
    case, response = Case({"q": "é"}, "a", "c1"), ModelResponse("a", usage=Usage(5, 2), cost_usd=0.1, latency_s=0.2)
    case_results = [
        CaseResult(case, 0, model_error="No"),
        CaseResult(case, 1, Trajectory.from_response(response), {"tone": Grade(True, 8, "Kind")}),
        CaseResult(case, 2, Trajectory.from_response(ModelResponse("b")), grader_errors={"tone": "No verdict"}),
        CaseResult(case, 3, make_tool_loop(is_error=True, limit_reached="max_steps")),
        CaseResult(case, 4, make_conversation()),
        CaseResult(case, 5, Trajectory.from_steps([make_retrieval("d\x00"), response])),
        CaseResult(case, 6, Trajectory((response,), response, spans=make_app_spans())),
        CaseResult(case, 0, make_conversation(), {"tone": Grade(False, 2)}, is_recheck=True),
    ]
    builder = TraceBuilder(experiment_id, "0" * 32, "quiz", 3, graders)
    request = Prompt.from_text("{{ q }}").render_request(case)
    traces = [*builder.build_traces(request, result) for result in case_results]

    assert bulk_insert.is_store_supported(internals.get_tracking_store(store))
    internals.write_traces(store, experiment_id, traces[:2])
    internals.write_traces(store, experiment_id, traces)
    monkeypatch.setattr(bulk_insert, "KNOWN_SCHEMA_VERSION_PREFIX", "none")
    internals.write_traces(mlflow.MlflowClient(f"sqlite:///{reference_path}"), experiment_id, traces)
    assert dump_rows(tmp_path / "mlflow.db") == dump_rows(reference_path)
    assert store.get_trace(traces[-3].info.trace_id).info.token_usage["input_tokens"] == 7 + 4


def test_database_created_in_memory_has_the_mlflow_schema(tmp_path, empty_database):
    def read_schema(path):
        with closing(sqlite3.connect(path)) as database:
            tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master")]
            return {name: database.execute(f"PRAGMA table_info('{name}')").fetchall() for name in tables}

    internals.create_database(tmp_path / "actual.db")
    (tmp_path / "expected.db").write_bytes(empty_database)
    assert read_schema(tmp_path / "actual.db") == read_schema(tmp_path / "expected.db")
