"""Correlations between a metric and votes, with confidence intervals from a bootstrap over prompts."""

import numpy as np
from scipy import stats

from evalkit.stats.variance import Codes, Floats

RESAMPLE_COUNT = 1000
COEFFICIENTS = ("pearson", "spearman", "kendall", "within_systems")


def compute_correlations(
    metric_values: Floats, votes: Floats, groups: Codes, prompts: Codes, rng: np.random.Generator, *, is_paired: bool
) -> dict[str, tuple[float, float | None, float | None] | None]:
    """Return each coefficient with the bounds of its 95% percentile interval, or `None` where it is undefined.

    `within_systems` is the mean of Pearson's r within `groups`, so differences between systems do not contribute.
    If `is_paired`, the values are differences between two systems. Each is then also included with the opposite sign,
    so that the result does not depend on the order of the systems.
    """
    coefficients, prompt_count = _compute_coefficients(metric_values, votes, groups, is_paired), prompts.max() + 1
    replicates = np.empty((RESAMPLE_COUNT, len(coefficients)))
    for replicate in replicates:
        multiplicities = np.bincount(rng.integers(prompt_count, size=prompt_count), minlength=prompt_count)
        indices = np.repeat(np.arange(len(prompts)), multiplicities[prompts])
        replicate[:] = _compute_coefficients(metric_values[indices], votes[indices], groups[indices], is_paired)

    results: dict[str, tuple[float, float | None, float | None] | None] = {}
    for name, value, samples in zip(COEFFICIENTS, coefficients, replicates.T, strict=True):
        if np.isnan(value):
            results[name] = None
        elif prompt_count < 3 or np.isnan(samples).mean() > 0.5:
            results[name] = (value, None, None)
        else:
            ci_low, ci_high = np.nanquantile(samples, [0.025, 0.975]).tolist()
            results[name] = (value, min(ci_low, value), max(ci_high, value))
    return results


def _compute_coefficients(metric_values: Floats, votes: Floats, groups: Codes, is_paired: bool) -> list[float]:
    """Return the coefficients in the order of `COEFFICIENTS`, with NaN for an undefined one."""
    group_correlations = np.array(
        [_compute_pearson(metric_values[groups == group], votes[groups == group]) for group in np.unique(groups)]
    )
    within_systems = float(np.nanmean(group_correlations)) if not np.isnan(group_correlations).all() else np.nan
    if is_paired:
        metric_values, votes = np.r_[metric_values, -metric_values], np.r_[votes, -votes]
    if np.isnan(pearson := _compute_pearson(metric_values, votes)):
        return [np.nan] * len(COEFFICIENTS)
    spearman = _compute_pearson(stats.rankdata(metric_values), stats.rankdata(votes))
    kendall = stats.kendalltau(metric_values, votes, method="asymptotic" if len(votes) > 2 else "exact").statistic
    return [pearson, spearman, float(kendall), within_systems]


def _compute_pearson(x: Floats, y: Floats) -> float:
    if not (np.ptp(x) and np.ptp(y)):
        return np.nan
    x, y = x - x.mean(), y - y.mean()
    return float(np.clip(x @ y / np.sqrt((x @ x) * (y @ y)), -1, 1))
