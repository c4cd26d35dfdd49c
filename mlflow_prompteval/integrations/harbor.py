"""The `prompteval-harbor-verify` command, which grades an agent's answer inside a Harbor task."""

import argparse
import asyncio
import json
import sys
from contextlib import chdir
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow_prompteval.core import CaseResult, Message, ModelResponse, PromptEvalError, Request, Trajectory, UsageError
from mlflow_prompteval.generation.harbor.grading_spec import (
    CODE_DIRECTORY,
    GRADING_FILE_NAME,
    PACKAGE_VERSION,
    GradingSpec,
)
from mlflow_prompteval.graders import GraderContext, build_graders, grade_trajectory
from mlflow_prompteval.models import ModelPool
from mlflow_prompteval.tracking.scorers import select_grader_class


async def grade_answer(tests_directory: Path, answer: str) -> CaseResult:
    spec = GradingSpec.model_validate_json((tests_directory / GRADING_FILE_NAME).read_bytes())
    if spec.version != PACKAGE_VERSION:
        raise UsageError(
            f"This task requires mlflow-prompteval {spec.version}, but the image has {PACKAGE_VERSION}. "
            "Rebuild the image or the tasks."
        )
    attachments = {name: replace(file, path=tests_directory / file.path) for name, file in spec.attachments.items()}
    case = replace(spec.case, inputs={**spec.case.inputs, **attachments})
    request = Request((Message("assistant", spec.prefill),))
    trajectory = Trajectory.from_response(ModelResponse(answer))
    graders = build_graders(spec.graders, root=tests_directory / CODE_DIRECTORY, adapt=select_grader_class)
    with TemporaryDirectory() as cache_directory:
        async with ModelPool(Path(cache_directory)) as models:
            context = GraderContext(
                case, trajectory, request, model_factory=models.get_model, prompt_variables=spec.variables
            )
            return await grade_trajectory(graders, context)


def verify_answer(tests_directory: Path, answer_path: Path, logs_directory: Path) -> None:
    """Write grades.json and reward.json. A grader error writes no reward, so Harbor records an error, not a 0."""
    has_answer = answer_path.is_file() and not answer_path.is_symlink()  # a symlink could point to the reference
    answer = answer_path.read_bytes().decode(errors="replace") if has_answer else ""
    tests_directory = tests_directory.resolve()
    code_directory = tests_directory / CODE_DIRECTORY  # mirrors the config's directory, for graders' relative paths
    with chdir(code_directory if code_directory.is_dir() else tests_directory):
        result = asyncio.run(grade_answer(tests_directory, answer))
    logs_directory.mkdir(parents=True, exist_ok=True)
    grades = {name: asdict(grade) for name, grade in result.grades.items()}
    details = {"status": result.status, "answered": has_answer, "grades": grades, "error": result.error}
    (logs_directory / "grades.json").write_text(json.dumps(details, indent=2))
    if result.error:
        raise UsageError(result.error)
    scores = {name: grade.score for name, grade in result.grades.items()} or {"ungraded": 1}
    # Without `has_answer`, a grader such as not_contains would pass an agent that wrote nothing.
    reward = float(has_answer and bool(result.passed))
    (logs_directory / "reward.json").write_text(json.dumps(scores | {"reward": reward}))


def main() -> None:
    """Packaged tasks call this command, so its name and arguments must not change."""
    parser = argparse.ArgumentParser(description="Grade an agent's answer inside a Harbor task.")
    parser.add_argument("tests_directory", type=Path, help=f"the directory that contains {GRADING_FILE_NAME}")
    parser.add_argument("answer_path", type=Path, help="the agent's answer file")
    parser.add_argument("logs_directory", type=Path, help="the output directory for reward.json and grades.json")
    try:
        verify_answer(**vars(parser.parse_args()))
    except PromptEvalError as error:
        sys.exit(str(error))
