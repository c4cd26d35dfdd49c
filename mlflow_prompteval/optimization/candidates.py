"""A point in the search space: an instruction and few-shot examples, in the frame of the starting prompt."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from mlflow_prompteval.core import Case, Message, Prompt, to_text
from mlflow_prompteval.core.prompt import VARIABLE_PATTERN, substitute_variables


class Example(NamedTuple):
    case: Case
    output: str


@dataclass(frozen=True)
class Candidate:
    """Only text varies, so no candidate can lose a setting such as `tools` or `output_schema`."""

    base: Prompt
    examples: tuple[Example, ...] = ()
    change: str = "the starting prompt"  # what its parent lacked, for the report

    @property
    def instruction(self) -> str:
        """The text that the proposer rewrites."""
        index = self._instruction_index
        return self.base.system or "" if index is None else self.base.messages[index].text

    def replace_instruction(self, text: str, change: str) -> Candidate:
        if (index := self._instruction_index) is None:
            return replace(self, base=replace(self.base, system=text), change=change)
        messages = (*self.base.messages[:index], Message("user", text), *self.base.messages[index + 1 :])
        return replace(self, base=replace(self.base, messages=messages), change=change)

    @cached_property
    def prompt(self) -> Prompt:
        """A chat prompt takes the examples as turns. A prompt of one text stays one text, so it fits its file."""
        if not self.examples:
            return self.base
        if not self._takes_example_turns:
            examples = "\n\n".join(f"{self._format_inputs(case)}\nOutput: {output}" for case, output in self.examples)
            return self.replace_instruction(f"Examples:\n\n{examples}\n\n---\n\n{self.instruction}", "").base
        messages, index = self.base.messages, self._last_user_index or 0
        turns = [
            *(Message("user", substitute_variables(messages[index].text, case.inputs)), Message("assistant", output))
            for case, output in self.examples
        ]
        return replace(self.base, messages=(*messages[:index], *turns, *messages[index:]))

    @property
    def _last_user_index(self) -> int | None:
        return max((index for index, message in enumerate(self.base.messages) if message.role == "user"), default=None)

    @property
    def _instruction_index(self) -> int | None:
        """None for the system prompt, which is used if there is one."""
        return None if self.base.system else self._last_user_index

    @property
    def _takes_example_turns(self) -> bool:
        """Whether the last user message alone holds the variables, and the cases have values for them all."""
        if (index := self._last_user_index) is None or len(self.base.to_chat_messages()) == 1:
            return False
        template = self.base.messages[index].text
        names = set(VARIABLE_PATTERN.findall(template))
        is_plain = bool(names) and "{%" not in template and names == set(self.base.variables)
        return is_plain and all(names <= case.inputs.keys() for case, _ in self.examples)

    def _format_inputs(self, case: Case) -> str:
        return "\n".join(f"{name}: {to_text(value)}" for name, value in select_inputs(self.base, case).items())


def select_inputs(prompt: Prompt, case: Case) -> dict[str, object]:
    """Return the inputs that reach the target."""
    return {name: case.inputs[name] for name in prompt.variables or case.inputs if name in case.inputs}
