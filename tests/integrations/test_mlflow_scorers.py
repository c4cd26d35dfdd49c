"""MLflow's scorers as graders, graders as MLflow's scorers, and the model evaluator."""

import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlflow
import pandas
import pytest
from mlflow.entities import Feedback
from mlflow.genai import scorer
from mlflow.genai.judges import make_judge
from mlflow.genai.scorers import Correctness, Guidelines, PIIDetection, RegexMatch, Scorer

from mlflow_prompteval import as_scorer
from mlflow_prompteval.core import Case, GraderError, ModelResponse, ToolCall, UsageError
from mlflow_prompteval.graders import validate_graders
from mlflow_prompteval.integrations.mlflow import evaluator
from tests.graders.helpers import grade_output, make_grader


def make_constant_scorer(value, **options):
    return scorer(lambda outputs: value, name="fixed", **options)


def test_scorer_receives_mlflow_arguments():
    @scorer
    def matches(inputs, outputs, expectations):
        return Feedback(value=outputs == expectations["expected_response"], rationale=inputs["q"])

    grade = grade_output(matches, "a", "a", q="why")
    assert (make_grader(matches).info.name, grade.passed, grade.reason) == ("matches", True, "why")
    assert grade_output(matches, "a", q="why") is None


@pytest.mark.parametrize(
    ("mlflow_scorer", "passed", "score"),
    [
        (make_constant_scorer("no"), False, 0),
        (make_constant_scorer(0.75), True, 0.75),
        (make_constant_scorer(3, pass_if=lambda value: value > 3), False, 3),
        (make_constant_scorer("good", pass_if=lambda value: value == "good"), True, 1),
        (make_constant_scorer([Feedback("a", True), Feedback("b", "no")]), False, 0.5),
        (RegexMatch(pattern=r"\w+@"), True, 1),
        (PIIDetection(), False, 0),
    ],
)
def test_scorer_return_values_convert_to_grades(mlflow_scorer, passed, score):
    grade = grade_output(mlflow_scorer, "Write to kim@example.com")
    assert (grade.passed, grade.score) == (passed, score)


@pytest.mark.parametrize(
    "mlflow_scorer",
    [
        make_constant_scorer("unsure"),
        make_constant_scorer(Feedback(error="down")),
        scorer(lambda outputs: 1 / 0, name="broken"),
    ],
)
def test_scorer_without_verdict_raises_grader_error(mlflow_scorer):
    with pytest.raises(GraderError):
        grade_output(mlflow_scorer, "x")


def test_scorer_returning_none_leaves_case_ungraded():
    assert grade_output(make_constant_scorer(None), "x") is None


def test_scorer_receives_trace_and_session():
    @scorer
    def has_tool_call(trace):
        return [span.inputs for span in trace.search_spans(span_type="TOOL")] == [{"id": 7}]

    @scorer
    def has_output(session):
        return session[0].data.spans[0].outputs == "Done"

    response = ModelResponse("Done", (ToolCall("order", {"id": 7}),))
    assert grade_output(has_tool_call, response).passed
    assert grade_output(has_output, response).passed
    assert not Path("mlflow.db").exists()


