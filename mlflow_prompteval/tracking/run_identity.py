"""Decides which runs measure the same variant on the same suite, and gives each run a unique name."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import count

from mlflow.entities import Run

from mlflow_prompteval.core import compute_digest

from . import storage_keys as keys

RUN_NAME_PATTERN = re.compile(r".+?(?: ?#(?P<version>[0-9]{1,7})(?: ?\([0-9]+\))?| ?\([0-9]+\))", re.DOTALL)
# Runs without ROLE_TAG were logged only as a baseline if they have one of these labels.
BASELINE_LABEL_PATTERN = re.compile(r"(old-)*(HEAD|merge-base|champion|last-passed|baseline|(git:|@|prompts:/).+)")


def compute_identity(params: Mapping[str, str], tags: Mapping[str, str]) -> str:
    """Return a digest of the variant and the suite. The label, the commit and the role are not part of it."""
    identifying_params = {name: value for name, value in params.items() if name != "prompt_version"}
    return compute_digest([identifying_params, tags.get(keys.CODE_DIGEST_TAG) or None, tags.get(keys.PARENT_RUN_TAG)])


def get_run_label(run: Run) -> str:
    return str(run.data.tags[keys.LABEL_TAG])


def get_prompt_version(run: Run) -> int | None:
    return int(run.data.params["prompt_version"]) if "prompt_version" in run.data.params else None


def get_run_name(run: Run) -> str:
    """Return the name that `history` prints, which is also a reference to the run."""
    if name := run.data.tags.get(keys.RUN_NAME_TAG):
        return str(name)
    stem, version = get_run_label(run).removesuffix(f"/{run.data.params.get('model')}"), get_prompt_version(run)
    return f"{stem} #{version}" if version else stem


def build_run_name(stem: str, prompt_version: int | None, existing_names: Collection[str]) -> str:
    """Return `stem #VERSION`, with a counter if that name exists or there is no version."""
    name = f"{stem} #{prompt_version}" if prompt_version else stem
    if prompt_version and name not in existing_names:
        return name
    numbered_names = (f"{name} ({number})" for number in count(2 if prompt_version else 1))
    return next(numbered_name for numbered_name in numbered_names if numbered_name not in existing_names)


def is_partial(run: Run) -> bool:
    return bool(run.data.tags.get(keys.PARTIAL_TAG) == "true")


def was_evaluated_on_branch(run: Run, branch: str | None) -> bool:
    branch_digest = compute_digest(branch)
    tags = run.data.tags
    return tags.get(keys.BRANCH_DIGEST_TAG) == branch_digest or keys.build_branch_tag(branch_digest) in tags


def select_history_runs(runs: Sequence[Run]) -> list[Run]:
    """Return `runs`, which are ordered oldest first, without those that only repeat a variant on a suite."""
    selected_runs: list[Run] = []
    last_indices: dict[tuple[str, bool], int] = {}
    for run in runs:
        key = compute_identity(run.data.params, run.data.tags), is_partial(run)
        index = last_indices.get(key)
        if index is not None and _supersedes(run, selected_runs[index]):
            selected_runs[index] = run
        elif index is None or not _repeats(run, selected_runs[index]):
            last_indices[key] = len(selected_runs)
            selected_runs.append(run)
    return selected_runs


def _supersedes(run: Run, earlier_run: Run) -> bool:
    """Whether `run` retried the errors of `earlier_run`, or replaced its deleted prompt version."""
    if get_prompt_version(run) != get_prompt_version(earlier_run):
        return _has_same_results(run, earlier_run)
    # Two functions may share a name, so without a code digest they are not known to be one variant.
    is_identified = run.data.tags.get(keys.CODE_DIGEST_TAG) or not run.data.params["model"].startswith("python:")
    return bool(is_identified and earlier_run.data.metrics.get("errors", 0) > run.data.metrics.get("errors", 0))


def _repeats(run: Run, earlier_run: Run) -> bool:
    """Whether `run` was only a baseline, or is a copy from another commit. `--fresh` makes neither."""
    tags = run.data.tags
    if keys.ROLE_TAG in tags:
        return bool(tags[keys.ROLE_TAG] == "baseline")
    label = get_run_label(run).removesuffix(f"/{run.data.params['model']}")
    is_other_job = tags.get(keys.JOB_DIGEST_TAG) != earlier_run.data.tags.get(keys.JOB_DIGEST_TAG)
    return bool(BASELINE_LABEL_PATTERN.fullmatch(label)) or (is_other_job and _has_same_results(run, earlier_run))


def _has_same_results(run: Run, other_run: Run) -> bool:
    return bool(run.data.tags.get(keys.RESULTS_DIGEST_TAG) == other_run.data.tags.get(keys.RESULTS_DIGEST_TAG))
