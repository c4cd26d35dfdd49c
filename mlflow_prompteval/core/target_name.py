"""The one parser of target names, which configs and stored runs hold as strings."""

from typing import Literal, NamedTuple

type TargetKind = Literal["model", "function", "recording"]

_KINDS_BY_PREFIX: dict[str, TargetKind] = {"python": "function", "recorded": "recording"}


class TargetName(NamedTuple):
    kind: TargetKind
    location: str  # the model's name, the function's `file.py:name`, or the column

    @property
    def recorded_column(self) -> str | None:
        return self.location if self.kind == "recording" else None


def parse_target_name(name: str) -> TargetName:
    prefix, _, location = name.partition(":")
    kind = _KINDS_BY_PREFIX.get(prefix)
    return TargetName(kind, location) if kind and location else TargetName("model", name)
