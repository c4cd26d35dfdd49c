from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlflow_prompteval.core import GraderError, ModelResponse, ToolCall, UsageError
from tests.graders.helpers import grade_output, make_grader

SCHEMA = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("language", "output", "passed"),
    [
        ("python", "def f():\n    return '\\d'\n", True),
        ("python", "Here is the code: x = 1", False),
        ("python", "```python\nx = 1\n```", False),
        ("python", "x = 1\0", False),
        ("python", " ", False),
        ("JSON", ' {"a": [1]} ', True),
        ("json", '{"a": NaN}', False),
        ("json", '{"a": 1} Hope that helps!', False),
        ("regex", r"^s3://[a-z]+$", True),
        ("regex", "(unclosed", False),
        ("regex", "a{99999999999999999999}", False),
        ("regex", "```regex\na+\n```", False),
    ],
)
def test_syntax_verdict(language, output, passed):
    assert grade_output({"type": "syntax", "language": language}, output).passed is passed


def test_syntax_check_never_executes_code():
    assert grade_output({"type": "syntax", "language": "python"}, "open('ran', 'w')").passed
    assert not Path("ran").exists()


@pytest.mark.parametrize(("prefill", "output"), [("{", '"n": 1}'), ("```json", '\n{"n": 1}\n')])
def test_json_output_can_continue_a_prefill(prefill, output):
    assert grade_output({"type": "json", "schema": SCHEMA}, output, prefill=prefill).passed


@pytest.mark.parametrize(
    ("settings", "output", "expected", "passed"),
    [
        ({}, "[1]", None, True),
        ({}, "nope", None, False),
        ({}, '{"a": "X", "extra": 1}', '{"a": "x"}', True),
        ({}, '{"a": "5"}', {"a": 5}, False),
        ({}, '{"a": true}', {"a": 1}, False),
        ({}, "{}", {"a": None}, False),
        ({}, "[1, 2]", [1, 2], True),
        ({}, "[2, 1]", [1, 2], False),
        ({}, "1", [1, 2], False),
        ({}, '{"a": 2}', [{"a": 1}, {"a": 2}], False),
        ({"schema": SCHEMA}, '{"n": 1}', {"n": 2}, True),
        ({"schema": SCHEMA}, '{"n": "1"}', None, False),
        ({"schema": SCHEMA, "fields": ["n"]}, '{"n": 1}', {"n": 2}, False),
        ({"fields": ["a.0.b"]}, '{"a": [{"b": 1}], "c": 1}', {"a": [{"b": 1.0}], "c": 2}, True),
        ({"fields": ["a"]}, '{"a": 5}', {"a": "5"}, False),
        ({"fields": "label"}, '{"label": "bug"}', "bug", True),
        ({"fields": "total"}, '{"total": 5}', "5", True),
        ({"fields": {"ok": True}}, '{"ok": true}', None, True),
        ({"fields": {"ok": True}}, "[]", None, False),
    ],
)
def test_json_verdict(settings, output, expected, passed):
    assert grade_output({"type": "json", **settings}, output, expected).passed is passed


def test_json_score_is_the_fraction_of_matching_fields():
    grade = grade_output("json", '{"a": 1, "b": 0, "d": 4}', {"a": 1, "b": 2, "c": 3, "d": 4})
    assert (grade.score, grade.reason) == (0.5, "b is 0, not 2; c is missing")


def test_schema_file_is_inlined_in_the_spec(tmp_path):
    (tmp_path / "schema.json").write_text('{"type": "array"}')
    assert make_grader({"type": "json", "schema": "schema.json"}, root=tmp_path).spec["schema"] == {"type": "array"}


def test_invalid_schema_is_rejected():
    with pytest.raises(UsageError, match=r"graders\[0\]: schema: at \$.type"):
        make_grader({"type": "json", "schema": {"type": "text"}})


def test_external_schema_reference_is_not_resolved(tmp_path):
    (tmp_path / "any.json").write_text("{}")
    with pytest.raises(GraderError, match="not inside the schema"):
        grade_output({"type": "json", "schema": {"$ref": (tmp_path / "any.json").as_uri()}}, "1")


WEATHER = ModelResponse("Let me look.", (ToolCall("log", {}), ToolCall("weather", {"city": "Paris", "days": 3})))


@pytest.mark.parametrize(
    ("settings", "expected", "reason"),
    [
        ({}, "weather", ""),
        ({}, "search", "Called log, weather, not search"),
        ({}, ["search", "weather"], ""),
        ({}, '{"name": "weather", "arguments": {"city": "paris"}}', ""),
        ({}, {"name": "weather", "input": {"days": 2}}, "days is 3, not 2"),
        ({}, {"type": "function", "function": {"name": "weather", "arguments": '{"days": 3}'}}, ""),
        ({}, {"name": "weather", "args": {"days": 2}, "id": "1"}, "days is 3, not 2"),
        ({}, '["search", "weather"]', ""),
        ({}, [{"name": "log"}, {"name": "weather"}], ""),
        ({}, [{"name": "weather"}, {"name": "search"}], "Called log, weather, not search"),
        ({}, "[]", "Called log, weather, where no call was wanted"),
        ({"arguments": "{{ absent }}"}, "search", "Called log, weather, not search"),
        ({}, "none", "Called log, weather, where no call was wanted"),
        ({"tool": "weather", "arguments": {"days": "{{ days }}"}}, None, ""),
        ({"tool": "weather", "arguments": {"unit": "C"}}, None, "unit is missing"),
    ],
)
def test_tool_call_verdict_and_reason(settings, expected, reason):
    grade = grade_output({"type": "tool_call", **settings}, WEATHER, expected, days="3")
    assert (grade.passed, grade.reason) == (not reason, reason)


@pytest.mark.parametrize(
    ("spec", "expected", "message"),
    [
        ("json", "{'a': 1}", "is not valid JSON"),
        ("tool_call", "{'name': 'weather'}", "is not a tool call"),
        ("tool_call", {"name": "weather", "params": {"days": 2}}, "is not a tool call"),
    ],
)
def test_malformed_expected_value_is_rejected(spec, expected, message):
    with pytest.raises(UsageError, match=message):
        grade_output(spec, WEATHER, expected)


def test_tool_name_in_text_is_not_a_tool_call():
    assert not grade_output("tool_call", 'weather({"city": "Paris"})', "weather").passed
    assert grade_output("tool_call", "Hello!", "none").passed


CODE_GRADERS = [
    *(("exact", {"a": 1}), ("contains", "z"), ("similar", "z"), ("number", 5), ("json", {"a": 1})),
    ({"type": "length", "min_words": 10**7, "max_sentences": 1}, None),
    ({"type": "json", "schema": SCHEMA}, None),
    *(({"type": "syntax", "language": language}, None) for language in ("python", "json", "regex")),
]


@pytest.mark.parametrize("fragment", ["[", '{"a":', "(", "-", "9", "1,", ",000", " ", "\n", "a.", "\ud800", "1e9"])
def test_pathological_output_fails_with_a_short_reason(fragment):
    for spec, expected in CODE_GRADERS:
        grade = grade_output(spec, fragment * 20_000 + "(", expected)
        assert (grade.passed, len(grade.reason) < 400) == (False, True), spec


def test_overflowing_number_fails():
    assert not grade_output("number", "9" * 1_100_000 + "/" + "9" * 10, 5).passed


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.text(alphabet='[]{}"\\:,.-+eE/019 a\n$(?*'))
def test_arbitrary_output_gets_a_verdict(output):
    assert all(grade_output(spec, output, expected).passed is not None for spec, expected in CODE_GRADERS)
