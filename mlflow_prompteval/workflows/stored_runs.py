"""Queries over stored runs. Nothing here calls a model, and only `promote_run` writes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlflow_prompteval.comparison import compare_results
from mlflow_prompteval.config.eval_config import ConfigNotFoundError, GateConfig, MlflowConfig
from mlflow_prompteval.core import Result, UsageError
from mlflow_prompteval.reports.report import Report
from mlflow_prompteval.tracking.destination import TrackingDestination

from .project import Project, open_tracker
from .regrading import align_grader_revisions

RUN_COLUMNS = ("run_id", "label", "name", "time", "model", "prompt_version")
GATE_PROBLEMS = {"failed": "failed its gate", "incomplete": "is incomplete"}


class StoredRuns:
    def __init__(self, destination: TrackingDestination, project: Project | None = None) -> None:
        self.tracker = open_tracker(destination)
        self.source_paths = project.source_paths if project else []
        self._config = project.config if project else None

    @classmethod
    def from_config(cls, config: str | Path | None = None, name: str | None = None) -> StoredRuns:
        """Open the runs of the eval with this `config` or `name`. Lookups by run id require neither."""
        try:
            project = Project.from_name(name) if name and not config else Project.from_config(config)
        except ConfigNotFoundError:
            if config:
                raise
            return cls(TrackingDestination.resolve_from_config(None, MlflowConfig(), Path()))
        return cls(project.destination, project)

    def compare_runs(self, baseline: str | Result, candidate: str | Result, gate: GateConfig | None = None) -> Report:
        for side, run in (("baseline", baseline), ("candidate", candidate)):
            if not isinstance(run, Result | str):
                raise UsageError(f"{side}: should be a Result or a run reference such as 'latest', not {run!r:.60}.")
        baseline, candidate = (
            run if isinstance(run, Result) else self._load_for_report(run) for run in (baseline, candidate)
        )
        summary, destination = self.tracker.get_run_summary(candidate.run_id), self.tracker.destination
        name, config = summary["prompt_name"], self._config
        # A discovered config does not apply to the runs of another eval.
        default_gate, slices = (config.gate, config.slices) if config and config.name == name else (GateConfig(), None)
        rechecks = self.tracker.load_rechecks(baseline.run_id, candidate.run_id)
        baseline, candidate = align_grader_revisions(baseline, candidate, slices)
        comparison = compare_results(baseline, candidate, gate or default_gate, rechecks, slices)
        report = Report(name, (baseline, candidate), (comparison,))
        if not (summary["traced"] and self.tracker.get_run_summary(baseline.run_id)["traced"]):
            return report  # MLflow's per-case view would be empty.
        link = destination.build_run_url(summary["experiment_id"], candidate.run_id, baseline.run_id)
        return replace(report, links={candidate.label: link}, ui_command=destination.ui_command)

    def load_run(self, reference: str) -> Result:
        run_id = self.tracker.find_run_id(reference)
        result = self.tracker.load_result(run_id)
        # A run has one stored label, and may have been reused under others.
        return (
            replace(result, label=reference)
            if self.tracker.get_display_label(run_id, reference) == reference
            else result
        )

    def list_runs(
        self, filter_string: str = "", limit: int | None = None, include_reruns: bool = False
    ) -> list[dict[str, Any]]:
        return self.tracker.list_run_summaries(filter_string, limit, include_reruns)

    def list_case_rows(self, runs: Sequence[Mapping[str, Any]], case_id: str | None = None) -> list[dict[str, Any]]:
        """Return one row per run, case and repeat. `runs` are rows of `list_runs`."""
        rows = [
            {column: run[column] for column in RUN_COLUMNS} | row
            for run in runs
            for row in self.tracker.load_rows(run["run_id"], case_id)
        ]
        if case_id is not None and not rows:
            raise UsageError(f"None of the {len(runs)} runs that were searched has the case '{case_id}'.")
        return rows

    def promote_run(self, reference: str, force: bool = False) -> Mapping[str, Any]:
        run = self.tracker.get_run_summary(self.tracker.find_run_id(reference))
        problem = "is partial" if run["partial"] else GATE_PROBLEMS.get(run["gate"])
        if problem and not force:
            raise UsageError(f"Run {run['run_id']} ({run['label']}) {problem}. To promote it anyway, use --force.")
        if run["prompt_version"] is None:
            raise UsageError(f"Run {run['run_id']} has no prompt in the registry: it is empty or too long.")
        self.tracker.promote_version(run["prompt_name"], run["prompt_version"], run["run_id"])
        return {key: run[key] for key in ("run_id", "label", "prompt_name", "prompt_version", "model")}

    def _load_for_report(self, reference: str) -> Result:
        run_id = self.tracker.find_run_id(reference)
        return replace(self.tracker.load_result(run_id), label=self.tracker.get_display_label(run_id, reference))
