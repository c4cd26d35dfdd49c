"""The format-independent content of a report. `builder` creates it, and every renderer takes it as input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mlflow_prompteval.comparison import ConfusionMatrix

from .analysis import CandidateAnalysis
from .cases import CaseList
from .table import Severity, Table

UI_HINT = "Open MLflow's UI with:"


class Link(NamedTuple):
    text: str
    url: str


@dataclass(frozen=True)
class Section:
    """One candidate's part of a report."""

    analysis: CandidateAnalysis  # formats cases on demand, because most renderers show only a few
    title: str  # unique in the report
    severity: Severity
    headline: str
    findings: Sequence[str]
    warnings: Sequence[str]
    gate_heading: str
    link: Link | None
    case_lists: Sequence[CaseList]
    error_tables: Sequence[Table]  # truncated; empty if there is no error
    summary_tables: Sequence[Table]  # truncated, for formats that cannot scroll
    full_tables: Sequence[Table]
    classification_tables: Sequence[Table]
    confusion_matrix: ConfusionMatrix | None


@dataclass(frozen=True)
class ReportDocument:
    sections: Sequence[Section]
    name: str = ""
    headline: str = ""
    ranking: Table | None = None  # only with several sections
    notes: Sequence[str] = ()
    footer: str = ""
    ui_command: str | None = None

    def get_summary_tables(self, section: Section) -> Sequence[Table]:
        """A ranking replaces the tables of each section, except for its errors."""
        return section.error_tables if self.ranking else section.summary_tables
