"""Shows the progress of a run: a bar on a terminal, or a periodic line in a log."""

from time import monotonic
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.text import Text

from mlflow_prompteval.core import CaseResult, CaseStatus, format_plural, sum_costs

from .metrics import format_cost, format_duration
from .text import escape_control_characters

LOG_INTERVAL_SECONDS = 15


class RunProgress:
    """Counts case results. rich renders on its own thread, so `record_result` stays cheap."""

    def __init__(self, total: int, console: Console) -> None:
        self._console = console
        self._total_count = total
        self._status_counts = dict.fromkeys(CaseStatus, 0)
        self._spent_usd: float | None = 0.0
        self._next_log_time = monotonic() + LOG_INTERVAL_SECONDS
        self._progress_bar = Progress(
            BarColumn(bar_width=14),
            TextColumn("{task.fields[status]}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=5,
            disable=not console.is_interactive,
        )
        self._task_id = self._progress_bar.add_task("", total=total, status=self)

    def __enter__(self) -> Self:
        self._progress_bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress_bar.stop()

    def record_result(self, case_result: CaseResult) -> None:
        self._status_counts[case_result.status] += 1
        target_spent_usd = case_result.response.spent_usd if case_result.response else 0.0
        self._spent_usd = sum_costs([self._spent_usd, target_spent_usd, case_result.judge_spent_usd])
        self._progress_bar.advance(self._task_id)
        if self._progress_bar.disable and monotonic() >= self._next_log_time:
            self._next_log_time = monotonic() + LOG_INTERVAL_SECONDS
            self.print_message(str(self))

    def print_message(self, text: str) -> None:
        self._console.print(Text(escape_control_characters(text), "dim"), soft_wrap=True)

    def __str__(self) -> str:
        completed_count = sum(self._status_counts.values())
        error_count = self._status_counts[CaseStatus.MODEL_ERROR] + self._status_counts[CaseStatus.GRADER_ERROR]
        parts = [
            f"{completed_count:,}/{max(completed_count, self._total_count):,}",
            f"{self._status_counts[CaseStatus.PASSED]:,} passed",
            format_plural(error_count, "error"),
            "cost unknown" if self._spent_usd is None else format_cost(self._spent_usd),
        ]
        # rich renders the bar once before the task exists.
        if remaining_seconds := next((task.time_remaining for task in self._progress_bar.tasks), None):
            parts.append(f"{format_duration(remaining_seconds)} left")
        return ", ".join(parts)
