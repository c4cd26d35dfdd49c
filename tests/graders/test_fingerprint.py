"""Digests of custom graders must not depend on the Python version."""

import linecache
import runpy
from pathlib import Path

import pytest

from mlflow_prompteval.graders.fingerprint import compute_fingerprint
from tests.graders.helpers import make_grader

NAMED_FUNCTIONS = """
import functools, re
WORDS, PATTERN = {"please", "thanks"}, re.compile("a+")
def find_words(text, limit=3): return WORDS & set(text.split()[:limit])
def is_polite(output, *, strict=False): return bool(find_words(output) or PATTERN.search(output))
class LengthLimit:
    def __init__(self): self.limit = 5
    def __call__(self, output): return len(output) < self.limit
length_limit, strict_partial = LengthLimit(), functools.partial(is_polite, strict=True)
"""


def compile_without_source(expression):
    return eval(f"lambda output, expected=None: {expression}", {})


@pytest.mark.parametrize(
    ("name", "expected_digest"),
    [("is_polite", "be89cc513b26c52b"), ("length_limit", "99932a5c99230ab0"), ("strict_partial", "28a1d2b6aa1b1776")],
)
def test_named_function_digest_equals_that_of_version_0_1(name, expected_digest):
    Path("checks.py").write_text(NAMED_FUNCTIONS)
    assert make_grader(f"python:checks.py:{name}").info.digest == expected_digest


def test_each_lambda_on_one_line_is_fingerprinted_by_its_own_source():
    functions = ["é", lambda: True, lambda: None, lambda limit: lambda output: len(output) < limit][1:]
    assert [compute_fingerprint(function)[0] for function in [*functions, functions[2](3)]] == [
        "lambda: True",
        "lambda: None",
        "lambda limit: lambda output: len(output) < limit",
        "lambda output: len(output) < limit",
    ]


def test_lambda_fingerprint_ignores_formatting_and_surrounding_code():
    Path("first.py").write_text("check = lambda output: any(word in output for word in ('a', 'b'))")
    Path("second.py").write_text(
        'check = dict(key=(\n  lambda output:  # comment\n any(word in output\n for word in ("a", "b"))))["key"]'
    )
    first, second = (compute_fingerprint(runpy.run_path(path)["check"]) for path in ("first.py", "second.py"))
    assert first == second
    assert first[0].startswith("lambda output: any(")


def test_lambda_source_is_found_in_a_notebook_cell(monkeypatch):
    # IPython registers each cell in `linecache`, with no modification time.
    filename, cell = "<ipython-input-1>", "checks = [lambda output: output > 1, lambda output: output < 1]\n"
    monkeypatch.setitem(linecache.cache, filename, (len(cell), None, [cell], filename))
    namespace = {}
    exec(compile(cell, filename, "exec"), namespace)
    assert compute_fingerprint(namespace["checks"][1])[0] == "lambda output: output < 1"


def test_digest_without_source_changes_with_the_logic():
    expressions = [
        *("len(output) < 5", "len(output) > 5", "len(output) < 500", "not output", "True", "False", "None"),
        *("output in expected", "output not in expected", "expected in output", "output is None", "output is True"),
        *("output + expected", "output - expected", "output[1:]", "output[:1]", "output.lower()", "output.upper()"),
        *("(output and expected) or flag", "output and (expected or flag)", "output or expected or flag"),
        *("any(word in output for word in expected)", "all(word in output for word in expected)"),
        *("any(word not in output for word in expected)", "output in {'a', 'b'}", "output in {'a', 'c'}"),
    ]
    digests = {make_grader(compile_without_source(expression)).info.digest for expression in expressions}
    assert len(digests) == len(expressions)


def test_fingerprint_without_source_omits_version_specific_instructions():
    # Python 3.15 compiles `set(generator)` twice, once inlined, and Python 3.14 compiles it once.
    _, (operations, _) = compute_fingerprint(compile_without_source("set(word for word in output) != 1"))[0]
    names = [name.strip("'") for name, _ in operations]
    assert names == ["LOAD", "CONSTANT", "LOAD", "CALL", "CALL", "CONSTANT", "COMPARE_OP", "RETURN_VALUE"]
