"""The scores that could be extracted from Xu et al. 2020, and the trends that the paper reports."""

from typing import NamedTuple

PERPLEXITY, REPEAT, DISTINCT = METRIC_NAMES = ("perplexity", "repeat_4", "distinct_4")

PUBLISHED_SCORES = {
    "human": {REPEAT: 7.6, DISTINCT: 88.9},
    "124M": {REPEAT: 20.04, DISTINCT: 80.14},
    "2B": {PERPLEXITY: 6.31, REPEAT: 21.2, DISTINCT: 82.6},
    "124M-ant": {REPEAT: 17.8, DISTINCT: 80.9},
    "355M-ant": {REPEAT: 18.0, DISTINCT: 81.6},
    "8B-ant": {REPEAT: 18.5, DISTINCT: 82.8},
    "dynamic-no-knowledge": {REPEAT: 23.59, DISTINCT: 79.39},
    "static": {REPEAT: 23.87, DISTINCT: 79.45},
    "static-no-knowledge": {REPEAT: 23.98, DISTINCT: 79.61},
}


class Trend(NamedTuple):
    """According to the paper, `higher_system` has a higher value of the metric than `lower_system`."""

    claim: str
    metric_name: str
    higher_system: str
    lower_system: str


def _build_diversity_trends(claim: str, system: str, baseline: str) -> list[Trend]:
    return [Trend(claim, REPEAT, baseline, system), Trend(claim, DISTINCT, system, baseline)]


def _build_size_trends(large_model: str, small_model: str) -> list[Trend]:
    claim = "Larger models are better"
    return [Trend(claim, PERPLEXITY, small_model, large_model), Trend(claim, DISTINCT, large_model, small_model)]


TRENDS = [
    *_build_diversity_trends("It beats the baselines", "124M", "gpt2"),
    *_build_diversity_trends("It beats the baselines", "124M", "guan"),
    Trend("Sampled knowledge costs perplexity", PERPLEXITY, "124M", "gpt2"),
    *_build_size_trends("124M", "82M"),
    *_build_size_trends("355M", "124M"),
    *_build_size_trends("774M", "355M"),
    _build_size_trends("2B", "774M")[1],  # their tokenizers differ, so their perplexities cannot be compared
    *_build_size_trends("8B", "2B"),
    *_build_diversity_trends("Antonyms add variety", "124M-ant", "124M"),
    Trend("Larger models vary more under control", DISTINCT, "355M-ant", "124M-ant"),
    Trend("Larger models vary more under control", DISTINCT, "8B-ant", "355M-ant"),
    *_build_diversity_trends("Dynamic planning helps", "124M", "static"),
    *_build_diversity_trends("Knowledge helps", "124M", "dynamic-no-knowledge"),
]
