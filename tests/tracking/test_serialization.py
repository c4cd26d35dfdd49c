import json
from dataclasses import replace
from pathlib import Path

import pytest

from mlflow_prompteval.comparison import Rechecks, compare_results
from mlflow_prompteval.config.eval_config import GateConfig
from mlflow_prompteval.core import (
    Attachment,
    Case,
    CaseResult,
    Message,
    ModelResponse,
    Prompt,
    Result,
    ToolCall,
    Trajectory,
)
from mlflow_prompteval.tracking import serialization
from tests.support.trajectories import make_conversation, make_response, make_retrieval, make_tool_loop

TOOL_CALLS = (ToolCall("search", {"query": "a"}, "call_1"), ToolCall("search", {"query": "b"}, "call_2"))


def write_and_read_response(response, directory):
    """Return the stored `reply` details, and the response that is read back from them."""
    case_result = CaseResult(Case({"q": "?"}, id="c1"), 0, Trajectory.from_response(response))
    result = Result("v1", Prompt.from_text("{{ q }}"), "claude-haiku-5-5", (), (case_result,))
    serialization.write_result(result, directory)
    table = json.loads((directory / "results.json").read_text())
    (loaded_result,) = serialization.read_result(result, lambda name: (directory / name).read_text()).outcomes
    return table["data"][0][table["columns"].index("reply")], loaded_result.response


def test_tool_call_ids_and_reasoning_round_trip(tmp_path):
    blocks = ({"type": "thinking", "thinking": "Search twice.", "signature": "abc"},)
    response = ModelResponse("Searching", TOOL_CALLS, reasoning="Search twice.", reasoning_blocks=blocks)
    details, loaded_response = write_and_read_response(response, tmp_path)
    assert loaded_response == response
    assert [call.id for call in loaded_response.tool_calls] == ["call_1", "call_2"]
    # Earlier readers of format 1 pass each entry to ToolCall as keyword arguments.
    assert [list(call) for call in details["tool_calls"]] == [["name", "arguments"]] * 2


@pytest.mark.parametrize("tool_calls", [(), (ToolCall("search", {}),)])
def test_empty_optional_keys_are_omitted(tmp_path, tool_calls):
    response = ModelResponse("Done", tool_calls)
    details, loaded_response = write_and_read_response(response, tmp_path)
    assert loaded_response == response
    assert details.keys().isdisjoint({"tool_call_ids", "reasoning", "reasoning_blocks"})


def make_result(*trajectories):
    case_results = (CaseResult(Case({"q": "?"}, id=f"c{index}"), 0, item) for index, item in enumerate(trajectories))
    return Result("v1", Prompt.from_text("{{ q }}"), "claude-haiku-5-5", (), tuple(case_results), run_id="a")


def read_json(path):
    return json.loads(Path(path).read_text())


def test_trajectories_round_trip_in_runs_and_rechecks():
    image = Attachment("a.png", "image/png", "0" * 64, Path("a.png"))
    steps = [
        Message("user", ("Look \x00\ud800", image, {"type": "text", "text": "b"})),
        make_retrieval("007", "d2"),
        ModelResponse("", TOOL_CALLS, reasoning="Search.", reasoning_blocks=({"type": "thinking"},)),
    ]
    result = make_result(
        Trajectory.from_response(make_response("a")),
        Trajectory.from_steps(steps),
        None,
        make_tool_loop(is_error=True, limit_reached="max_steps"),
        replace(make_conversation(), limit_reached="max_turns", simulator_responses=(make_response("A1"),)),
        Trajectory((make_response("raw"),), make_response("final"), spans=({"name": "app"},)),
    )
    rechecks = Rechecks(candidate=tuple(replace(item, is_recheck=True) for item in result.outcomes))
    serialization.write_result(result, Path())
    serialization.write_comparison(compare_results(result, result, GateConfig(), rechecks), Path())

    loaded_result = serialization.read_result(result, lambda name: Path(name).read_text())

    assert loaded_result.outcomes == result.outcomes
    assert [call.id for call in loaded_result.outcomes[1].trajectory.tool_calls] == ["call_1", "call_2"]
    assert serialization.read_rechecks(read_json("comparisons/a.json")) == rechecks


def test_single_calls_need_no_trajectories_file():
    serialization.write_result(make_result(Trajectory.from_response(make_response("a"))), Path())
    assert not Path("trajectories.json").exists()


def test_results_digest_covers_the_steps():
    results = [make_result(make_tool_loop(result=text)) for text in ("shipped", "shipped", "lost")]
    first, same, other = (serialization.compute_results_digest(result.outcomes) for result in results)
    assert first == same != other
