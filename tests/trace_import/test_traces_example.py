import os
import runpy
import shutil
from pathlib import Path

from tests.support.cli import run_cli

EXAMPLE = Path(__file__).parents[2] / "examples" / "traces"


def test_traces_example_detects_a_regression_without_an_api_key(app):
    shutil.copytree(EXAMPLE, ".", ignore=shutil.ignore_patterns("cases.csv", "mlflow.db"), dirs_exist_ok=True)
    runpy.run_path("app.py", run_name="__main__")
    del os.environ["MLFLOW_EXPERIMENT_ID"]  # In production the app runs in a separate process.

    build_invocation = run_cli("dataset", "build")
    assert build_invocation.exit_code == 0
    assert "Added 14 cases" in build_invocation.stdout
    assert all(f"<{kind}_1>" in Path("cases.csv").read_text() for kind in ("CARD", "EMAIL", "IBAN", "PHONE"))

    run_invocation = run_cli("run", "--json")
    (comparison,) = run_invocation.json["comparisons"]
    assert (run_invocation.exit_code, len(comparison["regressions"]), len(comparison["improvements"])) == (1, 7, 1)
