import sys
from functools import partial
from pathlib import Path

import numpy
import pytest

from mlflow_prompteval.core import Grade, GraderError
from tests.graders.helpers import grade_output, make_grader


def test_arguments_are_injected_by_parameter_name():
    async def describe_arguments(inputs, annotations, output, expected):
        return Grade(True, reason=f"{inputs} {annotations['id']} {output} {expected}")

    assert grade_output(describe_arguments, "out", "reference", q="why").reason == "{'q': 'why'} c1 out reference"
    assert make_grader(describe_arguments).info.name == "describe_arguments"


def test_required_expected_parameter_skips_unlabelled_cases():
    assert grade_output(lambda output, expected: True, "x") is None
    assert grade_output(lambda output, expected=None: True, "x").passed


@pytest.mark.parametrize(
    ("result", "settings", "passed", "score"),
    [
        (True, {}, True, 1),
        (numpy.False_, {"pass_at": 0}, False, 0),
        (0.5, {}, True, 0.5),
        (numpy.float32(0.25), {}, False, 0.25),
        (0.7, {"pass_at": 0.8}, False, 0.7),
        (4, {"pass_at": 5}, False, 4),
        (1 + 1e-9, {}, True, 1 + 1e-9),
        (4, {"scale": [0, 10]}, False, 4),
        (Grade(False, 0.9), {}, False, 0.9),
        (Grade(None, 0.9), {}, True, 0.9),
    ],
)
def test_return_value_is_converted_to_a_grade(result, settings, passed, score):
    grade = grade_output({"type": lambda: result, **settings}, "x")
    assert (grade.passed, grade.score) == (passed, score)


@pytest.mark.parametrize(
    "function",
    [
        *(lambda value=value: value for value in (None, float("nan"), float("inf"), "False", [True], 11)),
        lambda: Grade(True, float("nan")),
        lambda: 1 / 0,
        lambda: sys.exit(0),
    ],
)
def test_invalid_return_value_or_exception_is_a_grader_error(function):
    with pytest.raises(GraderError):
        grade_output({"type": function, "scale": [0, 10]}, "x")


def test_score_above_one_requires_a_scale():
    with pytest.raises(GraderError, match=r"returned 2, outside \[0, 1\]. Set `scale"):
        grade_output(lambda: 2, "x")


def test_arguments_can_be_templated():
    spec = {"type": lambda output, word: word in output, "arguments": {"word": "{{ must }}"}}
    assert grade_output(spec, "a cat", must="cat").passed


SOURCE = """
WORDS = {"please", "thanks"}
def find_words(text): return WORDS & set(text.split())
def polite(output): return bool(find_words(output))
def unrelated(): return 1
"""


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("return 1", "return 2  # edited", True),
        ("\nWORDS", "\n\n# A comment\nWORDS", True),
        ("bool(", "not (", False),
        ("text.split", "text.lower().split", False),
        ('"thanks"', '"cheers"', False),
    ],
)
def test_digest_changes_only_with_referenced_code(old, new, is_same):
    digests = []
    for source in (SOURCE, SOURCE.replace(old, new)):
        Path("checks.py").write_text(source)
        digests.append(make_grader("python:checks.py:polite").info.digest)
    assert (digests[0] == digests[1]) is is_same


def test_digest_includes_the_state_of_closures_partials_and_objects():
    class LengthLimit:
        def __init__(self, limit):
            self.limit, self.seen = limit, []

        def __call__(self, output):
            self.seen.append(output)
            return len(output) < self.limit

    def make_closure(limit):
        return lambda output: len(output) < limit

    def make_partial(limit):
        return partial(lambda output, limit: len(output) < limit, limit=limit)

    for factory in (LengthLimit, make_closure, make_partial):
        called_function = factory(3)
        assert grade_output(called_function, "ab").passed
        assert (
            make_grader(called_function).info.digest
            == make_grader(factory(3)).info.digest
            != make_grader(factory(4)).info.digest
        )
