"""The sequential test that stops a comparison as soon as its verdict is final."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import sqrt
from statistics import fmean

from mlflow_prompteval.config.eval_config import GateConfig
from mlflow_prompteval.core import Case, CaseResult, GraderInfo

from .clusters import CaseClusters
from .inference import ALPHA, Interval
from .limits import EXECUTION_METRICS, iter_limits
from .measures import Measure, select_primary_measure
from .metrics import compute_pass_rate
from .scores import decide_verdict
from .sequential import ChangeConfidenceSequence, RateConfidenceSequence
from .slices import SliceColumns, find_slices, get_ignored_columns

DECLINE_Z_THRESHOLD = -1.28  # in standard errors: two losses and no gain delay the stop


class EarlyStop:
    """Observes the cases in `case_order`, and reports when the verdict of `compare_results` is final.

    Critical cases come first and all run. They are not a random sample, so the confidence sequences exclude them.
    A run that would pass continues while a grader or a slice is declining, or a limit is undecided.
    """

    def __init__(
        self, gate: GateConfig, graders: Sequence[GraderInfo], cases: Sequence[Case], slices: SliceColumns = None
    ) -> None:
        self._gate = gate
        self._clusters = CaseClusters(cases)
        self.case_order = self._clusters.shuffle_cases()
        # These limits need the whole dataset. If there are any, only `worse` stops the run.
        limits = (f"gate.{bound}.{name}" for bound, name, _ in iter_limits(gate) if name not in EXECUTION_METRICS)
        self.blocking_limits = [limit for limit in limits if limit != "gate.min.accuracy"]
        self._measure = select_primary_measure(gate.metric, graders)
        self._trends = _TrendTracker(graders, cases, slices)
        self._pending_counts = Counter(self._clusters.cluster_by_case.values())
        self._change = _ClusterAccumulator(ChangeConfidenceSequence())
        self._worst_case_change = _ClusterAccumulator(ChangeConfidenceSequence())
        self._accuracy = _ClusterAccumulator(RateConfidenceSequence())
        self._is_within_scale = True
        # A long run has more interim looks before the final test, and can afford the cases that a lower alpha costs.
        self._alpha = ALPHA * 250 / max(len(cases), 250)

    def observe_case(self, baseline: Sequence[CaseResult], candidate: Sequence[CaseResult]) -> bool:
        """Record the next case's repeats on both sides, and return whether the run may stop."""
        self._record_case(baseline, candidate)
        cluster = self._clusters.cluster_by_case[candidate[0].case.id]
        self._pending_counts[cluster] -= 1
        is_sampled = cluster not in self._clusters.critical_clusters
        if not self._pending_counts[cluster]:
            for accumulator in (self._change, self._worst_case_change, self._accuracy):
                accumulator.finish_cluster(is_sampled)
        return is_sampled and self._is_within_scale and self._is_verdict_final()

    def _record_case(self, baseline: Sequence[CaseResult], candidate: Sequence[CaseResult]) -> None:
        before, after, worst_case_change = self._measure.compute_paired_value(baseline, candidate)
        low, high = self._measure.scale
        change = None
        if before is not None and after is not None:
            # The bound holds only within the scale, which a custom grader's scores may exceed.
            self._is_within_scale &= low <= min(before, after) and max(before, after) <= high
            change = self._measure.direction * (after - before) / self._measure.scale_width
        self._change.add_value(change)
        self._worst_case_change.add_value(worst_case_change and worst_case_change / self._measure.scale_width)
        self._accuracy.add_value(compute_pass_rate(candidate))
        self._trends.add_case(change, baseline, candidate)

    def _is_verdict_final(self) -> bool:
        interval, worst_case_interval = self._change.compute_interval(), self._worst_case_change.compute_interval()
        verdict = decide_verdict(interval, worst_case_interval, self._gate.margin)
        if verdict == "inconclusive" or (verdict != "equivalent" and self._change.sequence.p_value > self._alpha):
            return False
        if verdict == "worse":
            return True
        meets_min_accuracy = self._accuracy.compute_interval()[0] >= self._gate.min.get("accuracy", 0)
        return meets_min_accuracy and not self.blocking_limits and not self._trends.has_decline()


class _ClusterAccumulator:
    """Feeds a confidence sequence with the mean of each finished cluster."""

    def __init__(self, sequence: ChangeConfidenceSequence) -> None:
        self.sequence = sequence
        self._cluster_values: list[float] = []
        self._total, self._count = 0.0, 0

    def add_value(self, value: float | None) -> None:
        if value is not None:
            self._cluster_values.append(value)

    def finish_cluster(self, is_sampled: bool) -> None:
        if self._cluster_values:
            value, self._cluster_values = fmean(self._cluster_values), []
            self._total += value
            self._count += 1
            if is_sampled:
                self.sequence.add_values([value])

    def compute_interval(self) -> Interval:
        return self.sequence.compute_interval(self._total / max(self._count, 1))


class _TrendTracker:
    """Tracks the direction of each grader and slice. It can only delay a stop, so it needs no error control."""

    def __init__(self, graders: Sequence[GraderInfo], cases: Sequence[Case], slices: SliceColumns) -> None:
        self._grader_measures = [Measure.from_grader(grader) for grader in graders]
        self._slices_by_case: dict[str, list[str]] = defaultdict(list)
        for name, case_ids in find_slices(cases, slices, get_ignored_columns()).items():
            for case_id in case_ids:
                self._slices_by_case[case_id].append(name)
        self._sums: dict[str, ChangeConfidenceSequence] = defaultdict(ChangeConfidenceSequence)

    def add_case(self, change: float | None, baseline: Sequence[CaseResult], candidate: Sequence[CaseResult]) -> None:
        if change:
            for name in self._slices_by_case[candidate[0].case.id]:
                self._sums[name].add_values([change])
        for measure in self._grader_measures:
            before, after, _ = measure.compute_paired_value(baseline, candidate)
            if before is not None and after is not None:
                self._sums[measure.name].add_values([measure.direction * (after - before)])

    def has_decline(self) -> bool:
        return any(sums.total < DECLINE_Z_THRESHOLD * sqrt(sums.variance) for sums in self._sums.values())
