"""Checks against published values and against scipy.stats."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

from mlflow_prompteval.comparison.inference import (
    DiscordantPairs,
    apply_holm_correction,
    compute_min_pairs,
    compute_sample_size,
    compute_wilson_interval,
)
from mlflow_prompteval.comparison.sequential import (
    ChangeConfidenceSequence,
    RateConfidenceSequence,
    compute_log_e_value,
    compute_mixture_bound,
    compute_mixture_rho,
)


def make_discordant_pairs(both, first, second, neither):
    return DiscordantPairs.from_changes([1] * first + [-1] * second + [0] * (both + neither))


@pytest.mark.parametrize(
    ("counts", "interval", "digits"),
    [
        ((59, 6, 16, 80), (-0.1240, -0.0054), 4),  # Cavo, in the contingencytables R package
        ((1, 1, 7, 12), (-0.517, -0.026), 3),  # Bentur, in the ratesci R package
        ((0, 3, 0, 0), (-0.1230, 1), 4),
    ],
)
def test_tango_gives_the_published_intervals(counts, interval, digits):
    assert tuple(round(bound, digits) for bound in make_discordant_pairs(*counts).compute_interval()) == interval


@pytest.mark.parametrize(
    ("counts", "p_value"),
    [((59, 6, 16, 80), 0.034690), ((1, 1, 7, 12), 0.039062), ((0, 3, 0, 0), 0.125), ((5, 0, 0, 5), 1)],
)
def test_mid_p_gives_the_published_values(counts, p_value):
    assert make_discordant_pairs(*counts).compute_mid_p() == approx(p_value, abs=1e-6)


@pytest.mark.parametrize(("smaller", "larger"), [(0, 1), (1, 2), (10, 69), (900, 1000)])
def test_mid_p_agrees_with_scipy(smaller, larger):
    binomial = stats.binom(smaller + larger, 0.5)
    assert make_discordant_pairs(9, smaller, larger, 9).compute_mid_p() == approx(
        2 * binomial.cdf(smaller) - binomial.pmf(smaller)
    )


def test_wilson_gives_the_published_interval():
    assert compute_wilson_interval(13 / 16, 16) == approx((0.5699, 0.9341), abs=5e-5)


@pytest.mark.parametrize(("passes", "count"), [(0, 20), (1, 1), (20, 20), (12_345, 20_000)])
def test_wilson_agrees_with_scipy(passes, count):
    assert compute_wilson_interval(passes / count, count) == approx(
        stats.binomtest(passes, count).proportion_ci(method="wilson")
    )


def test_sample_size_matches_millers_published_value():
    assert compute_sample_size(1 / 9, 0.03) == 969


def test_the_normal_mixture_gives_the_values_of_confseq():
    rho = compute_mixture_rho(100)
    assert (rho, compute_mixture_bound(100, rho), compute_log_e_value(10, 100, rho)) == approx(
        (12.60056, 30.35209, -0.6510052)
    )


def test_holm_keeps_the_order_of_the_p_values():
    assert apply_holm_correction([0.01, 0.04, 0.03, 0.005, 0.9]) == approx([0.04, 0.09, 0.09, 0.025, 0.9])


def test_min_pairs_for_a_margin_is_exact():
    min_pairs = compute_min_pairs(0.02)
    assert make_discordant_pairs(min_pairs, 0, 0, 0).compute_interval()[1] <= 0.02
    assert make_discordant_pairs(min_pairs - 1, 0, 0, 0).compute_interval()[1] > 0.02


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(-1, 1), min_size=1, max_size=40))
def test_interval_is_nonempty_contains_its_estimate_and_is_symmetric_under_negation(changes):
    flips = DiscordantPairs.from_changes(changes)
    low, high = flips.compute_interval()
    assert -1 <= low <= sum(changes) / len(changes) + 1e-9
    assert flips.mean - 1e-9 <= high <= 1
    assert high - low > 0.01
    assert 0 <= flips.compute_mid_p() <= 1
    assert DiscordantPairs.from_changes([-change for change in changes]).compute_interval() == approx(
        (-high, -low), abs=1e-6
    )


@pytest.mark.parametrize("count", [20, 200])
@pytest.mark.parametrize(
    ("values", "weights"),
    [
        ((-1, 0, 1), (15, 80, 5)),
        ((-1 / 3, 0, 1 / 3, 2 / 3), (20, 50, 20, 10)),
        ((-8 / 9, -1 / 9, 0, 1 / 9), (5, 20, 55, 20)),  # a rubric's noise, and a rare collapse
    ],
)
def test_the_interval_covers_the_true_change(count, values, weights):
    random = Random(0)
    true_mean = sum(value * weight for value, weight in zip(values, weights, strict=True)) / 100
    intervals = [
        DiscordantPairs.from_changes(random.choices(values, weights, k=count)).compute_interval() for _ in range(500)
    ]
    assert sum(low <= true_mean <= high for low, high in intervals) >= 0.93 * 500


@pytest.mark.parametrize(
    ("sequence_class", "values", "weights"),
    [
        (ChangeConfidenceSequence, (-1, 0, 1), (20, 60, 20)),
        (ChangeConfidenceSequence, (-1, 0), (5, 95)),
        (RateConfidenceSequence, (0, 1), (40, 60)),
    ],
)
def test_confidence_sequence_covers_the_true_mean_at_every_step(sequence_class, values, weights):
    random = Random(0)
    true_mean = sum(value * weight for value, weight in zip(values, weights, strict=True)) / 100
    sequences = [sequence_class().add_values(random.choices(values, weights, k=300)) for _ in range(200)]
    assert sum(sequence.low <= true_mean <= sequence.high for sequence in sequences) >= 0.95 * 200


def test_sequential_p_value_is_significant_when_the_interval_excludes_zero():
    sequence = ChangeConfidenceSequence()
    for _ in range(20):
        sequence.add_values([1])
        assert (sequence.p_value < 0.05) == (sequence.low > 0)
    assert sequence.low > 0
