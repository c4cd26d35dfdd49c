"""Splits a conversation into turns, because an MLflow session has one trace for each."""

from collections import defaultdict

from mlflow_prompteval.core import Message, ModelResponse, Trajectory, Turn
from mlflow_prompteval.core.trajectory import TURN_INDEX_ATTRIBUTE


def is_conversation(trajectory: Trajectory) -> bool:
    return any(isinstance(step, Message) and step.role == "user" for step in trajectory.steps)


def split_turns(trajectory: Trajectory) -> list[Trajectory]:
    """Return a trajectory for each turn, starting with its user message.

    If an app's spans do not say which turn they belong to, the trajectory is not split.
    """
    spans_by_turn = defaultdict(list)
    for span in trajectory.spans:
        spans_by_turn[span["attributes"].get(TURN_INDEX_ATTRIBUTE)].append(span)
    turns = list(trajectory.turns)
    while len(turns) > 1 and turns[-1].response is None:  # A recording may end with an unanswered user message.
        *turns, previous, last = turns
        turns.append(Turn(previous.message, (*previous.steps, *filter(None, [last.message]), *last.steps)))
    if len(turns) <= 1 or None in spans_by_turn:
        return [trajectory]
    return [
        Trajectory(
            (turn.message, *turn.steps) if turn.message else turn.steps,
            turn.response or ModelResponse(""),
            spans=tuple(spans_by_turn[str(index)]),
        )
        for index, turn in enumerate(turns)
    ]


def build_chat_messages(turn: Trajectory) -> list[dict[str, str]]:
    """Return the user's message and the response, which MLflow's session view displays."""
    user_messages = [step for step in turn.steps[:1] if isinstance(step, Message)]
    return [
        *({"role": message.role, "content": message.text} for message in user_messages),
        {"role": "assistant", "content": turn.response.display_text},
    ]
