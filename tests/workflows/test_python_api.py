import asyncio
import inspect
import os
import pickle
import pydoc
import re
import subprocess
import sys
from pathlib import Path
from typing import get_type_hints

import mlflow
import pandas as pd
import pytest

import mlflow_prompteval as pe
from mlflow_prompteval.workflows.options import RunArguments, RunOptions
from tests.support.evals import make_prompt, write_cases, write_eval

pytestmark = pytest.mark.usefixtures("store", "model")


def capture_request(model, template, **inputs):
    model.responder = lambda call: "ok"
    pe.evaluate(template, [pe.Case(inputs, "ok")], traces=False)
    return model.calls[-1]


def test_evaluate_and_compare():
    write_cases(6)
    old = pe.evaluate(
        make_prompt(wrong_cases=[0, 1]), "cases.csv", model="claude-haiku-5-5", graders=["exact"], name="quiz"
    )
    new = pe.evaluate(
        make_prompt(wrong_cases=[5]), "cases.csv", model="claude-haiku-5-5", graders=["exact"], name="quiz"
    )
    assert (old.accuracy, list(new.to_pandas().passed)) == (pytest.approx(4 / 6), [True] * 5 + [False])
    assert pe.compare(old, new).regressions == pe.compare(old.run_id, new.run_id).regressions == ["c5"]
    assert not pe.compare(old, new, gate={"max": {"regressions": 0}}).passed
    assert list(pe.history("quiz", "metrics.accuracy > 0.7").run_id) == [new.run_id]
    assert len(pe.case_history("quiz")) == 12
    assert pe.promote(new) == 2


def test_run_and_plan():
    write_eval(make_prompt(), make_prompt(wrong_cases=range(9)), case_count=10)
    assert pe.plan().calls == 20
    assert pe.run(traces=False).comparisons[0].verdict == "worse"
    assert pe.plan().calls == 0
    with pytest.raises(pe.PromptEvalError, match="'repeats'"):
        pe.run(repeat=2)


def test_functions_as_model_and_grader():
    async def convert_to_uppercase(inputs):
        return inputs["word"].upper()

    def is_uppercase(output):
        return pe.Grade(output.isupper(), reason="checked")

    result = pe.evaluate(None, [{"word": "a"}, {"word": "1"}], model=convert_to_uppercase, graders=[is_uppercase])
    assert [(row["output"], row["passed"]) for row in result.to_rows()] == [("A", True), ("1", False)]


def test_evaluate_works_inside_an_event_loop_and_as_a_coroutine():
    write_cases(3)

    async def run_notebook_cell():
        return pe.evaluate(make_prompt(), "cases.csv"), await pe.evaluate_async(
            make_prompt(wrong_cases=[0]), "cases.csv"
        )

    assert [round(result.accuracy, 2) for result in asyncio.run(run_notebook_cell())] == [1, 0.67]


def test_run_nests_under_the_active_run_and_preserves_the_callers_state(store):
    write_cases(2)

    async def run_notebook_cell():
        return pe.evaluate(make_prompt(), "cases.csv", name="quiz")

    with mlflow.start_run(experiment_id=store.create_experiment("mine")) as parent:
        environment = dict(os.environ)
        result = asyncio.run(run_notebook_cell())
        assert (mlflow.active_run(), dict(os.environ)) == (parent, environment)
    child = store.get_run(result.run_id)
    assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
    assert child.info.experiment_id == parent.info.experiment_id


def test_a_missing_value_is_reported_and_never_sent(model):
    dataframe = pd.DataFrame({"id": ["a", "b"], "question": ["q1", float("nan")], "expected": ["a1", "a2"]})
    with pytest.raises(pe.PromptEvalError, match=r"missing from 1 case.*\(b\)"):
        pe.evaluate(make_prompt(), dataframe)
    assert not model.calls


@pytest.mark.parametrize("value", ["{{b}}", "{# x", 'say "hi"\nand go', r"\1 \g<0>"])
def test_values_are_substituted_once_and_stay_intact(model, value):
    chat = [{"role": "system", "content": "{{ b }}"}, {"role": "user", "content": "{{a}}"}]
    call = capture_request(model, chat, a=value, b="X")
    assert (call.system, call.text) == ("X", value)


