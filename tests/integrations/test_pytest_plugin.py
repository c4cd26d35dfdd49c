import subprocess
import sys
from pathlib import Path

from tests.support.evals import list_runs, make_prompt, write_eval

CUSTOM_TEST_SOURCE = """
def test_custom_assertions(prompteval):
    assert prompteval.case("c0").output == "a0"
    assert prompteval.ask(question="q77") == "a77"
    assert prompteval.comparison.regressions == ["c2", "c3"]
"""


def run_pytest(*arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def test_cases_and_gate_are_collected_and_xdist_logs_each_run_once(store, model):
    write_eval(make_prompt(wrong_cases=[1]), make_prompt(wrong_cases=[1, 2, 3]), case_count=6)
    Path("test_custom.py").write_text(CUSTOM_TEST_SOURCE)
    output = run_pytest("--prompteval", "-n", "2")
    assert "3 failed, 4 passed, 1 xfailed" in output
    assert all(f"FAILED eval.yaml::{name}" in output for name in ("case[c2]", "case[c3]", "gate"))
    assert len(list_runs(store)) == 2
    assert "v1 passed: a2" in output and "v2 failed: no idea" in output


def test_runxfail_reports_failed_case_when_gate_passes(model):
    write_eval(make_prompt(wrong_cases=[1]), case_count=2)
    assert "1 failed, 2 passed" in run_pytest("eval.yaml", "--runxfail")


def test_plugin_imports_nothing_and_sends_no_request_unless_used(model):
    write_eval(make_prompt(), case_count=2)
    Path("test_custom.py").write_text("import sys\ndef test_it(): assert 'mlflow_prompteval.core' not in sys.modules")
    assert "1 passed" in run_pytest()
    assert "3 tests collected" in run_pytest("eval.yaml", "--collect-only")
    assert not model.calls
