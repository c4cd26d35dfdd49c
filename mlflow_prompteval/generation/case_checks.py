"""Checks on the content of one case. A build rejects a case that fails one, and validation reports it."""

import re
from collections.abc import Iterator, Mapping
from hashlib import sha256
from os.path import relpath
from pathlib import Path
from typing import Any

from mlflow_prompteval.config import read_bytes
from mlflow_prompteval.core import Case, to_text
from mlflow_prompteval.datasets.external_fields import find_todos

from .eval_spec import EvalSpec

_FILLER_TEXT = re.compile(
    r"lorem ipsum.*|(todo|tbd|fixme)(:.*)?|placeholder( text)?|x{3,}|\.{3}|…|string|foo( ?bar)?|asdf"
    r"|(sample|example|dummy|test|some) (text|input|value|content)"
    r"|[<\[]?(insert|your) [\w ]{1,40} here[>\]]?|[<\[](insert|your|placeholder)\b[\w ]{0,40}[>\]]",
    re.IGNORECASE | re.DOTALL,
)
_ANSWER_PREFIX = re.compile(
    r"\b(?:answer|expected|label|category|class|intent|solution)(?: is:?| should be|\s*[:=])[\s\"'*]*"
)


def get_visible_inputs(eval_spec: EvalSpec, case: Case) -> Mapping[str, Any]:
    """Return the inputs that the model under test receives."""
    if eval_spec.input_file or not eval_spec.variables:
        return case.inputs
    return {name: case.inputs[name] for name in eval_spec.variables if name in case.inputs}


def find_companion_files(eval_spec: EvalSpec, case: Case) -> dict[str, Path]:
    """Return a saved case's companion files, keyed by their paths relative to the case directory."""
    directory = eval_spec.dataset_path / case.id
    paths = (directory / name for name in eval_spec.companion_paths if eval_spec.has_case_directories)
    return {relpath(file, directory): file for path in paths for file in (path, *path.rglob("*")) if file.is_file()}


def build_deduplication_case(eval_spec: EvalSpec, case: Case, files: Mapping[str, bytes] | None = None) -> Case:
    """Reduce `case` to its visible inputs, without placeholders, and file hashes. Pass `files` for an unsaved case."""
    if files is None:
        files = {name: read_bytes(file) for name, file in find_companion_files(eval_spec, case).items()}
    inputs = get_visible_inputs(eval_spec, case)
    placeholder_names = {todo.field for todo in find_todos([case]) if todo.placeholder == inputs.get(todo.field)}
    file_hashes = {name: sha256(content).hexdigest() for name, content in files.items()}
    return Case({name: value for name, value in inputs.items() if name not in placeholder_names} | file_hashes)


def is_filler(value: object) -> bool:
    return isinstance(value, str) and bool(_FILLER_TEXT.fullmatch(value.strip()))


def is_empty(value: object) -> bool:
    return not to_text(value).strip()


def find_explicit_leaks(eval_spec: EvalSpec, case: Case) -> Iterator[str]:
    """Yield each input that is named `expected_*`, or that has the answer after a prefix such as "answer:"."""
    answers = _get_expected_answers(case)
    for name, value in get_visible_inputs(eval_spec, case).items():
        text = to_text(value).casefold()
        offsets = (match.end() for match in _ANSWER_PREFIX.finditer(text))
        states_answer = any(_matches_whole_words(text, answer, offset) for offset in offsets for answer in answers)
        if states_answer or (name.startswith("expected_") and name not in eval_spec.variables):
            yield name


def contains_answer(eval_spec: EvalSpec, case: Case) -> bool:
    """Return whether an input contains the answer as whole words, which is legitimate in some tasks."""
    texts = [to_text(value).casefold() for value in get_visible_inputs(eval_spec, case).values()]
    answers = [answer for answer in _get_expected_answers(case) if len(answer) > 3]
    return any(_matches_whole_words(text, answer, text.find(answer)) for answer in answers for text in texts)


def _get_expected_answers(case: Case) -> set[str]:
    values = [case.expected, *(value for name, value in case.annotations.items() if name.startswith("expected_"))]
    return {to_text(value).strip().casefold() for value in values if not isinstance(value, bool)} - {""}


def _matches_whole_words(text: str, answer: str, start: int) -> bool:
    end = start + len(answer)
    return text.startswith(answer, start) and not any(map(str.isalnum, text[start - 1 : start] + text[end : end + 1]))
