import shutil
from pathlib import Path

from tests.support.case_generator import FakeCaseGenerator
from tests.support.cli import run_cli

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples" / "aws"


def test_build_then_run_produces_a_verdict(api, store, load_cases):
    shutil.copytree(EXAMPLE_DIRECTORY / "prompts", "prompts")
    shutil.copy(EXAMPLE_DIRECTORY / "eval.yaml", ".")
    api.responder = FakeCaseGenerator()
    assert run_cli("dataset", "build", "--count", 12).exit_code == 0
    assert all(case.annotations.keys() == {"format", "criteria"} for case in load_cases())

    def respond(call):
        if call.schema:
            return {"reason": "Scripted", "score": 5 if "Here you are" in call.text else 9}
        return "[1]" if call.system else "Here you are:\n```\n[1]\n```"  # valid in all three formats

    api.responder = respond
    result = run_cli("run", "--json", "--no-traces")
    [comparison] = result.json["comparisons"]
    assert (result.exit_code, comparison["verdict"], comparison["paired"]) == (0, "better", 12)
    assert {name: score["change"] for name, score in comparison["scores"].items()} == {"syntax": 1, "quality": 4}
