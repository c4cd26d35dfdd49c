import numpy

from mlflow_prompteval.comparison.correction import ErrorRates

PARAMETER_GRID = (
    [0.1, 0.5, 0.9],  # the true pass rate
    [(0.9, 0.7), (0.97, 0.95), (0.75, 0.85)],  # sensitivity and specificity
    [(50, 40), (200, 100), (1000, 400)],  # cases and labels
)


def simulate_coverage(true_pass_rate, sensitivity, specificity, case_count, label_count, trial_count=2000):
    """Half of the labels are passes. A missing interval counts as a miss."""
    draw_binomial, half = numpy.random.default_rng(0).binomial, label_count // 2
    judged_rate = true_pass_rate * sensitivity + (1 - true_pass_rate) * (1 - specificity)
    counts = (
        draw_binomial(size, rate, trial_count).tolist()
        for size, rate in [(half, sensitivity), (half, specificity), (case_count, judged_rate)]
    )
    estimates = [
        ErrorRates(true_passes, half - true_passes, true_fails, half - true_fails).correct_pass_rate(
            pass_count / case_count, case_count
        )
        for true_passes, true_fails, pass_count in zip(*counts, strict=True)
    ]
    return sum(bool(estimate) and estimate[1] <= true_pass_rate <= estimate[2] for estimate in estimates) / trial_count
