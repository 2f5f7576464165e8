import numpy as np
import pytest
import statsmodels.api as sm
from scipy import special

from evalkit.stats.ranking import estimate_position_effect, fit_bradley_terry

STRENGTHS = np.array([0.6, 0.1, -0.2, -0.5])


def simulate_comparisons(rng, vote_count, rater_count=1, rater_sd=0.0):
    """Return the arguments of `fit_bradley_terry` for random pairs of four systems."""
    first = rng.integers(4, size=vote_count)
    second = (first + rng.integers(1, 4, size=vote_count)) % 4
    raters = rng.integers(rater_count, size=vote_count)
    rater_strengths = STRENGTHS + rater_sd * rng.normal(size=(rater_count, 4))
    outcomes = rng.random(vote_count) < special.expit(rater_strengths[raters, first] - rater_strengths[raters, second])
    return first, second, 2.0 * outcomes - 1, np.arange(vote_count), raters


def test_strengths_and_standard_errors_match_logistic_regression():
    first, second, votes, items, _ = simulate_comparisons(np.random.default_rng(0), 6000)
    contrasts = np.vstack([np.eye(3), -np.ones(3)])
    expected = sm.Logit(votes > 0, contrasts[first] - contrasts[second]).fit(disp=0)
    strengths = fit_bradley_terry(first, second, votes, items, None)[:3]
    assert [strength.value for strength in strengths] == pytest.approx(expected.params, abs=0.002)
    assert [strength.standard_error for strength in strengths] == pytest.approx(expected.bse, rel=0.02)


@pytest.mark.slow
def test_intervals_cover_true_strengths_under_rater_variation():
    rng = np.random.default_rng(1)
    true_strengths = fit_bradley_terry(*simulate_comparisons(rng, 100_000, 50_000, 0.6)[:4], None)
    is_covered = []
    for _ in range(150):
        strengths = fit_bradley_terry(*simulate_comparisons(rng, 600, 12, 0.6))
        for strength, true_strength in zip(strengths, true_strengths, strict=True):
            ci_low, ci_high = strength.compute_interval()
            is_covered.append(ci_low <= true_strength.value <= ci_high)
    assert np.mean(is_covered) > 0.925


def test_unbeaten_system_has_finite_strength_and_large_standard_error():
    first, second = np.array([0, 0, 1] * 4), np.array([1, 2, 2] * 4)
    strength = fit_bradley_terry(first, second, np.ones(12), np.arange(12), None)[0]
    assert 1 < strength.value < 4
    assert strength.standard_error > 0.5


def test_disconnected_systems_are_not_ranked():
    assert fit_bradley_terry(np.array([0, 2]), np.array([1, 3]), np.ones(2), np.arange(2), None) is None


def test_system_effect_with_unbalanced_orders_is_not_position_bias():
    swapped = (np.arange(200) < 30).astype(int)
    effect = estimate_position_effect(1.0 - 2 * swapped, np.zeros(200, int), swapped, np.arange(200), None)
    assert effect.value == pytest.approx(0)


def test_position_effect_is_undefined_for_single_order():
    assert estimate_position_effect(np.ones(9), np.zeros(9, int), np.zeros(9, int), np.arange(9), None) is None
