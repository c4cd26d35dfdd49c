"""MLflow's model judges as graders: cached, counted, budgeted, and given the whole trace."""

from pathlib import Path

import pytest
from mlflow.genai.judges import make_judge
from mlflow.genai.scorers import Guidelines, RetrievalGroundedness, ToolCallCorrectness

from mlflow_prompteval import evaluate, plan
from mlflow_prompteval.core import Document, ModelResponse, Retrieval, ToolCall, ToolResult, Trajectory
from tests.graders.helpers import grade_output
from tests.support.evals import write_eval
from tests.support.fake_api import FakeResponse

MODEL = "anthropic:/claude-haiku-5-5"
VERDICT = {"result": "yes", "rationale": "Fine."}
TRAJECTORY = Trajectory.from_steps(
    [
        ModelResponse("", (ToolCall("search", {"q": "hours"}, "1"),)),
        Retrieval("hours", (Document("faq", "Open until nine."),)),
        ToolResult("1", "One document"),
        ModelResponse("Until nine."),
    ]
)


def evaluate_judge(model=MODEL, **options):
    judge = Guidelines(guidelines="Be warm.", model=model)
    return evaluate(None, [{"q": "Why?", "reply": "No."}], model="recorded:reply", graders=[judge], **options)


@pytest.mark.parametrize("model", [MODEL, "openai:/gpt-5"])
def test_judge_is_cached_and_counted(api, store, model):
    api.responder = lambda call: VERDICT
    first, second = evaluate_judge(model), evaluate_judge(model)
    assert (first.accuracy, second.accuracy, len(api.calls)) == (1, 1, 1)
    assert first.metrics["judge_cost_usd"] > 0


def test_judge_keeps_the_budget(api, store):
    assert "over budget" in evaluate_judge(budget=1e-9).outcomes[0].error
    assert not api.calls


def test_dry_run_counts_the_judge(api):
    Path("scorers.py").write_text(f"from mlflow.genai.scorers import Safety\nsafety = Safety(model={MODEL!r})")
    write_eval("{{ question }}", case_count=2, graders=["python:scorers.py:safety"])
    assert (plan(baseline="none").calls, api.calls) == (4, [])


def test_trace_judge_reads_the_trace_with_tools_and_is_cached(api):
    def respond(call):
        if call.schema:
            return VERDICT
        return "I have read it." if call.tool_results else FakeResponse(tool_calls=[("list_spans", {})])

    api.responder = respond
    judge = make_judge("efficient", "Is {{ trace }} efficient?", model=MODEL)
    assert all(grade_output(judge, TRAJECTORY).passed for _ in range(2))
    assert len(api.calls) == 3
    assert "search" in api.calls[-1].tool_results[0]


def test_rag_and_tool_scorers_receive_the_steps(api):
    api.responder = lambda call: VERDICT
    assert grade_output(RetrievalGroundedness(model=MODEL), TRAJECTORY, q="Hours?").passed
    assert "Open until nine." in api.calls[0].text
    scorer = ToolCallCorrectness(model=MODEL, should_exact_match=True)
    for query, passed in (("hours", True), ("prices", False)):
        expected_calls = [{"name": "search", "arguments": {"q": query}}]
        assert grade_output(scorer, TRAJECTORY, q="Hours?", expected_tool_calls=expected_calls).passed is passed
