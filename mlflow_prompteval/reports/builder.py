"""Builds the document of a report."""

from collections.abc import Sequence

from mlflow_prompteval.comparison import Comparison, ConfusionMatrix, PairedScore, build_confusion_matrix
from mlflow_prompteval.core import Result

from . import messages, table_builders
from .analysis import CandidateAnalysis
from .cases import CaseList
from .document import Link, ReportDocument, Section
from .ranking import build_ranking_table, format_ranking_headline
from .table import Table, get_severity

MAX_SUMMARY_ROWS = 6
MAX_MATRIX_WIDTH = 64  # in characters, excluding the gaps between columns


def build_document(
    name: str,
    runs: Sequence[Result],
    sections: Sequence[Section],
    notes: Sequence[str],
    ui_command: str | None,
    spent_usd: float | None,
) -> ReportDocument:
    analyses = [section.analysis for section in sections]
    ranking = build_ranking_table(runs, analyses) if len(sections) > 1 else None
    headline = format_ranking_headline(runs, analyses[0].metric) if ranking else sections[0].headline
    footer = messages.format_footer(name, runs, analyses, spent_usd)
    return ReportDocument(sections, name, headline, ranking, notes, footer, ui_command)


def build_section(
    analysis: CandidateAnalysis, url: str | None = None, title: str = "", suite_warnings: Sequence[str] = ()
) -> Section:
    """`url` is the candidate's page in MLflow."""
    matrix = build_confusion_matrix(analysis.run)
    error_table = table_builders.build_error_table(
        {analysis.column_labels[side]: run for side, run in analysis.runs.items()}
    )
    summary_tables, full_tables = _build_score_tables(analysis)
    classification_tables = (
        [table_builders.build_class_table(matrix), table_builders.build_misclassification_table(matrix)]
        if matrix
        else []
    )
    if matrix and matrix.list_misclassifications():
        summary_tables.append(classification_tables[0])
        if not analysis.comparison:  # With a baseline, the regressions show the misclassifications.
            summary_tables.append(_build_compact_confusion_table(matrix))
    return Section(
        analysis,
        title=title or analysis.run.label,
        severity=get_severity(analysis.verdict),
        headline=messages.format_headline(analysis),
        findings=list(messages.format_findings(analysis)),
        warnings=[*suite_warnings, *messages.format_warnings(analysis)],
        gate_heading=messages.GATE_STATUS_LABELS[analysis.gate.status] if analysis.gate else "",
        link=Link(messages.format_link_text(analysis), url) if url else None,
        case_lists=[case_list for case_list in _build_case_lists(analysis) if case_list.pairs],
        error_tables=[error_table.truncate(MAX_SUMMARY_ROWS)] if error_table.rows else [],
        summary_tables=[table.truncate(MAX_SUMMARY_ROWS) for table in (error_table, *summary_tables) if table.rows],
        full_tables=[table for table in (error_table, *full_tables) if table.rows],
        classification_tables=[table for table in classification_tables if table.rows],
        confusion_matrix=matrix,
    )


def _build_score_tables(analysis: CandidateAnalysis) -> tuple[list[Table], list[Table]]:
    """The summary tables, and the full tables, which plot every change on one axis."""
    run, comparison, labels = analysis.run, analysis.comparison, analysis.column_labels.values()
    if not comparison:
        summary = [
            table_builders.build_grader_table(run),
            table_builders.build_slice_table(run),
            table_builders.build_usage_table(run),
        ]
        return summary, [table_builders.build_accuracy_table(run), *summary]
    grader_scores = _select_grader_scores(comparison)
    all_scores = [*filter(None, [comparison.score]), *grader_scores, *comparison.slices]
    decreased_slices = [score for score in comparison.slices if score.gain < 0]
    slice_title = (
        "Slices that fell" if all(score.higher_is_better for score in decreased_slices) else "Slices that rose"
    )
    grader_table = table_builders.build_change_table("Graders", grader_scores, labels)
    slice_table = table_builders.build_change_table(slice_title, decreased_slices, labels)
    usage_table = table_builders.build_usage_change_table(comparison, labels)
    change_table = table_builders.build_change_table("Changes", all_scores, labels)
    return [grader_table, slice_table, usage_table], [change_table, usage_table]


def _select_grader_scores(comparison: Comparison) -> list[PairedScore]:
    """Empty if the only grader's score would repeat the headline."""
    scores = list(comparison.scores.values())
    return [] if [score.change for score in scores] == [comparison.change] else scores


def _build_compact_confusion_table(matrix: ConfusionMatrix) -> Table:
    """The whole matrix if it fits in a summary, else the most common misclassifications."""
    table = table_builders.build_confusion_table(matrix)
    fits = len(table.rows) <= MAX_SUMMARY_ROWS and sum(table.compute_column_widths()) <= MAX_MATRIX_WIDTH
    return table if fits else table_builders.build_misclassification_table(matrix)


def _build_case_lists(analysis: CandidateAnalysis) -> list[CaseList]:
    pairs = analysis.pairs_by_kind
    if not analysis.comparison:
        return [CaseList("Failures", "bad", pairs["failed"])]
    decreased_pairs = (analysis.pairs_by_id[case_id] for case_id in analysis.score_decreases)
    unflipped_pairs = [pair for pair in decreased_pairs if pair.kind in ("passed", "failed")]
    return [
        CaseList("Regressions", "bad", pairs["regression"]),
        CaseList("Lower scores, largest fall first", "warn" if pairs["regression"] else "bad", unflipped_pairs),
        CaseList("Critical cases that still fail", "bad", [pair for pair in pairs["failed"] if pair.case.critical]),
        CaseList("Improvements", "good", pairs["improvement"]),
        CaseList("Flaky", "warn", pairs["flaky"]),
    ]
