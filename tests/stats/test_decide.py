import doctest

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.adaptive.simulation import assign_raters, run_rule, sample_votes
from evalkit.adaptive.layout import compute_item_order
from evalkit.design.vote_model import VoteModel
from evalkit.stats import DEFAULT_RULE, decide
from evalkit.stats.sequential import rule as rule_module
from evalkit.stats.sequential.calibration import fit_rule
from evalkit.stats.sequential.rule import evaluate_rule
from evalkit.stats.sequential.statistics import compute_statistics

MAX_VOTES = DEFAULT_RULE.max_votes
RATERS, ITEMS = assign_raters(MAX_VOTES), compute_item_order(DEFAULT_RULE)
MIRRORED_DECISIONS = {"a": "b", "b": "a", "inconclusive": "inconclusive"}


def sample_studies(effect, seed, study_count=1):
    return sample_votes(VoteModel(effect), RATERS, ITEMS, study_count, np.random.default_rng(seed))


def test_docstring_example():
    assert doctest.testmod(rule_module) == (0, 1)


def test_equal_workloads_match_t_test_on_rater_means():
    votes = sample_votes(VoteModel(0.2, rater_sd=0.4), RATERS, ITEMS, 1, np.random.default_rng(0))[0]
    statistics = compute_statistics(votes, RATERS, None, 40)
    for look in (4, 24):
        vote_count = statistics.vote_counts[look]
        expected = stats.ttest_1samp(np.bincount(RATERS[:vote_count], votes[:vote_count]) / 8, 0)
        assert statistics.effect[look] / statistics.standard_error[look] == pytest.approx(expected.statistic)
        assert 2 * stats.norm.sf(statistics.z[look]) == pytest.approx(expected.pvalue)


def test_simulator_matches_decide_called_after_every_vote():
    studies = np.vstack([sample_studies(effect, 1, study_count=8) for effect in (-0.3, 0, 0.12)])
    stopped = run_rule(studies, RATERS, ITEMS)
    raters, items = [f"rater {rater}" for rater in RATERS], ITEMS.tolist()
    for votes, winner, used_count in zip(studies.astype(int).tolist(), stopped.winner, stopped.vote_count, strict=True):
        decisions = [decide(votes[:count], raters[:count], items=items[:count]) for count in range(used_count + 1)]
        assert decisions == ["continue"] * used_count + [{1: "a", -1: "b", 0: "inconclusive"}[winner]]
    assert set(stopped.winner) == {-1, 0, 1}


@given(seed=st.integers(0, 10**6), effect=st.floats(-0.4, 0.4), late_vote=st.sampled_from([-1, 0, 1]))
def test_decision_is_final_and_symmetric_in_systems(seed, effect, late_vote):
    votes = np.random.default_rng(seed).choice([1, -1, 0], MAX_VOTES, p=VoteModel(effect).probabilities)
    state = evaluate_rule(votes, RATERS)
    assert decide(-votes, RATERS) == MIRRORED_DECISIONS[state.decision]
    votes[state.vote_count :] = late_vote
    assert decide(votes, RATERS) == state.decision


@given(st.integers(0, 10**6), st.integers(1, 2000), st.integers(1, 2000), st.floats(0, 1))
def test_rule_stops_by_max_votes(seed, rater_count, item_count, tie_rate):
    rng = np.random.default_rng(seed)
    votes = rng.choice([1, -1, 0], MAX_VOTES, p=[(1 - tie_rate) * 0.55, (1 - tie_rate) * 0.45, tie_rate])
    raters, items = rng.integers(rater_count, size=MAX_VOTES), rng.integers(item_count, size=MAX_VOTES)
    assert decide(votes, raters, items=items) != "continue"


def test_single_rater_or_single_item_is_inconclusive():
    assert decide([1] * MAX_VOTES, ["only"] * MAX_VOTES) == "inconclusive"
    assert decide([1] * MAX_VOTES, range(MAX_VOTES), items=["only"] * MAX_VOTES) == "inconclusive"


def test_decision_is_independent_of_sequence_and_id_types():
    votes = sample_studies(0.2, 2)[0]
    expected = evaluate_rule(votes, RATERS)
    reversed_index = np.arange(MAX_VOTES)[::-1]
    for converted_votes, raters in [
        (votes.astype(np.int8), RATERS.astype(str)),
        (tuple(votes.tolist()), [("lab", 10**12 - rater) for rater in RATERS]),
        (pd.Series(votes, reversed_index), pd.Series(RATERS, reversed_index, dtype="category")),
    ]:
        state = evaluate_rule(converted_votes, raters)
        assert (state.decision, state.vote_count) == (expected.decision, expected.vote_count)


@pytest.mark.parametrize("missing_id", [None, float("nan"), np.float32("nan"), pd.NA, pd.NaT])
def test_missing_rater_ids_count_as_distinct_raters(missing_id):
    votes = sample_studies(0.2, 3)[0]
    expected = evaluate_rule(votes, range(MAX_VOTES))
    assert evaluate_rule(votes, [missing_id] * MAX_VOTES).vote_count == expected.vote_count


@pytest.mark.parametrize(
    ("votes", "raters", "message"),
    [([1, 2], "xy", "not 2"), (["a"], "x", "not 'a'"), ([float("nan")], "x", "not nan"), ([1, 1], "x", "1 raters")],
)
def test_error_names_invalid_input(votes, raters, message):
    with pytest.raises(ValueError, match=message):
        decide(votes, raters)


@pytest.mark.parametrize(
    "votes",
    [
        [0, 1, False],
        [1, 0, True],
        [1, 0, np.False_],
        np.array([True, False, True]),
        pd.Series([True, False, True]),
        pd.Series([1, 0, None], dtype="Int64"),
        np.array([1, 0, np.nan]),
        np.array(["1", "0", "-1"]),
        np.ones((3, 1)),
        [1, 0, None],
        [1, 0, 0.5],
    ],
)
def test_invalid_vote_values_are_rejected(votes):
    assert decide([1, 0, 1], "xyz") == decide([np.int8(1), np.float32(0), -1.0], "xyz") == "continue"
    with pytest.raises(ValueError, match="A vote is the number"):
        decide(votes, "xyz")


@pytest.mark.parametrize("swapped", [[True], ["no", "yes"], [True, None], [1, -1]])
def test_invalid_swapped_values_are_rejected(swapped):
    with pytest.raises(ValueError, match="`swapped`"):
        decide([1, 1], "xy", swapped=swapped)


@pytest.mark.parametrize(
    "raters",
    [RATERS, np.arange(MAX_VOTES) % 3, np.arange(MAX_VOTES) // 40, np.random.default_rng(0).zipf(1.3, MAX_VOTES) % 50],
    ids=["eight votes per rater", "three raters", "forty votes per rater", "zipf workloads"],
)
def test_false_positive_rate_is_at_most_five_percent(raters):
    items, study_count = np.arange(MAX_VOTES), 3000
    studies = sample_votes(VoteModel(rater_sd=0.25), raters, items, study_count, np.random.default_rng(4))
    rejection_count = np.count_nonzero(run_rule(studies, raters, items).winner)
    assert stats.binomtest(rejection_count, study_count, 0.05, alternative="greater").pvalue > 0.05


def test_fit_rule_reproduces_default_and_scales_with_alpha():
    assert fit_rule(0.05) == DEFAULT_RULE
    strict_rule = fit_rule(0.01)
    assert strict_rule.critical_value > DEFAULT_RULE.critical_value
    assert strict_rule.wave > DEFAULT_RULE.wave
