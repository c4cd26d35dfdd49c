"""Field-by-field generation with a small local model."""

import itertools
import shutil
from pathlib import Path

import pytest

from mlflow_prompteval.core import ModelResponse
from mlflow_prompteval.models.providers.local import LocalProvider
from mlflow_prompteval.workflows.dataset_build import build_dataset

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples" / "aws"
LOCAL_MODEL = "local:HuggingFaceTB/SmolLM2-360M-Instruct"


@pytest.fixture
def aws_project(write_file):
    shutil.copytree(EXAMPLE_DIRECTORY / "prompts", "prompts")
    write_file("eval.yaml", (EXAMPLE_DIRECTORY / "eval.yaml").read_text() + f"models: {{judge: '{LOCAL_MODEL}'}}\n")


@pytest.fixture
def mock_local_model(monkeypatch):
    """`mock_local_model(complete)` replaces the model weights with `complete(prefill)`."""

    def install_mock(complete):
        async def connect(self):
            pass

        async def send_request(self, request, prefix):
            return ModelResponse(" S3\n2. **IAM**" if request.prefill == "1." else complete(request.prefill)), {}

        monkeypatch.setattr(LocalProvider, "required_modules", ())
        monkeypatch.setattr(LocalProvider, "connect", connect)
        monkeypatch.setattr(LocalProvider, "send_request", send_request)

    return install_mock


def test_enum_values_are_round_robin_and_prefill_comes_from_the_example(aws_project, mock_local_model, load_cases):
    counter = itertools.count()
    mock_local_model(lambda prefill: f' for "bucket {next(counter)}"." And' if "task" in prefill else 'It works."')
    assert build_dataset(count=3).exit_code == 0
    assert [(case.annotations, case.inputs["task"]) for case in load_cases()] == [
        ({"format": output_format, "criteria": "It works."}, f'Write a {word} for "bucket {number}".')
        for number, output_format, word in [(0, "json", "JSON"), (1, "regex", "regular"), (2, "python", "Python")]
    ]


@pytest.mark.parametrize(
    ("field", "completion", "reason"),
    [
        ("task", " thing that never ends", "is incomplete"),
        ("task", ' table with this schema:"', "is incomplete"),
        ("task", ' policy that lets one account send messages to an SQS queue."', "repeats another case"),
        ("criteria", 'What the right solution must do, in a sentence or two. It is not the solution"', "copies"),
        ("criteria", '^(.*)$"', "is incomplete"),
    ],
)
def test_invalid_completion_is_rejected(aws_project, mock_local_model, field, completion, reason):
    mock_local_model(lambda prefill: completion if field in prefill else ' thing that is fine."')
    report = build_dataset(count=1)
    [rejection_reason] = report.build_result.rejected
    assert reason in rejection_reason
    assert report.exit_code == 3 and not Path("cases.jsonl").exists()


@pytest.mark.heavy
def test_real_model_generates_aws_tasks(aws_project, load_cases, monkeypatch):
    monkeypatch.setattr("secrets.token_hex", lambda size: "1")  # decoding is greedy, so a fixed nonce is deterministic
    assert build_dataset(count=3).exit_code == 0
    keywords_by_format = {"python": "python", "json": "json", "regex": "regular expression"}
    assert {case.annotations["format"] for case in load_cases()} == keywords_by_format.keys()
    assert all(keywords_by_format[case.annotations["format"]] in case.inputs["task"].lower() for case in load_cases())
