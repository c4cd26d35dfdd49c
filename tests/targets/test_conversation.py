import pytest

from mlflow_prompteval import UsageError, evaluate
from tests.support.fake_api import FakeApiError, FakeResponse
from tests.targets.test_tool_loop import ADD_TOOL, add

SIMULATOR = "claude-sonnet-5-5"
SCRIPTED_CASES = [{"turns": '["one", "two", "three"]', "topic": "numbers", "expected": "THREE"}]
GOAL_CASES = [{"goal": "Count to two.", "expected": "TWO"}]
pytestmark = pytest.mark.usefixtures("store")


def respond(call):
    if call.model != SIMULATOR:
        return call.text.upper()
    return {"ONE": "two", "TWO": "###STOP###"}.get(call.text, "one")


@pytest.fixture(autouse=True)
def echoing_model(api):
    api.responder = respond


def evaluate_conversation(cases, prompt="Shout.", *, conversation=None, **options):
    conversation = conversation or {name: name for name in ("turns", "goal") if name in cases[0]}
    return evaluate(prompt, cases, conversation=conversation, judge=SIMULATOR, traces=False, **options)


def list_turns(result):
    return [(turn.message.text, turn.response.text) for turn in result.outcomes[0].trajectory.turns]


def test_scripted_turns_carry_the_history_and_are_cached(api):
    for _ in range(2):
        result = evaluate_conversation(SCRIPTED_CASES)
        assert (result.accuracy, len(api.calls)) == (1, 3)
    assert list_turns(result) == [("one", "ONE"), ("two", "TWO"), ("three", "THREE")]
    assert (api.calls[-1].system, len(api.calls[-1].messages)) == ("Shout.", 5)


def test_prompt_with_a_user_message_supplies_the_first_turn():
    assert list_turns(evaluate_conversation(SCRIPTED_CASES, "On {{ topic }}"))[:2] == [
        ("On numbers", "ON NUMBERS"),
        ("one", "ONE"),
    ]
    assert list_turns(evaluate_conversation(SCRIPTED_CASES, {"system": "On {{ topic }}"}))[0] == ("one", "ONE")


def test_only_an_explicit_max_turns_cuts_a_script():
    cases = [{"turns": list("abcdefghijkl"), "expected": "L"}]
    assert evaluate_conversation(cases).accuracy == 1
    result = evaluate_conversation(cases, conversation={"turns": "turns", "max_turns": 2})
    assert (len(list_turns(result)), result.outcomes[0].trajectory.limit_reached) == (2, "max_turns")


def test_simulated_turn_costs_one_call_that_is_counted_apart(api):
    result = evaluate_conversation(GOAL_CASES)
    metrics, trajectory = result.metrics, result.outcomes[0].trajectory
    assert (list_turns(result), trajectory.limit_reached) == ([("one", "ONE"), ("two", "TWO")], None)
    assert [call.model == SIMULATOR for call in api.calls] == [True, False, True, False, True]
    assert not any("Count to two" in str(call.body) for call in api.calls if call.model != SIMULATOR)
    assert metrics["cost_usd"] == pytest.approx(sum(response.cost_usd for response in trajectory.responses))
    assert metrics["spent_usd"] - metrics["cost_usd"] == pytest.approx(metrics["simulator_cost_usd"])
    assert metrics["simulator_cost_usd"] > 0


@pytest.mark.parametrize("failure", [FakeApiError(400), " ", "###STOP###", FakeResponse("No", "refusal")])
def test_simulator_failure_is_an_error_and_is_not_cached(api, failure):
    api.responder = lambda call: failure
    (outcome,) = evaluate_conversation(GOAL_CASES).outcomes
    assert outcome.status == "model_error" and "simulated user" in outcome.error
    api.responder = respond
    assert evaluate_conversation(GOAL_CASES).accuracy == 1


def test_tools_run_within_each_turn(api):
    def respond_with_tools(call):
        if len(call.tool_results) < int(call.text):
            return FakeResponse(tool_calls=[("add", {"a": int(call.text), "b": 10})], reasoning="Add.")
        return ",".join(call.tool_results)

    api.responder = respond_with_tools
    cases = [{"turns": ["1", "2"], "expected": "11,12"}]
    result = evaluate_conversation(cases, {"system": "Add.", "tools": [ADD_TOOL]}, tools={"functions": [add]})
    assert list_turns(result) == [("1", "11"), ("2", "11,12")]


def test_function_receives_the_history_and_may_return_it():
    def respond_with_history(messages):
        return [*messages, {"role": "assistant", "content": str(len(messages))}]

    result = evaluate_conversation(SCRIPTED_CASES, None, model=respond_with_history)
    assert list_turns(result) == [("one", "1"), ("two", "3"), ("three", "5")]


@pytest.mark.parametrize(
    ("turns", "prompt", "cause"),
    [
        ("Hello", "Shout.", "should be a list"),
        ([], "Shout.", "has no value in 'turns'"),
        (["Hi", {"role": "assistant", "content": "Hi"}], "Shout.", "turn 2, should be the text of a user message"),
        (["Hi"], {"system": "Add.", "tools": [ADD_TOOL]}, "Add `tools`"),
    ],
)
def test_invalid_conversation_is_an_error_before_any_call(api, turns, prompt, cause):
    with pytest.raises(UsageError, match=cause):
        evaluate_conversation([{"turns": turns, "expected": "HI"}], prompt)
    assert api.calls == []


def test_malformed_recording_is_an_error_before_any_call(api):
    cases = [{"id": "a", "log": "Fine"}, {"id": "b", "log": [{"role": "user", "content": "Hi"}]}]
    with pytest.raises(UsageError, match="recorded:log: case b: the message list has no assistant message"):
        evaluate(None, cases, model="recorded:log", graders={"type": "judge", "criteria": "Polite."})
    assert api.calls == []
