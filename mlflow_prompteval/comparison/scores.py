"""From paired cases to a change, its interval and a verdict."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from .clusters import CaseClusters
from .inference import ALPHA, DiscordantPairs, Interval, apply_holm_correction
from .measures import Measure, PairedValue
from .sequential import ChangeConfidenceSequence
from .types import CasePair, PairedScore, Verdict


def decide_verdict(interval: Interval, worst_case: Interval, margin: float, is_identical: bool = False) -> Verdict:
    """`worst_case` is the interval with every error counted against the candidate."""
    (low, high), (worst_low, worst_high) = interval, worst_case
    if high < 0:
        return "worse"
    if low > 0:
        return "better" if worst_low > 0 else "inconclusive"
    is_within_margin = -margin <= min(low, worst_low) and high <= margin and worst_high >= 0
    return "equivalent" if is_within_margin or (is_identical and worst_case == interval) else "inconclusive"


@dataclass(frozen=True)
class InferenceMethod:
    """The settings that all estimates of one comparison share."""

    clusters: CaseClusters
    margin: float
    identical_requests: bool  # the two runs sent the same requests
    is_sequential: bool  # a run stopped early

    def test_changes(self, changes: Mapping[str, float]) -> tuple[DiscordantPairs, Interval, float]:
        means = self.clusters.compute_means(changes)
        flips = DiscordantPairs.from_changes(list(means.values()))
        if not self.is_sequential:
            return flips, flips.compute_interval(), flips.compute_mid_p()
        sequence = ChangeConfidenceSequence().add_values(self.clusters.list_sampled_values(means))
        return flips, sequence.compute_interval(flips.mean), sequence.p_value


@dataclass(frozen=True)
class Estimate:
    score: PairedScore
    discordant_pairs: DiscordantPairs
    worst_case_low: float  # the lower bound of the gain, with every error counted against the candidate


@dataclass(frozen=True)
class PairedSample:
    """The values of one measure on each paired case."""

    measure: Measure
    by_case: Mapping[str, PairedValue]

    @classmethod
    def from_pairs(cls, measure: Measure, pairs: Sequence[CasePair]) -> PairedSample:
        values = {pair.case.id: measure.compute_paired_value(pair.baseline, pair.candidate) for pair in pairs}
        observed = [value for paired_value in values.values() for value in paired_value[:2] if value is not None]
        # A custom grader may return any number.
        scale = min([measure.scale[0], *observed]), max([measure.scale[1], *observed])
        return cls(measure, values) if scale == measure.scale else cls.from_pairs(replace(measure, scale=scale), pairs)

    def select_slice(self, name: str, case_ids: Iterable[str]) -> PairedSample:
        return PairedSample(replace(self.measure, name=name), {case_id: self.by_case[case_id] for case_id in case_ids})

    @cached_property
    def graded_values(self) -> dict[str, tuple[float, float]]:
        return {
            case_id: (before, after)
            for case_id, (before, after, _) in self.by_case.items()
            if before is not None and after is not None
        }

    def estimate_change(self, method: InferenceMethod) -> Estimate | None:
        """Return None if no case was graded on both sides."""
        if not self.graded_values:
            return None
        # The tests run on gains. The score reports the change in the measure's own direction.
        width = self.measure.scale_width
        signed_width = width * self.measure.direction
        changes = {case_id: (after - before) / signed_width for case_id, (before, after) in self.graded_values.items()}
        flips, interval, p_value = method.test_changes(changes)
        worst_changes = {key: change / width for key, (_, _, change) in self.by_case.items() if change is not None}
        worst_case = interval if worst_changes == changes else method.test_changes(worst_changes)[1]
        sides = ({case_id: values[side] for case_id, values in self.graded_values.items()} for side in (0, 1))
        before, after = (fmean(method.clusters.compute_means(values).values()) for values in sides)
        low, high = sorted(bound * signed_width for bound in interval)
        score = PairedScore(
            name=self.measure.name,
            verdict=decide_verdict(interval, worst_case, method.margin, method.identical_requests),
            paired=len(changes),
            baseline=before,
            candidate=after,
            change=flips.mean * signed_width or 0.0,
            interval=(low, high),
            p_value=p_value,
            scale=self.measure.scale,
            is_rate=self.measure.scale == (0, 1),
            higher_is_better=self.measure.higher_is_better,
        )
        return Estimate(score, flips, min(worst_case[0], interval[0]) * width)


def adjust_p_values(estimates: Sequence[Estimate]) -> list[PairedScore]:
    """Apply Holm's correction. An estimate with too few flips to be significant does not count as a test."""
    p_values = [estimate.score.p_value for estimate in estimates if estimate.discordant_pairs.is_testable]
    adjusted, scores = iter(apply_holm_correction(p_values)), []
    for estimate in estimates:
        score = replace(estimate.score, p_value=next(adjusted) if estimate.discordant_pairs.is_testable else 1.0)
        lost_significance = score.verdict in ("better", "worse") and score.p_value > ALPHA
        scores.append(replace(score, verdict="inconclusive") if lost_significance else score)
    return scores
