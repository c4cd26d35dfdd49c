"""A production trace as plain data."""

from typing import Any, NotRequired, TypedDict

MODEL_SPAN_TYPES = ("LLM", "CHAT_MODEL")


class Assessment(TypedDict):
    """Feedback or an expectation that has not been overridden."""

    name: str
    value: Any
    is_expectation: bool
    by_person: bool
    rationale: str
    span_id: str | None
    replaces: Any  # the value that it overrode, if any


class TraceHeader(TypedDict):
    """The part of a trace that is available without loading its spans."""

    id: str
    crashed: bool
    assessments: list[Assessment]  # oldest first
    notes: NotRequired[list[str]]  # free text that people added, which is never a label


class Span(TypedDict):
    id: str
    type: str
    inputs: Any
    instructions: Any  # OpenTelemetry keeps the system prompt apart from the inputs
    outputs: Any  # only of a model call
    message_format: str | None  # the library whose autologging wrote the span, such as "llamaindex"


class Trace(TraceHeader):
    spans: list[Span]  # the root, then the others by start time
    outputs: Any
