"""The result of a trace import, with the status of each trace that was read."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow_prompteval.core import Case, ServiceError, UsageError, format_plural

_STATUS_DESCRIPTIONS = {
    "taken": "",
    "duplicate": "the same as another trace, or as a case in the dataset",
    "unmatched": "they do not give what a case needs",
    "unreadable": "",
    "not_redacted": "not written, since the judge model failed on them or the budget ran out",
    "spare": "usable, but past --count",
}
_MAX_LISTED_REASONS = 5


@dataclass(frozen=True)
class TraceImportReport:
    """Contains no production data except trace ids and redacted cases."""

    dataset: Path
    experiment: str
    redact: str
    dry_run: bool
    selected: int
    eval_traces: int
    import_statuses: Mapping[str, tuple[str, str]]  # (status, reason) by trace id
    added: Sequence[Case]  # empty in a dry run
    failures: int  # among the imported traces
    labelled: int  # among the imported traces
    spent_usd: float | None

    @property
    def status_counts(self) -> dict[str, int]:
        counts = Counter(status for status, _ in self.import_statuses.values())
        return {status: counts[status] for status in _STATUS_DESCRIPTIONS}

    @property
    def exit_code(self) -> int:
        """No new trace is a success. No usable trace at all indicates an error in the config."""
        counts = self.status_counts
        if counts["not_redacted"]:
            return ServiceError.exit_code
        return 0 if counts["taken"] or counts["duplicate"] else UsageError.exit_code

    def to_dict(self) -> dict[str, Any]:
        return {
            "strategy": "from-traces",
            "dataset": str(self.dataset),
            "experiment": self.experiment,
            "redact": self.redact,
            "dry_run": self.dry_run,
            "selected": self.selected,
            "eval_traces": self.eval_traces,
            "read": len(self.import_statuses),
            **self.status_counts,
            "failures": self.failures,
            "labelled": self.labelled,
            "spent_usd": self.spent_usd,
            "added": [case.id for case in self.added],
            "traces": [
                {"trace_id": trace_id, "fate": str(status), "reason": reason or _STATUS_DESCRIPTIONS[status]}
                for trace_id, (status, reason) in self.import_statuses.items()
            ],
        }

    def __str__(self) -> str:
        return "\n".join([*self._format_status_counts(), *self._format_summary()])

    def _format_status_counts(self) -> Iterator[str]:
        selected = f"{format_plural(self.selected, 'trace')} in {self.experiment}"
        excluded = f", leaving out {self.eval_traces:,} from evals" if self.eval_traces else ""
        yield f"Read {len(self.import_statuses):,} of {selected}{excluded}."
        for status, count in self.status_counts.items():
            if count or status == "taken":
                description = _STATUS_DESCRIPTIONS[status]
                if count and status == "taken":
                    description = f"{format_plural(self.failures, 'failure')}, {self.labelled:,} with a person's answer"
                yield f"{count:>8,} {status.replace('_', ' '):<13}{description}".rstrip()
                yield from self._format_reasons(status)

    def _format_reasons(self, import_status: str) -> list[str]:
        ids_by_reason = defaultdict(list)
        for trace_id, (status, reason) in self.import_statuses.items():
            if status == import_status and reason:
                ids_by_reason[reason].append(trace_id)
        most_common = sorted(ids_by_reason.items(), key=lambda item: -len(item[1]))[:_MAX_LISTED_REASONS]
        return [f"{'':9}- {len(ids):,}, such as {ids[0]}: {reason}" for reason, ids in most_common]

    def _format_summary(self) -> Iterator[str]:
        if not self.selected:
            yield "No trace is selected. Widen generation.traces, or check the tracking URI."
            return
        case_count, verb = self.status_counts["taken"], "Would add" if self.dry_run else "Added"
        cost = f", for ${self.spent_usd:.4f}" if self.spent_usd else ""
        yield f"{verb} {format_plural(case_count, 'case')} to {self.dataset} (redact: {self.redact}{cost})."
        if self.dry_run and self.redact == "all" and case_count:
            calls = format_plural(case_count, "call")
            yield f"That would take {calls} to the judge model, to find names and addresses."
        if case_count > self.labelled and not self.dry_run:
            yield "Give a case its answer there, or with: prompteval dataset add --trace ID --expected TEXT"
        if self.status_counts["not_redacted"]:
            yield "Run the same command to retry the traces that were not redacted."
