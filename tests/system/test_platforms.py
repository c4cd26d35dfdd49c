"""What macOS and Windows require, as far as Linux can check it."""

import subprocess
import sys
from pathlib import Path

from tests.support.evals import list_runs, make_prompt, write_eval

UNGUARDED_SCRIPT = """
import multiprocessing, os, sys
multiprocessing.set_start_method("spawn")
del os.fork
import mlflow_prompteval
print(mlflow_prompteval.run().runs[0].accuracy, "mlflow" in sys.modules)
"""


def test_unguarded_script_runs_once_without_fork_and_prints_no_warning(store):
    Path("script.py").write_text(UNGUARDED_SCRIPT)
    Path("app.py").write_text("def answer(question):\n    return question.replace('q', 'a')\n")
    write_eval(make_prompt(), case_count=2, models={"target": "python:app.py:answer"})

    process = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=300)

    assert (process.stdout, process.stderr) == ("1.0 False\n", "")
    assert [run.info.status for run in list_runs(store)] == ["FINISHED"]
