"""Formats a case for reports: its inputs, its expected value and the output of each variant."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from mlflow_prompteval.comparison import CasePair, PairKind, Side
from mlflow_prompteval.comparison.formatting import format_id_list
from mlflow_prompteval.comparison.types import has_passing_majority
from mlflow_prompteval.core import Case, CaseResult, Grade, Result, to_text

from .table import Severity
from .text import format_preview
from .trajectories import describe_divergence, format_diverging_step

STOP_REASON_LABELS = {"cut_off": "cut off", "refusal": "refused"}
MAX_EXCERPT_LENGTH = 300


@dataclass(frozen=True, slots=True)
class VariantOutput:
    """The representative result of one side of a case."""

    label: str
    case_result: CaseResult
    repeat_summary: str  # the pass count of its repeats, and the evidence for a flip

    @property
    def status(self) -> str:
        return get_case_status(self.case_result.passed, self.case_result.error)

    @property
    def text(self) -> str:
        return self.case_result.output or ""

    def format_feedback(self, include_reason: Callable[[str, Grade], bool] = lambda *_: True) -> Iterator[str]:
        """The error and stop reason, then the feedback of each grader, failures first."""
        result, has_multiple_grades = self.case_result, len(self.case_result.grades) > 1
        if result.error:
            yield result.error
        if result.response and result.response.stop in STOP_REASON_LABELS:
            yield STOP_REASON_LABELS[result.response.stop]
        if result.trajectory and result.trajectory.limit_reached:
            yield f"reached {result.trajectory.limit_reached}"
        for name, grade in sorted(result.grades.items(), key=lambda item: item[1].passed is not False):
            reason = grade.reason if include_reason(name, grade) else ""
            # The score of a pass/fail grader only repeats `passed`.
            if grade.passed is None or grade.score != grade.passed:
                yield f"{name} {grade.score:.3g}: {reason}".removesuffix(": ")
            elif reason or (has_multiple_grades and not grade.passed):
                yield f"{name}: {reason or 'failed'}" if has_multiple_grades else reason


@dataclass(frozen=True, slots=True)
class ExcerptField:
    name: str
    text: str
    status: str = ""
    feedback: str = ""
    repeat_summary: str = ""

    @property
    def details(self) -> str:
        return "; ".join(filter(None, [self.feedback, self.repeat_summary]))

    @property
    def heading(self) -> str:
        return f"{self.name} {self.status}".strip()

    def __str__(self) -> str:
        return f"{self.heading}: {self.text}" + (f"\n  {self.details}" if self.details else "")


@dataclass(frozen=True)
class CaseList:
    title: str
    severity: Severity
    pairs: Sequence[CasePair]

    @property
    def heading(self) -> str:
        return f"{self.title} ({len(self.pairs):,})"

    def format_omitted_ids(self, listed_count: int) -> str:
        ids = [format_preview(pair.case.id, 60) for pair in self.pairs[listed_count:]]
        return f"Also: {format_id_list(ids)}." if ids else ""


def build_candidate_pairs(run: Result, case_ids: Iterable[str]) -> list[CasePair]:
    """A pair without a baseline for each of `case_ids` that is in `run`."""
    groups = (tuple(run.by_case[case_id]) for case_id in case_ids if case_id in run.by_case)
    return [CasePair(results[0].case, _classify_results(results), (), results) for results in groups]


def _classify_results(case_results: tuple[CaseResult, ...]) -> PairKind:
    if any(result.error for result in case_results):
        return "error"
    if has_passing_majority(case_results):
        return "passed"
    return "failed" if any(result.grades for result in case_results) else "ungraded"


def format_case_title(case: Case) -> str:
    return format_preview(case.id, 60) + (" (critical)" if case.critical else "")


def select_used_inputs(
    inputs: Mapping[str, object], variables: Collection[str], excluded_columns: Collection[str]
) -> dict[str, object]:
    """The inputs that the prompts use. By default every column is an input, including recorded outputs."""
    used_names = variables or inputs.keys() - excluded_columns
    return {name: value for name, value in inputs.items() if name in used_names}


def format_inputs(inputs: Mapping[str, object]) -> str:
    if len(inputs) == 1:
        return to_text(*inputs.values())
    return "\n".join(f"{name}: {to_text(value)}" for name, value in inputs.items())


def get_case_status(passed: bool | None, error: str | None) -> str:
    return "error" if error else {True: "passed", False: "failed", None: "ungraded"}[passed]


def build_variant_outputs(pair: CasePair, labels: dict[Side, str]) -> list[VariantOutput]:
    return [
        VariantOutput(label, pair.get_representative_result(side), _format_repeat_summary(pair, side))
        for side, label in labels.items()
    ]


def _format_repeat_summary(pair: CasePair, side: Side) -> str:
    repeats = pair.baseline if side == "baseline" else pair.candidate
    summaries = []
    if len(repeats) > 1:
        summaries.append(f"passed {sum(bool(result.passed) for result in repeats)} of {len(repeats)} repeats")
    # One note covers all flips that were not rechecked.
    if side == "candidate" and pair.evidence and (pair.baseline_rechecks or pair.confirmation == "confirmed"):
        summaries.append(pair.evidence)
    return "; ".join(summaries)


def build_excerpt(
    case: Case,
    inputs: Mapping[str, object],
    outputs: Sequence[VariantOutput],
    exact_graders: Collection[str],
    max_length: int,
) -> list[ExcerptField]:
    """Fields of about `max_length` characters each. `exact_graders` names the graders of type `exact`."""
    fields = [ExcerptField("input", format_preview(format_inputs(inputs), max_length * 3 // 2) or "(empty)")]
    if case.expected is not None:
        fields.append(ExcerptField("expected", format_preview(to_text(case.expected), max_length) or "(empty)"))
    if case.note:
        fields.append(ExcerptField("note", format_preview(case.note, max_length)))
    for output, text in zip(outputs, _trim_common_prefix([output.text for output in outputs], max_length), strict=True):
        preview = format_preview(text, max_length) or ("(no response)" if output.status == "error" else "(empty)")
        feedback_items = output.format_feedback(partial(_is_informative_reason, output.text, exact_graders))
        label, feedback = (
            format_preview(output.label, 24),
            format_preview("; ".join(feedback_items), MAX_EXCERPT_LENGTH),
        )
        fields.append(ExcerptField(label, preview, output.status, feedback, output.repeat_summary))
    return fields


def build_divergence_fields(pair: CasePair, labels: Iterable[str], max_length: int) -> list[ExcerptField]:
    """The number of the first differing step, and that step on each side."""
    if (divergence := pair.divergence) is None:
        return []
    texts = _trim_common_prefix(
        list(map(format_diverging_step, (divergence.baseline, divergence.candidate))), max_length
    )
    return [
        ExcerptField(f"step {divergence.step_number}", describe_divergence(divergence)),
        *(
            ExcerptField(format_preview(label, 24), format_preview(text, max_length))
            for label, text in zip(labels, texts, strict=True)
        ),
    ]


def _is_informative_reason(output: str, exact_graders: Collection[str], grader_name: str, grade: Grade) -> bool:
    """False for a pass, and for an exact mismatch of the whole output, which the excerpt already shows."""
    graded_whole_output = grade.answer is None or grade.answer.strip() == output.strip()
    return not grade.passed and not (grader_name in exact_graders and graded_whole_output)


def _trim_common_prefix(outputs: list[str], max_length: int) -> list[str]:
    """Remove the common prefix of long outputs, so that truncation cannot hide their first difference."""
    if len(set(outputs)) == 1 or max(map(len, outputs)) <= max_length:
        return outputs
    common_prefix = takewhile(lambda characters: len(set(characters)) == 1, zip(*outputs, strict=False))
    start = sum(1 for _ in common_prefix) - max_length // 6
    return [f"… {output[start:]}" for output in outputs] if start > 0 else outputs
