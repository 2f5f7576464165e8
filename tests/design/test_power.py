"""The analytic power calculations against simulation."""

import numpy as np
import pytest

from benchmarks.adaptive.simulation import assign_raters, build_fixed_layout, run_rule, run_sign_tests, sample_votes
from evalkit.adaptive.layout import compute_item_order, family_rule
from evalkit.design.power import AdaptiveComparison, FixedComparison, compute_sign_test_power
from evalkit.design.vote_model import VoteModel
from evalkit.stats.agreement import compute_fleiss_kappa
from evalkit.stats.variance import estimate_clustered_mean

FIXED_COMPARISON = FixedComparison(item_count=200, raters_per_item=5, alpha=0.05)


def test_simulated_votes_match_model_majorities_kappa_and_rater_sd():
    model, rng = VoteModel.from_majorities(0.56, 0.305, rater_sd=0.25), np.random.default_rng(0)
    votes_by_item = sample_votes(model, np.arange(5), np.zeros(5, int), 100_000, rng)
    counts = np.stack([(votes_by_item == sign).sum(1) for sign in (1, -1, 0)], axis=1)
    assert (counts > 2).mean(0)[:2] == pytest.approx([0.56, 0.305], abs=0.005)
    assert compute_fleiss_kappa(counts) == pytest.approx(0.3, abs=0.01)
    votes_by_rater = sample_votes(model, np.zeros(1000, int), np.arange(1000), 2000, rng)
    assert votes_by_rater.mean(1).std() == pytest.approx(0.25, abs=0.015)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family_size", "prompt_count", "rater_cap", "effect"), [(1, None, 8, 0.12), (2, 200, 16, 0.17), (1, 30, 8, 0.35)]
)
def test_adaptive_power_is_within_three_points_of_simulation(family_size, prompt_count, rater_cap, effect):
    model, rule = VoteModel(effect), family_rule(family_size)
    comparison = AdaptiveComparison(rule, prompt_count, rater_cap)
    raters, items = assign_raters(rule.max_votes, rater_cap), compute_item_order(rule, prompt_count)
    studies = run_rule(sample_votes(model, raters, items, 4000, np.random.default_rng(1)), raters, items, rule)
    forecast = comparison.compute_forecast(model)
    simulated_power = np.mean((studies.winner > 0) & (studies.vote_count <= comparison.max_votes))
    assert forecast.power == pytest.approx(simulated_power, abs=0.03)
    assert forecast.mean_votes == pytest.approx(studies.vote_count.clip(max=comparison.max_votes).mean(), rel=0.1)


@pytest.mark.slow
def test_fixed_power_is_within_three_points_of_simulation():
    model, (raters, items) = VoteModel(0.15), build_fixed_layout()
    studies = sample_votes(model, raters, items, 4000, np.random.default_rng(2))
    sign_test_power = np.mean(run_sign_tests(studies) > 0)
    assert compute_sign_test_power(FIXED_COMPARISON, model) == pytest.approx(sign_test_power, abs=0.03)
    p_values = np.array([estimate_clustered_mean(votes, items, raters).compute_p_value() for votes in studies[:600]])
    assert FIXED_COMPARISON.compute_forecast(model).power == pytest.approx(np.mean(p_values < 0.05), abs=0.03)


def test_sign_test_detects_majority_difference_of_nineteen_points():
    model = VoteModel.from_majorities(0.52, 0.335)
    assert compute_sign_test_power(FIXED_COMPARISON, model) == pytest.approx(0.8, abs=0.03)