def test_a_prompt_without_variables_is_the_system_prompt(model):
    call = capture_request(model, "Be brief.", question="Why?")
    assert (call.system, call.text) == ("Be brief.", "Why?")
    turns = [("user", "Hi"), ("assistant", "Hello"), ("user", "Why?")]
    call = capture_request(model, "Be brief.", chat=[{"role": role, "content": text} for role, text in turns])
    assert [turn["role"] for turn in call.messages] == ["user", "assistant", "user"]
    with pytest.raises(pe.PromptEvalError, match="exactly one input"):
        capture_request(model, "Be brief.", question="Why?", topic="life")


def test_empty_message_gets_a_placeholder_and_unused_columns_are_not_sent(model):
    call = capture_request(model, "{{ ticket }}", ticket=" ", secret="hidden")
    assert (call.text, "hidden" in str(call.body)) == ("(empty message)", False)


def test_a_prompt_file_with_settings_and_a_prefill(model):
    Path("p.yaml").write_text(
        "model: claude-haiku-4-5\nmax_tokens: 9\nstop_sequences: END\nmessages:\n"
        "  - {role: User, content: '{{ q }}'}\n  - {role: assistant, content: 'Answer:'}\n"
    )
    call = capture_request(model, "p.yaml", q="Why?")
    assert (call.prefill, call.body["max_tokens"], call.body["stop_sequences"]) == ("Answer:", 9, ["END"])


def test_slices_argument_selects_the_slice_columns():
    cases = [
        {"q": f"q{index}", "expected": "a", "output": "ab"[index % 2], "shop": "xy"[index % 2]} for index in range(4)
    ]
    result = pe.evaluate("{{ q }}", cases, model="recorded:output", slices=["shop"])
    assert sorted(score for name, score in result.metrics.items() if re.search("shop.*accuracy$", name)) == [0, 1]


def test_referenced_columns_take_the_spelling_of_the_config():
    cases = [{"Question": "q", "output": "billing", "Keyword": "bill", "Tier": "gold"}]
    grader = {"type": "contains", "values": ["{{\nkeyword }}"], "if": "annotations.get('tier') == 'gold'"}
    result = pe.evaluate(None, cases, model="recorded:output", graders=[grader], traces=False)
    assert (list(result.outcomes[0].case.inputs), result.accuracy) == (["Question", "output", "keyword", "tier"], 1)


def test_importing_the_package_imports_no_submodule():
    program = "import sys, mlflow_prompteval as pe; assert set(pe.__all__) <= set(dir(pe)); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert [name for name in modules if name.startswith(("mlflow", "pydantic"))] == ["mlflow_prompteval"]


def test_star_import_provides_every_export_and_each_can_be_pickled():
    namespace = {}
    exec("from mlflow_prompteval import *", namespace)
    for name in pe.__all__:
        assert pickle.loads(pickle.dumps(namespace[name])) is getattr(pe, name)


def test_help_documents_every_parameter_and_the_return_type_is_exported():
    for name in pe.__all__:
        if inspect.isfunction(function := getattr(pe, name)) and not inspect.iscoroutinefunction(function):
            sections = re.search(r"Args:(.+)Returns:.+Raises:", pydoc.render_doc(function), re.S)
            assert set(inspect.signature(function).parameters) <= set(re.findall(r"(\w+)[:,]", sections[1])), name
            return_type = get_type_hints(function)["return"]
            assert not return_type.__module__.startswith("mlflow_prompteval") or return_type.__name__ in pe.__all__


@pytest.mark.parametrize("name", ["evaluate", "run", "build_dataset"])
def test_sync_function_has_the_signature_of_its_coroutine_and_forwards_every_argument(name, monkeypatch):
    async def echo_arguments(*args, **kwargs):
        return signature.bind(*args, **kwargs).arguments

    function = getattr(pe, name)
    signature = inspect.signature(getattr(pe, f"{name}_async"))
    assert inspect.signature(function) == signature
    monkeypatch.setitem(function.__globals__, f"{name}_async", echo_arguments)
    arguments = {parameter: object() for parameter in signature.parameters if parameter != "options"}
    assert function(**arguments) == arguments


def test_typed_run_arguments_match_the_validated_options():
    assert RunArguments.__optional_keys__ == set(RunOptions.model_fields)
