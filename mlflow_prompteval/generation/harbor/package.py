"""Writes a self-contained Harbor task for each case."""

import json
import re
import shutil
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from posixpath import normpath
from tempfile import TemporaryDirectory

from mlflow_prompteval.config import dump_yaml
from mlflow_prompteval.core import Attachment, Case, Request, ServiceError, UsageError, compute_digest, to_text
from mlflow_prompteval.datasets.directories import PRIVATE_FILENAME_PATTERN

from ..case_checks import find_companion_files, get_visible_inputs
from ..eval_spec import EvalSpec
from .graders import build_verifier_environment, collect_grader_files
from .grading_spec import ATTACHMENTS_DIRECTORY, CODE_DIRECTORY, GRADING_FILE_NAME, GradingSpec

WORKDIR = "/workspace"
ANSWER_PATH = f"{WORKDIR}/answer.txt"
ANSWER_INSTRUCTION = f"Write your final answer, and nothing else, to `{ANSWER_PATH}`."
# Unlike `python -m`, a console script keeps the working directory, which the agent may have written to, off sys.path.
TEST_SCRIPT = f"#!/bin/bash\nprompteval-harbor-verify /tests {ANSWER_PATH} /logs/verifier\n"
BUILD_FILES = ("Dockerfile", "docker-compose.yaml")
type TaskFiles = dict[str, str | Path]  # by path in the task: the file's text, or a file to copy


def get_tasks_directory(eval_spec: EvalSpec) -> Path:
    return eval_spec.dataset_path.parent / "harbor-tasks"


def write_tasks(eval_spec: EvalSpec, cases: Sequence[Case], image: str) -> None:
    """Replace this eval's tasks. Everything else in the tasks directory is left unchanged."""
    directory, cases_by_task_name = get_tasks_directory(eval_spec), {_get_task_name(case): case for case in cases}
    grader_files = {f"tests/{CODE_DIRECTORY}/{file}": eval_spec.root / file for file in collect_grader_files(eval_spec)}
    try:
        directory.mkdir(exist_ok=True)
        owned_tasks = {task for task in directory.iterdir() if _is_owned_task(task, eval_spec)}
        for task in (directory / name for name in cases_by_task_name):
            if task.exists() and task not in owned_tasks:
                raise UsageError(f"{task} exists and was not generated for this eval. Move or delete it.")
        with TemporaryDirectory(prefix=".harbor-", dir=directory.parent) as staging_directory:
            for name, case in cases_by_task_name.items():
                task_files = _build_task_files(eval_spec, case, image) | grader_files
                _write_task_files(Path(staging_directory, name), task_files)
            for task in owned_tasks:
                shutil.rmtree(task)
            for name in cases_by_task_name:
                Path(staging_directory, name).rename(directory / name)
    except OSError as error:
        raise ServiceError(f"The Harbor tasks could not be written: {error}") from None


def _build_task_files(eval_spec: EvalSpec, case: Case, image: str) -> TaskFiles:
    request = eval_spec.render_request(case)
    attachments = {name: value for name, value in case.inputs.items() if isinstance(value, Attachment)}
    paths = {name: Path(ATTACHMENTS_DIRECTORY, file.sha256) for name, file in attachments.items()}
    grading_spec = GradingSpec(
        case=replace(case, inputs={**case.inputs, **dict.fromkeys(attachments)}),
        attachments={name: replace(file, path=paths[name]) for name, file in attachments.items()},
        graders=[grader.spec | {"name": grader.info.name} for grader in eval_spec.graders],
        variables=eval_spec.judge_variables,
        prefill=request.prefill,
    )
    return {
        "task.toml": _render_task_toml(eval_spec, case, image),
        "instruction.md": _render_instruction(request),
        "tests/test.sh": TEST_SCRIPT,
        f"tests/{GRADING_FILE_NAME}": grading_spec.model_dump_json(indent=2),
        **{f"tests/{paths[name]}": file.path for name, file in attachments.items()},
        **{f"environment/{name}": content for name, content in _iter_workspace_files(eval_spec, case)},
    }


