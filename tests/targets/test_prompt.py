from dataclasses import replace

from mlflow_prompteval.core import SampleId
from tests.models.helpers import HAIKU
from tests.support.fake_api import FakeResponse
from tests.targets.helpers import CALL, run_target


def test_trajectory_has_one_step_with_tool_call_ids_and_reasoning(api):
    api.responder = lambda call: FakeResponse(call.text, tool_calls=[("route", {})], reasoning="It is about billing.")
    trajectory = run_target(HAIKU)

    assert trajectory.steps == (trajectory.response,)
    assert (trajectory.response.text, trajectory.response.reasoning) == ("Classify: Help", "It is about billing.")
    assert [(call.name, call.id) for call in trajectory.tool_calls] == [("route", "toolu_0")]


def test_repeats_and_rechecks_have_separate_cache_entries(api):
    api.responder = lambda call: str(len(api.calls))
    samples = [SampleId(0), SampleId(1), SampleId(0, is_recheck=True)] * 2

    assert [run_target(HAIKU, replace(CALL, sample=sample)).response.text for sample in samples] == list("123123")
