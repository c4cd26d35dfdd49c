"""Renders a report as a self-contained page. Cases are embedded as JSON, which the page's script paginates."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from mlflow_prompteval.comparison import CasePair, ConfusionMatrix, Side
from mlflow_prompteval.comparison.classification import list_confusion_cells
from mlflow_prompteval.comparison.divergence import format_step, list_steps
from mlflow_prompteval.core import Result, to_text
from mlflow_prompteval.core.case import PROVENANCE_COLUMNS

from .analysis import CandidateAnalysis
from .cases import VariantOutput, build_candidate_pairs, build_variant_outputs, format_inputs
from .document import ReportDocument, Section
from .table import get_severity
from .templating import render_template
from .text import escape_control_characters, truncate_middle
from .trajectories import describe_divergence

# Every run stores this page, so its size is bounded. Kinds are embedded in this order until a limit is reached.
KIND_LABELS = {
    "regression": "Regressions",
    "error": "Errors",
    "improvement": "Improvements",
    "flaky": "Flaky",
    "unpaired": "Not compared",
    "failed": "Failing",
    "ungraded": "Ungraded",
    "passed": "Passing",
}
MAX_EMBEDDED_CASES = 10_000  # per candidate
MAX_EMBEDDED_CHARACTERS = 20_000_000  # of case text, per page
MAX_TEXT_LENGTH = 20_000
MAX_ANNOTATION_LENGTH = 200
MAX_STEP_LENGTH = 2000  # The first differing step may have MAX_TEXT_LENGTH.


class CaseCard(NamedTuple):
    pair: CasePair
    labels: dict[Side, str]
    badge: str


def render_html(document: ReportDocument) -> str:
    max_characters = MAX_EMBEDDED_CHARACTERS // len(document.sections)
    section_data = [_serialize_section(section, max_characters) for section in document.sections]
    return render_template("report.html", document=document, section_data=section_data)


def _serialize_section(section: Section, max_characters: int) -> dict[str, Any]:
    analysis, labels = section.analysis, section.analysis.labels
    cards: dict[str, list[CaseCard]] = {
        kind: [CaseCard(pair, labels, kind) for pair in pairs] for kind, pairs in analysis.pairs_by_kind.items()
    }
    cards["unpaired"] = list(_build_unpaired_cards(analysis))
    cards = {kind: cards[kind] for kind in KIND_LABELS if cards.get(kind)}
    return {
        "labels": list(map(escape_control_characters, labels.values())),
        "prompts": list(map(_format_prompt, analysis.runs.values())),
        "kinds": [
            {"kind": kind, "name": KIND_LABELS[kind], "severity": get_severity(kind), "count": len(cards[kind])}
            for kind in cards
        ],
        "confusionMatrix": section.confusion_matrix and _serialize_confusion_matrix(section.confusion_matrix),
        "cases": list(_serialize_cases(analysis, cards, max_characters)),
    }


def _build_unpaired_cards(analysis: CandidateAnalysis) -> Iterator[CaseCard]:
    """An edited case has a card for each side, because the sides differ in more than their outputs."""
    for case_id in analysis.comparison.unpaired if analysis.comparison else ():
        in_baseline, in_candidate = (case_id in run.by_case for run in analysis.runs.values())
        badge = "added" if not in_baseline else "edited" if in_candidate else "removed"
        for side, run in analysis.runs.items():
            for pair in build_candidate_pairs(run, [case_id]):
                yield CaseCard(pair, {"candidate": analysis.labels[side]}, badge)


def _serialize_confusion_matrix(matrix: ConfusionMatrix) -> dict[str, Any]:
    labels, columns = matrix.labels, matrix.columns
    return {
        "labels": list(map(escape_control_characters, labels)),
        "columns": list(map(escape_control_characters, columns)),
        "counts": [[matrix.counts.get((label, column), 0) for column in columns] for label in labels],
    }


def _format_prompt(run: Result) -> str:
    settings = {"model": run.model, **run.prompt.settings.to_dict()}
    header = "\n".join(f"{name}: {to_text(value)}" for name, value in settings.items())
    return escape_control_characters(f"{header}\n\n{run.prompt.text}")


def _serialize_cases(
    analysis: CandidateAnalysis, cards: dict[str, list[CaseCard]], remaining_characters: int
) -> Iterator[dict[str, Any]]:
    def embed_text(value: object, max_length: int = MAX_TEXT_LENGTH) -> str:
        nonlocal remaining_characters
        text = escape_control_characters(truncate_middle(to_text(value), max_length))
        remaining_characters -= len(text)
        return text

    def serialize_output(output: VariantOutput) -> list[str]:
        answer = next((grade.answer for grade in output.case_result.grades.values() if grade.answer), None)
        feedback = "\n".join([*output.format_feedback(), output.repeat_summary]).strip()
        return [output.status, *map(embed_text, (output.text, answer, feedback, output.label))]

    predictions: dict[str, list[str]] = {}
    for case_result, (_, predicted_label) in list_confusion_cells(analysis.run):
        predictions.setdefault(case_result.case.id, []).append(predicted_label)
    ordered_cards = ((kind, card) for kind in cards for card in cards[kind])
    for kind, card in islice(ordered_cards, MAX_EMBEDDED_CASES):
        if remaining_characters <= 0:
            return
        case, inputs = card.pair.case, analysis.select_inputs(card.pair.case)
        excluded = {*inputs, *analysis.ignored_columns}.difference(PROVENANCE_COLUMNS)
        tags = {name: value for name, value in {**case.inputs, **case.annotations}.items() if name not in excluded}
        is_candidate = card.labels["candidate"] == analysis.labels["candidate"]
        yield {
            "id": embed_text(case.id),
            "kind": kind,
            "badge": card.badge,
            "critical": case.critical,
            "input": embed_text(format_inputs(inputs)),
            "expected": None if case.expected is None else embed_text(case.expected),
            "predicted": list(map(embed_text, predictions.get(case.id, ()) if is_candidate else ())),
            "note": embed_text(case.note),
            "tags": {embed_text(name): embed_text(value, MAX_ANNOTATION_LENGTH) for name, value in tags.items()},
            "sides": list(map(serialize_output, build_variant_outputs(card.pair, card.labels))),
            **({} if kind == "passed" else _serialize_trajectories(card, embed_text)),
        }


def _serialize_trajectories(card: CaseCard, embed_text: Callable[[str, int], str]) -> dict[str, Any]:
    """Return the steps of each side, or nothing if no side has more than a single call."""
    trajectories = [card.pair.get_representative_result(side).trajectory for side in card.labels]
    if all(trajectory is None or trajectory.is_single_call for trajectory in trajectories):
        return {}
    divergence = card.pair.divergence
    first_index = divergence.step_number - 1 if divergence else None
    steps = [
        [
            embed_text(format_step(step), MAX_TEXT_LENGTH if index == first_index else MAX_STEP_LENGTH)
            for index, step in enumerate(list_steps(trajectory) if trajectory else ())
        ]
        for trajectory in trajectories
    ]
    return {
        "steps": steps,
        "divergence": divergence and {"index": first_index, "text": describe_divergence(divergence)},
    }
