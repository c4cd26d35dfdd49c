"""An eval that is ready to run. Everything is loaded and validated here, before any model call."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from mlflow_prompteval.comparison import check_gate_config
from mlflow_prompteval.core import Dataset, Prompt, UsageError, parse_target_name
from mlflow_prompteval.evaluation import Evaluation, Variant
from mlflow_prompteval.generation.validation import check_no_todos
from mlflow_prompteval.graders import Grader, validate_graders
from mlflow_prompteval.models import ModelPool
from mlflow_prompteval.targets import TargetPool

from .git import GitRepository
from .options import DatasetSource, RunOptions
from .project import Project
from .variants import build_variants, check_variant


@dataclass(frozen=True)
class Job:
    project: Project
    options: RunOptions
    repository: GitRepository
    prompts: Mapping[str, Prompt]
    dataset: Dataset
    full_dataset: Dataset  # including the cases that --limit excludes
    graders: list[Grader]
    models: ModelPool
    targets: TargetPool
    notes: tuple[str, ...]
    baseline_targets: list[TargetPool] = field(default_factory=list)  # one for each checkout that runs code

    @classmethod
    def from_project(
        cls,
        project: Project,
        options: RunOptions,
        prompts: Mapping[str, Prompt] | None = None,
        cases: DatasetSource | None = None,
    ) -> Job:
        """`prompts` and `cases` override those of the config."""
        if options.batch and options.early_stop:
            raise UsageError("--batch sends every request at once, so --early-stop could save nothing. Choose one.")
        prompts = prompts or project.load_prompts() or _create_empty_prompts(project, options)
        full_dataset = project.load_dataset(prompts.values(), cases, targets=options.model)
        dataset = replace(full_dataset, cases=full_dataset.cases[: options.limit])
        if not dataset.cases:
            raise UsageError(f"{dataset.path or dataset.name} has no cases. Add some, or try: prompteval dataset build")
        check_no_todos(dataset.cases)
        root = project.root
        models = ModelPool(root, concurrency=options.concurrency, fresh=options.fresh, budget_usd=options.budget)
        targets = project.create_target_pool(models)
        variants = build_variants(prompts, options.model, project.config.models.target, targets)
        for variant in variants:
            inline_source = f"prompts.{variant.prompt_label}" if project.config.prompts else "the prompt"
            check_variant(variant, dataset, models, project.prompt_sources.get(variant.prompt_label, inline_source))
        if project.config.tools and not any(prompt.settings.tools for prompt in prompts.values()):
            raise UsageError(f"{project.source}: tools: the prompt defines no tools. List them in a YAML prompt.")
        graders = project.build_graders(dataset)
        has_budget, tool_names = options.budget is not None, _list_tool_names(variants)
        notes = tuple(validate_graders(graders, dataset.cases, has_budget=has_budget, tool_names=tool_names))
        if not any(grader.is_applicable(case) for case in dataset.cases for grader in graders):
            raise UsageError(" ".join(["No case would be graded.", *notes, *_suggest_expected_column(dataset)]))
        config, grader_infos = project.config, [grader.info for grader in graders]
        try:
            check_gate_config(config.gate, grader_infos, dataset.cases, options.repeats, config.slices)
        except UsageError as error:
            raise UsageError(f"{project.source}: {error}") from None
        for judge in filter(None, (info.judge for info in grader_infos)):
            models.get_model(judge)  # Raises on an unknown model name.
        repository = GitRepository(root)
        return cls(project, options, repository, prompts, dataset, full_dataset, graders, models, targets, notes)

    @property
    def is_limited(self) -> bool:
        return len(self.dataset.cases) < len(self.full_dataset.cases)

    def build_variants(self) -> list[Variant]:
        """Return the variants that the config defines, without any baseline from elsewhere."""
        return build_variants(self.prompts, self.options.model, self.project.config.models.target, self.targets)

    def create_evaluation(self) -> Evaluation:
        variants, cases, repeats = self.build_variants(), self.dataset.cases, self.options.repeats
        gate, slices = self.project.config.gate, self.project.config.slices
        return Evaluation(variants, cases, self.graders, self.models, gate, slices, repeats, self.is_limited)


def _list_tool_names(variants: list[Variant]) -> list[str]:
    """Empty if a target is a function or a recording, whose tools are unknown."""
    if any(variant.target.kind != "model" for variant in variants):
        return []
    tools = (tool for variant in variants for tool in variant.prompt.settings.tools or ())
    return list(dict.fromkeys(tool.get("function", tool).get("name", "") for tool in tools))


def _suggest_expected_column(dataset: Dataset) -> list[str]:
    if any(case.expected is not None for case in dataset.cases):
        return []
    columns = ", ".join([*{**dataset.cases[0].inputs, **dataset.cases[0].annotations}][:30])
    return [f"If one of the columns ({columns}) holds the expected values, name it in `dataset.expected`."]


def _create_empty_prompts(project: Project, options: RunOptions) -> dict[str, Prompt]:
    """Function targets and recordings need no prompt."""
    targets = options.model or project.config.models.target
    if any(isinstance(target, str) and parse_target_name(target).kind == "model" for target in targets):
        raise UsageError(f"{project.source}: names no prompt. Add `prompt: FILE`, or `prompts` with several.")
    return {project.config.name: Prompt()}
