"""Metrics that need a model. They are measured once, and stored in the system's settings."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from cntrl.common.progress import logger
from cntrl.config.settings import DEFAULT_MODEL
from evalkit.metrics.base import MeanMetric, Metric, ScoreContext, Segment
from evalkit.metrics.comparability import WITHHELD_SCORE_WARNING, is_scoring_model, select_comparable_outputs
from evalkit.metrics.domain import MetricDomain
from evalkit.stats.paired_metrics import Jackknife, compute_perplexity_jackknife
from evalkit.study.records import Output
from evalkit.study.settings import SystemSettings


class Perplexity(Metric[tuple[float, int]]):
    """The system's perplexity on the references, pooled over tokens."""

    name, label = "perplexity", "Perplexity"
    higher_is_better = False
    decimals = 2
    max_difference = math.inf

    def compute_statistics(self, segment: Segment) -> tuple[float, int] | None:
        return segment.reference_loss

    def compute_score(self, statistics: Sequence[tuple[float, int]], context: ScoreContext) -> float | None:
        return context.settings.perplexity

    def compute_jackknife(self, statistics: Sequence[tuple[float, int]]) -> Jackknife:
        return compute_perplexity_jackknife(statistics)

    def can_compare(self, settings_a: SystemSettings, settings_b: SystemSettings) -> bool:
        return settings_a.vocabulary == settings_b.vocabulary and not (
            settings_a.perplexity_is_bound or settings_b.perplexity_is_bound
        )


class StoryScore(MeanMetric):
    """The learned quality score. Only each system's mean is stored, so it has no per-output statistics."""

    name, label = "story_score", "Story score"
    decimals = 2

    def compute_statistics(self, segment: Segment) -> None:
        return None

    def compute_score(self, statistics: Sequence[float], context: ScoreContext) -> float | None:
        return context.settings.story_score


def compute_mean_story_scores(
    domain: MetricDomain, outputs: Sequence[Output], sources: Mapping[str, str], scorer: str = DEFAULT_MODEL
) -> dict[str, float]:
    """Return each system's mean story score on the shared prompts, except where its entry in `sources` is `scorer`."""
    withheld_systems = [name for name, source in sources.items() if is_scoring_model(source, scorer)]
    for name in withheld_systems:
        logger.warning(f"{name}: {WITHHELD_SCORE_WARNING}")
    outputs = [
        output for output in select_comparable_outputs(outputs) if output.original_system not in withheld_systems
    ]
    scores = defaultdict(list)
    for output, score in zip(outputs, domain.compute_story_scores(outputs, scorer) if outputs else [], strict=True):
        if score is not None:
            scores[output.system].append(score)
    return {name: fmean(values) for name, values in scores.items()}


PERPLEXITY, STORY_SCORE = Perplexity(), StoryScore()
