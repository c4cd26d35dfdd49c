"""A pass rate corrected for its judge's measured error rates."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from mlflow_prompteval.core import Result

from .inference import Z_TWO_SIDED, clamp_rate

CORRECTED_METRICS = ("corrected_pass_rate", "corrected_pass_rate_low", "corrected_pass_rate_high")


@dataclass(frozen=True, slots=True)
class ErrorRates:
    """The confusion counts of the judge's verdicts against human labels."""

    true_passes: int
    false_fails: int
    true_fails: int
    false_passes: int

    @property
    def pass_count(self) -> int:
        return self.true_passes + self.false_fails

    @property
    def fail_count(self) -> int:
        return self.true_fails + self.false_passes

    @property
    def sensitivity(self) -> float | None:
        return self.true_passes / self.pass_count if self.pass_count else None

    @property
    def specificity(self) -> float | None:
        return self.true_fails / self.fail_count if self.fail_count else None

    def correct_pass_rate(self, rate: float, case_count: int) -> tuple[float, float, float] | None:
        """Estimate the true pass rate and its 95% interval from the judge's `rate` (Lee et al., arXiv 2511.21140).

        Return None if the judge's verdicts are uninformative, or if no true rate is consistent with them.
        """
        if self.sensitivity is None or self.specificity is None:
            return None
        # Smoothed rates keep the interval's coverage near 0 and 1. `p`, `q0` and `q1` are the paper's notation.
        z_squared = Z_TWO_SIDED**2
        p = (case_count * rate + z_squared / 2) / (case_count + z_squared)
        q0, q1 = (self.true_fails + 1) / (self.fail_count + 2), (self.true_passes + 1) / (self.pass_count + 2)
        youden_index = self.sensitivity + self.specificity - 1
        if min(youden_index, q0 + q1 - 1) <= 0:
            return None
        q0_variance, q1_variance = q0 * (1 - q0) / (self.fail_count + 2), q1 * (1 - q1) / (self.pass_count + 2)
        smoothed = (p + q0 - 1) / (q0 + q1 - 1)
        centre = smoothed + 2 * z_squared * (smoothed * q1_variance - (1 - smoothed) * q0_variance)
        p_variance = p * (1 - p) / (case_count + z_squared)
        variance = p_variance + (1 - smoothed) ** 2 * q0_variance + smoothed**2 * q1_variance
        radius = Z_TWO_SIDED * math.sqrt(variance) / (q0 + q1 - 1)
        estimate = (rate + self.specificity - 1) / youden_index
        low, high = min(centre - radius, estimate), max(centre + radius, estimate)
        return None if high <= 0 or low >= 1 else (clamp_rate(estimate), clamp_rate(low), clamp_rate(high))


def compute_corrected_metrics(result: Result, calibrations: Mapping[str, ErrorRates]) -> dict[str, float]:
    """Return `CORRECTED_METRICS` for each grader whose digest is in `calibrations`. An error counts as a failure."""
    metrics: dict[str, float] = {}
    for grader in () if result.stopped_early else result.graders:
        if (error_rates := calibrations.get(grader.digest)) is None:
            continue
        name, pass_rates, graded_fractions = grader.name, [], []
        for repeats in result.by_case.values():
            verdicts = [bool(repeat.grades[name].passed) for repeat in repeats if name in repeat.grades]
            error_count = sum(repeat.response is None or name in repeat.grader_errors for repeat in repeats)
            pass_rates += [fmean(verdicts)] if verdicts else []
            graded_fractions += [len(verdicts) / (len(verdicts) + error_count)] if verdicts or error_count else []
        if pass_rates and (corrected := error_rates.correct_pass_rate(fmean(pass_rates), len(pass_rates))):
            for metric, rate in zip(CORRECTED_METRICS, corrected, strict=True):
                metrics[f"{name}/{metric}"] = rate * fmean(graded_fractions)
    return metrics
