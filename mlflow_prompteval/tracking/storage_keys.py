"""The names under which runs and traces are stored. Users search by them, so they must not change."""

import json
import re
from collections.abc import Mapping
from types import SimpleNamespace

from mlflow_prompteval.core import UsageError, compute_digest

FORMAT_VERSION = 1
MAX_PROMPT_LINK_LENGTH = 36  # the width of the column that holds NAME/VERSION

FORMAT_TAG = "prompteval.format"
EVAL_NAME_TAG = "prompteval.name"  # several evals may share an experiment
LABEL_TAG = "prompteval.label"
VERDICT_TAG = "prompteval.verdict"
BASELINE_TAG = "prompteval.baseline"
GATE_TAG = "prompteval.gate"  # passed, failed or incomplete
PARTIAL_TAG = "prompteval.partial"
EVALUATED_AT_TAG = "prompteval.evaluated_at"  # updated when a run is reused; the sort key of `latest`
JOB_DIGEST_TAG = "prompteval.job"  # equal for jobs that may resume each other
RESULTS_DIGEST_TAG = "prompteval.results"  # a digest of the outputs and grades
CODE_DIGEST_TAG = "prompteval.code"  # a digest of the target's code, tools or recorded outputs
CODE_COMMIT_TAG = "prompteval.code_commit"  # the commit that has that code; absent if it had uncommitted changes
PROMOTED_RUN_TAG = "prompteval.promoted_run"  # on a prompt version: the run that was promoted with it
TRACED_TAG = "prompteval.traced"
OWNER_TAG = "prompteval.owner"  # the process that is writing the run
BRANCH_DIGEST_TAG = "prompteval.branch"  # a digest, since MLflow's filters cannot quote every branch name
RUN_NAME_TAG = "prompteval.run_name"  # unique within the eval
ROLE_TAG = "prompteval.role"  # "baseline" until the run is evaluated for its own sake, and then "candidate"
CASE_ID_TAG = "prompteval.case_id"
REPEAT_TAG = "prompteval.repeat"
RUN_ID_TAG = "prompteval.run_id"  # on every trace, also on those that MLflow's run view must not list
RECHECK_TAG = "prompteval.recheck"
RECHECKS_FILTER_TAG = "prompteval.rechecks"  # on a run: the filter that finds the traces of its rechecks
LIMIT_REACHED_TAG = "prompteval.limit_reached"
TRACE_INPUTS_TAG = "prompteval.trace_inputs"  # on a run: the columns in the inputs of its traces

PARENT_RUN_TAG = "mlflow.parentRunId"
GIT_COMMIT_TAG = "mlflow.source.git.commit"
GIT_BRANCH_TAG = "mlflow.source.git.branch"
DESCRIPTION_TAG = "mlflow.note.content"
LINKED_PROMPTS_TAG = "mlflow.linkedPrompts"
PROMPT_EXPERIMENTS_TAG = "_mlflow_experiment_ids"  # lists a prompt on the pages of these experiments
PROMPT_RUNS_TAG = "mlflow.prompt.run_ids"  # lists these runs on a prompt version's page

NOTES_ASSESSMENT_NAME = "mlflow.notes"  # the UI stores a trace's note as human feedback with this name
CHAMPION_ALIAS = "champion"
DATASET_SOURCE_TYPE = "prompteval"
EXPECTED_RESPONSE_KEY = "expected_response"  # the expectation that MLflow's built-in scorers read

RESULTS_FILE = "results.json"
RUN_FILE = "run.json"
TRAJECTORIES_FILE = "trajectories.json"
CONFUSIONS_FILE = "confusions.json"


def build_tables_tag(*files: str) -> dict[str, str]:
    """Return the tag that makes MLflow's UI display the artifacts `files` as tables."""
    return {"mlflow.loggedArtifacts": json.dumps([{"path": file, "type": "table"} for file in files])}


def build_prompt_tags(prompt_name: str, prompt_version: int | None) -> dict[str, str]:
    """Return the tag that makes MLflow's UI display the prompt of a run or trace."""
    prompts = [{"name": prompt_name, "version": str(prompt_version)}] if prompt_version else []
    return {LINKED_PROMPTS_TAG: json.dumps(prompts)}


def parse_linked_prompts(tags: Mapping[str, str]) -> list[SimpleNamespace]:
    """Return the prompts to link to a trace. The tag alone does not list the trace on a prompt's page."""
    prompts = (SimpleNamespace(**prompt) for prompt in json.loads(tags[LINKED_PROMPTS_TAG]))
    return [prompt for prompt in prompts if len(f"{prompt.name}/{prompt.version}") <= MAX_PROMPT_LINK_LENGTH]


def build_label_tag(label: str) -> str:
    """Return the key of the tag that holds the time at which a run was last evaluated under `label`."""
    return f"prompteval.labelled_at.{compute_digest(label, 8)}"


def build_branch_tag(branch_digest: str) -> str:
    """Return the key of the tag that marks a run as reused on a further branch."""
    return f"{BRANCH_DIGEST_TAG}.{branch_digest}"


def build_tag_filter(tag: str, value: str) -> str:
    """Return an equality condition. `value` must not contain a quote, which MLflow's filters cannot escape."""
    return f"tags.`{tag}` = '{value}'"


def build_comparison_path(baseline_run_id: str) -> str:
    return f"comparisons/{baseline_run_id}.json"


def sanitize_metric_names(metrics: Mapping[str, float]) -> dict[str, float]:
    return {sanitize_metric_name(name): value for name, value in metrics.items()}


def sanitize_metric_name(name: str) -> str:
    """Return a valid MLflow metric name. A modified name gets a digest suffix, so that it stays unique."""
    segments = [re.sub(r"[^\w .-]|^\.+$|^$", "_", segment) for segment in name.split("/")]
    key = "/".join(segments).lstrip(".")[:240]
    return key if key == name else f"{key}-{compute_digest(name, 4)}"


def check_format_version(version: int | str, source: str) -> None:
    if int(version) > FORMAT_VERSION:
        raise UsageError(
            f"{source} is in format {version}, and this release reads formats up to {FORMAT_VERSION}. "
            "Upgrade mlflow-prompteval."
        )
