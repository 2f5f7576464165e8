import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.error_rates import Crowd, measure_test_rates
from evalkit.stats.significance import compute_proportion_interval
from evalkit.stats.variance import estimate_clustered_difference, estimate_clustered_mean, estimate_variance_components


def sample_crossed_design(rng, item_count, rater_count):
    items, raters = np.divmod(np.arange(item_count * rater_count), rater_count)
    values = rng.normal(size=item_count)[items] + rng.normal(size=rater_count)[raters] + rng.normal(size=len(items))
    return values, items, raters


def test_independent_votes_match_t_test():
    votes = np.random.default_rng(0).choice([-1, 0, 1, 1], 80)
    expected, estimate = stats.ttest_1samp(votes, 0), estimate_clustered_mean(votes, None)
    assert estimate.compute_p_value() == pytest.approx(expected.pvalue)
    assert estimate.compute_interval() == pytest.approx(tuple(expected.confidence_interval()))


def test_item_clustering_matches_t_test_on_item_means():
    votes, items, _ = sample_crossed_design(np.random.default_rng(1), 40, 3)
    expected = stats.ttest_1samp(votes.reshape(40, 3).mean(axis=1), 0)
    assert estimate_clustered_mean(votes, items).compute_p_value() == pytest.approx(expected.pvalue, rel=0.02)


def test_fully_crossed_design_matches_anova():
    votes, items, raters = sample_crossed_design(np.random.default_rng(2), 30, 8)
    grid = votes.reshape(30, 8)
    item_mean_square, rater_mean_square = 8 * grid.mean(axis=1).var(ddof=1), 30 * grid.mean(axis=0).var(ddof=1)
    residual_variance = np.square(grid - grid.mean(axis=0) - grid.mean(axis=1)[:, None] + grid.mean()).sum() / (29 * 7)
    assert estimate_variance_components(votes, items, raters) == pytest.approx(
        ((item_mean_square - residual_variance) / 8, (rater_mean_square - residual_variance) / 30, residual_variance)
    )
    expected_variance = (item_mean_square + rater_mean_square - residual_variance) / 240
    assert estimate_clustered_mean(votes, items, raters).standard_error ** 2 == pytest.approx(expected_variance)


def test_shared_prompts_match_paired_t_test():
    rng = np.random.default_rng(3)
    scores = 3 * rng.normal(size=60) + rng.normal(size=(2, 60)) + [[0.3], [0]]
    prompts, is_first = np.tile(np.arange(60), 2), np.arange(120) < 60
    difference = estimate_clustered_difference(scores.ravel(), is_first, prompts, prompts, None, step=1)
    assert difference.compute_p_value() == pytest.approx(stats.ttest_rel(*scores).pvalue)


def test_difference_cancels_rater_leniency_but_not_rater_preference():
    rng = np.random.default_rng(4)
    sides, prompts, raters = np.indices((2, 40, 6)).reshape(3, -1)

    def compute_standard_error(rater_effects):
        scores = rater_effects + rng.normal(size=480)
        return estimate_clustered_difference(scores, sides == 0, prompts, prompts, raters, step=1).standard_error

    assert compute_standard_error(3 * rng.normal(size=6)[raters]) < 0.15
    assert compute_standard_error(3 * rng.normal(size=(2, 6))[sides, raters]) > 0.8


@pytest.mark.slow
def test_difference_keeps_level_under_rater_preferences():
    rng, crowd, rejection_count = np.random.default_rng(5), Crowd(20, 0, "Zipf", item_count=120, votes_per_item=3), 0
    for _ in range(400):
        items, raters = crowd.assign_votes(rng)
        sides, prompts = items % 2, items // 2
        latent_scores = rng.normal(size=60)[prompts] + rng.normal(size=120)[items] + rng.normal(size=20)[raters]
        votes = latent_scores + 0.7 * rng.normal(size=(2, 20))[sides, raters] + rng.normal(size=360) > -1
        difference = estimate_clustered_difference(votes, sides == 0, items, prompts, raters, step=1)
        rejection_count += difference.compute_p_value() < 0.05
    assert 0.01 < rejection_count / 400 < 0.075


@pytest.mark.slow
@pytest.mark.parametrize(
    "crowd", [Crowd(5, 0.25, "Zipf", 100, 3), Crowd(20, 0.25, "log-normal"), Crowd(100, 0.25, "Zipf", 400, 1)]
)
def test_false_positive_rate_is_five_percent_where_sign_test_exceeds_it(crowd):
    primary_rate, sign_test_rate, oracle_rate, _ = measure_test_rates(crowd, 700, np.random.default_rng(6))
    margin = 2.5 * np.sqrt(0.05 * 0.95 / 700)
    assert primary_rate < 0.05 + margin
    assert oracle_rate == pytest.approx(0.05, abs=margin)
    assert sign_test_rate > 0.15


@pytest.mark.slow
def test_power_is_within_five_points_of_known_variance_test():
    rng = np.random.default_rng(7)
    primary_power, _, oracle_power, _ = measure_test_rates(Crowd(60, 0.2, "Zipf"), 800, rng, has_effect=True)
    assert oracle_power - primary_power < 0.05


@pytest.mark.parametrize("item_count", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("votes_per_item", [1, 30])
def test_few_unanimous_items_are_not_significant(item_count, votes_per_item):
    items = np.repeat(np.arange(item_count), votes_per_item)
    assert estimate_clustered_mean(np.ones(len(items)), items).compute_p_value() > 0.05


def test_unanimous_rate_has_wilson_interval_over_items():
    estimate = estimate_clustered_mean(np.ones(250), np.repeat(np.arange(50), 5), step=1)
    expected = stats.binomtest(50, 50).proportion_ci(method="wilson")
    assert compute_proportion_interval(estimate, 50, 250) == pytest.approx(expected, abs=0.005)


@given(st.lists(st.tuples(st.sampled_from([-1, 0, 1]), st.integers(0, 7), st.integers(0, 5)), min_size=1))
def test_interval_is_antisymmetric_and_consistent_with_p_value(rows):
    votes, items, raters = np.array(rows).T
    estimate, mirrored = estimate_clustered_mean(votes, items, raters), estimate_clustered_mean(-votes, items, raters)
    ci_low, ci_high = estimate.compute_interval(-1, 1)
    assert -1 <= ci_low <= estimate.value <= ci_high <= 1
    assert mirrored.compute_interval(-1, 1) == pytest.approx((-ci_high, -ci_low))
    assert 0 <= estimate.compute_p_value() <= 1
    assert (estimate.compute_p_value() < 0.05) == (not ci_low <= 0 <= ci_high)


@pytest.mark.parametrize("vote_share", [0.15, 0.5])
def test_one_biased_rater_with_many_votes_is_rarely_significant(vote_share):
    rng, rejection_count = np.random.default_rng(8), 0
    for _ in range(200):
        raters = np.where(rng.random(600) < vote_share, 0, rng.integers(1, 60, size=600))
        votes = np.where(raters, rng.choice([-1, 0, 1], 600), 1)
        rejection_count += estimate_clustered_mean(votes, None, raters).compute_p_value() < 0.05
    assert rejection_count / 200 < 0.05
