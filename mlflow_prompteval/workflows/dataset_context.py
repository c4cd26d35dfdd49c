"""The eval that a dataset command operates on, defined by an eval.yaml of this project or of agent-eval-harness."""

from pathlib import Path

from mlflow_prompteval.config import read_yaml
from mlflow_prompteval.core import Dataset, Prompt
from mlflow_prompteval.datasets import load_dataset
from mlflow_prompteval.datasets.table import CaseErrorHandler
from mlflow_prompteval.generation.eval_spec import EvalSpec, build_eval_spec
from mlflow_prompteval.generation.harness import discover_config, is_harness_config, translate_harness_config
from mlflow_prompteval.tracking.datasets import is_mlflow_dataset

from .project import Project


class HarnessProject(Project):
    def __init__(self, spec: EvalSpec, source: str) -> None:
        super().__init__(spec.config, spec.root, source)
        self.spec = spec

    def load_prompts(self) -> dict[str, Prompt]:
        """Return a prompt with only the variables, which is all that loading cases and traces requires."""
        names = self.spec.variables or ("prompt",)
        return {self.config.name: Prompt.from_text("\n".join(f"{{{{ {name} }}}}" for name in names))}


class DatasetContext:
    def __init__(self, config: str | Path | None) -> None:
        path = discover_config(config)
        if is_harness_config(document := read_yaml(path)):
            self.project: Project = HarnessProject(translate_harness_config(document, path), str(path))
        else:
            self.project = Project.from_config(path)
        self.prompts = self.project.load_prompts()
        self.is_mlflow_backed = is_mlflow_dataset(self.project.config.dataset.path)

    def load_dataset(self, on_error: CaseErrorHandler | None = None) -> Dataset:
        """Return an empty dataset if none exists yet."""
        if self.is_mlflow_backed or self.project.dataset_path.exists():
            return self.project.load_dataset(self.prompts, on_error=on_error)
        return load_dataset([], self.project.config.dataset)  # Still validates dataset.schema.

    def build_spec(self, dataset: Dataset) -> EvalSpec:
        project = self.project
        if isinstance(project, HarnessProject):
            return project.spec
        graders = project.build_graders(dataset)
        return build_eval_spec(project.config, project.root, project.dataset_path, self.prompts, graders)
