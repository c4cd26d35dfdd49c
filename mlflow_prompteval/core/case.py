from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from .text import compute_digest, normalize_values

# Annotations that record the origin of a case. They are never inputs.
PARENT_ID = "parent_id"  # the case that this one was derived from
TRACE_ID = "trace_id"  # the production trace that it was created from
LABELLED_BY = "labelled_by"  # "model" if a model proposed the expected value
PROVENANCE_COLUMNS = (PARENT_ID, TRACE_ID, LABELLED_BY)


@dataclass(frozen=True, slots=True)
class Attachment:
    """An image or PDF that a case refers to. Equality depends on its name and content, not on `path`."""

    name: str
    media_type: str
    sha256: str
    path: Path = field(compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.name} (sha256 {self.sha256[:12]})"


@dataclass(frozen=True, slots=True)
class Case:
    """One example to evaluate.

    >>> Case({"ticket": "I was charged twice"}, expected="billing", critical=True).columns["ticket"]
    'I was charged twice'

    Attributes:
        inputs: The values of the prompt's variables, by name.
        expected: The reference output, or None if there is none.
        id: The key by which runs are paired. If empty, it is derived from `inputs`.
        annotations: Further columns, for graders and slices.
        critical: Whether a failure of this case fails the gate.
        note: Free text that describes the case.
    """

    inputs: Mapping[str, Any]
    expected: Any = None
    id: str = ""
    annotations: Mapping[str, Any] = field(default_factory=dict)
    critical: bool = False
    note: str = ""

    @property
    def columns(self) -> dict[str, Any]:
        """All values of the case, which graders and conditions receive as `annotations`."""
        fields = {"id": self.id, "expected": self.expected, "critical": self.critical, "note": self.note}
        return {**fields, **self.inputs, **self.annotations}

    @property
    def is_model_labelled(self) -> bool:
        return self.annotations.get(LABELLED_BY) == "model"


@dataclass(frozen=True)
class Dataset:
    """Cases with unique ids, and the metadata of their source."""

    cases: tuple[Case, ...]
    name: str = "cases"
    path: Path | None = None
    expected_column: str | None = None
    graders: tuple[Mapping[str, Any], ...] = ()  # declared by the file (promptfoo assertions), in eval.yaml's format

    @cached_property
    def digest(self) -> str:
        """A fingerprint that is independent of the order of the cases and of the file format."""
        return compute_digest(sorted(map(_compute_case_digest, self.cases)))


def _compute_case_digest(case: Case) -> str:
    values = map(normalize_values, (case.inputs, {"": case.expected}, case.annotations))
    return compute_digest([case.id, *values, case.critical])
