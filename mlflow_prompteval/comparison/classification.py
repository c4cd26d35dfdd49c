"""Precision, recall and confusion, for an eval that is a classification."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from mlflow_prompteval.core import CaseResult, Result, to_text

OTHER_LABEL = "(other)"
ERROR_LABEL = "(error)"
MAX_LABEL_COUNT = 200
MAX_NUMERIC_LABEL_COUNT = 11  # a scale from 0 to 10; more distinct numbers indicate arithmetic, not classes
MAX_LABEL_LENGTH = 80


@dataclass(frozen=True)
class ClassScore:
    label: str
    precision: float  # 0 for a label that was never predicted
    recall: float
    f1: float
    support: int


@dataclass(frozen=True)
class ConfusionMatrix:
    """Counts of expected and predicted labels. A response that matches no label counts as `(other)`."""

    counts: Mapping[tuple[str, str], int]  # by (expected, predicted); a cell that is absent is 0

    @cached_property
    def labels(self) -> list[str]:
        """The rows of the matrix."""
        return sorted({expected for expected, _ in self.counts})

    @cached_property
    def columns(self) -> list[str]:
        """The labels, then `(other)` and `(error)` where they occur."""
        return self.labels + sorted({predicted for _, predicted in self.counts} - {*self.labels})

    @cached_property
    def classes(self) -> list[ClassScore]:
        support, predictions = Counter[str](), Counter[str]()
        for (expected, predicted), count in self.counts.items():
            support[expected] += count
            predictions[predicted] += count
        return [self._compute_class_score(label, predictions[label], support[label]) for label in self.labels]

    @property
    def macro_f1(self) -> float:
        return fmean(score.f1 for score in self.classes)

    def list_misclassifications(self) -> list[tuple[str, str, int]]:
        """Return (expected, predicted, count) for each off-diagonal cell, the most frequent first."""
        cells = [(*cell, count) for cell, count in self.counts.items() if cell[0] != cell[1]]
        return sorted(cells, key=lambda cell: (-cell[2], cell))

    def _compute_class_score(self, label: str, predicted_count: int, support: int) -> ClassScore:
        correct_count = self.counts.get((label, label), 0)
        precision, recall = correct_count / max(predicted_count, 1), correct_count / support
        return ClassScore(label, precision, recall, 2 * correct_count / (predicted_count + support), support)


def build_confusion_matrix(result: Result) -> ConfusionMatrix | None:
    """Return None unless an `exact` grader expects short labels that recur, or that the prompt lists."""
    cells = Counter(cell for _, cell in list_confusion_cells(result))
    return ConfusionMatrix(dict(cells)) if cells else None


def list_confusion_cells(result: Result) -> list[tuple[CaseResult, tuple[str, str]]]:
    grader = next((grader.name for grader in result.graders if grader.type == "exact"), None)
    labelled = (case_result for case_result in result.outcomes if case_result.case.expected is not None)
    case_results = [case_result for case_result in labelled if grader in case_result.grades or not case_result.response]
    if grader is None or not (labels := _detect_labels(case_results, result.prompt.text)):
        return []
    return [(case_result, _get_confusion_cell(case_result, grader, labels)) for case_result in case_results]


def _detect_labels(case_results: list[CaseResult], prompt: str) -> dict[str, str]:
    """Map each normalized label to its first spelling. The result is empty if the expected values are not labels."""
    expected = {result.case.id: result.case.expected for result in case_results}.values()
    if any(isinstance(value, list | tuple | Mapping) for value in expected):
        return {}
    labels = {_normalize_label(text): text.strip() for text in map(to_text, reversed(expected))}
    if not 2 <= len(labels) <= MAX_LABEL_COUNT or max(map(len, labels)) > MAX_LABEL_LENGTH:
        return {}
    numeric_count = sum(not any(map(str.isalpha, label)) for label in labels)
    are_recurring = len(labels) <= len(expected) * 2 / 3 and numeric_count <= MAX_NUMERIC_LABEL_COUNT
    are_in_prompt = not numeric_count and all(map(_normalize_label(prompt).__contains__, labels))
    return labels if are_recurring or are_in_prompt else {}


def _get_confusion_cell(case_result: CaseResult, grader_name: str, labels: Mapping[str, str]) -> tuple[str, str]:
    expected = labels[_normalize_label(to_text(case_result.case.expected))]
    if case_result.response is None:
        return expected, ERROR_LABEL
    grade = case_result.grades[grader_name]
    if grade.passed:
        return expected, expected
    answer = case_result.response.text if grade.answer is None else grade.answer
    predicted = labels.get(_normalize_label(answer), OTHER_LABEL)
    # A case-sensitive grader can fail an answer that normalizes to the expected label.
    return expected, OTHER_LABEL if predicted == expected else predicted


def _normalize_label(text: str) -> str:
    return text.strip().casefold()
