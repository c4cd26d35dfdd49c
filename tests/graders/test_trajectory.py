import json
from collections import Counter
from itertools import combinations, permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlflow_prompteval import evaluate
from mlflow_prompteval.core import ModelResponse, ToolCall, ToolResult, Trajectory, UsageError
from tests.graders.helpers import grade_output

MODES = ("strict", "unordered", "subset", "superset", "in_order")
WRITING_TOOLS = [
    *("book_reservation", "cancel_reservation", "send_certificate"),
    *(f"update_reservation_{name}" for name in ("flights", "baggages", "passengers")),
]
# The settings, and for each of MODES the number of passing trials and of verdicts that agree with the reward.
TAU_BENCH_COUNTS = {
    "all": ({}, [(12, 128), (12, 128), (38, 120), (76, 154), (76, 154)]),
    "writing": ({"tools": WRITING_TOOLS}, [(77, 187), (77, 187), (112, 152), (117, 165), (117, 165)]),
    "successful": (
        {"tools": WRITING_TOOLS, "failed_result": "^Error"},
        [(87, 195), (87, 195), (129, 153), (117, 165), (117, 165)],
    ),
}


def make_trajectory(calls):
    """Return a trajectory with a step for each (name, arguments) pair, and a final answer."""
    steps = [(ModelResponse("", (ToolCall(*call, "id"),)), ToolResult("id", "ok")) for call in calls]
    return Trajectory.from_steps([*(step for pair in steps for step in pair), ModelResponse("Done")])


def grade_calls(actual, expected, **options):
    expected_calls = [{"name": name, "arguments": arguments} for name, arguments in expected]
    return grade_output({"type": "trajectory", **options}, make_trajectory(actual), expected_calls)


def test_tau_bench_counts(shared_data, store):
    trials = list(map(json.loads, (shared_data / "tau-bench/gpt-4o-airline.jsonl").read_text().splitlines()))
    cases = [
        {"id": f"t{index}", "messages": trial["messages"], "expected": trial["expected_actions"]}
        for index, trial in enumerate(trials)
    ]
    graders = [
        {"type": "trajectory", "name": f"{name}_{mode}", "mode": mode, **options}
        for name, (options, _) in TAU_BENCH_COUNTS.items()
        for mode in MODES
    ]
    result = evaluate(None, cases, model="recorded:messages", graders=graders, traces=False)
    for name, (_, counts) in TAU_BENCH_COUNTS.items():
        for mode, expected_counts in zip(MODES, counts, strict=True):
            verdicts = [result.by_case[case["id"]][0].grades[f"{name}_{mode}"].passed for case in cases]
            agreement = sum(passed == trial["reward"] for passed, trial in zip(verdicts, trials, strict=True))
            assert (sum(verdicts), agreement) == expected_counts, (name, mode)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from("ab"), max_size=4), st.lists(st.sampled_from("ab"), max_size=4))
def test_modes_agree_with_their_definitions(actual, expected):
    definitions = {
        "strict": actual == expected,
        "unordered": Counter(actual) == Counter(expected),
        "subset": Counter(actual) <= Counter(expected),
        "superset": Counter(actual) >= Counter(expected),
        "in_order": tuple(expected) in combinations(actual, len(expected)),
    }
    actual_calls, expected_calls = ([("get", {"key": key}) for key in keys] for keys in (actual, expected))
    assert {mode: grade_calls(actual_calls, expected_calls, mode=mode).passed for mode in MODES} == definitions


ARGUMENTS = st.fixed_dictionaries({}, optional={"x": st.just(1), "y": st.just(1)})


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(ARGUMENTS, ARGUMENTS), max_size=4))
def test_partial_arguments_pass_if_any_assignment_exists(pairs):
    actual, expected = ([("get", pair[side]) for pair in pairs] for side in (0, 1))
    has_assignment = any(
        all(call[1].keys() >= pattern[1].keys() for call, pattern in zip(order, expected, strict=True))
        for order in permutations(actual)
    )
    assert grade_calls(actual, expected, arguments="subset").passed == has_assignment


@pytest.mark.parametrize(
    ("options", "expected", "reason"),
    [
        ({}, ["book", "search"], ""),
        ({}, '[{"name": "search"}, {"function": {"name": "book"}}]', ""),
        ({"tools": ["book"]}, "book", ""),
        ({"tools": ["cancel"]}, "none", ""),
        ({"calls": ["search", "book"]}, "ignored", ""),
        ({"failed_result": "^ok"}, [], ""),
        ({"tools": "book", "arguments": "ignore"}, {"name": "book", "input": {"seat": 9}}, ""),
        ({"tools": "book", "arguments": "subset"}, {"name": "book", "args": {"seat": {"row": 1.0}}}, ""),
        ({"mode": "superset"}, {"name": "search", "args": {"q": "paris"}}, 'Missing search({"q": "paris"})'),
        ({}, ["book", "cancel"], 'Missing cancel. Unexpected search({"q": "Paris"})'),
        ({"mode": "strict"}, ["book", "search"], "Wrong order: expected book, search, got search, book"),
    ],
)
def test_expected_forms_and_reasons(options, expected, reason):
    trajectory = make_trajectory([("search", {"q": "Paris"}), ("book", {"seat": {"row": 1, "side": "A"}})])
    grade = grade_output({"type": "trajectory", **options}, trajectory, expected)
    assert (grade.passed, grade.reason) == (not reason, reason)


def test_tool_call_needs_a_call_for_each_expected_call_in_any_step():
    expected = [{"name": "book", "arguments": {}}, {"name": "book", "arguments": {"seat": 1}}]
    calls = [("book", {"seat": 1}), ("book", {"seat": 2})]
    assert grade_output("tool_call", make_trajectory(calls), expected).passed
    assert not grade_output("tool_call", make_trajectory(calls[:1]), expected).passed
    assert not grade_output("tool_call", make_trajectory(calls), "none").passed


@pytest.mark.parametrize("grader", [{"type": "trajectory", "tools": ["bok"]}, {"type": "tool_call", "tool": "bok"}])
def test_unknown_tool_name_is_rejected_before_any_call(api, grader):
    tools = [{"name": "book", "description": "Books.", "input_schema": {"type": "object"}}]
    prompt = {"messages": [{"role": "user", "content": "{{ q }}"}], "tools": tools}
    with pytest.raises(UsageError, match=r"no prompt defines a tool 'bok'\. Did you mean 'book'"):
        evaluate(prompt, [{"q": "?", "expected": "book"}], graders=[grader])
    assert not api.calls


def test_custom_grader_receives_the_trajectory_and_its_trace():
    def count_steps(trajectory, tool_calls, trace):
        tool_spans = trace.search_spans(span_type="TOOL")
        return (len(trajectory.steps), len(tool_calls), [span.outputs for span in tool_spans]) == (3, 1, ["ok"])

    assert grade_output(count_steps, make_trajectory([("book", {})])).passed
