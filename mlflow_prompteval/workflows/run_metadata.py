"""Builds the params, tags, metrics and artifacts that are logged when a run starts and when it ends."""

from dataclasses import replace
from pathlib import Path

from mlflow_prompteval.comparison import build_confusion_matrix, check_run
from mlflow_prompteval.core import compute_digest, to_text
from mlflow_prompteval.evaluation import Variant
from mlflow_prompteval.reports.html import render_html
from mlflow_prompteval.reports.markdown import render_markdown
from mlflow_prompteval.reports.messages import format_pair_title
from mlflow_prompteval.reports.report import Report
from mlflow_prompteval.targets import get_target_settings
from mlflow_prompteval.tracking import serialization, storage_keys
from mlflow_prompteval.tracking.run_specs import RunOutputs, RunSpec

from .job import Job

MAX_PARAM_LENGTH = 500
MAX_DESCRIPTION_LENGTH = 8000


def build_start_metadata(job: Job, variant: Variant) -> RunSpec:
    graders = tuple(grader.info for grader in job.graders)
    settings = {name: _format_param(value) for name, value in variant.prompt.settings.to_dict().items()}
    settings |= get_target_settings(variant.target)
    params = settings | {
        "prompt_name": job.project.config.name,
        "prompt_digest": variant.prompt.digest,
        "model": variant.target.name,
        "dataset_digest": job.dataset.digest,
        "graders": _format_param(",".join(grader.name for grader in graders)),
        "graders_digest": compute_digest([grader.digest for grader in graders]),
        "repeats": str(job.options.repeats),
    }
    commit, branch = job.repository.head_commit, job.repository.branch
    tags = {
        storage_keys.GIT_COMMIT_TAG: commit,
        storage_keys.GIT_BRANCH_TAG: branch,
        storage_keys.CODE_DIGEST_TAG: variant.code_digest,
        storage_keys.BRANCH_DIGEST_TAG: compute_digest(branch),
    }
    return RunSpec(
        variant.label,
        variant.prompt,
        variant.target.name,
        graders,
        job.dataset,
        params,
        tags={name: value for name, value in tags.items() if value},
        name_stem=_get_name_stem(job, variant),
        input_names=frozenset({*variant.get_input_names(case) for case in job.dataset.cases}),
        log_traces=job.options.traces,
        is_limited=job.is_limited,
        is_baseline=variant.is_external or (variant.baseline == variant.label and not job.options.fresh),
    )


def _get_name_stem(job: Job, variant: Variant) -> str:
    """A label such as HEAD describes a role in one job, so such a run is named after the prompt or the eval."""
    if not variant.is_external:
        return variant.label.removesuffix(f"/{variant.target.name}")
    return next(iter(job.prompts)) if job.project.config.prompt else job.project.config.name


def build_end_metadata(
    job: Job, variant: Variant, report: Report, is_reused: bool, artifact_directory: Path
) -> RunOutputs:
    """Write the artifacts to `artifact_directory`. A reused run keeps its results, and gets only a new verdict."""
    run_report = _filter_report(report, variant.label)
    result = run_report.runs[-1]
    metrics = {} if is_reused else dict(result.metrics)
    tags = {storage_keys.PARTIAL_TAG: str(result.partial).lower()}
    if variant.code_commit:
        tags[storage_keys.CODE_COMMIT_TAG] = variant.code_commit
    if not is_reused:
        serialization.write_result(result, artifact_directory)
        if matrix := build_confusion_matrix(result):
            serialization.write_confusion_matrix(matrix, artifact_directory)
            tags |= storage_keys.build_tables_tag(storage_keys.RESULTS_FILE, storage_keys.CONFUSIONS_FILE)
    if is_reused and all(comparison.baseline == comparison.candidate for comparison in run_report.comparisons):
        gates = [*run_report.checks.values(), *(comparison.gate for comparison in run_report.comparisons)]
        gate_tags = {storage_keys.GATE_TAG: gates[0].status} if gates else {}
        # Passing without a baseline does not clear the failure of an earlier comparison.
        has_failed = bool(gates) and not gates[0].passed
        return RunOutputs(artifact_directory, metrics, tags | gate_tags if has_failed else tags, gate_tags)
    for comparison in run_report.comparisons:
        serialization.write_comparison(comparison, artifact_directory)
    if run_report.comparisons:  # With several baselines, the tags describe the comparison that decided the gate.
        comparison = max(run_report.comparisons, key=lambda comparison: comparison.exit_code)
        tags |= {storage_keys.VERDICT_TAG: comparison.verdict, storage_keys.BASELINE_TAG: comparison.baseline}
        metrics |= {"regressions": len(comparison.regressions), "improvements": len(comparison.improvements)}
        metrics |= {} if comparison.change is None else {"change": comparison.change}
    gates = [*(comparison.gate for comparison in run_report.comparisons), *run_report.checks.values()]
    gates = gates or [check_run(result, job.project.config.gate, slices=job.project.config.slices)]
    gate = max(gates, key=lambda gate: gate.exit_code)
    # Serving as a baseline does not count as passing the gate.
    if not (gate.passed and variant.is_external):
        tags[storage_keys.GATE_TAG] = gate.status
    (artifact_directory / "report.html").write_text(render_html(run_report.document), encoding="utf-8")
    relative_links = {label: link[link.index("#") :] for label, link in run_report.links.items()}
    embedded_report = replace(run_report, links=relative_links, ui_command=None)
    tags[storage_keys.DESCRIPTION_TAG] = render_markdown(embedded_report.document, MAX_DESCRIPTION_LENGTH)
    # The UI orders its columns by logging order, so per-class metrics go last.
    return RunOutputs(artifact_directory, dict(sorted(metrics.items(), key=lambda item: item[0].count("/"))), tags)


def _filter_report(report: Report, label: str) -> Report:
    """Return the part of `report` that concerns the run with this `label`."""
    comparisons = tuple(comparison for comparison in report.comparisons if comparison.candidate_result.label == label)
    baselines = [comparison.baseline_result for comparison in comparisons]
    titles = {label, *(format_pair_title(label, baseline.label) for baseline in baselines)}
    return replace(
        report,
        runs=(*baselines, *(run for run in report.runs if run.label == label)),
        comparisons=comparisons,
        checks={name: check for name, check in report.checks.items() if name == label},
        links={name: link for name, link in report.links.items() if name in titles},
        spent_usd=None,
    )


def _format_param(value: object) -> str:
    """MLflow silently truncates long values, so append a digest that keeps different values distinct."""
    text = to_text(value)
    return text if len(text) <= MAX_PARAM_LENGTH else f"{text[:MAX_PARAM_LENGTH]}... ({compute_digest(value, 8)})"
