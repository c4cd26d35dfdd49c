"""The description of an eval that generation and validation use, independent of the config format."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from mlflow_prompteval.config import parse_yaml, read_text
from mlflow_prompteval.config.eval_config import Config
from mlflow_prompteval.core import Case, Prompt, Request
from mlflow_prompteval.graders import Grader
from mlflow_prompteval.graders.conditions import Condition
from mlflow_prompteval.graders.placeholders import find_placeholders

_FRONT_MATTER = re.compile(r"---\n(.*?)\n---", re.DOTALL)
_ANNOTATION_REFERENCE = re.compile(r"""annotations(?:\.get\(|\[)\s*['"]([^'"]+)""")


@dataclass(frozen=True)
class GraderRequirement:
    """A grader that the dataset should cover."""

    name: str
    settings: Mapping[str, Any]  # as written in the config; shown to the generating model
    condition: Condition | None = None
    grader: Grader | None = None  # None for an agent-eval-harness judge with no equivalent grader

    @property
    def referenced_columns(self) -> list[str]:
        """The columns that the condition and the grader's settings reference."""
        condition_columns = _ANNOTATION_REFERENCE.findall(self.condition.text) if self.condition else []
        return condition_columns + find_placeholders(self.grader.spec if self.grader else None)


@dataclass(frozen=True)
class EvalSpec:
    config: Config
    root: Path
    dataset_path: Path
    templates: Mapping[str, str]  # each prompt version, by label
    variables: tuple[str, ...]  # the inputs that every case must have
    render_request: Callable[[Case], Request]  # renders the newest prompt version
    requirements: tuple[GraderRequirement, ...]
    documents: Mapping[str, str]  # eval.md and SKILL.md
    companion_paths: tuple[str, ...] = ()  # the files and directories that every case directory must contain
    input_file: str | None = None  # the file that gives an agent all inputs, including those not in the prompt
    judge_variables: tuple[str, ...] = ()  # the newest prompt version's variables, which judges receive
    optional_variables: tuple[str, ...] = ()
    optional_companion_paths: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def graders(self) -> list[Grader]:
        return [requirement.grader for requirement in self.requirements if requirement.grader]

    @property
    def conditions(self) -> list[Condition]:
        conditions = (requirement.condition for requirement in self.requirements)
        return list({condition.text: condition for condition in conditions if condition}.values())

    @property
    def json_schema(self) -> Mapping[str, Any]:
        """`dataset.schema` if it is a JSON Schema. Empty if it is prose or unset."""
        schema = self.config.dataset.case_schema
        return schema if isinstance(schema, dict) else {}

    @property
    def has_case_directories(self) -> bool:
        return self.dataset_path.is_dir() or not self.dataset_path.suffix


def build_eval_spec(
    config: Config, root: Path, dataset_path: Path, prompts: Mapping[str, Prompt], graders: Iterable[Grader]
) -> EvalSpec:
    documents, newest_prompt = read_documents(root), [Prompt(), *prompts.values()][-1]
    return EvalSpec(
        config,
        root,
        dataset_path,
        templates={label: prompt.text for label, prompt in prompts.items()},
        variables=tuple(dict.fromkeys(name for prompt in prompts.values() for name in prompt.variables)),
        render_request=newest_prompt.render_request,
        judge_variables=newest_prompt.variables,
        requirements=tuple(map(_build_requirement, graders)),
        documents=documents,
        companion_paths=parse_companion_paths(documents),
    )


def read_documents(root: Path, skill_directories: Iterable[Path] = ()) -> dict[str, str]:
    """Read eval.md and the first SKILL.md in `root` or `skill_directories`, if they exist."""
    files = [root / "eval.md", *(directory / "SKILL.md" for directory in (root, *skill_directories))]
    return {file.name: read_text(file) for file in reversed(files) if file.is_file()}


def parse_companion_paths(documents: Mapping[str, str]) -> tuple[str, ...]:
    """Return `companion_files` or `inputs.companion_files` from the front matter of eval.md."""
    front_matter = _FRONT_MATTER.match(documents.get("eval.md", ""))
    match front_matter and parse_yaml(front_matter[1], "eval.md"):
        case {"companion_files": [*names]} | {"inputs": {"companion_files": [*names]}}:
            return tuple(map(str, names))
    return ()


def is_directory_path(companion_path: str) -> bool:
    """`src/` and `src` are directories; `notes.md` and `Makefile` are files."""
    name = PurePosixPath(companion_path).name
    return companion_path.endswith("/") or (name.islower() and "." not in name)


def _build_requirement(grader: Grader) -> GraderRequirement:
    condition = Condition(grader.condition) if grader.condition else None
    return GraderRequirement(grader.info.name, grader.spec, condition, grader)
