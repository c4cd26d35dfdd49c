import shutil
from pathlib import Path

import pytest

from mlflow_prompteval import evaluate
from tests.graders.helpers import extract_section
from tests.support.cli import run_cli

EXAMPLE = Path(__file__).parents[2] / "examples" / "summaries"


def test_summaries_example_runs_and_an_edited_rubric_calls_only_the_judge(api, store):
    def generate_response(call):
        if call.schema:
            return {"reason": "Seen.", "score": 9 if extract_section(call.text, "output").count(".") == 1 else 5}
        return "This is the one sentence. " * (1 if "at most" in call.text else 4)

    api.responder = generate_response
    config = Path(shutil.copytree(EXAMPLE, "summaries"), "eval.yaml")
    invocation = run_cli("run", config, "--json", "--no-traces")
    means = [(run["metrics"]["sentences/mean"], run["metrics"]["faithful/mean"]) for run in invocation.json["runs"]]
    assert (invocation.exit_code, means, invocation.json["comparisons"][0]["verdict"]) == (
        0,
        [(0, 5), (1, 9)],
        "better",
    )

    api.calls.clear()
    config.write_text(config.read_text().replace("A busy reader", "Any reader"))
    assert run_cli("run", config, "--no-traces").exit_code == 0
    assert [bool(call.schema) for call in api.calls] == [True] * 16


def test_mean_score_excludes_grader_errors(api, store):
    api.responder = lambda call: {"reason": "", "score": int(extract_section(call.text, "output"))}
    cases = [{"q": "q", "answer": answer} for answer in ("10", "4", "9", "0")]
    metrics = evaluate("{{ q }}", cases, model="recorded:answer", graders=["rubric"], traces=False).metrics
    assert (metrics["rubric/mean"], metrics["errors"]) == (pytest.approx(7.67, abs=0.005), 1)
