"""Intervals and tests for a sample of fixed size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, fsum, sqrt
from statistics import NormalDist

lazy from scipy.special import betainc

ALPHA = 0.05
Z_TWO_SIDED = NormalDist().inv_cdf(1 - ALPHA / 2)
Z_POWER = NormalDist().inv_cdf(0.8)

type Interval = tuple[float, float]


def clamp_rate(rate: float) -> float:
    return min(1.0, max(0.0, rate))


def compute_wilson_interval(rate: float, count: float) -> Interval:
    """SciPy's version accepts only integer counts, and repeats and clusters give fractional ones."""
    shrinkage = Z_TWO_SIDED**2 / count
    centre = (rate + shrinkage / 2) / (1 + shrinkage)
    radius = sqrt(shrinkage * rate * (1 - rate) + shrinkage**2 / 4) / (1 + shrinkage)
    return min(rate, clamp_rate(centre - radius)), max(rate, clamp_rate(centre + radius))


@dataclass(frozen=True)
class DiscordantPairs:
    """Paired changes in [-1, 1], as the flips of equal size that have the same sum and sum of squares.

    For pass/fail the step is 1 and the counts are integers, so this is exactly Tango's interval and
    McNemar's mid-p. For scores the statistic at zero is sum / sqrt(sum of squares), the sign-flip test's.
    """

    gains: float
    losses: float
    pair_count: int
    step: float = 1.0

    @classmethod
    def from_changes(cls, changes: Sequence[float]) -> DiscordantPairs:
        gain_sum = fsum(change for change in changes if change > 0)
        loss_sum = fsum(-change for change in changes if change < 0)
        sum_of_squares = fsum(change * change for change in changes)
        step = sum_of_squares / (gain_sum + loss_sum) if sum_of_squares else 1.0
        return cls(gain_sum / step, loss_sum / step, len(changes), step)

    @property
    def mean(self) -> float:
        return self.step * (self.gains - self.losses) / self.pair_count

    def compute_interval(self) -> Interval:
        observed = self.mean / self.step
        low, high = (self.step * _bisect_boundary(self._passes_score_test, observed, limit) for limit in (-1.0, 1.0))
        if self.step == 1:
            return low, high
        # Small changes do not bound the rate of large ones, so widen the interval for those that a sample can miss.
        radius = Z_TWO_SIDED**2 / (self.pair_count + Z_TWO_SIDED**2)
        centre = self.mean * (1 - radius)
        return low if low > 0 else min(low, centre - radius), high if high < 0 else max(high, centre + radius)

    def compute_mid_p(self) -> float:
        if self.gains == self.losses:
            return 1.0
        smaller, larger = sorted((self.gains, self.losses))
        if not smaller:
            return float(0.5**larger)
        # The binomial P(X <= smaller) + P(X < smaller), in a form that accepts fractional counts.
        return min(1.0, float(betainc(larger, smaller + 1, 0.5) + betainc(larger + 1, smaller, 0.5)))

    @property
    def is_testable(self) -> bool:
        """Whether this number of flips would be significant if all had the same direction."""
        return bool(0.5 ** (self.gains + self.losses) <= ALPHA)

    def estimate_required_pairs(self, margin: float) -> int | None:
        """Return the smaller of the sample sizes that would detect this effect, or show it to be within `margin`."""
        mean_square = self.step**2 * (self.gains + self.losses) / self.pair_count
        effect = abs(self.mean)
        sizes = [compute_sample_size(mean_square, effect)] if effect > 1e-9 else []
        if effect < margin - 1e-9:
            sizes.append(max(compute_sample_size(mean_square, margin - effect), compute_min_pairs(margin)))
        return max(min(sizes), self.pair_count + 1) if sizes else None

    def _passes_score_test(self, change: float) -> bool:
        """Apply Tango's score test, with the maximum likelihood estimate of the loss rate given `change`."""
        gains, losses, count = self.gains, self.losses, self.pair_count
        linear = (2 * count - gains + losses) * change - gains - losses
        root = sqrt(max(0.0, linear**2 + 8 * count * losses * change * (1 - change)))
        variance = count * ((root - linear) / (2 * count) + change * (1 - change))
        return (gains - losses - count * change) ** 2 <= Z_TWO_SIDED**2 * variance


def _bisect_boundary(predicate: Callable[[float], bool], inside: float, outside: float) -> float:
    """Find where `predicate` becomes false. Importing scipy.optimize would take longer than the whole comparison."""
    for _ in range(44):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if predicate(middle) else (inside, middle)
    return outside


def compute_sample_size(variance: float, effect: float) -> int:
    """Return the number of pairs that detects `effect` with 80% power."""
    return ceil((Z_TWO_SIDED + Z_POWER) ** 2 * variance / effect**2)


def compute_min_pairs(margin: float) -> int:
    """Return the number of pairs whose interval is within `margin` if none of them changes."""
    return ceil(Z_TWO_SIDED**2 * (1 - margin) / margin)


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    adjusted, largest = list(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        largest = max(largest, p_values[index] * (len(p_values) - rank))
        adjusted[index] = min(1.0, largest)
    return adjusted
