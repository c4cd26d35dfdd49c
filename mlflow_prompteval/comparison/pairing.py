"""Pairs the cases of two runs by id, and classifies each pair."""

from collections.abc import Collection, Sequence
from statistics import fmean

from mlflow_prompteval.core import Case, CaseResult, CaseStatus, GraderInfo, Message, Result, ToolResult, UsageError
from mlflow_prompteval.core.text import normalize_column_name, normalize_values

from .clusters import list_cases
from .measures import ACCURACY
from .slices import get_ignored_columns
from .types import CasePair, PairKind


def pair_cases(baseline: Result, candidate: Result) -> tuple[list[CasePair], list[str]]:
    """Return the pairs, and the ids of the cases that were added, removed or edited."""
    _check_graders_match(baseline, candidate)
    # A column that only one run has does not count as an edit.
    ignored = {*map(normalize_column_name, get_ignored_columns(baseline.model, candidate.model))}
    columns = (_collect_column_names(baseline) & _collect_column_names(candidate)) - ignored
    pairs, unpaired = [], []
    for case_id, after in candidate.by_case.items():
        before = baseline.by_case.get(case_id)
        if before is None or _is_case_edited(before[0].case, after[0].case, columns):
            unpaired.append(case_id)
            continue
        pairs.append(CasePair(after[0].case, _classify_pair(before, after), tuple(before), tuple(after)))
    return pairs, unpaired + [case_id for case_id in baseline.by_case if case_id not in candidate.by_case]


def list_pass_flags(case_results: Sequence[CaseResult]) -> list[bool]:
    """Return whether each result passed, omitting errors and ungraded results."""
    return [bool(value) for value in map(ACCURACY.get_value, case_results) if value is not None]


def _classify_pair(before: Sequence[CaseResult], after: Sequence[CaseResult]) -> PairKind:
    """Classify a case by the first pass alone. With repeats, a regression is the loss of a passing majority."""
    if any(map(ACCURACY.has_error, (*before, *after))):
        return "error"
    old, new = list_pass_flags(before), list_pass_flags(after)
    if not old or not new:
        return _classify_by_preference(before, after)
    passed_before, passed_after = 2 * sum(old) > len(old), 2 * sum(new) > len(new)
    if passed_before != passed_after:
        return "regression" if passed_before else "improvement"
    if len({*old}) > 1 or len({*new}) > 1:
        return "flaky"
    return "passed" if passed_after else "failed"


def is_flaky(pair: CasePair) -> bool:
    """Whether rechecks dismissed its flip or, unless they confirmed it, a side both passed and failed its repeats."""
    has_mixed_side = any(
        len(side) > 1 and len({*list_pass_flags(side)}) > 1 for side in (pair.baseline, pair.candidate)
    )
    return pair.kind == "flaky" or (has_mixed_side and pair.confirmation != "confirmed")


def has_identical_requests(baseline: Result, candidate: Result, pairs: Sequence[CasePair]) -> bool:
    same_template = baseline.prompt.digest == candidate.prompt.digest and baseline.model == candidate.model
    if not same_template or candidate.target.kind != "model":
        return False
    if baseline.interaction != candidate.interaction:
        return False
    # Tool results and user turns are part of the later requests, and may come from outside the code.
    if candidate.interaction and any(
        _list_injected_texts(pair.baseline) != _list_injected_texts(pair.candidate) for pair in pairs
    ):
        return False
    # `pair_cases` has compared the columns that variables name. Without variables, the input may have any name.
    inputs = (([*pair.baseline[0].case.inputs.values()], [*pair.case.inputs.values()]) for pair in pairs)
    return bool(candidate.prompt.variables) or all(_is_equal_as_text(old, new) for old, new in inputs)


def _list_injected_texts(case_results: Sequence[CaseResult]) -> list[object]:
    steps = (*result.trajectory.steps for result in case_results if result.trajectory)
    return [step.content for step in steps if isinstance(step, Message | ToolResult)]


def _classify_by_preference(before: Sequence[CaseResult], after: Sequence[CaseResult]) -> PairKind:
    """Classify a case that has only preference grades."""
    old, new = ([grade.score for result in side for grade in result.grades.values()] for side in (before, after))
    if not old or not new:
        return "ungraded"
    if fmean(old) != fmean(new):
        return "regression" if fmean(new) < fmean(old) else "improvement"
    return "passed" if after[0].status is CaseStatus.PASSED else "failed"


def _collect_column_names(result: Result) -> set[str]:
    names = {name for case in list_cases(result) for name in (*case.inputs, *case.annotations)}
    return set(map(normalize_column_name, names))


def _is_case_edited(old: Case, new: Case, columns: Collection[str]) -> bool:
    if (old.expected, old.inputs, old.annotations) == (new.expected, new.inputs, new.annotations):
        return False
    before, after = (normalize_values({**case.inputs, **case.annotations}) for case in (old, new))
    has_edited_column = any(before.get(column) != after.get(column) for column in columns)
    return has_edited_column or not _is_equal_as_text(old.expected, new.expected)


def _is_equal_as_text(old: object, new: object) -> bool:
    """A stored run holds attachments and dates as text, and a CSV file holds numbers as text."""
    return old == new or normalize_values({"": old}) == normalize_values({"": new})


def _is_grader_changed(old: GraderInfo, new: GraderInfo) -> bool:
    """Runs that version 0.1.0 stored have no dependency digest."""
    return old.digest != new.digest or len({old.dependency_digest, new.dependency_digest} - {""}) > 1


def _check_graders_match(baseline: Result, candidate: Result) -> None:
    old, new = ({grader.name: grader for grader in run.graders} for run in (baseline, candidate))
    differences = [
        f"'{name}' " + ("was added" if name not in old else "was changed" if name in new else "was removed")
        for name in old | new
        if name not in old or name not in new or _is_grader_changed(old[name], new[name])
    ]
    if differences:
        raise UsageError(
            f"'{baseline.label}' and '{candidate.label}' were graded differently ({', '.join(differences)}), "
            "so their scores cannot be compared. Apply the same graders with `prompteval run --baseline RUN`, "
            "which sends only the requests that are not in the response cache."
        )
