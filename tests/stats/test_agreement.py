import json

import krippendorff
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats import inter_rater
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from evalkit.stats.agreement import (
    compute_fleiss_kappa,
    compute_krippendorff_alpha,
    compute_ordinal_alpha,
    count_labels,
    tally_votes,
)
from evalkit.stats.dawid_skene import can_fit_dawid_skene, fit_dawid_skene, fit_pairwise_dawid_skene
from evalkit.stats.significance import adjust_p_values, compute_wilson_interval, run_sign_test
from evalkit.stats.variance import encode_labels


def build_counts(*items):
    """Each item is a string with one character per vote."""
    labels = encode_labels([label for item in items for label in item])
    return count_labels(np.repeat(np.arange(len(items)), [len(item) for item in items]), labels, 3)


def test_kappa_is_computed_from_label_counts():
    assert compute_fleiss_kappa(build_counts("112", "211", "121")) == pytest.approx(-0.5)


def test_alpha_accepts_unequal_vote_counts():
    assert compute_krippendorff_alpha(build_counts("AAAAA", "AABB")) == pytest.approx(0.238, abs=5e-4)


def test_agreement_is_undefined_for_a_single_label():
    tally = tally_votes(build_counts("AAAAA", "AAAAA", "AAAAA"), "ABC")
    assert (tally.raw_agreement, tally.fleiss_kappa, tally.krippendorff_alpha) == (1, None, None)


def test_plurality_is_not_a_majority():
    tally = tally_votes(build_counts("AABBC", "AABB", "AAABB", "C"), "ABC")
    assert (tally.majority, tally.undecided) == ({"A": 1, "B": 0, "C": 1}, 2)


def test_kappa_excludes_single_vote_items_even_if_most_frequent():
    tally = tally_votes(build_counts("A", "B", "A", "AA", "BB"), "ABC")
    assert (tally.fleiss_kappa, tally.fleiss_items) == (1, 2)


@given(st.lists(st.text("ABC", min_size=1, max_size=5), min_size=2))
def test_alpha_matches_krippendorff_package(items):
    counts, label_values = build_counts(*items), np.array([1.0, 2.0, 7.0])
    assume(compute_krippendorff_alpha(counts) is not None)
    alphas = {
        "nominal": compute_krippendorff_alpha(counts),
        "ordinal": compute_ordinal_alpha(counts),
        "interval": compute_krippendorff_alpha(counts, label_values),
    }
    for level, alpha in alphas.items():
        expected = krippendorff.alpha(value_counts=counts, value_domain=label_values, level_of_measurement=level)
        assert alpha == pytest.approx(expected)


@given(st.lists(st.text("ABC", min_size=4, max_size=4), min_size=2).filter(lambda items: len(set("".join(items))) > 1))
def test_kappa_matches_statsmodels(items):
    counts = build_counts(*items)
    assert compute_fleiss_kappa(counts) == pytest.approx(inter_rater.fleiss_kappa(counts))


@given(st.integers(0, 500), st.integers(1, 500))
def test_sign_test_and_wilson_interval_match_scipy_and_statsmodels(wins, losses):
    total = wins + losses
    assert run_sign_test(wins, losses) == pytest.approx(stats.binomtest(wins, total).pvalue)
    expected = proportion_confint(wins, total, method="wilson")
    assert compute_wilson_interval(wins / total, total, stats.norm.ppf(0.975)) == pytest.approx(expected)


def test_holm_correction_matches_statsmodels():
    p_values = [0.04, 0.001, 0.6, 0.04, 0.012, 1.0, 0.0]
    assert adjust_p_values(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])
    assert adjust_p_values([]) == []


@pytest.mark.parametrize(
    "filename", ["snow_rte.tsv", "snow_temp.tsv", "bluebird_crowd.txt", "dog_crowd.txt", "web_crowd.txt"]
)
def test_dawid_skene_accuracy_is_within_one_point_of_crowd_kit(shared, filename):
    path = shared / "judgments/crowd" / filename
    if filename.startswith("snow"):
        votes = pd.read_csv(path, sep="\t", header=0, names=["id", "rater", "item", "label", "gold"])
    else:
        truth = pd.read_csv(str(path).replace("_crowd", "_truth"), sep="\t", names=["item", "gold"]).drop_duplicates()
        votes = pd.read_csv(path, sep="\t", names=["item", "rater", "label"]).merge(truth, how="left")
    label_names, gold_labels = np.unique(votes["label"]), votes.groupby("item")["gold"].first()
    codes = [encode_labels(votes[column]) for column in ("item", "rater", "label")]
    predictions = label_names[fit_dawid_skene(*codes, len(label_names))]
    accuracy = (predictions == gold_labels)[gold_labels.notna()].mean()
    expected = json.loads((shared / "judgments/expected.json").read_text())[f"crowd/{filename}"]
    assert accuracy == pytest.approx(expected["crowd_kit_accuracy"]["all"]["ds"], abs=0.01)


def test_pairwise_dawid_skene_discounts_random_raters_and_ignores_system_order():
    rng = np.random.default_rng(0)
    truth, (items, raters) = rng.integers(3, size=300), np.divmod(np.arange(1800), 6)
    labels = np.where(rng.random(1800) < np.where(raters < 3, 0.9, 0), truth[items], rng.integers(3, size=1800))
    predictions = fit_pairwise_dawid_skene(items, raters, labels)
    plurality_accuracy = (count_labels(items, labels, 3).argmax(axis=1) == truth).mean()
    assert (predictions == truth).mean() > max(0.95, plurality_accuracy)
    mirrored = fit_pairwise_dawid_skene(items, raters, np.where(items < 100, 2 - labels, labels))
    assert mirrored.tolist() == [*(2 - predictions[:100]), *predictions[100:]]


def test_dawid_skene_requires_enough_votes_per_rater():
    items = np.arange(60) // 3
    assert can_fit_dawid_skene(items, np.arange(60) % 3)
    assert not can_fit_dawid_skene(items, np.arange(60) % 30)
