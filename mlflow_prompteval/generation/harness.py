"""Translates an agent-eval-harness eval.yaml to an `EvalSpec`. Its checks and modules are never executed."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, model_validator
lazy from jinja2 import Environment, StrictUndefined, TemplateError, TemplateSyntaxError, nodes
lazy from jinja2.sandbox import ImmutableSandboxedEnvironment

from mlflow_prompteval.config import read_text, read_yaml
from mlflow_prompteval.config.eval_config import DEFAULT_MODEL, Config, SeedConfig, find_config
from mlflow_prompteval.core import Case, Message, Request, UsageError, to_text
from mlflow_prompteval.core.validation import ConfigSection
from mlflow_prompteval.graders import build_graders
from mlflow_prompteval.graders.conditions import Condition

from .eval_spec import EvalSpec, GraderRequirement, parse_companion_paths, read_documents

HARNESS_ONLY_KEYS = {"execution", "judges", "skill", "runner", "outputs", "thresholds"}
UNUSED_KEYS = {"description", "reward", "permissions", "hooks", "traces", "matrix"}
MODEL_ALIASES = {"haiku": DEFAULT_MODEL, "sonnet": "claude-sonnet-5-6", "opus": "claude-opus-5-6"}
_TEMPLATE_FIELD = re.compile(r"\{([\w-]+)(\??)\}")
_JINJA_DELIMITER = re.compile(r"\{[{%]")


class PermissiveSection(ConfigSection):
    """Allows unknown keys, which agent-eval-harness ignores and real configs contain."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, Mapping) else data


class StepConfig(PermissiveSection):
    skill: str = ""
    arguments: str = ""
    prompt: str = ""


class ExecutionConfig(StepConfig):
    mode: str = "case"
    steps: list[StepConfig] = []


class WorkspaceConfig(PermissiveSection):
    files: list[str] = []


class HarnessDatasetConfig(PermissiveSection):
    path: str = ""
    case_schema: Any = Field(None, alias="schema")
    workspace: WorkspaceConfig = Field(default_factory=WorkspaceConfig)


class HarnessJudgeConfig(PermissiveSection):
    name: str
    condition: str = Field("", alias="if")
    llm_rubric: str = ""
    prompt_file: str = ""
    feedback_type: str = ""
    model: str = ""


class HarnessConfig(PermissiveSection):
    name: str = ""
    skill: str = ""
    execution: ExecutionConfig = Field(default_factory=ExecutionConfig)
    dataset: HarnessDatasetConfig = Field(default_factory=HarnessDatasetConfig)
    judges: list[HarnessJudgeConfig] = []
    generation: dict[str, Any] = {}
    models: dict[str, str | None] = {}
    mlflow: dict[str, Any] = {}
    runner: dict[str, Any] = {}
    inputs: dict[str, Any] = {}


def is_harness_config(data: object) -> bool:
    if not isinstance(data, dict) or data.keys() & {"prompt", "prompts", "graders"}:
        return False
    return bool(data.keys() & HARNESS_ONLY_KEYS) or (isinstance(data.get("models"), dict) and "skill" in data["models"])


def discover_config(search_path: str | Path | None) -> Path:
    """Like `find_config`, but follows agent-eval-harness in ignoring a file under eval/ that is not a mapping."""
    directory, candidates = Path(search_path or "."), []
    for path in [*directory.glob("eval/*/eval.yaml"), *directory.glob("eval/*.yaml")]:
        with suppress(UsageError):
            if isinstance(read_yaml(path), dict):
                candidates.append(path)
    return candidates[0] if len(candidates) == 1 and not any(directory.glob("eval.y*ml")) else find_config(search_path)


def translate_harness_config(data: Mapping[str, Any], path: Path) -> EvalSpec:
    harness, root = HarnessConfig.parse_mapping(data, str(path)), path.parent
    unknown_keys = data.keys() - HARNESS_ONLY_KEYS - UNUSED_KEYS - HarnessConfig.model_fields.keys()
    notes = [f"{path}: '{key}' is ignored." for key in unknown_keys]
    dataset_path = _resolve_dataset_path(harness.dataset.path, path)
    config, execution = _build_config(harness, path, dataset_path), harness.execution
    steps = execution.steps or [execution.model_copy(update={"skill": execution.skill or harness.skill})]
    templates = [step.prompt or (f"/{step.skill} " if step.skill else "") + step.arguments for step in steps]
    fields = [field for template in templates for field in _parse_template_fields(template, path)]
    optional_names = dict.fromkeys(name for name, is_required in fields if not is_required or execution.mode == "batch")
    skill_name, bases = steps[0].skill.rpartition(":")[2], (root, root / "..", root / "../..", Path())
    skill_directories = [base / parent / skill_name for base in bases for parent in ("skills", ".claude/skills")]
    documents = read_documents(root, skill_directories)
    requirements = tuple(_build_requirement(judge, config, path, notes) for judge in harness.judges)

    def render_request(case: Case) -> Request:
        if len(templates) > 1:
            raise UsageError(f"{path}: execution.steps: an eval with multiple steps cannot be packaged.")
        text = _render_template(templates[0], case).strip() or "The task is in the workspace."
        return Request((Message("user", text),), to_text(harness.runner.get("system_prompt")) or None)

    return EvalSpec(
        config,
        root,
        dataset_path,
        templates={str(number): template for number, template in enumerate(templates, 1)},
        variables=tuple(dict.fromkeys(name for name, _ in fields if name not in optional_names)),
        render_request=render_request,
        requirements=requirements,
        documents=documents,
        companion_paths=tuple(dict.fromkeys([*harness.dataset.workspace.files, *parse_companion_paths(documents)])),
        input_file="batch.yaml" if execution.mode == "batch" else "input.yaml",
        optional_variables=tuple(optional_names),
        optional_companion_paths=("answers.yaml",) if "AskUserQuestion" in to_text(harness.inputs) else (),
        notes=tuple(notes),
    )


