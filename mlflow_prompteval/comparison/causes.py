"""Detection of a cause that most regressions share."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from mlflow_prompteval.core import CaseResult, Result, to_text

from .classification import OTHER_LABEL, list_confusion_cells
from .types import CasePair, RegressionCause

MIN_CASE_COUNT = 3
MIN_CAUSE_FRACTION = 0.6
MAX_QUOTE_LENGTH = 60


def find_common_cause(
    pairs: Sequence[CasePair], candidate: Result, slices: Mapping[str, list[str]]
) -> RegressionCause | None:
    regressions = [pair.get_representative_result("candidate") for pair in pairs if pair.kind == "regression"]
    if len(regressions) >= MIN_CASE_COUNT:
        for count, description in _iter_candidate_causes(regressions, candidate, slices):
            if count >= max(MIN_CASE_COUNT, MIN_CAUSE_FRACTION * len(regressions)):
                return RegressionCause(count, len(regressions), description)
    return None


def _iter_candidate_causes(
    regressions: Sequence[CaseResult], candidate: Result, slices: Mapping[str, list[str]]
) -> Iterator[tuple[int, str]]:
    """Yield (regression count, description) for each possible cause, the most specific cause first."""
    responses = [result.response for result in regressions if result.response]
    answers = list(map(_get_extracted_answer, regressions))
    yield sum(response.stop == "cut_off" for response in responses), "were cut off at the token limit"
    yield sum(response.stop == "refusal" for response in responses), "are refusals"
    yield sum(not response.display_text.strip() for response in responses), "are empty responses"
    yield answers.count(""), "never reach an answer that the grader can extract"
    if prefix := _find_answer_prefix(candidate.outcomes):
        count = sum(prefix not in " ".join(response.text.casefold().split()) for response in responses)
        yield count, f"never reach an answer: they lack the '{prefix}' of the responses that pass"
    outputs = (answer or (result.output or "").strip() for answer, result in zip(answers, regressions, strict=True))
    for output, count in Counter(outputs).most_common(1):
        yield count, f"give the same answer, {_quote_excerpt(output)}"
    case_ids = {result.case.id for result in regressions}
    invalid_ids = {result.case.id for result, (_, label) in list_confusion_cells(candidate) if label == OTHER_LABEL}
    yield len(case_ids & invalid_ids), "answer with something other than one of the labels"
    yield from _iter_grader_causes(regressions, has_multiple_graders=len(candidate.graders) > 1)
    # A slice that contains most of the cases is expected to contain most of the regressions.
    small_slices = {name: ids for name, ids in slices.items() if 3 * len(ids) <= len(candidate.by_case)}
    yield from sorted(((len(case_ids & {*ids}), f"have {name}") for name, ids in small_slices.items()), reverse=True)


def _iter_grader_causes(regressions: Sequence[CaseResult], has_multiple_graders: bool) -> Iterator[tuple[int, str]]:
    grades = (item for result in regressions for item in result.grades.items())
    failures = [(name, grade.reason) for name, grade in grades if grade.passed is False]
    for (name, reason), count in Counter((name, reason) for name, reason in failures if reason).most_common(1):
        yield count, f"fail {name} for the same reason, {_quote_excerpt(reason)}"
    for name, count in Counter(name for name, _ in failures if has_multiple_graders).most_common(1):
        yield count, f"fail the grader {name}"


def _get_extracted_answer(case_result: CaseResult) -> str | None:
    return next((grade.answer for grade in case_result.grades.values() if grade.answer is not None), None)


def _find_answer_prefix(case_results: Sequence[CaseResult]) -> str | None:
    """Return the words, such as "the answer is", that precede the answer in at least 90% of passing responses."""
    phrases = []
    for result in case_results:
        if result.passed and (answer := _get_extracted_answer(result) or to_text(result.case.expected)):
            preceding_text = (result.output or "").casefold().rpartition(answer.casefold())[0]
            phrases.append(preceding_text.rsplit(maxsplit=3)[-3:])
    for length in (3, 2, 1):
        for phrase, count in Counter(" ".join(words[-length:]) for words in phrases).most_common(1):
            if phrase and count >= max(MIN_CASE_COUNT, 0.9 * len(phrases)):
                return phrase
    return None


def _quote_excerpt(text: str) -> str:
    line = " ".join(text.split())
    return f"'{line}'" if len(line) <= MAX_QUOTE_LENGTH else f"'{line[:MAX_QUOTE_LENGTH]}…'"