def test_mlflow_judge_grades_with_prompt_variables_only(api, monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", api.environment["OPENAI_BASE_URL"])
    api.responder = lambda call: {"result": "no", "rationale": "It is curt."}
    grade = grade_output(
        Guidelines(guidelines="Be warm.", model="openai:/gpt-5"), "No.", q="Why?", variables=("q",), pin="4821"
    )
    assert (grade.passed, grade.reason) == (False, "It is curt.")
    assert "Why?" in api.calls[0].text
    assert "4821" not in api.calls[0].text


MODEL = "openai:/gpt-5"


def test_mlflow_judge_skips_case_without_required_expectation():
    similarity_judge = make_judge("alike", "Is {{ outputs }} like {{ expectations }}?", model=MODEL)
    for judge in (make_grader(Correctness(model=MODEL)), make_grader(similarity_judge)):
        assert [judge.is_applicable(Case({"q": "?"}, expected)) for expected in ("a", None)] == [True, False]


def test_mlflow_judge_on_another_endpoint_warns_of_untracked_cost_and_rejects_budget(monkeypatch):
    specs = [
        Correctness(model="gemini:/gemini-3-flash"),
        make_judge("kind", "Is {{ outputs }} kind?", model=MODEL, base_url="http://127.0.0.1:1/v1"),
        Guidelines(guidelines="Be warm."),
        PIIDetection(),
    ]
    graders, cases = [make_grader(spec) for spec in specs], [Case({"q": "?"}, "a")]
    assert [note.split()[3] for note in validate_graders(graders, cases)] == ["correctness", "kind"]
    monkeypatch.setenv("OPENAI_API_BASE", "http://127.0.0.1:1/v1")
    assert make_grader(Guidelines(guidelines="Be warm.")).calls_model_directly
    with pytest.raises(UsageError, match="a budget cannot be kept"):
        validate_graders(graders, cases, has_budget=True)


def test_scorer_class_is_rejected():
    with pytest.raises(UsageError, match=r"Pass an instance: PIIDetection\(\)"):
        make_grader(PIIDetection)


def test_scorer_loads_from_python_reference():
    Path("scorers.py").write_text("from mlflow.genai.scorers import RegexMatch\ndigits = RegexMatch(pattern='[0-9]')")
    assert not grade_output({"type": "python:scorers.py:digits", "extract": "[a-z]+"}, "1 a").passed


def test_scorer_digest_includes_settings():
    class Shorter(Scorer):
        limit: int

        def __call__(self, outputs):
            return len(outputs) < self.limit

    for make_scorer in (
        lambda size: Shorter(name="s", limit=size),
        lambda size: RegexMatch(pattern="a" * size),
        make_constant_scorer,
    ):
        first, repeated, changed = (make_grader(make_scorer(size)).info.digest for size in (1, 1, 2))
        assert first == repeated != changed


def test_as_scorer_works_in_genai_evaluate(api, store):
    api.responder = lambda call: {"reason": "Fine.", "score": 10 if "1,200" in call.text else 5}
    data = [
        {"inputs": {"q": "a"}, "outputs": "$1,200.", "expectations": {"expected_response": "1200", "words": 1}},
        {"inputs": {"q": "b"}, "outputs": "It is 25", "expectations": {"expected_response": "5", "words": 3}},
    ]
    specs = ["number", {"type": "length", "max_words": "{{ words }}"}, {"type": "rubric", "name": "tone"}]
    result = mlflow.genai.evaluate(data=data, scorers=[as_scorer(spec) for spec in specs])
    assert {name: result.metrics[f"{name}/mean"] for name in ("number", "length", "tone")} == {
        "number": 0.5,
        "length": 1,
        "tone": 7.5,
    }


CALL = {"name": "weather", "arguments": '{"city": "Paris"}'}
TEXT, OUTPUT_TEXT = ({"type": kind, "text": "Sunny"} for kind in ("text", "output_text"))
MESSAGE = {"role": "assistant", "content": "Sunny", "tool_calls": [{"type": "function", "function": CALL}]}
WEATHER = {"type": "tool_call", "tool": "weather", "arguments": {"city": "Paris"}}


@pytest.mark.parametrize(
    "response",
    [
        {"choices": [{"message": MESSAGE}]},
        {"messages": [{"role": "user", "content": "Well?"}, MESSAGE]},
        {"role": "assistant", "content": [TEXT, {"type": "tool_use", "name": "weather", "input": {"city": "Paris"}}]},
        {"output": [{"type": "function_call", **CALL}, {"role": "assistant", "content": [OUTPUT_TEXT]}]},
    ],
)
def test_as_scorer_parses_provider_response(response):
    assert as_scorer("exact")(outputs=response, expectations={"answer": "sunny"}).value is True
    assert as_scorer(WEATHER)(outputs=response).value is True


def test_as_scorer_reads_tool_calls_from_trace(store):
    mlflow.tracing.reset()  # MLflow's exporter keeps the store of the first test that traced
    weather = mlflow.trace(lambda city: "Sunny", name="weather", span_type="TOOL")
    data = [{"inputs": {"city": city}} for city in ("Paris", "Rome")]
    predict = mlflow.trace(lambda city: weather(city))
    result = mlflow.genai.evaluate(data=data, predict_fn=predict, scorers=[as_scorer(WEATHER)])
    assert result.metrics["tool_call/mean"] == 0.5


def test_per_row_setting_applies_and_is_not_used_as_reference(api):
    api.responder = lambda call: {"reason": "", "score": 8}
    rubric_scorer = as_scorer({"type": "rubric", "pass_at": "{{ threshold }}"})
    assert rubric_scorer(outputs="Hi", expectations={"threshold": 9}).value is False
    assert "<reference" not in api.calls[0].text


def test_concurrent_rows_share_one_judge():
    Path("judge.py").write_text(
        "import asyncio\n"
        "barrier = asyncio.Barrier(2)  # requires both rows on one event loop\n"
        "async def judge(prompt):\n"
        "    await asyncio.wait_for(barrier.wait(), 60)\n"
        "    return {'reason': '', 'passed': True}\n"
    )
    judge = as_scorer("judge", judge="python:judge.py:judge")
    with ThreadPoolExecutor(2) as executor:
        assert list(executor.map(lambda output: judge(outputs=output).value, "ab")) == [True, True]


def test_pairwise_cannot_be_a_scorer():
    with pytest.raises(UsageError, match="baseline"):
        as_scorer("pairwise")


FRAME = pandas.DataFrame({"q": ["a", "b", "c", "d"], "truth": ["A", "B", "C", "x"]})


def test_model_evaluator_grades_a_model(store):
    result = mlflow.models.evaluate(
        lambda frame: frame["q"].str.upper(), FRAME, targets="truth", model_type="text", evaluators="prompteval"
    )
    assert result.metrics["accuracy"] == store.get_run(result.run_id).data.metrics["accuracy"] == 0.75
    assert list(result.tables["eval_results_table"]["passed"]) == [True, True, True, False]


def test_model_evaluator_rejects_ambiguous_predictions(store):
    def compute_accuracy(model, **options):
        options |= {"targets": "truth", "model_type": "text", "evaluators": "prompteval"}
        return mlflow.models.evaluate(model, FRAME, **options).metrics["accuracy"]

    def predict_two_columns(frame):
        return pandas.DataFrame({"tokens": 5, "answer": frame["q"]})

    assert compute_accuracy(predict_two_columns, predictions="answer") == 0.75
    with pytest.raises(UsageError, match="Choose from: tokens, answer"):
        compute_accuracy(predict_two_columns)
    with pytest.raises(UsageError, match="one prediction per row: expected 4, got 1"):
        compute_accuracy(lambda frame: "abcx")


def test_model_evaluator_grades_stored_predictions(store):
    result = mlflow.models.evaluate(
        data=FRAME.assign(prediction=["It is A", "It is B", "No", None]),
        predictions="prediction",
        targets="truth",
        model_type="text",
        evaluators="prompteval",
        evaluator_config={"graders": ["contains"]},
    )
    assert (result.metrics["accuracy"], result.metrics["errors"]) == (0.5, 1)


def test_model_evaluator_is_skipped_unless_requested(store):
    data = pandas.DataFrame({"x": [1, 2], "y": [1.0, 2.0], "prediction": [1.0, 3.0]})
    result = mlflow.models.evaluate(data=data, predictions="prediction", targets="y", model_type="regressor")
    assert result.metrics["max_error"] == 1
    assert "accuracy" not in result.metrics


def test_model_evaluator_is_selected_by_graders_config(store):
    data = pandas.DataFrame({"x": [1, 2], "y": [1.0, 2.0], "prediction": [1.0, 3.0]})
    config = {"graders": ["number"]}
    result = mlflow.models.evaluate(
        data=data, predictions="prediction", targets="y", model_type="regressor", evaluator_config=config
    )
    assert (result.metrics["max_error"], result.metrics["accuracy"]) == (1, 0.5)


def test_evaluator_entry_point_imports_no_package_module(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("mlflow_prompteval")]:
        monkeypatch.setitem(sys.modules, name, None)
    assert "Evaluator" in runpy.run_path(evaluator.__file__)
