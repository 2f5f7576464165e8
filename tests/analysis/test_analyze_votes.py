"""`analyze_votes`: pairwise votes in a DataFrame, with no study directory."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cntrl.common.errors import InputError
from evalkit.api.analysis import analyze_study, analyze_votes
from evalkit.api.study import Study
from tests.analysis.studies import add_votes


def simulate_votes(effect=0.0, position_bias=0.0, swapped_share=0.0, pair=("x", "y"), item_count=200, seed=0):
    """Three votes per item. `system_a` is displayed first, and `effect` favors `pair[0]`."""
    rng, rows = np.random.default_rng(seed), []
    for item in range(item_count):
        sign = -1 if item < swapped_share * item_count else 1
        for rater in rng.choice(20, 3, replace=False):
            vote = 1 if rng.random() < (1 + sign * effect + position_bias) / 2 else -1
            rows.append((item, *pair[::sign], f"r{rater}", vote))
    return pd.DataFrame(rows, columns=["item", "system_a", "system_b", "rater", "vote"])


def swap_systems(votes, mask):
    """List the systems of the rows in `mask` in the opposite order, which keeps the meaning of each vote."""
    return votes.assign(
        system_a=votes["system_a"].mask(mask, votes["system_b"]),
        system_b=votes["system_b"].mask(mask, votes["system_a"]),
        vote=votes["vote"].mask(mask, -votes["vote"]),
    )


def test_results_equal_those_of_a_study_with_the_same_votes(tmp_path):
    pairs = [("y", "x"), ("x", "z"), ("z", "y")]
    votes = pd.concat([simulate_votes(0.2, 0.2, 0.3, pair, 40, seed) for seed, pair in enumerate(pairs)])
    votes = votes.assign(vote=votes["vote"].mask(votes["item"] % 7 == 0, 0), task="fluency")
    study = Study.open_or_create(tmp_path / "study")
    answers = {1: "a", 0: "tie", -1: "b"}
    add_votes(
        study,
        [
            (row.task, str(row.item), row.system_a, row.system_b, answers[row.vote], row.rater)
            for row in votes.itertuples()
        ],
    )
    expected, actual = analyze_study(study), analyze_votes(votes.assign(shown_first=votes["system_a"]))
    pd.testing.assert_frame_equal(actual.comparisons, expected.comparisons)
    pd.testing.assert_frame_equal(actual.rankings, expected.rankings)
    assert list(actual.comparisons) == list(expected.to_dict()["comparisons"][0])
    assert (actual.comparisons["system_a"] + actual.comparisons["system_b"]).tolist() == ["xy", "xz", "yz"]


def test_graded_votes_give_the_t_test_of_their_values():
    values = np.random.default_rng(0).uniform(-0.8, 1, 80)
    votes = pd.DataFrame({"item": range(80), "system_a": "y", "system_b": "x", "rater": None, "vote": values})
    (comparison,) = analyze_votes(votes).comparisons.itertuples()
    expected = stats.ttest_1samp(-values, 0)
    assert (comparison.task, comparison.system_a, comparison.losses) == ("preference", "x", (values > 0).sum())
    assert [comparison.effect, comparison.p_value] == pytest.approx([-values.mean(), expected.pvalue])
    assert [comparison.ci_low, comparison.ci_high] == pytest.approx(list(expected.confidence_interval()))


def test_a_graded_position_bias_is_estimated_from_the_values():
    votes = simulate_votes(swapped_share=0.2).assign(vote=0.25, shown_first=lambda rows: rows["system_a"])
    analysis = analyze_votes(votes)
    assert analysis.comparisons["effect"][0] == pytest.approx(0)
    assert analysis.tasks["position_bias"][0]["effect"] == pytest.approx(0.25)


@pytest.mark.parametrize("has_display_order", [False, True])
def test_the_order_of_rows_and_of_listed_systems_does_not_matter(has_display_order):
    votes = simulate_votes(0.3, swapped_share=0.5)
    if has_display_order:
        votes["shown_first"] = votes["system_a"]
    shuffled = swap_systems(votes, np.random.default_rng(1).random(len(votes)) < 0.5).sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(analyze_votes(shuffled).comparisons, analyze_votes(votes).comparisons)


def test_winner_first_rows_are_not_mistaken_for_position_bias():
    """Subtracting that apparent bias from the one-order pair x-z would give it a large false effect."""
    decided, equal = simulate_votes(0.6), simulate_votes(pair=("x", "z")).assign(vote=0)
    analysis = analyze_votes(pd.concat([swap_systems(decided, decided["vote"] < 0), equal]))
    assert analysis.comparisons["effect"].tolist() == pytest.approx([decided["vote"].mean(), 0])
    assert analysis.comparisons["verdict"].tolist() == ["a", "inconclusive"]
    assert analysis.tasks["position_bias"].isna().all()


def test_an_unrecorded_display_order_is_not_reported_as_known():
    analysis = analyze_votes(simulate_votes(0.4))
    (comparison,) = analysis.to_dict()["comparisons"]
    assert (comparison["verdict"], comparison["a_shown_first"], comparison["position_adjusted"]) == ("a", None, False)
    assert analysis.raters["chose_first"].isna().all()
    assert analysis.conclusions[0].startswith("preference: x is preferred to y, with the display order unrecorded.")
    (warning,) = analysis.warnings
    assert "`shown_first`" in warning


def test_position_bias_in_an_undeclared_display_order_gives_no_finding():
    votes = pd.concat(simulate_votes(0, 0.5, 0.2, pair, seed=seed) for seed, pair in enumerate(["xy", "xz", "yz"]))
    analysis = analyze_votes(votes)
    comparisons, rankings = analysis.comparisons, analysis.rankings
    assert (comparisons["effect"] > 0.2).all()
    assert (comparisons["verdict"] == "inconclusive").all()
    assert ((comparisons["ci_low"] < 0) & (rankings["strength_ci_low"] < 0) & (rankings["strength_ci_high"] > 0)).all()
    assert "shown_first=votes.system_a" in analysis.warnings[-1]
    declared = analyze_votes(votes.assign(shown_first=votes["system_a"])).comparisons
    assert (declared["position_adjusted"] & (declared["effect"].abs() < 0.1)).all()


def test_votes_from_zero_to_one_are_refused():
    votes = simulate_votes()
    votes = votes.assign(vote=(votes["vote"] + 1) / 2)
    with pytest.raises(InputError, match="run from 0 to 1"):
        analyze_votes(votes)
    mirrored = votes.assign(system_a=votes.system_b, system_b=votes.system_a, vote=-votes.vote)
    assert analyze_votes(mirrored).comparisons["effect"].abs().item() == pytest.approx(votes["vote"].mean())


def test_a_winner_and_loser_table_with_ties_is_accepted_with_a_warning():
    votes = simulate_votes()
    votes.loc[::3, "vote"] = 0
    analysis = analyze_votes(swap_systems(votes, votes["vote"] < 0))
    assert "runs from 0 to 1" in analysis.warnings[0]
    pd.testing.assert_frame_equal(analysis.comparisons, analyze_votes(votes).comparisons)


def test_a_repeated_vote_is_excluded():
    votes = simulate_votes(0.2)
    analysis = analyze_votes(pd.concat([votes, swap_systems(votes, votes["item"] >= 0)]))
    assert analysis.to_dict()["excluded"] == {"repeated vote": len(votes)}
    pd.testing.assert_frame_equal(analysis.comparisons, analyze_votes(votes).comparisons)


@pytest.mark.parametrize(
    "convert",
    [
        lambda votes: votes.astype("category"),
        lambda votes: votes.astype(str),
        lambda votes: votes.convert_dtypes(),
        lambda votes: votes.set_index(["item", "rater"], drop=False),
        lambda votes: votes.assign(system_a=votes["system_a"] + " ", shown_first=None, label="ignored"),
    ],
)
def test_dtypes_and_index_do_not_matter_and_the_input_is_unchanged(convert):
    votes = simulate_votes(0.2, item_count=30)
    converted = convert(votes)
    original = converted.copy()
    assert analyze_votes(converted).to_dict() == analyze_votes(votes).to_dict()
    pd.testing.assert_frame_equal(converted, original)


def replace_value(column, value):
    def convert_votes(votes):
        votes = votes.assign(task="style", shown_first="x").astype(object)
        votes.loc[4, column] = value
        return votes

    return convert_votes


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda votes: votes.to_dict(), "must be a pandas DataFrame, not dict"),
        (lambda votes: votes.rename(columns={"rater": "worker"}), "no column `rater`.*has .*'worker'"),
        (lambda votes: votes[[*votes, "vote"]], "2 columns named `vote`"),
        (lambda votes: votes[:0], "no rows"),
        (lambda votes: votes.assign(vote=votes["vote"] > 0), "booleans"),
        (lambda votes: votes.assign(vote=2), r"row 0 and 14 more: `vote` \(2\) is not a number from -1 to 1"),
        (replace_value("vote", "a"), r"row 4: `vote` \('a'\) is not a number"),
        (replace_value("vote", -np.inf), r"row 4: `vote` \(-inf\) is not a number"),
        (replace_value("vote", np.nan), "row 4: `vote` .* is missing"),
        (replace_value("item", None), "row 4: `item` .* is missing"),
        (replace_value("system_b", " "), "row 4: `system_b` .* is missing"),
        (replace_value("task", None), "row 4: `task` .* is missing"),
        (replace_value("system_b", "x"), "row 4: `system_b` .* equals `system_a`"),
        (replace_value("shown_first", "left"), r"row 4: `shown_first` \('left'\) must be the name"),
        (replace_value("shown_first", None), "row 4: `shown_first` .* is missing"),
    ],
)
def test_invalid_input_is_rejected_with_its_cause(convert, message):
    with pytest.raises(InputError, match=message):
        analyze_votes(convert(simulate_votes(item_count=5)))


def test_an_unknown_origin_is_rejected():
    with pytest.raises(InputError, match="`origin` must be one of human, model"):
        analyze_votes(simulate_votes(item_count=5), origin="people")


def test_a_single_vote_gives_valid_json_and_empty_frames_keep_their_columns():
    analysis = analyze_votes(simulate_votes(item_count=1)[:1])
    assert json.loads(json.dumps(analysis.to_dict(), allow_nan=False)) == analysis.to_dict()
    assert analysis.comparisons["verdict"].tolist() == ["inconclusive"]
    assert {"system", "strength", "strength_ci_low"} <= set(analysis.rankings)
    assert repr(analysis) == "<Analysis: 2 systems, 1 human vote, 1 rater>"


@pytest.mark.slow
def test_it_prints_nothing_writes_nothing_and_imports_no_torch(tmp_path):
    script = (
        "import sys, pandas, evalkit; "
        "analysis = evalkit.analyze_votes(pandas.read_csv(sys.stdin)); analysis.plot_effects(); "
        "sys.exit('torch' in sys.modules)"
    )
    csv_text = simulate_votes(item_count=10).to_csv()
    process = subprocess.run(
        [sys.executable, "-c", script], input=csv_text, text=True, cwd=tmp_path, capture_output=True
    )
    assert (process.returncode, process.stdout, process.stderr, list(tmp_path.iterdir())) == (0, "", "", [])
