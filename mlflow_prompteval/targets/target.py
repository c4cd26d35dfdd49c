from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from mlflow_prompteval.core import Case, Prompt, Request, SampleId, TargetKind, Trajectory


@dataclass(frozen=True, slots=True)
class TargetCall:
    """One execution of a target on one case."""

    case: Case
    prompt: Prompt
    request: Request  # `prompt`, rendered for `case`
    sample: SampleId = SampleId()
    report_progress: Callable[[str], None] = lambda text: None


class Target(Protocol):
    """Runs a variant on a case."""

    @property
    def name(self) -> str:
        """The name that the user wrote, which the run's `model` param stores."""

    @property
    def kind(self) -> TargetKind: ...

    async def run_case(self, call: TargetCall) -> Trajectory:
        """`ModelCallError` is this case's error. `UsageError` and `ServiceError` stop the job."""
