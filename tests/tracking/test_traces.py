import json
from dataclasses import replace
from pathlib import Path

import pytest
from mlflow.genai.utils import trace_utils

from mlflow_prompteval.core import Case, CaseResult, Message, Prompt, Settings, Trajectory
from mlflow_prompteval.tracking.in_memory_traces import build_in_memory_session, build_in_memory_trace
from mlflow_prompteval.tracking.trace_builder import TraceBuilder
from tests.support.cli import run_cli
from tests.support.evals import list_runs, list_traces, make_prompt, write_cases, write_eval
from tests.support.trajectories import (
    RAG_APP_SOURCE,
    make_conversation,
    make_response,
    make_retrieval,
    make_tool_loop,
    make_tool_steps,
)

CASE = Case({"question": "Where is A1?"}, "yes", "order 'A1'")
REQUEST = Prompt.from_text("{{ question }}").render_request(CASE)


def build_traces(trajectory):
    return TraceBuilder("1", "0" * 32, "quiz", 1, ()).build_traces(REQUEST, CaseResult(CASE, 0, trajectory))


def search_traces(store, filter_string=None):
    experiment_id = store.get_experiment_by_name("quiz").experiment_id
    return store.search_traces(locations=[experiment_id], filter_string=filter_string, order_by=["timestamp ASC"])


def list_root_inputs(store, run_id):
    roots = (span for trace in list_traces(store, run_id) for span in trace.data.spans if span.parent_id is None)
    return sorted((root.inputs for root in roots), key=str)


def test_mlflow_judges_read_tool_calls_documents_and_tools_from_the_steps():
    steps = [make_retrieval("d1", "d2"), *make_tool_steps("A1"), *make_tool_steps("B2", "No such order", is_error=True)]
    trajectory = Trajectory.from_steps([*steps, make_response("yes")])
    tool = {"name": "get_order", "input_schema": {"type": "object", "properties": {"order_id": {"type": "string"}}}}

    trace = build_in_memory_trace(CASE.inputs, "yes", trajectory, replace(REQUEST, settings=Settings(tools=[tool])))

    calls = trace_utils.extract_tools_called_from_trace(trace)
    assert [(call.arguments["order_id"], call.outputs, call.exception) for call in calls] == [
        ("A1", "shipped", None),
        ("B2", "No such order", "Exception: No such order"),
    ]
    (documents,) = trace_utils.extract_retrieval_context_from_trace(trace).values()
    assert documents == [{"content": f"text of {name}", "doc_uri": name} for name in ("d1", "d2")]
    assert [tool.function.name for tool in trace_utils.extract_available_tools_from_trace(trace)] == ["get_order"]
    assert trace.info.token_usage["total_tokens"] == 36


def test_mlflow_judges_read_a_conversation_from_its_session():
    session = build_in_memory_session(CASE.inputs, "yes", make_conversation())
    messages = trace_utils.resolve_conversation_from_session(session)
    assert [message["content"] for message in messages] == ["Where is my order?", "Which one?", "A1", "yes"]


def test_trace_size_is_linear_in_the_steps():
    def measure_size(call_count):
        steps = [*make_tool_steps(result="x" * 500) for _ in range(call_count)]
        (trace,) = build_traces(Trajectory.from_steps([*steps, make_response("yes")]))
        return len(json.dumps(trace.spans))

    assert 9 < measure_size(200) / measure_size(20) <= 10


def test_single_call_has_only_a_root_span():
    (trace,) = build_traces(Trajectory.from_response(make_response("yes")))
    assert len(trace.spans) == 1 and "mlflow.trace.session" not in trace.info.trace_metadata


def test_limit_is_a_tag():
    (trace,) = build_traces(make_tool_loop(limit_reached="max_steps"))
    assert trace.info.tags["prompteval.limit_reached"] == "max_steps"


@pytest.mark.parametrize("unanswered_messages", [(), (Message("user", "Thanks"),)])
def test_conversation_is_a_session_whose_last_trace_belongs_to_the_run(unanswered_messages):
    trajectory = make_conversation()
    first, last = build_traces(replace(trajectory, steps=trajectory.steps + unanswered_messages))

    (session_id,) = {trace.info.trace_metadata["mlflow.trace.session"] for trace in (first, last)}
    assert session_id.startswith("order__A1_-")
    assert ["mlflow.sourceRun" in trace.info.trace_metadata for trace in (first, last)] == [False, True]
    assert [bool(trace.info.assessments) for trace in (first, last)] == [False, True]
    assert first.info.request_time < last.info.request_time
    assert [trace.info.token_usage["total_tokens"] for trace in (first, last)] == [12, 24]
    assert [span["name"] for span in last.spans] == ["quiz", "model", "get_order", "model"]


