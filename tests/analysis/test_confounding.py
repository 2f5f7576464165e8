"""Display order and missing outputs must not be mistaken for a difference between systems."""

import numpy as np
import pytest
from scipy import stats

from evalkit.api.analysis import analyze_study
from evalkit.api.study import Study
from tests.analysis.studies import add_votes, run_report


@pytest.fixture
def study(tmp_path):
    study = Study.open_or_create(tmp_path / "study")
    study.update_settings({"tasks": {"liking": {"kind": "scale", "choices": list("12345")}}})
    return study


def make_pairwise_votes(first, second, item_count, answers="aaab"):
    """Every item gets `answers`, which are by position."""
    return [
        ("fluency", f"{first}-{second}-{item}", first, second, answer, f"r{(7 * item + index) % 23}")
        for item in range(item_count)
        for index, answer in enumerate(answers)
    ]


def make_ratings(system, scores_by_prompt):
    return [
        ("liking", f"{system}/{prompt}", system, "", str(score), None, f"p{prompt}")
        for prompt, scores in scores_by_prompt.items()
        for score in scores
    ]


def read_markdown(study):
    return (study.path / "report.md").read_text()


def test_position_bias_with_unequal_sides_gives_no_effect_or_ranking(command, study):
    for first, second in ("xy", "xz", "yz"):
        add_votes(study, make_pairwise_votes(first, second, 48) + make_pairwise_votes(second, first, 12))
    results = run_report(command, study)
    for comparison in results["comparisons"]:
        assert comparison["effect"] == pytest.approx(0)
        assert comparison["ci_low"] == pytest.approx(-comparison["ci_high"])
        assert (comparison["verdict"], comparison["position_adjusted"]) == ("inconclusive", True)
    assert [rank["strength"]["estimate"] for rank in results["rankings"]] == pytest.approx([0, 0, 0], abs=0.01)
    assert "display orders are weighted equally" in read_markdown(study)


def test_position_bias_does_not_hide_a_system_that_is_mostly_shown_second(study):
    add_votes(study, make_pairwise_votes("x", "y", 40, "aaaa") + make_pairwise_votes("y", "x", 160, "aabb"))
    (comparison,) = analyze_study(study).to_dict()["comparisons"]
    assert (comparison["effect"], comparison["verdict"]) == (pytest.approx(0.5), "a")


def test_a_pair_in_one_order_is_adjusted_by_the_bias_of_other_pairs(command, study):
    add_votes(study, make_pairwise_votes("x", "y", 30) + make_pairwise_votes("y", "x", 30))
    add_votes(study, make_pairwise_votes("x", "z", 60) + make_pairwise_votes("z", "y", 60))
    comparisons = run_report(command, study)["comparisons"]
    assert [comparison["effect"] for comparison in comparisons] == pytest.approx([0, 0, 0])
    assert "For 2 comparisons shown in one order only, we subtracted" in read_markdown(study)


def test_a_single_recorded_order_limits_the_conclusion(command, study):
    add_votes(study, make_pairwise_votes("y", "x", 60))
    (comparison,) = run_report(command, study)["comparisons"]
    assert (comparison["effect"], comparison["position_adjusted"]) == (-0.5, False)
    markdown = read_markdown(study)
    assert "y is preferred to x, in the only order recorded (y first)." in markdown
    assert "position cannot be separated from system" in markdown
    assert "net of position" not in markdown
    assert "weighted equally" not in markdown


def test_missing_outputs_on_low_scoring_prompts_give_no_effect(command, study):
    scores = {prompt: [1 + prompt // 16] * 2 for prompt in range(80)}
    add_votes(study, make_ratings("x", scores) + make_ratings("y", {key: scores[key] for key in range(20, 80)}))
    (difference,) = run_report(command, study)["rating_differences"]
    assert (difference["effect"], difference["verdict"]) == (pytest.approx(0), "inconclusive")
    assert (difference["shared_prompts"], difference["unshared_prompts"]) == (60, 20)
    assert difference["effect_sample"]["votes"] == 240
    assert "were left out (20 for x against y on liking)" in read_markdown(study)


def test_fewer_votes_on_low_scoring_prompts_give_no_effect(study):
    scores = {prompt: [1 + prompt // 16] * 4 for prompt in range(80)}
    reduced_scores = {prompt: values[:1] if prompt < 32 else values for prompt, values in scores.items()}
    add_votes(study, make_ratings("x", scores) + make_ratings("y", reduced_scores))
    assert analyze_study(study).to_dict()["rating_differences"][0]["effect"] == pytest.approx(0)


def test_missing_outputs_give_the_paired_t_test_on_shared_prompts(study):
    scores = np.random.default_rng(0).integers(1, 3, (2, 50)) + np.arange(50) // 13
    add_votes(study, make_ratings("x", {prompt: [scores[0, prompt]] for prompt in range(45)}))
    add_votes(study, make_ratings("y", {prompt: [scores[1, prompt]] for prompt in range(10, 50)}))
    (difference,) = analyze_study(study).to_dict()["rating_differences"]
    assert difference["p_value"] == pytest.approx(stats.ttest_rel(*scores[:, 10:45]).pvalue)
    assert difference["unshared_prompts"] == 15


def test_systems_without_a_shared_prompt_are_not_described_as_paired(command, study):
    add_votes(study, make_ratings("x", {prompt: [4, 5] for prompt in range(20)}))
    add_votes(study, make_ratings("y", {prompt: [1, 2] for prompt in range(20, 40)}))
    (difference,) = run_report(command, study)["rating_differences"]
    assert (difference["effect"], difference["paired"]) == (3, False)
    assert "x is rated above y, with no prompt in common." in read_markdown(study)
    assert "paired on shared prompts" not in read_markdown(study)
