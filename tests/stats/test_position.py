"""Estimates that are adjusted for the display order."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from benchmarks.adaptive.simulation import assign_raters
from evalkit.stats import DEFAULT_RULE, decide
from evalkit.stats.ranking import fit_bradley_terry
from evalkit.stats.sequential.statistics import compute_statistics
from evalkit.stats.variance import estimate_clustered_mean, estimate_order_balanced_mean


def test_independent_votes_match_least_squares_with_position_term():
    rng = np.random.default_rng(0)
    signs = np.where(np.arange(300) < 220, 1, -1)
    votes = np.sign(0.2 + 0.6 * signs + rng.normal(size=300))
    expected = sm.OLS(votes, sm.add_constant(signs)).fit()
    estimate = estimate_order_balanced_mean(votes, signs < 0, np.arange(300))
    assert (estimate.value, estimate.standard_error) == pytest.approx((expected.params[0], expected.bse[0]))


@pytest.mark.parametrize("swapped_count", [1, 2, 3, 6, 20])
def test_rare_order_keeps_false_positive_rate_at_five_percent(swapped_count):
    rng, swapped = np.random.default_rng(1), np.arange(100) < swapped_count
    rejection_count = 0
    for _ in range(300):
        votes = rng.choice([1, -1], 100, p=[0.85, 0.15]) * np.where(swapped, -1, 1)
        rejection_count += estimate_order_balanced_mean(votes, swapped, np.arange(100)).compute_p_value() < 0.05
    assert stats.binomtest(rejection_count, 300, 0.05, alternative="greater").pvalue > 0.01


@given(st.lists(st.tuples(st.sampled_from([-1, 0, 1]), st.integers(0, 1), st.integers(0, 7), st.integers(0, 5))))
def test_interval_is_antisymmetric_and_contains_estimate(rows):
    votes, swapped, items, raters = np.array([(1, 0, 0, 0), (1, 1, 0, 0), *rows]).T
    estimate = estimate_order_balanced_mean(votes, swapped, items, raters)
    ci_low, ci_high = estimate.compute_interval(-1, 1)
    assert -1 <= ci_low <= estimate.value <= ci_high <= 1
    mirrored = estimate_order_balanced_mean(-votes, 1 - swapped, items, raters)
    assert mirrored.compute_interval(-1, 1) == pytest.approx((-ci_high, -ci_low))


def test_balanced_orders_give_clustered_mean():
    rng, items = np.random.default_rng(2), np.arange(600) // 3
    votes, raters = np.sign(rng.normal(size=200)[items] + rng.normal(size=600)), rng.integers(30, size=600)
    expected = estimate_clustered_mean(votes, items, raters)
    assert estimate_order_balanced_mean(votes, items % 2, items, raters) == expected


def test_strengths_match_logistic_regression_with_position_term():
    rng, contrasts = np.random.default_rng(3), np.vstack([np.eye(2), -np.ones(2)])
    first, second = np.array([(0, 1), (0, 2), (1, 2)] * 4 + [(1, 0), (2, 0), (2, 1)])[rng.integers(15, size=6000)].T
    predictors = sm.add_constant(contrasts[first] - contrasts[second])
    outcomes = rng.random(6000) < special.expit(predictors @ [0.8, -0.3, 0.1])
    expected = sm.Logit(outcomes, predictors).fit(disp=0)
    strengths = fit_bradley_terry(first, second, 2.0 * outcomes - 1, np.arange(6000), None)[:2]
    assert [strength.value for strength in strengths] == pytest.approx(expected.params[1:], abs=0.002)
    assert [strength.standard_error for strength in strengths] == pytest.approx(expected.bse[1:], rel=0.03)


def test_swapped_does_not_change_statistics_of_balanced_looks():
    votes, raters = np.random.default_rng(4).choice([1.0, 0, -1], 200), assign_raters(200)
    items = np.arange(200) % 150
    expected = compute_statistics(votes, raters, items, 40)
    assert compute_statistics(votes, raters, items, 40, items % 2).z == pytest.approx(expected.z)


@pytest.mark.parametrize("swapped_share", [0.05, 0.3])
def test_rule_keeps_level_with_unbalanced_orders_and_position_bias(swapped_share):
    rng, vote_count = np.random.default_rng(5), DEFAULT_RULE.max_votes
    raters, swapped = assign_raters(vote_count), (rng.random(vote_count) < swapped_share).astype(int)
    votes = rng.choice([1.0, -1.0], (600, vote_count), p=[0.7, 0.3]) * (1 - 2 * swapped)
    _, winners = DEFAULT_RULE.find_first_stop(compute_statistics(votes, raters, None, 40, swapped))
    assert stats.binomtest(np.count_nonzero(winners), 600, 0.05, alternative="greater").pvalue > 0.05
    _, unadjusted_winners = DEFAULT_RULE.find_first_stop(compute_statistics(votes, raters, None, 40))
    assert unadjusted_winners.mean() > 0.7


def test_single_display_order_is_inconclusive():
    assert decide([1] * 1000, range(1000), swapped=[False] * 1000) == "inconclusive"
    assert decide([1] * 1000, range(1000), swapped=np.arange(1000) % 2 == 1) == "a"
