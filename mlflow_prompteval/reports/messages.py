"""The sentences of a report, shared by all formats."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from mlflow_prompteval.comparison import Comparison, PairedScore
from mlflow_prompteval.comparison.formatting import format_id_list, format_score_value
from mlflow_prompteval.comparison.suite_change import SuiteChange
from mlflow_prompteval.core import Result, format_plural

from .analysis import CandidateAnalysis
from .metrics import compute_run_score, format_change, format_change_interval, format_cost, get_estimate
from .trajectories import summarize_divergences

HEADLINE_TEMPLATES = {
    "better": "{candidate} is better than {baseline}.",
    "worse": "{candidate} is worse than {baseline}.",
    "equivalent": "{candidate} is equivalent to {baseline}.",
    "inconclusive": "{candidate} may be better or worse than {baseline}.",
}
GATE_STATUS_LABELS = {"passed": "Gate passed", "failed": "Gate failed", "incomplete": "Gate not passed: incomplete"}
METRIC_LABELS = {"accuracy": "Accuracy", "score": "The mean score"}


def format_verdict_cell(verdict: str | None, gate_status: str | None) -> str:
    """A `passed` gate status is shown only when there is no verdict."""
    return ", ".join(filter(None, [verdict, None if verdict and gate_status == "passed" else gate_status]))


def format_headline(analysis: CandidateAnalysis) -> str:
    labels = analysis.sentence_labels
    if analysis.comparison:
        return re.sub("^the ", "The ", HEADLINE_TEMPLATES[analysis.verdict].format(**labels))
    if score := compute_run_score(analysis.run, analysis.metric):
        graded_count = len(analysis.pairs) - len(analysis.pairs_by_kind["ungraded"])
        return f"{labels['candidate']}: {analysis.metric} {score} on {format_plural(graded_count, 'case')}."
    return f"{labels['candidate']} has no score: no case was graded."


def format_findings(analysis: CandidateAnalysis) -> Iterator[str]:
    """The evidence for the headline."""
    comparison = analysis.comparison
    yield from _describe_comparison(analysis, comparison) if comparison else [_format_case_counts(analysis)]
    for grader in analysis.run.graders:
        if rate := get_estimate(analysis.run.metrics, f"{grader.name}/corrected_pass_rate"):
            yield f"Corrected for the judge's errors, the pass rate on {grader.name} is {rate}."


def _describe_comparison(analysis: CandidateAnalysis, comparison: Comparison) -> Iterator[str]:
    errors, labels = analysis.pairs_by_kind["error"], analysis.sentence_labels
    if comparison.score:
        yield from _describe_change(comparison.score, " graded on both sides" if errors else "")
    else:
        yield "No case was graded on both sides."
    if errors:
        scores = {labels[side]: compute_run_score(run, "accuracy") for side, run in analysis.runs.items()}
        accuracies = " and ".join(f"{score.formatted_value} for {label}" for label, score in scores.items() if score)
        yield f"With errors counted as failures, accuracy is {accuracies}."
    yield _format_case_counts(analysis)
    if comparison.cause:
        yield str(comparison.cause)
    yield from summarize_divergences(analysis.pairs_by_kind["regression"])
    baseline, candidate = analysis.runs.values()
    if baseline.model != candidate.model and candidate.model not in analysis.labels["candidate"]:
        yield f"The model changed from {baseline.model} to {candidate.model}."
    if (baseline.prompt.digest, baseline.model) == (candidate.prompt.digest, candidate.model):
        yield f"Both runs have the same prompt and {'model' if candidate.target.kind == 'model' else 'target name'}."
    if comparison.cases_to_settle:
        yield f"About {format_plural(comparison.cases_to_settle, 'case')} in all would settle the verdict."


def _describe_change(score: PairedScore, qualifier: str) -> Iterator[str]:
    subject = METRIC_LABELS.get(score.name, f"The {score.name} score")
    baseline, candidate = (format_score_value(value, score.is_rate) for value in (score.baseline, score.candidate))
    unit = " points" if score.is_rate else ""
    yield f"{subject} went from {baseline} to {candidate} on {format_plural(score.paired, 'case')}{qualifier}."
    yield f"Change: {format_change(score)}{unit} (95% interval {format_change_interval(score)})."


def _format_case_counts(analysis: CandidateAnalysis) -> str:
    pairs = analysis.pairs_by_kind
    passed_count, failed_count = len(pairs["passed"]), len(pairs["failed"])
    errors = [format_plural(len(pairs["error"]), "error")] if pairs["error"] else []
    if not analysis.comparison:
        flaky_count = int(analysis.run.metrics.get("flaky", 0))
        counts = ", ".join([f"{passed_count:,} passed", f"{failed_count:,} failed", *errors])
        return f"{counts}; {flaky_count:,} flaky across repeats." if flaky_count else f"{counts}."
    flips = [format_plural(len(pairs[kind]), kind) for kind in ("regression", "improvement")]
    flaky = [f"{len(pairs['flaky']):,} flaky"] if pairs["flaky"] else []
    return f"{', '.join(flips + flaky + errors)}; {passed_count:,} still passing, {failed_count:,} still failing."


def format_warnings(analysis: CandidateAnalysis) -> Iterator[str]:
    """The conditions that limit the validity of the score."""
    for side, run in analysis.runs.items():
        if run.partial and (side == "candidate" or not analysis.run.partial):
            verb = "stopped early, after" if run.stopped_early else "covers only"
            coverage = f"{analysis.sentence_labels[side]} {verb} {format_plural(len(run.by_case), 'case')}"
            yield f"Partial run: {coverage}. Its scores are not those of the whole dataset."
    if ungraded_ids := [pair.case.id for pair in analysis.pairs_by_kind["ungraded"]]:
        yield (
            f"{format_plural(len(ungraded_ids), 'case is', 'cases are')} ungraded (no grader applies, or no "
            f"expected value) and in no score: {format_id_list(ungraded_ids)}."
        )
    limits = Counter(result.trajectory.limit_reached for result in analysis.run.outcomes if result.trajectory)
    for limit, count in limits.items():
        if limit:
            yield f"{format_plural(count, 'trajectory', 'trajectories')} reached {limit} and ended early."
    if labelled_count := int(analysis.run.metrics.get("model_labelled", 0)):
        yield f"{format_plural(labelled_count, 'score rests', 'scores rest')} on model-labelled references."
    if comparison := analysis.comparison:
        if ids := comparison.unpaired:
            yield f"Not compared: {format_plural(len(ids), 'case')} added, removed or edited: {format_id_list(ids)}."
        yield from comparison.notes


def format_suite_change(change: SuiteChange) -> Iterator[str]:
    prefix = "Suite change (accepted)" if change.accepted else "Suite change"
    return (f"{prefix}: {sentence}" for sentence in change.describe_changes())


def format_pair_title(candidate_label: str, baseline_label: str) -> str:
    """Names a candidate's further comparisons. Its label alone names the first."""
    return f"{candidate_label} vs {baseline_label}"


def format_link_text(analysis: CandidateAnalysis) -> str:
    return f"{'Compare' if analysis.comparison else 'See'} {' and '.join(analysis.sentence_labels.values())} in MLflow"


def format_footer(
    name: str, runs: Sequence[Result], analyses: Sequence[CandidateAnalysis], spent_usd: float | None
) -> str:
    """The models, the worst gate status if there are several candidates, and the cost."""
    models = ", ".join(dict.fromkeys(run.model for run in runs))
    sentences = [f"{name} on {models}." if name else f"On {models}."]
    if len(analyses) > 1 and (gates := [analysis.gate for analysis in analyses if analysis.gate]):
        sentences.append(f"{GATE_STATUS_LABELS[max(gates, key=lambda gate: gate.exit_code).status]}.")
    if spent_usd:
        sentences.append(f"Spent {format_cost(spent_usd)}.")
    return " ".join(sentences)
