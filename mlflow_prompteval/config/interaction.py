"""The `tools` and `conversation` sections of eval.yaml."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self

from pydantic import PositiveInt, WithJsonSchema, field_validator, model_validator

from mlflow_prompteval.core.validation import ConfigSection

type ToolFunctionsSpec = str | Mapping[str, Callable[..., Any]]


class ToolsConfig(ConfigSection):
    functions: Annotated[ToolFunctionsSpec | None, WithJsonSchema({"type": "string", "pattern": "^python:"})] = None
    """`python:FILE.py` or `python:MODULE`, which has a function for each tool name."""
    results: str | None = None
    """A column that maps tool names to canned results."""
    max_steps: PositiveInt = 10
    """The maximum number of model calls in a turn."""

    @field_validator("functions", mode="before")
    @classmethod
    def _parse_functions(cls, functions: Any) -> Any:
        match functions:
            case str() if functions.startswith("python:") and functions != "python:":
                return functions
            case Mapping() if all(map(callable, functions.values())):
                return functions
            case [*_] if all(callable(function) and hasattr(function, "__name__") for function in functions):
                return {function.__name__: function for function in functions}
        raise ValueError(f"should be python:FILE.py or, in Python, the functions themselves, not {functions!r:.60}.")

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if not (self.functions or self.results):
            raise ValueError("needs 'functions' (python:tools.py) or 'results' (a column). Add one.")
        return self


class ConversationConfig(ConfigSection):
    turns: str | None = None
    """A column with a list of scripted user messages."""
    goal: str | None = None
    """A column with the goal that a simulated user, played by `models.judge`, pursues."""
    max_turns: PositiveInt | None = None
    """The maximum number of user messages. By default, all scripted ones and 10 simulated ones."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if not (self.turns or self.goal):
            raise ValueError("needs 'turns' or 'goal', each the name of a column. Add one.")
        return self
