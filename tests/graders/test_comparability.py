"""How a grader's direction, revision and dependencies affect a comparison."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

from mlflow_prompteval import Grade, compare, evaluate, load_run
from mlflow_prompteval.core import UsageError
from tests.graders.helpers import grade_output, make_grader
from tests.support.cli import run_cli

REVERSED = {"name": "toxicity", "higher_is_better": False, "scale": [0, 10]}


def evaluate_column(cases, column, grader):
    return evaluate(None, cases, model=f"recorded:{column}", graders=[grader], label=column, traces=False)


@pytest.mark.parametrize(("result", "passed"), [(5, True), (6, False), (True, False), (False, True)])
def test_reversed_grader_passes_low_scores(result, passed):
    assert grade_output({"type": lambda: result, **REVERSED}, "x").passed is passed


def test_rise_in_a_reversed_grader_is_worse(store):
    cases = [{"id": f"c{index}", "low": "1", "high": "4"} for index in range(30)]
    low, high = (
        evaluate_column(cases, name, {"type": lambda output: int(output), **REVERSED}) for name in ("low", "high")
    )
    worse, better = (compare(*runs, gate={"metric": "toxicity"}) for runs in ((low, high), (high, low)))
    assert (worse.verdict, worse.passed, better.verdict, better.passed) == ("worse", False, "better", True)
    assert 0 < worse.interval[0] < worse.change == pytest.approx(3)
    output = run_cli("compare", low.run_id, high.run_id)
    assert output.exit_code == 1
    assert "rose from 1.00 to 4.00" in " ".join(output.stdout.split())


def test_run_of_an_older_grader_revision_is_graded_again(store):
    result = evaluate_column([{"id": "c", "reply": "That is incorrect", "expected": "correct"}], "reply", "contains")
    new_run = load_run(result.run_id)
    old_run = replace(
        new_run,
        graders=(replace(new_run.graders[0], revision=0, settings=None),),
        outcomes=(replace(new_run.outcomes[0], grades={"contains": Grade(True)}),),
    )
    comparison = compare(old_run, new_run)
    assert (comparison.regressions, comparison.change, comparison.baseline_result.accuracy) == ([], 0, 0)
    with pytest.raises(UsageError, match="candidate: should be a Result or a run reference"):
        compare(result, None)


HELPERS = """
LIMIT = 5
def count(text): return len(text)
def is_short(text): return count(text) < LIMIT
class Limit:
    def accepts(self, text): return is_short(text)
"""


@pytest.mark.parametrize(
    "source",
    [
        "from limits import is_short\ndef check(output): return is_short(output)",
        "import limits\ndef check(output): return limits.count(output) < limits.LIMIT",
        "from limits import Limit\nlimit = Limit()\ndef check(output): return limit.accepts(output)",
        "def check(output):\n    from limits import is_short\n    return is_short(output)",
    ],
)
def test_change_in_another_local_module_changes_the_dependency_digest(source, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    digests = []
    for index, helpers in enumerate(
        [HELPERS, HELPERS + "# Edited", HELPERS.replace("5", "6"), HELPERS.replace("len", "int")]
    ):
        (directory := Path(f"v{index}")).mkdir()
        (directory / "limits.py").write_text(helpers)
        (directory / "checks.py").write_text(source)
        digests.append(make_grader("python:checks.py:check", root=directory).info.dependency_digest)
        sys.modules.pop("limits", None)
    assert digests[0] == digests[1]
    assert len(set(digests)) == 3


def test_runs_with_different_grader_dependencies_are_not_compared(store):
    result = evaluate_column([{"id": "c", "reply": "x"}], "reply", lambda output: True)
    with pytest.raises(UsageError, match="'custom' was changed"):
        compare(replace(result, graders=(replace(result.graders[0], dependency_digest="other"),)), result)