def _build_config(harness: HarnessConfig, path: Path, dataset_path: Path) -> Config:
    name = re.sub(r"[^a-z0-9._-]+", "-", (harness.name or path.stem).lower()).strip("-._") or "eval"
    generation = {key: harness.generation.get(key) for key in ("strategy", "seeds", "context", "traces")}
    if isinstance(seeds := generation["seeds"], list):
        generation["seeds"] = list(map(_drop_unknown_seed_keys, seeds))
    if generation["strategy"] == "from-traces" and not generation["traces"]:
        generation["traces"] = {"experiment": harness.mlflow.get("experiment") or harness.name or name}
    data = {
        "name": name,
        "models": {"judge": _resolve_model_alias(harness.models.get("judge"))},
        "dataset": {"path": str(dataset_path.resolve()), "schema": harness.dataset.case_schema or None},
        "generation": generation,
        "mlflow": {key: harness.mlflow.get(key) for key in ("experiment", "tracking_uri")},
    }
    return Config.parse_mapping(data, str(path))


def _drop_unknown_seed_keys(seed: object) -> object:
    return {key: seed[key] for key in seed if key in SeedConfig.model_fields} if isinstance(seed, dict) else seed


def _resolve_model_alias(name: str | None) -> str | None:
    return MODEL_ALIASES.get(name, name) if name else None


def _resolve_dataset_path(configured_path: str, config_path: Path) -> Path:
    """Resolve against the config's directory, or else the working directory, which some configs assume."""
    if not configured_path:
        raise UsageError(f"{config_path}: dataset.path is required. Set it to a directory of cases.")
    path = config_path.parent / configured_path
    is_root_relative = not path.exists() and Path(configured_path).is_dir() and "/" in configured_path.strip("./")
    return Path(configured_path) if is_root_relative else path


def _build_requirement(judge: HarnessJudgeConfig, config: Config, path: Path, notes: list[str]) -> GraderRequirement:
    settings = judge.model_dump(by_alias=True, exclude_defaults=True, exclude={"name"})
    if judge.prompt_file and (file := path.parent / judge.prompt_file).is_file():
        settings["prompt"] = read_text(file)
    try:
        condition = Condition(judge.condition) if judge.condition else None
    except ValueError as error:
        notes.append(f"The condition of the judge {judge.name} cannot be evaluated on a case: {error}")
        return GraderRequirement(judge.name, settings)
    grader = None
    is_plain = judge.feedback_type == "bool" and not settings.keys() & {"builtin", "check", "agent", "context"}
    if is_plain and judge.llm_rubric and not _JINJA_DELIMITER.search(judge.llm_rubric):
        spec = {"type": "judge", "name": judge.name, "criteria": judge.llm_rubric, "if": judge.condition or None}
        with suppress(UsageError):  # such as an invalid grader name, which matters only for packaging
            [grader] = build_graders([spec], judge=_resolve_model_alias(judge.model) or config.models.judge)
    return GraderRequirement(judge.name, settings, condition, grader)


def _parse_template_fields(template: str, path: Path) -> list[tuple[str, bool]]:
    """Return `(name, is_required)` for each reference to an input in `template`."""
    if not _JINJA_DELIMITER.search(template):
        return [(name, not optional_suffix) for name, optional_suffix in _TEMPLATE_FIELD.findall(template)]
    try:
        tree = Environment().parse(template)
    except TemplateSyntaxError as error:
        raise UsageError(f"{path}: execution: line {error.lineno} of the template: {error.message}") from None
    guards = tree.find_all((nodes.Filter, nodes.Test))
    guarded_nodes = [guard.node for guard in guards if guard.name in ("default", "d", "defined")]
    fields = []
    for node in tree.find_all((nodes.Call, nodes.Getattr, nodes.Getitem)):
        match node:
            case nodes.Call(
                node=nodes.Getattr(node=nodes.Name(name="input"), attr="get"), args=[nodes.Const(value=name), *_]
            ):
                fields.append((str(name), False))
            case (
                nodes.Getattr(node=nodes.Name(name="input"), attr=name)
                | nodes.Getitem(node=nodes.Name(name="input"), arg=nodes.Const(value=name))
            ) if name != "get":
                fields.append((str(name), node not in guarded_nodes))
    return fields


def _render_template(template: str, case: Case) -> str:
    if not _JINJA_DELIMITER.search(template):
        return _TEMPLATE_FIELD.sub(lambda match: to_text(case.inputs.get(match[1])), template)
    try:
        sandbox = ImmutableSandboxedEnvironment(undefined=StrictUndefined)
        return sandbox.from_string(template).render(input=dict(case.inputs))
    except (TemplateError, TypeError, ArithmeticError) as error:
        raise UsageError(f"case {case.id}: the template cannot be rendered: {error}") from None