@pytest.mark.parametrize("turn_count", [1, 2])
def test_app_spans_are_nested_and_counted_once(store, turn_count):
    Path("app.py").write_text(RAG_APP_SOURCE)
    conversation = {"conversation": {"turns": "turns"}} if turn_count > 1 else {}
    write_eval("{{ question }}", case_count=0, models={"target": "python:app.py:answer_question"}, **conversation)
    write_cases(2, turns=lambda _: json.dumps(["Are you sure?"]))

    assert run_cli("run").exit_code == 0

    (run,), traces = list_runs(store), search_traces(store)
    assert len(list_traces(store, run.info.run_id)) == 2 and len(traces) == 2 * turn_count
    for trace in traces:
        names = {span.span_id: span.name for span in trace.data.spans}
        assert {span.name: names.get(span.parent_id) for span in trace.data.spans} == {
            "quiz": None,
            "answer_question": "quiz",
            "search_documents": "answer_question",
            "generate_answer": "answer_question",
        }
    assert sum(trace.info.token_usage["input_tokens"] for trace in traces) == run.data.metrics["input_tokens"]
    assert sum(trace.info.cost["total_cost"] for trace in traces) == run.data.metrics["cost_usd"] == turn_count


def test_rechecks_have_traces_outside_the_run_views(store, model):
    write_eval(make_prompt())
    run_cli("run")
    write_eval(make_prompt(wrong_cases=[3]))
    for _ in range(2):  # The baseline's run is reused, and then both are.
        assert run_cli("run").exit_code == 1
        runs = list_runs(store)
        assert len(runs) == 2
        for run, expected_value in zip(runs, (True, False), strict=True):
            assert len(list_traces(store, run.info.run_id)) == 30
            rechecks = search_traces(store, run.data.tags["prompteval.rechecks"])
            assert len(rechecks) > 1
            assert sorted(int(trace.info.tags["prompteval.repeat"]) for trace in rechecks) == [*range(len(rechecks))]
            for trace in rechecks:
                assert trace.info.tags["prompteval.case_id"] == "c3" and "prompteval.format" in trace.info.tags
                assert trace.search_assessments(name="passed")[0].value is expected_value


def test_no_traces_applies_to_rechecks(store, model):
    write_eval(make_prompt(), make_prompt(wrong_cases=[3]))
    assert run_cli("run", "--no-traces").exit_code == 1
    assert not search_traces(store)


@pytest.mark.parametrize("is_baseline_reused", [False, True])
@pytest.mark.parametrize("prefixes", [("", "{{ topic }}"), ("{{ topic }}", ""), ("{{ topic }}", "{{ tone }}")])
def test_inputs_are_equal_when_prompts_use_different_variables(store, model, prefixes, is_baseline_reused):
    prompts = [make_prompt(prefix=prefix) for prefix in prefixes]
    write_cases(3, topic=lambda _: "math", tone=lambda _: "kind", unused=str)
    if is_baseline_reused:
        write_eval(prompts[0], case_count=0)
        run_cli("run")
    write_eval(*prompts, case_count=0)
    run_cli("run")

    baseline_inputs, candidate_inputs = (list_root_inputs(store, run.info.run_id) for run in list_runs(store))
    assert baseline_inputs == candidate_inputs
    assert [inputs["question"] for inputs in candidate_inputs] == ["q0", "q1", "q2"]
    assert "unused" not in candidate_inputs[0]


def test_inputs_omit_recorded_columns(store):
    write_eval("Answer.", case_count=0, models={"target": ["recorded:old", "recorded:new"]})
    write_cases(1, old=lambda _: "a0", new=lambda _: "a0")
    run_cli("run")
    inputs = [list_root_inputs(store, run.info.run_id) for run in list_runs(store)]
    assert inputs == [[{"case_id": "c0", "question": "q0"}]] * 2
