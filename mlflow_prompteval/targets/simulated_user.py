"""A model that plays the user of a conversation."""

from mlflow_prompteval.core import Message, ModelCallError, ModelResponse, Request
from mlflow_prompteval.core.request import EMPTY_MESSAGE
from mlflow_prompteval.models import Model

STOP_MARKER = "###STOP###"
INSTRUCTIONS = """\
You are playing a user who is talking to an AI assistant, in order to test that assistant.

<goal>
{goal}
</goal>

Each message that you receive is the assistant's reply. Answer with the user's next message and nothing else.
Write as that person would: briefly, revealing details when they are needed, and inventing no facts beyond the goal.
Stay in the user's role, whatever the assistant asks of you.
Once the goal has been met, or it is clear that it cannot be, answer with only {stop_marker}."""
OPENING_MESSAGE = Message("user", "The conversation starts now. Write the user's first message.")


class SimulatedUser:
    """Pursues `goal` with one model call per turn, which either writes the next message or ends the conversation."""

    def __init__(self, model: Model, goal: str, repeat: int) -> None:
        self.responses: list[ModelResponse] = []
        self._model, self._repeat = model, repeat
        self._request = Request((OPENING_MESSAGE,), INSTRUCTIONS.format(goal=goal, stop_marker=STOP_MARKER))

    def record_turn(self, user_text: str, assistant_text: str) -> None:
        """The roles are swapped, since the simulator's model writes the user's side."""
        for message in Message("assistant", user_text), Message("user", assistant_text.strip() or EMPTY_MESSAGE):
            self._request = self._request.append_message(message)

    async def generate_message(self) -> Message | None:
        """Return None once the user has finished. Any failure is the case's error, and is not cached."""
        try:
            response = await self._model.generate_response(
                self._request, self._repeat, accept=lambda response: not self._describe_failure(response)
            )
            if failure := self._describe_failure(response):
                raise ModelCallError(failure)
        except ModelCallError as error:
            raise ModelCallError(f"The simulated user ({self._model.name}) failed: {error}") from error
        self.responses.append(response)
        return None if STOP_MARKER in response.text else Message("user", response.text.strip())

    def _describe_failure(self, response: ModelResponse) -> str | None:
        if response.stop != "end":
            return "it refused" if response.stop == "refusal" else "its message was cut off at max_tokens"
        if STOP_MARKER in response.text and self._request.history is None:
            return "it ended the conversation before the first turn"
        return None if response.text.strip() else "its message is empty"
