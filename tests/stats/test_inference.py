import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.adaptive.simulation import assign_raters, compute_intervals, run_rule, sample_votes
from evalkit.adaptive.layout import compute_item_order
from evalkit.design.vote_model import VoteModel
from evalkit.stats import DEFAULT_RULE
from evalkit.stats.sequential.calibration import fit_rule
from evalkit.stats.sequential.distribution import StoppingDistribution
from evalkit.stats.sequential.inference import estimate_effect
from evalkit.stats.sequential.rule import evaluate_rule

RULES = [DEFAULT_RULE, fit_rule(0.0125)]
RATERS, ITEMS = assign_raters(1000), compute_item_order(DEFAULT_RULE)


def estimate_effects(studies):
    return [estimate_effect(evaluate_rule(votes, RATERS, items=ITEMS), DEFAULT_RULE) for votes in studies]


@pytest.mark.parametrize(("constant", "shape"), [(2.413, 0), (2.040, -0.5)], ids=["Pocock", "O'Brien and Fleming"])
def test_published_five_look_bounds_have_level_five_percent(constant, shape):
    times = np.linspace(0.2, 1, 5)
    distribution = StoppingDistribution(times, np.zeros(5), constant * times**shape)
    assert 2 * distribution.compute_power(0) == pytest.approx(0.05, abs=1e-4)


def test_integration_matches_simulated_random_walks():
    times, drift, walk_count = np.linspace(0.1, 1, 10), 1.5, 100_000
    futility_bounds = DEFAULT_RULE.compute_futility_bound(times)
    efficacy_bounds = DEFAULT_RULE.compute_efficacy_bound(times)
    scores = np.random.default_rng(0).normal(drift / 10, 0.1**0.5, (walk_count, 10)).cumsum(1)
    z = np.abs(scores) / np.sqrt(times)
    looks = ((z >= efficacy_bounds) | (z < futility_bounds) | (times == 1)).argmax(1)
    means = scores[np.arange(walk_count), looks] / times[looks]
    distribution = StoppingDistribution(times, futility_bounds, efficacy_bounds)
    for mean in (-1, 0.3, 2, 4):
        assert distribution.compute_tail_probability(mean, drift) == pytest.approx((means > mean).mean(), abs=0.005)
    assert distribution.compute_reach_probabilities(drift).sum() == pytest.approx(looks.mean() + 1, rel=0.01)


@given(
    seed=st.integers(0, 10**6),
    effect=st.floats(-0.5, 0.5),
    rule=st.sampled_from(RULES),
    vote_count=st.integers(0, 1200),
    votes_per_rater=st.sampled_from([1, 8, 100]),
)
def test_p_value_interval_and_decision_are_consistent(seed, effect, rule, vote_count, votes_per_rater):
    votes = np.random.default_rng(seed).choice([1, -1, 0], vote_count, p=VoteModel(effect).probabilities)
    raters = np.arange(vote_count) // votes_per_rater
    state = evaluate_rule(votes, raters, rule=rule)
    estimate = estimate_effect(state, rule, rule.alpha)
    assert (estimate.p_value <= rule.alpha) == (state.decision in ("a", "b"))
    assert (estimate.ci_low > 0, estimate.ci_high < 0) == (state.decision == "a", state.decision == "b")
    assert -1 <= estimate.ci_low <= (estimate.effect or 0) <= estimate.ci_high <= 1

    mirrored = estimate_effect(evaluate_rule(-votes, raters, rule=rule), rule, rule.alpha)
    assert (mirrored.p_value, mirrored.ci_low) == pytest.approx((estimate.p_value, -estimate.ci_high), abs=1e-5)


@pytest.mark.slow
def test_simulator_intervals_match_estimate_effect():
    studies = sample_votes(VoteModel(0.12), RATERS, ITEMS, 20, np.random.default_rng(1))
    estimates = estimate_effects(studies)
    ci_low, ci_high = compute_intervals(run_rule(studies, RATERS, ITEMS))
    assert ci_low == pytest.approx([estimate.ci_low for estimate in estimates], abs=0.002)
    assert ci_high == pytest.approx([estimate.ci_high for estimate in estimates], abs=0.002)


@pytest.mark.slow
@pytest.mark.parametrize("effect", [0, 0.12, 0.4])
def test_intervals_cover_true_effect(effect):
    studies = sample_votes(VoteModel(effect, rater_sd=0.25), RATERS, ITEMS, 2000, np.random.default_rng(2))
    ci_low, ci_high = compute_intervals(run_rule(studies, RATERS, ITEMS))
    assert 0.94 <= np.mean((ci_low <= effect) & (effect <= ci_high)) <= 0.98


@pytest.mark.slow
def test_unbiased_effect_is_median_unbiased():
    estimates = estimate_effects(sample_votes(VoteModel(0.16), RATERS, ITEMS, 250, np.random.default_rng(3)))
    unbiased_effects = np.array([estimate.unbiased_effect for estimate in estimates])
    assert np.median([estimate.effect for estimate in estimates]) > np.median(unbiased_effects)
    assert stats.binomtest((unbiased_effects > 0.16).sum(), 250).pvalue > 0.05
