"""The events that an evaluation sends to its listener."""

from collections.abc import Callable
from dataclasses import dataclass

from mlflow_prompteval.core import CaseResult, Request


@dataclass(frozen=True, slots=True)
class CaseFinished:
    label: str  # of the variant
    request: Request
    case_result: CaseResult


@dataclass(frozen=True, slots=True)
class Notice:
    """A progress message for the user."""

    text: str


type Event = CaseFinished | Notice
type EventListener = Callable[[Event], None]


def ignore_event(event: Event) -> None:
    pass
