"""Grader construction, conditions and templated settings."""

import re

import jsonschema
import pytest

from mlflow_prompteval.core import Case, UsageError
from mlflow_prompteval.graders import build_grader_schema, build_graders, validate_graders
from tests.graders.helpers import grade_output, make_grader


def build_names(specs):
    return [grader.info.name for grader in build_graders(specs)]


def test_default_grader_is_exact():
    assert build_names([]) == ["exact"]


def test_default_names_are_deduplicated_and_explicit_names_are_kept():
    assert build_names(["regex", "regex", {"type": "exact", "name": "regex"}]) == ["regex_2", "regex_3", "regex"]
    with pytest.raises(UsageError, match=r"graders\[1\]: name: another grader is named 'a'"):
        build_names([{"type": "exact", "name": "a"}, {"type": "regex", "name": "a"}])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("exakt", "Did you mean 'exact'?"),
        ({"name": "x"}, "should be a type"),
        (7, "should be a type"),
        ({"length": {"max_words": 3}}, "should be a type"),
        ({"type": "length"}, "requires a limit"),
        ({"type": "length", "max_word": "{{ n }}"}, "Did you mean 'max_words'?"),
        ({"type": "length", "max_words": "many"}, "max_words: should be a valid integer"),
        ({"type": "length", "min_words": 3, "max_words": 2}, "min_words (3) is greater than max_words (2)"),
        ({"type": "syntax"}, "requires a language"),
        ({"type": "syntax", "language": "rust"}, "'python', 'json' or 'regex'"),
        ({"type": "regex", "pattern": "("}, "not a regular expression"),
        ({"type": "exact", "extract": "("}, "extract: '(' is not a regular expression"),
        ({"type": "exact", "name": "a/b"}, "use only letters"),
        ({"type": "rubric", "pass_at": 11}, "pass_at"),
        ({"type": "judge", "model": "{{ m }}"}, "cannot be templated per case"),
        ({"type": "json", "schema": "absent.json"}, "absent.json"),
        ({"type": lambda: 1, "scale": [1, 5], "pass_at": 7}, "pass_at: 7 is outside the scale"),
        ("python:absent.py:f", "there is no file"),
        (lambda outputs: True, "Did you mean 'output'?"),
    ],
)
def test_invalid_spec_error_names_the_cause(spec, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        make_grader(spec)


def test_digest_depends_on_all_settings_except_name():
    rubric = {"type": "rubric", "criteria": "Kind"}
    assert make_grader(rubric).info.digest == make_grader(rubric | {"name": "tone"}).info.digest
    changes = [{}, {"criteria": "Brief"}, {"pass_at": 8}, {"model": "other"}, {"if": "True"}, {"extract": "a"}]
    digests = {make_grader(rubric | change).info.digest for change in changes}
    assert len(digests | {make_grader(rubric, judge="another").info.digest}) == len(changes) + 1


def test_spec_round_trips():
    grader = make_grader({"type": "rubric", "criteria": ["a", "b"], "if": "True"}, judge="chosen")
    assert make_grader(grader.spec).info == grader.info


def test_editor_schema_accepts_only_valid_specs():
    validator = jsonschema.Draft202012Validator(build_grader_schema())
    valid_specs = [
        "exact",
        "python:checks.py:polite",
        {"type": "python:checks.py:polite", "pass_at": 3},
        {"type": "length", "max_words": "{{ n }}", "if": "True"},
        {"type": "number", "value": 5, "tolerance": 0.1},
        {"type": "json", "schema": "shape.json", "fields": {"a": 1}},
        {"type": "rubric", "criteria": ["a"], "inputs": "question"},
    ]
    assert all(map(validator.is_valid, valid_specs))
    assert not any(map(validator.is_valid, ["exakt", {"type": "length", "max_word": 3}, {"name": "a"}]))
    assert "$ref" not in str(validator.schema)


COLUMNS = {"on": "TRUE", "off": "false", "no": False, "empty": "", "n": "10", "m": "9", "zip": "007"}
COLUMNS |= {"channel": "email", "tags": '["a", "bc"]', "list": ["x"], "count": 3}


@pytest.mark.parametrize(
    ("condition", "applies"),
    [
        ("A('on')", True),
        ("A('off')", False),
        ("A('empty')", False),
        ("A('absent', False)", False),
        ("not A('off', False)", True),
        ("A('channel') == 'email'", True),
        ("A('channel') != 'email'", False),
        ("A('channel') is not None", True),
        ("A('empty') is not None", False),
        ("A('empty') == ''", True),
        ("A('on') and not A('off')", True),
        ("A('absent') is not None or A('off') is False", True),
        ("A('no') is False and A('absent') is not False", True),
        ("A('on') == True and A('off') == 'false'", True),
        ("A('n') > 9 and A('n') > A('m') and A('n') == 10 and -1 < A('count') <= 3.5", True),
        ("A('absent') > 9", False),
        ("A('zip') == '007' and A('zip') != '7'", True),
        ("A('channel') in ('email', 'chat') and A('n') in [10]", True),
        ("'bc' in A('tags') and 'b' not in A('tags') and 'x' in A('list', [])", True),
        ("'mail' in A('channel') and 'x' not in A('absent')", True),
        ("annotations['channel'].upper().startswith('E') and len(A('list')) == 1", True),
        ("'channel' in annotations and not annotations['absent']", True),
    ],
)
def test_condition_selects_cases(condition, applies):
    spec = {"type": "exact", "if": condition.replace("A(", "annotations.get(")}
    assert (grade_output(spec, "x", "x", **COLUMNS) is not None) is applies


@pytest.mark.parametrize(
    "condition",
    [
        "__import__('os')",
        "annotations.__class__",
        "annotations.clear()",
        "open('ran', 'w')",
        "[x for x in annotations]",
        "9 ** 9 ** 9",
        "'{0.x}'.format(annotations)",
        "(lambda: 1)()",
        "outputs.get('files')",
        "channel = 'email'",
        "annotations.get('a'), annotations.get('b')",
        "",
    ],
)
def test_condition_rejects_unsupported_syntax(condition):
    with pytest.raises(UsageError, match=r"graders\[0\]: if: .*annotations.get"):
        make_grader({"type": "exact", "if": condition})


def test_grader_without_applicable_cases_warns():
    graders = build_graders([{"type": "json", "if": "annotations.get('chanel')"}, "exact", "json"])
    condition_warning, expected_warning = validate_graders(graders, [Case({"channel": "email"})])
    assert "never true" in condition_warning
    assert "Did you mean 'channel'?" in condition_warning
    assert expected_warning.startswith("The grader exact grades nothing, because no case has an expected value.")
    assert expected_warning.endswith("or set `value`.")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"type": "length", "max_words": "{{ limit }}"}, "case b: max_words: should be a valid integer"),
        ({"type": "length", "max_words": "{{ limt }}"}, "no case has a column 'limt'. Did you mean 'limit'?"),
        ({"type": "exact", "if": "annotations.get('limit') > 1"}, "case b: if: "),
        ({"type": "judge", "inputs": ["limt"]}, "Did you mean 'limit'?"),
        ("number", 'case b: "(" is not one number'),
        ("regex", "case b: the expected value is not a regular expression"),
        ({"type": "json", "fields": ["x", "y"]}, "case a: the expected value has no field x, y"),
    ],
)
def test_invalid_case_is_rejected_before_the_run(spec, message):
    cases = [Case({"limit": "3"}, "1", "a"), Case({"limit": "few"}, "(", "b")]
    with pytest.raises(UsageError, match=re.escape(message)):
        validate_graders([make_grader(spec)], cases)


