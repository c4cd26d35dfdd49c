"""The Python API for running evals."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from rich.console import Console

from mlflow_prompteval.config.prompts import check_prompt
from mlflow_prompteval.core import Case, Dataset, Prompt, Result, UsageError
from mlflow_prompteval.models import ModelPool, Plan
from mlflow_prompteval.reports.report import Report
from mlflow_prompteval.targets import TargetCall, TargetSpec, accepts_render
from mlflow_prompteval.tracking.sync import run_sync
from mlflow_prompteval.tracking.writer_process import start_writer_process

from .job import Job
from .options import DatasetSource, ExecutionArguments, GraderSpec, PromptSource, RunArguments, RunOptions
from .project import Project
from .run import plan_job, run_job
from .variants import build_variants


def evaluate(
    prompt: PromptSource | None,
    dataset: DatasetSource,
    *,
    model: TargetSpec | None = None,
    graders: GraderSpec | Sequence[GraderSpec] = (),
    name: str = "prompteval",
    label: str | None = None,
    judge: str | None = None,
    columns: Mapping[str, Any] | None = None,
    tools: Mapping[str, Any] | None = None,
    conversation: Mapping[str, Any] | None = None,
    gate: Mapping[str, Any] | None = None,
    slices: Sequence[str] | None = None,
    baseline: Result | str | None = None,
    **options: Unpack[ExecutionArguments],
) -> Result:
    """Evaluate one prompt on one model, and log the result as an MLflow run.

        result = evaluate("Classify: {{ ticket }}", "cases.csv", model="claude-haiku-5-5", name="tickets")

    Args:
        prompt: A template, a path, a `prompts:/` URI, a list of chat messages, or a mapping with the keys
            of a YAML prompt file. `None` for a function or a recording that needs no prompt.
        dataset: A path, a DataFrame, a list of `Case`s or dicts, or an MLflow dataset.
        model: A model name, or a function that takes the rendered `prompt` or the `inputs`.
        graders: Entries as in eval.yaml, functions or MLflow scorers. Defaults to `exact`.
        name: The name of the MLflow experiment and of the registered prompt.
        label: The run's label. Defaults to the file's stem, or a prefix of the prompt's digest.
        judge: The model that judge graders use, and that plays a simulated user.
        columns: `inputs`, `expected`, `id`, `files` and `schema`, as under `dataset` in eval.yaml.
        tools: `functions`, `results` and `max_steps`, as in eval.yaml. `functions` may also be a list of
            functions, or a mapping of tool names to functions.
        conversation: `turns`, `goal` and `max_turns`, as in eval.yaml.
        gate: The gate, as in eval.yaml.
        slices: The columns to group scores by.
        baseline: A result or run reference to compare with. Rechecks, `early_stop` and `pairwise` require it.
        **options: `repeats`, `limit`, `concurrency`, `fresh`, `traces`, `batch`, `budget`, `early_stop` and
            `confirm`, as for `run`.

    Returns:
        The result, with `accuracy`, `metrics`, `run_id`, `outcomes` and `to_pandas()`.

    Raises:
        UsageError: An argument, the prompt, the dataset or an API key is invalid.
        ServiceError: MLflow or a provider is unavailable. Repeating the call resumes the run.
    """
    coroutine = evaluate_async(
        prompt,
        dataset,
        model=model,
        graders=graders,
        name=name,
        label=label,
        judge=judge,
        columns=columns,
        tools=tools,
        conversation=conversation,
        gate=gate,
        slices=slices,
        baseline=baseline,
        **options,
    )
    return run_sync(coroutine)


async def evaluate_async(
    prompt: PromptSource | None,
    dataset: DatasetSource,
    *,
    model: TargetSpec | None = None,
    graders: GraderSpec | Sequence[GraderSpec] = (),
    name: str = "prompteval",
    label: str | None = None,
    judge: str | None = None,
    columns: Mapping[str, Any] | None = None,
    tools: Mapping[str, Any] | None = None,
    conversation: Mapping[str, Any] | None = None,
    gate: Mapping[str, Any] | None = None,
    slices: Sequence[str] | None = None,
    baseline: Result | str | None = None,
    **options: Unpack[ExecutionArguments],
) -> Result:
    """The coroutine form of `evaluate`, with the same arguments, return value and exceptions."""
    if isinstance(model, list | tuple):
        raise UsageError("model: evaluate creates one run, so it takes one model. Call it once for each model.")
    graders = [graders] if isinstance(graders, str | Mapping) or callable(graders) else list(graders)
    project = Project.from_name(
        name,
        dataset=columns or {},
        graders=graders,
        tools=tools,
        conversation=conversation,
        gate=gate,
        slices=slices,
        models={"judge": judge},
    )
    default_label, template = project.resolve_prompt(prompt)
    reference = baseline.run_id if isinstance(baseline, Result) else baseline
    run_options = RunOptions.parse_mapping({**options, "model": model, "baseline": reference}, "arguments")
    job = Job.from_project(project, run_options, {label or default_label: template}, dataset)
    return (await run_job(job, Console(stderr=True))).runs[-1]


def run(config: str | Path | None = None, **options: Unpack[RunArguments]) -> Report:
    """Evaluate each prompt version, compare it with its baseline and apply the gate, like `prompteval run`.

    Args:
        config: The path of eval.yaml or of its directory. Discovered by default.
        **options: Any of the following.
            model: Overrides the models of the prompt and the config. A list creates one run per model.
            baseline: A run reference as for `compare`, `git:REF`, or `none`.
            repeats: The number of samples per case. Defaults to 1.
            limit: Evaluate only the first `limit` cases, and mark the run as partial.
            concurrency: The number of concurrent requests per model. Adaptive by default.
            fresh: Send every request again, ignoring the response cache.
            traces: Log a trace for each case. Defaults to true.
            batch: Use Message Batches, which are slower and cost half as much.
            budget: The spending limit in USD.
            early_stop: Stop as soon as the verdict is determined.
            confirm: Recheck the cases that flipped. Defaults to true.

    Returns:
        The report, with `passed`, `runs`, `comparisons` and `save(path)`. A failed gate raises nothing.

    Raises:
        UsageError: An option, the config, a prompt, the dataset or an API key is invalid.
        ServiceError: MLflow or a provider is unavailable. Repeating the call resumes the run.
    """
    return run_sync(run_async(config, **options))


async def run_async(config: str | Path | None = None, **options: Unpack[RunArguments]) -> Report:
    """The coroutine form of `run`, with the same arguments, return value and exceptions."""
    job = _prepare_job(config, options)
    with start_writer_process() as writer_factory:
        return await run_job(job, Console(stderr=True), writer_factory)


def plan(config: str | Path | None = None, **options: Unpack[RunArguments]) -> Plan:
    """Count the requests that `run` would send and estimate their cost, without sending or writing anything.

    Args:
        config: The path of eval.yaml or of its directory. Discovered by default.
        **options: The options of `run`.

    Returns:
        The plan, with `calls` and `cost_usd`.

    Raises:
        UsageError: An option, the config, a prompt or the dataset is invalid.
    """
    return run_sync(plan_job(_prepare_job(config, options)))


def generate_output(config: str | Path | None, inputs: Mapping[str, Any]) -> str:
    """Return the output of the eval's newest prompt for `inputs`, without grading or logging it."""
    return run_sync(_run_newest_prompt(Project.from_config(config), Case(inputs, id="asked")))


async def _run_newest_prompt(project: Project, case: Case) -> str:
    prompts = project.load_prompts() or {project.config.name: Prompt()}
    async with ModelPool(project.root) as models:
        targets = project.create_target_pool(models)
        variant = build_variants(prompts, [], project.config.models.target, targets)[-1]
        check_prompt(variant.prompt, Dataset((case,), name="the call"), variant.label, accepts_render(variant.target))
        trajectory = await variant.target.run_case(TargetCall(case, variant.prompt, variant.build_request(case)))
        targets.discard_checkpoints()
        return trajectory.response.display_text


def _prepare_job(config: str | Path | None, options: RunArguments) -> Job:
    return Job.from_project(Project.from_config(config), RunOptions.parse_mapping(options, "arguments"))
