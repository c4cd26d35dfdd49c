import json

import pytest
from mlflow.genai.scorers import RegexMatch

from mlflow_prompteval.core import GraderError
from mlflow_prompteval.graders import patterns
from tests.graders.helpers import grade_output

PATTERN, TEXT = "(a+)+$", "a" * 40 + "!"


@pytest.mark.parametrize(
    ("spec", "output"),
    [
        ({"type": "regex", "pattern": PATTERN}, TEXT),
        ("regex", TEXT),
        ({"type": "exact", "extract": PATTERN}, TEXT),
        ({"type": "json", "schema": {"pattern": PATTERN}}, json.dumps(TEXT)),
        ({"type": "json", "schema": {"patternProperties": {PATTERN: {}}}}, json.dumps({TEXT: 1})),
        (RegexMatch(pattern=PATTERN, match_type="fullmatch", case_insensitive=True), TEXT.upper()),
    ],
)
def test_catastrophic_pattern_is_a_grader_error(spec, output, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(GraderError, match="timed out"):
        patch.setattr(patterns, "TIMEOUT_SECONDS", 0.1)
        grade_output(spec, output, PATTERN)
    assert grade_output("regex", "aa", "a+$").passed


def test_schema_pattern_is_applied():
    spec = {"type": "json", "schema": {"items": {"pattern": "^a"}}}
    assert grade_output(spec, '["ab"]').passed
    assert "at $[1]" in grade_output(spec, '["ab", "b"]').reason
