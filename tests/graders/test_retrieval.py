import json
from itertools import permutations
from math import log2

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlflow_prompteval.core import Document, GraderError, ModelResponse, Retrieval, Trajectory, UsageError
from tests.graders.helpers import extract_section, grade_output

TREC_METRICS = [("map", None), ("mrr", None), ("precision", 10), ("recall", 100), ("ndcg", 10)]
TREC_VALUES = {
    "301": [0.0324, 0.1667, 0.2, 0.0485, 0.1518],
    "302": [0.4175, 1.0, 0.7, 0.5455, 0.7530],
    "303": [0.0858, 0.0526, 0.0, 0.9, 0.0],
}


def score_ranking(ranking, expected, metric, k=None):
    return grade_output({"type": "retrieval", "metric": metric, "k": k}, json.dumps(ranking), expected).score


def make_trajectory(*rankings):
    retrievals = [Retrieval("query", tuple(Document(key, f"Text {key}") for key in ids)) for ids in rankings]
    return Trajectory.from_steps([*retrievals, ModelResponse('["z"]')])


def test_trec_eval_values(shared_data):
    topics = map(json.loads, (shared_data / "trec/topics.jsonl").read_text().splitlines())
    assert {
        str(topic["id"]): [
            round(score_ranking(topic["retrieved"], topic["relevant"], *item), 4) for item in TREC_METRICS
        ]
        for topic in topics
    } == TREC_VALUES


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.sampled_from("abcde"), max_size=6),
    st.dictionaries(st.sampled_from("abcd"), st.integers(0, 3)).filter(lambda gains: any(gains.values())),
    st.none() | st.integers(1, 5),
)
def test_ndcg_divides_by_the_best_order_and_ignores_repeated_ids(ranking, gains, k):
    def compute_dcg(ids):
        return sum(gains.get(key, 0) / log2(index + 2) for index, key in enumerate(list(ids)[:k]))

    expected_score = compute_dcg(dict.fromkeys(ranking)) / max(map(compute_dcg, permutations(gains)))
    assert score_ranking(ranking, gains, "ndcg", k) == pytest.approx(expected_score)


@pytest.mark.parametrize(
    ("ranking", "expected", "metric", "k", "score"),
    [
        (["a"], ["a", "b"], "precision", 4, 0.25),
        (["a", "x"], ["a", "b"], "precision", None, 0.5),
        ([], ["a"], "precision", None, 0),
        (["a", "b"], ["a", "b", "c", "d"], "map", 2, 0.5),
        (["x", "a"], ["a"], "mrr", 1, 0),
        (["a", "b"], {"a": 0, "b": 2}, "mrr", None, 0.5),
        ([7, {"id": "8"}, {"metadata": {"doc_uri": "u"}}], '["7", 8, "u"]', "recall", None, 1),
        (["007"], "007", "recall", None, 1),
    ],
)
def test_metric_definitions(ranking, expected, metric, k, score):
    assert score_ranking(ranking, expected, metric, k) == score


def test_retriever_spans_take_precedence_over_the_output():
    grade = grade_output("retrieval", make_trajectory("ab", "bc"), ["c", "z"])
    assert (grade.passed, grade.reason) == (False, 'recall is 0.50; missing ["z"]')
    assert grade_output({"type": "retrieval", "pass_at": 0.5}, make_trajectory("c"), ["c", "z"]).passed
    assert grade_output("retrieval", make_trajectory(""), ["z"]).score == 0
    assert "not a list" in grade_output("retrieval", "z", ["z"]).reason


@pytest.mark.parametrize("expected", ["['a']", {"a": "high"}, [["a"]]])
def test_malformed_relevant_ids_are_a_usage_error(expected):
    with pytest.raises(UsageError, match="case c1"):
        grade_output("retrieval", "[]", expected)


def test_grounded_sends_all_documents_in_one_request(api):
    api.responder = lambda call: {"reason": "Unsupported.", "passed": False}
    assert not grade_output("grounded", make_trajectory("ab", "bc"), "the reference", q="Why?").passed
    (call,) = api.calls
    assert [extract_section(call.text, f"document_{number}") for number in (1, 2, 3)] == [
        f"[{key}] Text {key}" for key in "abc"
    ]
    assert "the reference" not in call.text


def test_grounded_without_a_retriever_is_a_grader_error():
    with pytest.raises(GraderError, match="no RETRIEVER span"):
        grade_output("grounded", "It is 5.")
