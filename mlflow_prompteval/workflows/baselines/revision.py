"""The eval as it was at a commit, and how the work tree differs from it."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from mlflow_prompteval.config import decode_text
from mlflow_prompteval.config.eval_config import Config
from mlflow_prompteval.config.prompts import parse_prompt
from mlflow_prompteval.core import Case, Dataset, Prompt, UsageError, compute_digest, parse_target_name
from mlflow_prompteval.core.text import normalize_values
from mlflow_prompteval.tracking.datasets import is_mlflow_dataset
from mlflow_prompteval.workflows.git import normalize_path
from mlflow_prompteval.workflows.job import Job
from mlflow_prompteval.workflows.project import Project, list_prompt_variables
lazy from mlflow_prompteval.tracking.run_reader import RunReader

from .checkout import TemporaryCheckout
from .imports import ImportScope
from .old_config import OldConfig, load_old_config
from .references import ReferenceIndex

type TrackerFactory = Callable[[], RunReader]  # In a dataclass field, `RunReader` itself would import MLflow.


class Revision:
    """Reads blobs where that is enough, and checks files out on first need. Closing `job.models` deletes the checkout.

    Paths are those of the work tree, unless they come from `export_project`.
    """

    def __init__(self, job: Job, commit: str, get_tracker: TrackerFactory) -> None:
        assert job.repository.root
        self.job, self.commit, self.repository_root = job, commit, job.repository.root
        self._get_tracker = get_tracker
        self.current_root = job.project.root.resolve()
        self._current_path = self.current_root / Path(job.project.source).name
        old_config = load_old_config(job.repository, commit, job.project.config, self._current_path)
        # A commit without the config may still have the prompt or the code that the config now names.
        self.has_config = old_config is not None
        self.old_config = old_config or OldConfig(job.project.config, self._current_path)
        self.config, self.root = self.old_config.config, self.old_config.path.parent
        self.changed_paths = frozenset(job.repository.list_changed_paths(commit))

    @cached_property
    def checkout(self) -> TemporaryCheckout:
        checkout = TemporaryCheckout(self.repository_root, self.commit)
        self.job.models.job.exit_stack.callback(checkout.close)
        return checkout

    @cached_property
    def project(self) -> Project:
        """The old config on the work tree's files."""
        return self._create_project(self.config, self.root)

    @cached_property
    def prompts(self) -> dict[str, Prompt]:
        return self.project.collect_prompts(self._load_prompt) or {self.config.name: Prompt()}

    @cached_property
    def recorded_columns(self) -> frozenset[str]:
        """The columns that hold outputs, at the commit or now. They belong to the variant, not to the suite."""
        names = [*self.config.models.target, *(variant.target.name for variant in self.job.build_variants())]
        return frozenset(filter(None, (parse_target_name(name).recorded_column for name in names)))

    @cached_property
    def dataset(self) -> Dataset:
        job, path = self.job, self.config.dataset.path
        has_same_layout = (self.root, self.config.dataset) == (self.current_root, job.project.config.dataset)
        has_same_variables = list_prompt_variables(self.prompts.values()) == list_prompt_variables(job.prompts.values())
        if has_same_layout and has_same_variables and not self._has_changed_data():
            return job.full_dataset
        project = self.project
        if path and not is_mlflow_dataset(path):
            exported_path = self._export_path(self.get_path(path), self.get_path(path).parent)
            dataset_config = self.config.dataset.model_copy(update={"path": str(exported_path)})
            project = self._create_project(self.config.model_copy(update={"dataset": dataset_config}), self.root)
        dataset = project.load_dataset(self.prompts.values())
        return replace(dataset, cases=self._align_ids(dataset.cases)) if self.recorded_columns else dataset

    @cached_property
    def config_and_dataset_paths(self) -> frozenset[Path]:
        roots = [(self.root, self.config), (self.current_root, self.job.project.config)]
        datasets = [normalize_path(root / config.dataset.path, root) for root, config in roots if config.dataset.path]
        changed_cases = (path for path in self.changed_paths if any(map(path.is_relative_to, datasets)))
        return frozenset({self.old_config.path, self._current_path, *changed_cases})

    @cached_property
    def prompt_paths(self) -> frozenset[Path]:
        projects = [(self.root, self.project), (self.current_root, self.job.project)]
        return frozenset(
            normalize_path(root / source, root)
            for root, project in projects
            for source in project.prompt_sources.values()
        )

    def get_path(self, relative_path: str) -> Path:
        return normalize_path(self.root / relative_path, self.root)

    def has_file(self, path: Path) -> bool:
        return self.job.repository.read_file_at(self.commit, path) is not None

    def find_changed_dependencies(self, old_value: object, current_value: object) -> set[Path]:
        """Return the changed files that the `python:` references in a config value load, at the commit or now."""
        if not self.changed_paths:
            return set()
        old_paths = self._references.find_dependencies(old_value, self.root)
        return (old_paths | self._references.find_dependencies(current_value, self.current_root)) & self.changed_paths

    def export_project(self) -> Project:
        """Return the eval in a checkout of the whole repository."""
        self.checkout.export_directory(self.repository_root)
        return self._create_project(self.config, self.checkout.map_path(self.root))

    def activate_imports(self) -> AbstractContextManager[None]:
        """Within this context, an import of the user's code finds that of the commit."""
        return self._import_scope.activate()

    @cached_property
    def _import_scope(self) -> ImportScope:
        return ImportScope(self.repository_root, self.checkout)

    @cached_property
    def _references(self) -> ReferenceIndex:
        return ReferenceIndex(self.job.repository.tracked_paths | self.changed_paths, self.repository_root)

    def _create_project(self, config: Config, root: Path) -> Project:
        project = Project(config, root, f"{self.old_config.path.name} at {self.commit[:8]}")
        project.destination = self.job.project.destination
        return project

    def _load_prompt(self, source: str) -> Prompt:
        if source.startswith("prompts:/"):
            return self._get_tracker().load_prompt(source)
        path, name, repository = self.get_path(source), f"{source} at {self.commit[:8]}", self.job.repository
        content = repository.read_file_at(self.commit, path)
        if content is None and not self.has_config:
            content = repository.read_file_at(self.commit, repository.find_path_at(self.commit, path))
        elif content is None and (exported_path := self._export_path(path, path.parent)).is_file():
            content = exported_path.read_bytes()  # in a submodule, or not under version control
        if content is None:
            raise UsageError(f"{name}: that commit has no such file.")
        return parse_prompt(decode_text(content, name)[0], path, name)

    def _export_path(self, path: Path, directory: Path) -> Path:
        """Return the commit's version of `path`. A file that is not under version control has only one version."""
        if not directory.is_relative_to(self.repository_root):
            return path
        self.checkout.export_directory(directory)
        if (exported_path := self.checkout.map_path(path)).is_symlink():
            self.checkout.export_directory(self.repository_root)
        is_added = any(changed_path.is_relative_to(path) for changed_path in self.changed_paths)
        return exported_path if exported_path.exists() or is_added else path

    def _has_changed_data(self) -> bool:
        """Cases can include any file in the dataset's directory."""
        if (path := self.job.full_dataset.path) is None:
            return False
        paths = self.changed_paths - self.prompt_paths - {self._current_path}
        directories = {path.resolve().parent, normalize_path(path, self.job.project.root).parent}
        return any(
            (changed_path.suffix != ".py" and changed_path.is_relative_to(directory))
            or directory.is_relative_to(changed_path)  # a submodule
            for changed_path in paths
            for directory in directories
        )

    def _align_ids(self, cases: Iterable[Case]) -> tuple[Case, ...]:
        """An id that is derived from the inputs changes with the recorded outputs, so match by the other inputs."""

        def compute_key(case: Case) -> str:
            return compute_digest(normalize_values(remove_columns(case, self.recorded_columns).inputs))

        cases = list(cases)
        old_ids, current_ids = ({case.id for case in side} for side in (cases, self.job.full_dataset.cases))
        new_ids = {compute_key(case): case.id for case in self.job.full_dataset.cases if case.id not in old_ids}
        return tuple(
            case if case.id in current_ids else replace(case, id=new_ids.pop(compute_key(case), case.id))
            for case in cases
        )


def remove_columns(case: Case, columns: frozenset[str]) -> Case:
    if not columns:
        return case
    inputs = {name: value for name, value in case.inputs.items() if name not in columns}
    annotations = {name: value for name, value in case.annotations.items() if name not in columns}
    return replace(case, inputs=inputs, annotations=annotations)
