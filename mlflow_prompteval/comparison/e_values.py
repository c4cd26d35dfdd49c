"""Sequential tests on rechecks. Each multiplies an e-value by a factor for each paired sample.

If both sides pass a case with the same probability, a recheck reproduces its flip or reverses it with equal
probability, at most 1/4 each. Every `Factors` then has a mean of at most 1, so by Ville's inequality an e-value ever
reaches 1/alpha with a probability of at most alpha, whenever the sampling stops.
"""

from collections.abc import Iterable, Sequence
from math import prod
from statistics import fmean
from typing import NamedTuple

from .types import Confirmation

MAX_ROUNDS = 12
CASE_DISMISSAL_E_VALUE = 0.1
POOL_DISMISSAL_E_VALUE = 0.3


class Factors(NamedTuple):
    reversal: float
    tie: float
    reproduction: float

    def compute_product(self, changes: Iterable[int]) -> float:
        """Each change is 1 in the tested direction, -1 in the other, or 0."""
        return prod(self[change + 1] for change in changes)


CASE_FACTORS = Factors(0.02, 0.29, 3.4)
POOLED_FACTORS = Factors(0.1, 0.9, 2.1), Factors(0.6, 1.0, 1.4)  # for a loss on stable cases, and among flaky ones


def decide_case(changes: Sequence[int], alpha: float) -> Confirmation:
    """Decide one flip from its rechecks, which have one change for each round."""
    e_value = 1.0
    for change in changes:
        if (e_value := e_value * CASE_FACTORS.compute_product([change])) >= 1 / alpha:
            return "confirmed"
    return "dismissed" if e_value < CASE_DISMISSAL_E_VALUE or len(changes) >= MAX_ROUNDS else "unconfirmed"


def decide_pool(rounds: Iterable[Sequence[int]], alpha: float) -> Confirmation:
    """Decide whether several cases together show a loss. Each round has a change for each case."""
    e_values = [1.0] * len(POOLED_FACTORS)
    for round_count, changes in enumerate(rounds, 1):
        e_values = [e * factors.compute_product(changes) for e, factors in zip(e_values, POOLED_FACTORS, strict=True)]
        if fmean(e_values) >= 1 / alpha:
            return "confirmed"
        if fmean(e_values) < POOL_DISMISSAL_E_VALUE or round_count >= MAX_ROUNDS:
            return "dismissed"
    return "unconfirmed"