def _render_task_toml(eval_spec: EvalSpec, case: Case, image: str) -> str:
    tables: dict[str, Mapping[str, object]] = {
        "task": {"name": f"{eval_spec.config.name.lstrip('._-') or 'eval'}/{_get_task_name(case)}"},
        "metadata": {**_build_owner_metadata(eval_spec), "case_id": case.id},
        "environment": {"docker_image": image, "workdir": WORKDIR},
        "agent": {"timeout_sec": 1800},
        "verifier": {"environment_mode": "separate", "timeout_sec": 300},
        "verifier.env": build_verifier_environment(eval_spec),
    }
    lines = ['schema_version = "1.4"', f'artifacts = ["{ANSWER_PATH}"]']
    for name, table in tables.items():
        lines += ["", f"[{name}]"]
        lines += (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items())
    return "\n".join(lines) + "\n"


def _render_instruction(request: Request) -> str:
    """Render `request` as text. The prefill is omitted, because an agent does not accept one."""
    turns = request.messages[:-1] if request.prefill else request.messages
    paragraphs = [request.system or ""]
    for turn in turns:
        parts = [turn.content] if isinstance(turn.content, str) else turn.content
        text = "\n".join(
            f"`{WORKDIR}/{_get_file_name(part)}`" if isinstance(part, Attachment) else to_text(part) for part in parts
        )
        paragraphs.append(f"[{turn.role}]\n{text}" if len(turns) > 1 else text)
    if schema := request.settings.output_schema:
        paragraphs.append(f"Answer in JSON that follows this schema: {to_text(schema)}")
    return "\n\n".join(filter(None, [*paragraphs, ANSWER_INSTRUCTION])) + "\n"


def _iter_workspace_files(eval_spec: EvalSpec, case: Case) -> Iterator[tuple[str, str | Path]]:
    inputs = get_visible_inputs(eval_spec, case)
    file_names = {name: _get_file_name(value) for name, value in inputs.items() if isinstance(value, Attachment)}
    yield from ((file_name, inputs[name].path) for name, file_name in file_names.items())
    if eval_spec.input_file:
        names = [name for name in inputs if name in eval_spec.variables or not name.startswith("expected_")]
        values = {name: file_names.get(name, inputs[name]) for name in names}
        yield eval_spec.input_file, dump_yaml([values] if eval_spec.input_file == "batch.yaml" else values)
    for file in find_companion_files(eval_spec, case).values():
        yield _resolve_workspace_path(file, (eval_spec.dataset_path / case.id).resolve(), case), file


def _resolve_workspace_path(file: Path, case_directory: Path, case: Case) -> str:
    """Return the workspace path of a companion file. Raise UsageError if the agent must not or would not receive it."""
    resolved = file.resolve()
    name = resolved.relative_to(case_directory).as_posix() if resolved.is_relative_to(case_directory) else ""
    annotation_paths = [normpath(value) for value in case.annotations.values() if isinstance(value, str)]
    is_private = PRIVATE_FILENAME_PATTERN.fullmatch(name) and not name.startswith((".", "answers."))
    if not name or is_private or name in annotation_paths:
        raise UsageError(f"{file} is an annotation, a reference or outside its case, so the agent must not receive it.")
    if name in BUILD_FILES:
        raise UsageError(f"{file}: Harbor would build it instead of copying it. Move it into a subdirectory.")
    return name


def _get_file_name(attachment: Attachment) -> str:
    """Name the file by its hash. A local run does not send file names, and `cat.png` would leak the answer."""
    return f"{attachment.sha256[:12]}{PurePosixPath(attachment.name).suffix}"


def _get_task_name(case: Case) -> str:
    safe_id = re.sub(r"[^A-Za-z0-9_-]+", "-", case.id).strip("_-")[:100]
    return safe_id if safe_id == case.id else f"{safe_id or 'case'}-{compute_digest(case.id, 6)}"


def _build_owner_metadata(eval_spec: EvalSpec) -> dict[str, str]:
    return {"generated_by": "mlflow-prompteval", "eval_name": eval_spec.config.name}


def _is_owned_task(task_directory: Path, eval_spec: EvalSpec) -> bool:
    with suppress(OSError, ValueError):
        metadata = tomllib.loads((task_directory / "task.toml").read_text(encoding="utf-8")).get("metadata", {})
        return all(metadata.get(key) == value for key, value in _build_owner_metadata(eval_spec).items())
    return False


def _write_task_files(task_directory: Path, task_files: TaskFiles) -> None:
    (task_directory / "environment").mkdir(parents=True)
    for name, content in task_files.items():
        (path := task_directory / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copy(content, path)
        else:
            path.write_bytes(content.encode())
    (task_directory / "tests/test.sh").chmod(0o755)
