"""The base class of all grader types, and their input."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field

from mlflow_prompteval.core import Case, Grade, GraderInfo, Message, ModelResponse, Request, SampleId, Trajectory
from mlflow_prompteval.core.errors import UsageError
from mlflow_prompteval.core.text import compute_digest
from mlflow_prompteval.core.validation import ConfigSection
from mlflow_prompteval.models import Model

from .pattern_worker import extract_last_match
from .patterns import apply_pattern


def _raise_missing_factory(model_name: str) -> Model:
    raise UsageError(f"This grader calls {model_name}, so its GraderContext requires a `model_factory`.")


@dataclass(frozen=True, slots=True)
class GraderContext:
    """The input of a grader: one trajectory of one case."""

    case: Case
    trajectory: Trajectory
    request: Request = Request((Message("user", ""),))
    sample: SampleId = SampleId()
    baseline_response: ModelResponse | None = None  # to the same case; the baseline's run receives its own
    model_factory: Callable[[str], Model] = _raise_missing_factory
    prompt_variables: tuple[str, ...] = ()
    baseline_trajectory: Trajectory | None = None  # the steps that led to `baseline_response`

    @property
    def response(self) -> ModelResponse:
        return self.trajectory.response

    @property
    def judge_inputs(self) -> dict[str, Any]:
        """The inputs that the prompt uses, or all inputs if it has no variables."""
        inputs = self.case.inputs
        return {name: inputs[name] for name in self.prompt_variables or inputs if name in inputs}


def _validate_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"{pattern!r:.60} is not a regular expression: {error}.") from None
    return pattern


RegexPattern = Annotated[str, Field(min_length=1), AfterValidator(_validate_pattern)]


class Check(ConfigSection):
    """One grader type. Its fields are its settings."""

    # A case that leaves all of these settings empty is not graded.
    criterion_keys: ClassVar[tuple[str, ...]] = ()

    name: str | None = None
    """The prefix of the grader's metric names. Defaults to the type."""
    condition: str | None = Field(None, alias="if")
    """Grade only the cases for which this expression is true, such as `annotations.get('channel') == 'email'`."""
    extract: RegexPattern | None = None
    """A regex whose last match, or its first group, is graded. The case fails if there is no match."""

    @classmethod
    def resolve_settings(cls, settings: Mapping[str, Any], root: Path, judge: str) -> Mapping[str, Any]:
        """Return `settings` with project defaults and referenced files inlined, so that they are self-contained."""
        return settings

    def build_info(self, type_: str, settings: Mapping[str, Any]) -> GraderInfo:
        """Build the metadata that a run stores. `settings` still contain their placeholders."""
        return GraderInfo(
            self.name or type_, type_, compute_digest([type_, settings]), settings={"type": type_, **settings}
        )

    def validate_settings(self) -> None:
        """Raise ValueError if the settings, with their placeholders rendered, are inconsistent."""

    def calls_model_directly(self) -> bool:
        """Return whether the check is known to send requests that bypass `GraderContext.model_factory`."""
        return False

    def list_tool_names(self) -> list[str]:
        """Return the names of the tools that the settings refer to."""
        return []

    def is_applicable(self, case: Case) -> bool:
        """Return whether `case` has the values that this check needs. Raise ValueError if they are invalid."""
        return True

    async def grade(self, output: str, context: GraderContext) -> Grade | None:
        raise NotImplementedError

    def get_response_text(self, response: ModelResponse) -> str:
        return response.text

    async def extract_output(self, response: ModelResponse) -> str | None:
        """Return the text to grade, or None if `extract` does not match."""
        text = self.get_response_text(response)
        return text if self.extract is None else await apply_pattern(extract_last_match, self.extract, text)
