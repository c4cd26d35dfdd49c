"""Confidence sequences, which stay valid under repeated testing: the normal mixture of Howard et al. (2021)."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import exp, log, sqrt
from typing import Self

from .inference import ALPHA, Interval


def compute_mixture_rho(variance: float) -> float:
    """Return the mixture parameter whose bound is tightest at this accumulated `variance`."""
    return variance / (-2 * log(ALPHA) + log(1 - 2 * log(ALPHA)))


RHO = compute_mixture_rho(30)  # about 30 flips


def compute_mixture_bound(variance: float, rho: float = RHO) -> float:
    """Return the deviation from its expectation that a sum ever exceeds with probability at most `ALPHA`."""
    return sqrt((variance + rho) * log((variance + rho) / (rho * ALPHA**2)))


def compute_log_e_value(total: float, variance: float, rho: float = RHO) -> float:
    return total**2 / (2 * (variance + rho)) + log(rho / (variance + rho)) / 2


@dataclass
class ChangeConfidenceSequence:
    """The running intersection of the intervals for the mean of paired changes in [-1, 1]."""

    low: float = -1.0
    high: float = 1.0
    count: int = 0
    total: float = 0.0
    variance: float = 0.0
    max_log_e_value: float = 0.0

    def add_values(self, values: Iterable[float]) -> Self:
        for value in values:
            self.count += 1
            self.total += value
            self.variance += self._compute_variance_increment(value)
            self.low = max(self.low, (self.total - self._compute_radius(self.total)) / self.count)
            self.high = min(self.high, (self.total + self._compute_radius(-self.total)) / self.count)
            self.max_log_e_value = max(self.max_log_e_value, compute_log_e_value(self.total, self.variance))
        return self

    def compute_interval(self, estimate: float) -> Interval:
        """Widen the interval to contain `estimate`, which also covers cases that were not sampled at random."""
        return min(self.low, estimate), max(self.high, estimate)

    @property
    def p_value(self) -> float:
        return exp(-self.max_log_e_value)

    def _compute_variance_increment(self, value: float) -> float:
        return value * value

    def _compute_radius(self, signed_total: float) -> float:
        """A mean on the other side of zero implies flips that the sample missed, so their variance is added."""
        radius = compute_mixture_bound(self.variance)
        return radius if signed_total > radius else compute_mixture_bound(self.variance + radius)


@dataclass
class RateConfidenceSequence(ChangeConfidenceSequence):
    """The confidence sequence for the mean of values in [0, 1]."""

    low: float = 0.0

    def _compute_variance_increment(self, value: float) -> float:
        return 0.25

    def _compute_radius(self, signed_total: float) -> float:
        return compute_mixture_bound(self.variance)