def test_settings_are_rendered_per_case():
    spec = {"type": "length", "max_sentences": "{{ limit }}"}
    assert grade_output(spec, "One. Two.", limit="2").passed
    assert not grade_output(spec, "One. Two.", limit=1).passed
    assert grade_output({"type": "contains", "values": "{{ words }}"}, "b a", words='["a", "b"]').passed
    assert grade_output({"type": "syntax", "language": "{{ format }}"}, "{}", format="json").passed


def test_blank_cell_unsets_its_setting():
    assert grade_output({"type": "length", "max_words": "{{ limit }}"}, "a b", limit="") is None
    assert grade_output({"type": "not_contains", "values": ["{{ word }}"]}, "a", "a", word="") is None
    assert grade_output({"type": "regex", "pattern": "^{{ word }}"}, "a", word="") is None
    assert not grade_output({"type": "length", "max_words": "{{ limit }}", "min_words": 3}, "a", limit="").passed
    assert not grade_output({"type": "number", "tolerance": "{{ slack }}"}, "2", "1", slack="").passed


def test_substituted_values_are_literals():
    assert not grade_output({"type": "regex", "pattern": "^{{ name }}!"}, "axb!", name="a.b").passed
    assert grade_output({"type": "regex", "pattern": "{{ name }}"}, "axb!", name="a.b").passed
    assert grade_output({"type": "exact", "value": "{{ a }}!"}, "{{ b }}!", a="{{ b }}", b="X").passed
