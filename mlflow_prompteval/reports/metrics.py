"""Reads a run's metrics, and formats numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from mlflow_prompteval.comparison import PairedScore
from mlflow_prompteval.comparison.formatting import format_score_value
from mlflow_prompteval.comparison.measures import select_primary_measure
from mlflow_prompteval.core import Result

from .table import IntervalPlot


def format_cost(usd: float | None) -> str:
    if usd is None:
        return "unknown"
    if 0 < usd < 0.0001:
        return "<$0.0001"
    return f"${usd:.4f}" if 0 < usd < 0.1 else f"${usd:,.2f}"


def format_count(value: float) -> str:
    return f"{value:,.0f}"


def format_latency(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def format_duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"


def format_change(score: PairedScore) -> str:
    return _format_signed(score.change, score.is_rate)


def format_change_interval(score: PairedScore) -> str:
    return " to ".join(_format_signed(bound, score.is_rate) for bound in score.interval)


def _format_signed(value: float, is_rate: bool) -> str:
    text = f"{value * 100:+.1f}" if is_rate else f"{value:+,.2f}"
    return text if value else text[1:]


@dataclass(frozen=True)
class MetricEstimate:
    """One of a run's metrics, with its 95% interval if it has one."""

    value: float
    interval: tuple[float, float] | None
    is_rate: bool
    higher_is_better: bool = True

    @property
    def formatted_value(self) -> str:
        return format_score_value(self.value, self.is_rate)

    @property
    def formatted_interval(self) -> str:
        return " to ".join(format_score_value(bound, self.is_rate).removesuffix("%") for bound in self.interval or ())

    @property
    def plot(self) -> IntervalPlot | None:
        return IntervalPlot(self.value, *self.interval) if self.is_rate and self.interval else None

    def __str__(self) -> str:
        return self.formatted_value + (f" (95% interval {self.formatted_interval})" if self.interval else "")


def get_estimate(metrics: Mapping[str, float], metric_name: str, *, is_rate: bool = True) -> MetricEstimate | None:
    """A run that stopped early logs its scores with the prefix `partial_`. Callers mark such a run as partial."""
    for key in (metric_name, f"partial_{metric_name}"):
        if key in metrics:
            interval = (metrics[f"{key}_low"], metrics[f"{key}_high"]) if f"{key}_low" in metrics else None
            return MetricEstimate(metrics[key], interval, is_rate)
    return None


def compute_run_score(run: Result, metric: str) -> MetricEstimate | None:
    """The unpaired score of `run` for `metric`: accuracy, one grader's mean, or the mean of all ratings."""
    measure = select_primary_measure(None, run.graders)
    if metric != measure.name:
        measure = select_primary_measure(metric, run.graders)
    if not measure.grader_names:
        return get_estimate(run.metrics, "accuracy")
    means = [mean.value for name in measure.grader_names if (mean := get_estimate(run.metrics, f"{name}/mean"))]
    if not means:
        return None
    is_rate = measure.scale == (0, 1) and 0 <= fmean(means) <= 1
    return MetricEstimate(fmean(means), None, is_rate, measure.higher_is_better)
