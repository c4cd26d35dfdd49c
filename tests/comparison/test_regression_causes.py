import json
from dataclasses import replace

import pytest

from benchmarks.simulations import extract_bbh_answer
from mlflow_prompteval.core import Case, Grade
from tests.comparison.factories import (
    EXACT,
    compare_runs,
    make_answered_result,
    make_cases,
    make_result,
    make_run,
    make_scored_run,
)


def find_cause(text=None, stop="end", **grade_fields):
    regressions = [
        make_answered_result(case, text or case.id, {"exact": Grade(False, **grade_fields)}, stop=stop)
        for case in make_cases(4)
    ]
    return compare_runs("PPPPP", make_result([*regressions, make_run("FFFFF").outcomes[-1]])).cause


@pytest.mark.parametrize(
    ("failure", "description"),
    [
        ({"stop": "cut_off", "answer": ""}, "were cut off at the token limit"),
        ({"stop": "refusal"}, "are refusals"),
        ({"text": " "}, "are empty responses"),
        ({"answer": ""}, "never reach an answer that the grader can extract"),
        ({"text": "other"}, "give the same answer, 'other'"),
        ({"reason": "Not JSON"}, "fail exact for the same reason, 'Not JSON'"),
    ],
)
def test_common_cause_is_described(failure, description):
    assert str(find_cause(**failure)) == f"4 of the 5 regressions {description}."


def test_cause_is_none_without_a_common_pattern():
    assert find_cause() is None
    assert compare_runs("P" * 6, "FFFFPP", make_cases(6, topic="aaaaab")).cause is None


def test_regressions_concentrated_in_a_small_slice():
    assert compare_runs("P" * 9, "FFF" + "P" * 6, make_cases(9, topic="aaabbbbbb")).cause.description == "have topic=a"


def test_regressions_from_one_of_several_graders():
    style = replace(EXACT, name="style")
    old, new = (make_scored_run(EXACT, style, exact=[1] * 3, style=[score] * 3) for score in (1, 0))
    assert compare_runs(old, new).cause.description == "fail the grader style"


def test_responses_that_match_no_label():
    dataset = [replace(case, expected=case.annotations["label"]) for case in make_cases(4, label="xyxy")]
    assert "one of the labels" in compare_runs("PPPP", "FFFF", dataset).cause.description


def compare_bbh_runs(shared_data, task):
    lines = (shared_data / "bbh" / f"{task}.jsonl").read_text(encoding="utf-8").splitlines()

    def grade_row(index, row, column):
        answer = extract_bbh_answer(row[column])
        case = Case({"text": row["input"]}, row["target"], id=str(index))
        return make_answered_result(case, row[column], {"exact": Grade(answer == row["target"], answer=answer)})

    rows = list(enumerate(map(json.loads, lines)))
    return compare_runs(*(make_result(grade_row(*row, column) for row in rows) for column in ("direct", "cot")))


@pytest.mark.parametrize(
    ("task", "verdict", "regressions", "improvements"),
    [
        ("date_understanding", "better", 10, 69),
        ("word_sorting", "worse", 44, 19),
        ("snarks", "inconclusive", 35, 32),
        ("causal_judgement", "worse", 46, 28),
    ],
)
def test_big_bench_hard(shared_data, task, verdict, regressions, improvements):
    comparison = compare_bbh_runs(shared_data, task)
    assert (comparison.verdict, len(comparison.regressions), len(comparison.improvements)) == (
        verdict,
        regressions,
        improvements,
    )


def test_word_sorting_regressions_lack_an_answer(shared_data):
    assert str(compare_bbh_runs(shared_data, "word_sorting").cause).startswith(
        "43 of the 44 regressions never reach an answer"
    )
