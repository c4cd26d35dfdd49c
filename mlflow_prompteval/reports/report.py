"""The result of one command, which can be saved in any format."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from mlflow_prompteval.comparison import Comparison, GateResult
from mlflow_prompteval.comparison.suite_change import SuiteChange
from mlflow_prompteval.core import Result

from .analysis import CandidateAnalysis
from .builder import build_document, build_section
from .document import ReportDocument, Section
from .files import check_report_path, write_report_file
from .html import render_html
from .junit import render_junit
from .markdown import render_markdown
from .messages import format_pair_title, format_suite_change
from .notebook import render_html_fragment  # never lazy: it registers the renderers of Result and Comparison
from .terminal import render_plain_text


@dataclass(frozen=True, repr=False)
class Report:
    """The runs of one eval, the comparison of each candidate with its baseline, and the gate results.

    Args:
        name: The name of the eval.
        runs: Every run, including baselines.
        comparisons: One for each candidate and baseline. In a pull request, a candidate can have several.
        checks: The gate result of each candidate that has no baseline, by label.
        notes: Messages about the command, such as which baseline it selected.
        links: The URL of each candidate's comparison or run page in MLflow, by label. A candidate's further
            comparisons have the key `LABEL vs BASELINE`.
        ui_command: The command that starts MLflow's UI, if the store is local.
        spent_usd: The cost of the requests that the command sent, including rechecks. None if unknown.
        suite_change: How the cases, graders and gate differ from those at the merge base or at `git:REF`, if they do.
    """

    name: str
    runs: tuple[Result, ...]
    comparisons: tuple[Comparison, ...] = ()
    checks: Mapping[str, GateResult] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    links: Mapping[str, str] = field(default_factory=dict)
    ui_command: str | None = None
    spent_usd: float | None = None
    suite_change: SuiteChange | None = None

    @property
    def exit_code(self) -> int:
        """3 if any gate is incomplete, else 1 if any gate failed, else 0."""
        gates = [*self.checks.values(), *(comparison.gate for comparison in self.comparisons)]
        return max((gate.exit_code for gate in gates), default=0)

    @property
    def passed(self) -> bool:
        """Whether every gate passed."""
        return self.exit_code == 0

    @cached_property
    def document(self) -> ReportDocument:
        """The format-independent content that the renderers take."""
        compared = [
            CandidateAnalysis(comparison.candidate_result, comparison.gate, comparison, self.runs)
            for comparison in self.comparisons
        ]
        standalone = [
            CandidateAnalysis(run, self.checks.get(run.label), report_runs=self.runs)
            for run in self.runs
            if (run.label in self.checks or not compared) and not any(other.matches_run(run) for other in compared)
        ]
        suite_warnings = list(format_suite_change(self.suite_change)) if self.suite_change else []
        sections: list[Section] = []
        for analysis in compared + standalone:
            title = analysis.run.label
            if analysis.comparison and any(section.title == title for section in sections):
                title = format_pair_title(title, analysis.comparison.baseline_result.label)
            sections.append(build_section(analysis, self.links.get(title), title, suite_warnings))
        return build_document(self.name, self.runs, sections, self.notes, self.ui_command, self.spent_usd)

    def to_dict(self) -> dict[str, Any]:
        """Convert the report to JSON-compatible data.

        Returns:
            The document that `prompteval run --json` prints.
        """
        return {
            "name": self.name,
            "passed": self.passed,
            "runs": [self._serialize_run(run) for run in self.runs],
            "comparisons": [comparison.to_dict() for comparison in self.comparisons],
            "suite_change": self.suite_change and self.suite_change.to_dict(),
            "notes": list(self.notes),
            "spent_usd": self.spent_usd,
        }

    def save(self, path: str | Path) -> None:
        """Write the report to a file, replacing an earlier report and creating missing directories.

        Args:
            path: The file. Its suffix selects the format: `.html`, `.md`, `.xml` (JUnit), `.json` or `.txt`.

        Raises:
            PromptEvalError: The suffix is not supported, or `path` is another file or cannot be written.
        """
        path = Path(path)
        check_report_path(path)
        write_report_file(path, RENDERERS_BY_SUFFIX[path.suffix.lower()](self))

    def _serialize_run(self, run: Result) -> dict[str, Any]:
        gate = self.checks.get(run.label)
        return {
            "run_id": run.run_id,
            "label": run.label,
            "model": run.model,
            "partial": run.partial,
            "metrics": dict(run.metrics),
            "link": self.links.get(run.label),
            **({"gate": gate.status, "reasons": list(gate.reasons)} if gate else {}),
        }

    def __repr__(self) -> str:
        return f"Report({self.name!r}, runs={[run.label for run in self.runs]}, passed={self.passed})"

    def _repr_html_(self) -> str:
        return render_html_fragment(self.document)


RENDERERS_BY_SUFFIX: dict[str, Callable[[Report], str]] = {
    ".html": lambda report: render_html(report.document),
    ".md": lambda report: render_markdown(report.document),
    ".xml": lambda report: render_junit(report.document),
    ".json": lambda report: json.dumps(report.to_dict(), indent=2) + "\n",
    ".txt": lambda report: render_plain_text(report.document),
}
