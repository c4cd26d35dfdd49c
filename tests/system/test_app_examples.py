import re
import shutil
from pathlib import Path

from tests.support.cli import run_cli
from tests.support.fake_api import FakeResponse

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


def run_example(name, config="eval.yaml"):
    shutil.copytree(EXAMPLES_DIRECTORY / name, name, ignore=shutil.ignore_patterns(".*", "mlflow.db", "mlruns"))
    return run_cli("run", f"{name}/{config}", "--json")


def test_rag_example_catches_the_loss_of_stemming(store):
    result = run_example("rag")
    baseline, candidate = (run["metrics"] for run in result.json["runs"])
    assert result.exit_code == 1
    assert baseline["accuracy"] == baseline["retrieval/mean"] == 1
    assert candidate["accuracy"] == candidate["retrieval/mean"] == 6 / 16
    assert len(result.json["comparisons"][0]["regressions"]) == 10


def test_agent_example_catches_the_truncated_history(store):
    result = run_example("agent")
    assert result.exit_code == 1
    assert [run["metrics"]["accuracy"] for run in result.json["runs"]] == [1, 6 / 14]
    assert len(result.json["comparisons"][0]["regressions"]) == 8


def test_agent_example_runs_its_tools_for_a_model(api, store):
    def respond(call):
        if not call.text.startswith("Yes") or call.tool_results:
            return "Anything else?"
        return FakeResponse(tool_calls=[("cancel_order", {"order_id": re.findall(r"A\d{3}", str(call.messages))[-1]})])

    api.responder = respond
    metrics = run_example("agent", "with_model.yaml").json["runs"][0]["metrics"]
    assert metrics["accuracy"] == 13 / 14  # it tries to cancel the order that has shipped
    assert any("Order A104 has shipped" in "".join(call.tool_results) for call in api.calls)
