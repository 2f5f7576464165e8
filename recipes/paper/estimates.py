"""Estimates of each system's automatic metrics and of their differences, over prompts and seeds."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import fmean, variance
from typing import NamedTuple

import numpy as np

from evalkit.api.study import Study
from evalkit.metrics.corpus import Corpus
from evalkit.stats.paired_metrics import Jackknife
from evalkit.stats.significance import compute_wilson_interval
from evalkit.stats.variance import Estimate
from recipes.paper.published import PERPLEXITY, REPEAT


class SeedResult(NamedTuple):
    """A score, or a difference of scores, in one seed's study. The jackknife has one replicate per prompt."""

    prompt_ids: Sequence[Hashable]
    jackknife: Jackknife


class SeedMetrics:
    """The automatic metrics of one seed's study."""

    def __init__(self, study: Study) -> None:
        self._domain, self.corpus = study.domain, Corpus.from_study(study, study.domain)

    def count_outputs(self, system: str) -> int:
        return len(self.corpus.get_statistics(self._domain.get_metric(REPEAT), system))

    def score_system(self, metric_name: str, system: str, paired_system: str | None = None) -> SeedResult | None:
        """Use only the prompts that `paired_system` also has, because distinct-4 decreases with the corpus size."""
        metric = self._domain.get_metric(metric_name)
        statistics = self.corpus.get_statistics(metric, system)
        prompt_ids = sorted(statistics.keys() & self.corpus.get_statistics(metric, paired_system or system).keys())
        if len(prompt_ids) < 2:
            return None
        return SeedResult(prompt_ids, metric.compute_jackknife([statistics[prompt_id] for prompt_id in prompt_ids]))

    def compute_difference(self, metric_name: str, system_a: str, system_b: str) -> SeedResult | None:
        result_a = self.score_system(metric_name, system_a, paired_system=system_b)
        result_b = self.score_system(metric_name, system_b, paired_system=system_a)
        if not result_a or not result_b:
            return None
        return SeedResult(result_a.prompt_ids, result_a.jackknife - result_b.jackknife)


def pool_seeds(results: Sequence[SeedResult]) -> Estimate:
    """Return the mean over seeds. Its variance is the jackknife variance over prompts plus that between seeds.

    Both terms include the noise of sampling stories, so with several seeds the interval is conservative.
    """
    mean_deviations: dict[Hashable, float] = defaultdict(float)
    for prompt_ids, jackknife in results:
        for prompt_id, replicate in zip(prompt_ids, jackknife.replicates, strict=True):
            mean_deviations[prompt_id] += (replicate - jackknife.value) / len(results)
    values = [result.jackknife.value for result in results]
    prompt_estimate = Jackknife(fmean(values), np.array(list(mean_deviations.values()))).to_estimate()
    if len(values) == 1 or not (seed_variance := variance(values) / len(values)):
        return prompt_estimate
    prompt_variance = prompt_estimate.standard_error**2
    total_variance = seed_variance + prompt_variance
    # Satterthwaite's approximation.
    degrees_of_freedom = total_variance**2 / (
        seed_variance**2 / (len(values) - 1) + prompt_variance**2 / prompt_estimate.df
    )
    return Estimate(prompt_estimate.value, math.sqrt(total_variance), degrees_of_freedom)


def compute_score_interval(metric_name: str, results: Sequence[SeedResult]) -> tuple[float, float]:
    """Return the 95% confidence interval. For the repeat-4 of a single seed, it is Wilson's."""
    estimate = pool_seeds(results)
    if metric_name == REPEAT and len(results) == 1:
        low, high = compute_wilson_interval(estimate.value / 100, estimate.df + 1, estimate.compute_critical_value())
        return 100 * low, 100 * high
    return estimate.compute_interval(0, math.inf if metric_name == PERPLEXITY else 100)
