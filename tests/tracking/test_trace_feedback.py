"""Notes and votes, as MLflow's UI stores them on traces."""

import mlflow
import pytest
from mlflow.entities import AssessmentSource

from mlflow_prompteval import calibrate, evaluate
from tests.support.evals import list_traces

CASES = [{"id": "c0", "q": "q", "old": "terse", "new": "kind"}]
JUDGE = {"type": "judge", "criteria": "Kind"}


def add_feedback(store, run, name, value):
    trace_id = list_traces(store, run.run_id)[0].info.trace_id
    mlflow.log_feedback(trace_id=trace_id, name=name, value=value, source=AssessmentSource("HUMAN", "labeller"))


def test_note_is_not_a_label(api, store):
    api.responder = lambda call: {"reason": "", "passed": True}
    run = evaluate("{{ q }}", CASES, model="recorded:new", name="replies", graders=JUDGE)
    add_feedback(store, run, "mlflow.notes", "Ask the team about this one")
    add_feedback(store, run, "acceptable", False)

    assert [row.person for row in calibrate(name="replies", grader=JUDGE, runs=run).judgements] == ["fail"]


@pytest.mark.parametrize(("vote", "expected"), [(1, "first"), (0, "second"), ("0", "second"), (0.5, "tie")])
def test_pairwise_vote_is_read_like_the_judges_score(api, store, vote, expected):
    api.responder = lambda call: {"reason": "", "winner": "A"}
    old = evaluate("{{ q }}", CASES, model="recorded:old", name="replies", graders=["json"])
    new = evaluate("{{ q }}", CASES, model="recorded:new", name="replies", graders=["pairwise"], baseline=old)
    add_feedback(store, new, "pairwise", vote)

    assert calibrate(name="replies", grader="pairwise", runs=new).judgements[0].person == expected
