"""The variants that an eval had at a commit."""

from functools import partial

from mlflow_prompteval.core import Case, Prompt, UsageError, parse_target_name
from mlflow_prompteval.core.text import normalize_values
from mlflow_prompteval.targets import Checkout, Target, TargetSpec
from mlflow_prompteval.targets.replay import OtherDatasetTarget

from .code_identity import compute_recording_digest, get_interaction_settings, get_target_spec
from .earlier_variant import CodeStatus, EarlierVariant
from .references import list_code_locations
from .revision import Revision, remove_columns


def list_commit_variants(revision: Revision) -> list[EarlierVariant]:
    """`--model` replaces the commit's targets too. Raises `UsageError` if the commit has no usable variant."""
    overrides = revision.job.options.model
    variants: dict[tuple[str, str], EarlierVariant] = {}
    for spec in overrides or revision.config.models.target:
        for label, prompt in revision.prompts.items():
            variant = _build_variant(revision, label, prompt, spec if overrides else prompt.model or spec)
            variants.setdefault((label, variant.target_name), variant)
    return list(variants.values())


def compare_code(revision: Revision, target_name: str) -> CodeStatus:
    """Compare the code, tools and conversation of a target at the commit with those in the work tree."""
    configs = (revision.config, revision.job.project.config)
    old_settings, settings = map(get_interaction_settings, configs)
    if old_settings != settings:
        return "changed"
    if not list_code_locations(code := [target_name, settings]):
        return "same"
    if revision.find_changed_dependencies(code, code):
        return "changed"
    grader_paths = revision.find_changed_dependencies(*(config.graders for config in configs))
    known_paths = revision.config_and_dataset_paths | revision.prompt_paths | grader_paths
    return "same" if revision.changed_paths <= known_paths else "unknown"


def create_commit_target(revision: Revision, target_name: str) -> Target:
    """Create the target with the commit's code, tools and conversation."""
    job, settings = revision.job, get_interaction_settings(revision.config)
    if not list_code_locations([target_name, settings]):
        return revision.project.create_target_pool(job.models).get_target(target_name)
    project = revision.export_project()
    checkout = Checkout(revision.repository_root, revision.checkout.root, revision.commit)
    targets = project.create_target_pool(job.models, checkout)
    job.baseline_targets.append(targets)
    return targets.get_target(target_name)


def _build_variant(revision: Revision, label: str, prompt: Prompt, spec: TargetSpec) -> EarlierVariant:
    job = revision.job
    name = job.targets.get_target(spec).name if callable(spec) else spec
    if column := parse_target_name(name).recorded_column:
        return _build_recorded_variant(revision, label, prompt, name, column)
    status: CodeStatus = "same"
    if not callable(spec) and _has_source_file(revision, name):
        status = compare_code(revision, name)
    elif not (job.options.model or revision.has_config):
        raise UsageError(f"{name}: the commit {revision.commit[:8]} has no such file.")
    elif not job.options.model:
        status = "changed"
    if status == "same":
        create_target = partial(job.targets.get_target, get_target_spec(job, name))
    else:
        create_target = partial(create_commit_target, revision, name)
    return EarlierVariant(label, prompt, name, create_target, status, code_commit=revision.commit)


def _has_source_file(revision: Revision, target_name: str) -> bool:
    """Return False if the target's file is in the repository's directory, but neither in the commit nor ignored."""
    paths = [revision.get_path(location) for location in list_code_locations(target_name) if location.endswith(".py")]
    return all(revision.has_file(path) or path not in revision.changed_paths for path in paths)


def _build_recorded_variant(revision: Revision, label: str, prompt: Prompt, name: str, column: str) -> EarlierVariant:
    """The outputs are those that the commit's dataset holds, so a case that is new or edited has none."""

    def get_inputs(case: Case) -> dict[str, str]:
        return normalize_values(remove_columns(case, revision.recorded_columns).inputs)

    job, old_cases = revision.job, {case.id: case for case in revision.dataset.cases}
    pairs = [
        (old_case, case)
        for case in job.full_dataset.cases
        if (old_case := old_cases.get(case.id)) and get_inputs(old_case).items() <= get_inputs(case).items()
    ]
    if not any(column in case.columns for case in old_cases.values()):
        raise UsageError(f"{name}: the dataset at {revision.commit[:8]} has no such column.")
    outputs = [[normalize_values({"": case.columns.get(column)}) for case in pair] for pair in pairs]
    return EarlierVariant(
        label,
        prompt,
        name,
        lambda: OtherDatasetTarget(job.targets.get_target(name), old_cases),
        "same" if all(old_output == output for old_output, output in outputs) else "changed",
        compute_recording_digest(revision.dataset, column),
        case_ids=frozenset(case.id for old_case, case in pairs if old_case.columns.get(column) is not None),
    )


def has_committed_code(revision: Revision, target_name: str) -> bool:
    """Return whether a checkout of the commit would run the code that the work tree has."""
    paths = [revision.get_path(location) for location in list_code_locations(target_name) if location.endswith(".py")]
    return all(map(revision.has_file, paths)) and compare_code(revision, target_name) == "same"
