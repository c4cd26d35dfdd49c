"""Checks of `gate.min` and `gate.max`, and validation of a gate before any request is sent."""

from collections.abc import Iterator, Mapping, Sequence

from mlflow_prompteval.config.eval_config import GateConfig
from mlflow_prompteval.core import Case, CaseResult, Grade, GraderInfo, ModelResponse, Prompt, Result, Trajectory
from mlflow_prompteval.core.errors import UsageError
from mlflow_prompteval.core.text import format_suggestion

from .clusters import CaseClusters
from .correction import CORRECTED_METRICS
from .formatting import format_distinct_number
from .inference import compute_min_pairs
from .measures import ACCURACY, select_primary_measure
from .metrics import PARTIAL_PREFIX, attach_metrics
from .slices import SliceColumns

COMPARISON_METRICS = ("regressions", "improvements", "change")
EXECUTION_METRICS = ("errors", "spent_usd")  # valid even for a run that stopped early


def iter_limits(gate: GateConfig) -> Iterator[tuple[str, str, float]]:
    """Yield ("min" or "max", metric name, limit)."""
    yield from (("min", name, limit) for name, limit in gate.min.items())
    yield from (("max", name, limit) for name, limit in gate.max.items())


def check_limits(
    result: Result, gate: GateConfig, comparison_metrics: Mapping[str, float] | None, slices: SliceColumns
) -> Iterator[str]:
    """Yield a reason for each violated limit. Limits on a comparison are skipped if `comparison_metrics` is None."""
    # Too many errors make a run incomplete, not failed.
    limits = [
        (bound, name, limit)
        for bound, name, limit in iter_limits(gate)
        if (bound, name) != ("max", "errors") and (comparison_metrics is not None or name not in COMPARISON_METRICS)
    ]
    metrics = {**result.metrics, **(comparison_metrics or {})}
    if any(name not in metrics for _, name, _ in limits):
        metrics = {**attach_metrics(result, slices).metrics, **metrics}
    for bound, name, limit in limits:
        rule = f"gate.{bound} of {format_distinct_number(limit, 0 if limit else 1)}"
        if result.stopped_early and name not in EXECUTION_METRICS:
            if not (bound == "min" and name == "accuracy" and metrics.get(f"{PARTIAL_PREFIX}accuracy_low", 0) >= limit):
                yield f"The run stopped early, before it could show that {name} meets its {rule}."
        elif name not in metrics:
            yield f"This run has no {name}, so it cannot meet its {rule}. {_explain_missing_metric(name, metrics)}"
        elif bound == "min" and metrics[name] < limit - 1e-12:
            yield f"{name} is {format_distinct_number(metrics[name], limit)}, below its {rule}."
        elif bound == "max" and metrics[name] > limit + 1e-12:
            yield f"{name} is {format_distinct_number(metrics[name], limit)}, above its {rule}."


def _explain_missing_metric(name: str, metrics: Mapping[str, float]) -> str:
    if name.endswith("_usd"):
        return "The price of a model is unknown."
    if name.startswith("latency_"):
        return "Recorded and batched responses are not timed."
    if "/corrected_" in name:
        return "Calibrate its judge with `prompteval calibrate`."
    return format_suggestion(name, metrics)


def check_gate_config(
    gate: GateConfig, graders: Sequence[GraderInfo], cases: Sequence[Case], repeats: int, slices: SliceColumns = None
) -> None:
    """Raise `UsageError` for a gate that can never pass, or for a name in `slices` that is not a column."""
    grader_kinds = {grader.kind for grader in graders}
    if select_primary_measure(gate.metric, graders) == ACCURACY and grader_kinds == {"preference"}:
        raise UsageError("gate.metric: a preference neither passes nor fails a case. Name the grader instead.")
    if slices:
        columns = dict.fromkeys(name for case in cases for name in case.columns)
        for name in slices:
            if name not in columns:
                raise UsageError(f"slices: no case has a column '{name}'. {format_suggestion(name, columns)}")
    if gate.min or gate.max:
        _check_metric_names(gate, _list_metric_names(graders, cases, repeats, slices))
    if gate.strict and gate.margin:
        _check_sample_size(gate.margin, len({*CaseClusters(cases).cluster_by_case.values()}), repeats)


def _list_metric_names(
    graders: Sequence[GraderInfo], cases: Sequence[Case], repeats: int, slices: SliceColumns
) -> list[str]:
    """Read the names from a synthetic run in which every metric is defined, so that no separate list is kept."""
    trajectory = Trajectory.from_response(ModelResponse("", cost_usd=0.0, latency_s=0.0))
    grades = {grader.name: Grade(True) for grader in graders}
    result = Result(
        "", Prompt(), "", tuple(graders), tuple(CaseResult(case, 0, trajectory, grades) for case in cases), repeats
    )
    corrected = [f"{grader.name}/{metric}" for grader in graders if grader.judge for metric in CORRECTED_METRICS]
    return [*attach_metrics(result, slices).metrics, *corrected, *COMPARISON_METRICS]


def _check_metric_names(gate: GateConfig, known_names: Sequence[str]) -> None:
    for bound, name, limit in iter_limits(gate):
        if name not in known_names:
            hint = format_suggestion(f"{name}/mean" if f"{name}/mean" in known_names else name, known_names)
            raise UsageError(f"gate.{bound}: '{name}' is not a metric of this eval. {hint}")
        if (name.endswith(("accuracy", "pass_rate")) or name.startswith(("pass_all/", "pass_any/"))) and limit > 1:
            raise UsageError(f"gate.{bound}: {name} ranges from 0 to 1. For {limit:g}%, write {limit / 100:g}.")


def _check_sample_size(margin: float, cluster_count: int, repeats: int) -> None:
    if cluster_count < (min_count := compute_min_pairs(margin)):
        raise UsageError(
            f"gate.strict: ruling out a loss beyond a margin of {margin:g} takes at least {min_count:,} "
            f"independent cases, even if none of them changes, and there are {cluster_count:,}. "
            + ("Repeats do not count as cases. " if repeats > 1 else "")
            + "Add cases, raise gate.margin, or remove gate.strict."
        )
