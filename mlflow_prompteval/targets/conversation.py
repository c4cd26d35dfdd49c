from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from mlflow_prompteval.config import decode_json
from mlflow_prompteval.config.interaction import ConversationConfig
from mlflow_prompteval.core import (
    Case,
    Message,
    ModelResponse,
    Request,
    TargetKind,
    Trajectory,
    TrajectoryLimit,
    UsageError,
    is_blank,
    to_text,
)
from mlflow_prompteval.core.trajectory import TURN_INDEX_ATTRIBUTE
from mlflow_prompteval.models import Model

from .simulated_user import SimulatedUser
from .target import Target, TargetCall
from .tool_loop import build_step_messages

DEFAULT_MAX_SIMULATED_TURNS = 10


@dataclass(frozen=True)
class ConversationTarget:
    """Runs `target` once per user message: the prompt's own, then the scripted ones, then the simulated user's."""

    target: Target
    config: ConversationConfig
    simulator_model: Model | None

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def kind(self) -> TargetKind:
        return self.target.kind

    def validate_cases(self, cases: Sequence[Case]) -> None:
        for case in cases:
            if not self._parse_script(case) and not self._get_goal(case):
                columns = " or ".join(f"'{column}'" for column in (self.config.turns, self.config.goal) if column)
                raise UsageError(f"conversation: case {case.id} has no value in {columns}.")

    async def run_case(self, call: TargetCall) -> Trajectory:
        request, script = call.request, deque(self._parse_script(call.case))
        if request.messages and request.messages[-1].role == "user":
            script.appendleft(request.messages[-1])
            request = replace(request, messages=request.messages[:-1])
        simulator = self._create_simulator(call)
        max_turns = self.config.max_turns or len(script) + (DEFAULT_MAX_SIMULATED_TURNS if simulator else 0)
        turns: list[Trajectory] = []
        limit_reached: TrajectoryLimit | None = None
        while script or simulator:
            if len(turns) == max_turns:
                limit_reached = "max_turns"
                break
            if simulator and not script:
                script.extend(filter(None, [await simulator.generate_message()]))
            if not script:
                break
            message = script.popleft()
            # The first message belongs to the prompt, so it may have attachments and a prefix that cases share.
            request = (
                request.append_message(message) if turns else replace(request, messages=(*request.messages, message))
            )
            turn = await self.target.run_case(replace(call, request=request))
            # A function may return the whole message list, of which only the last turn is new.
            turns.append(turn := replace(turn, steps=(Message("user", message.text), *turn.turns[-1].steps)))
            if self.kind == "model" and turn.response.tool_calls:  # an API rejects calls that have no results
                limit_reached = turn.limit_reached
                break
            request = self._append_turn(request, turn)
            if simulator:
                simulator.record_turn(message.text, turn.response.text)
        return replace(
            _concatenate_turns(turns),
            limit_reached=limit_reached,
            simulator_responses=tuple(simulator.responses if simulator else ()),
        )

    def _append_turn(self, request: Request, turn: Trajectory) -> Request:
        steps = turn.steps if self.kind == "model" else [ModelResponse(turn.response.text)]
        for message in build_step_messages(steps):
            request = request.append_message(message)
        return replace(request, case=None) if self.kind == "model" else request

    def _create_simulator(self, call: TargetCall) -> SimulatedUser | None:
        if self.simulator_model and (goal := self._get_goal(call.case)):
            return SimulatedUser(self.simulator_model, goal, call.sample.storage_index)
        return None

    def _get_goal(self, case: Case) -> str:
        return to_text(case.columns.get(self.config.goal)).strip() if self.config.goal else ""

    def _parse_script(self, case: Case) -> list[Message]:
        if not self.config.turns or is_blank(script := case.columns.get(self.config.turns)):
            return []
        with suppress(ValueError):
            script = decode_json(script) if isinstance(script, str) else script
        location = f"conversation.turns: case {case.id}: '{self.config.turns}'"
        if not isinstance(script, list | tuple):
            raise UsageError(f'{location} should be a list such as ["Hi", "Thanks"], not {to_text(script):.60}')
        return [_parse_scripted_turn(turn, f"{location}, turn {number},") for number, turn in enumerate(script, 1)]


def _parse_scripted_turn(turn: object, location: str) -> Message:
    match turn:
        case {"role": "user", "content": str(text)} if text.strip():
            return Message("user", text)
        case str() | int() | float() if not is_blank(turn):
            return Message("user", to_text(turn))
    raise UsageError(f"{location} should be the text of a user message, not {turn!r:.60}.")


def _concatenate_turns(turns: Sequence[Trajectory]) -> Trajectory:
    """The totals come from each turn's `response`, since a function's may include more than its steps."""
    response = Trajectory.from_steps(turn.response for turn in turns).response
    spans = tuple(
        {**span, "attributes": {**span["attributes"], TURN_INDEX_ATTRIBUTE: str(index)}}
        for index, turn in enumerate(turns)
        for span in turn.spans
    )
    return Trajectory(tuple(*turn.steps for turn in turns), response, spans=spans)
