"""System strengths from pairwise votes (Bradley and Terry 1952), and the position bias."""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from evalkit.stats.variance import Codes, Estimate, Floats, estimate_clustered_mean

_MAX_ITERATIONS = 100


def fit_bradley_terry(
    first_systems: Codes, second_systems: Codes, votes: Floats, items: Codes, raters: Codes | None
) -> list[Estimate] | None:
    """Return log-strengths that sum to zero, or `None` if the comparison graph is not connected.

    `first_systems` and `second_systems` are the systems in display order. A vote is +1 for `first_systems`, -1 for
    `second_systems`, or 0, which
    counts as half a win for each. If any pair was shown in both orders, the model includes a term for the advantage
    of the first position. Each compared pair gets one extra tie, half in each order, so every parameter is finite.
    """
    system_count = int(max(first_systems.max(), second_systems.max())) + 1
    outcomes = (votes + 1) / 2
    # Element (i, j) sums the votes in which system i was shown before system j.
    trial_counts, win_counts = np.zeros((system_count, system_count)), np.zeros((system_count, system_count))
    np.add.at(trial_counts, (first_systems, second_systems), 1)
    np.add.at(win_counts, (first_systems, second_systems), outcomes)
    adjacency = (trial_counts + trial_counts.T > 0).astype(float)
    if np.linalg.matrix_rank(_compute_laplacian(adjacency)) < system_count - 1:
        return None
    has_position_term = bool((trial_counts * trial_counts.T).any())
    trial_counts, win_counts = trial_counts + adjacency / 2, win_counts + adjacency / 4

    # The parameters are the strengths, then the position term. Adding `constraint` makes the information matrix
    # invertible: it keeps the strengths centered, and the position term at zero if the model has none.
    constraint = np.zeros((system_count + 1, system_count + 1))
    constraint[:-1, :-1], constraint[-1, -1] = 1 / system_count, not has_position_term
    parameters = np.zeros(system_count + 1)
    for _ in range(_MAX_ITERATIONS):
        probabilities = special.expit(parameters[:-1, None] - parameters[:-1] + parameters[-1])
        information = _compute_information(trial_counts * probabilities * (1 - probabilities), has_position_term)
        covariance = np.linalg.inv(information + constraint) - constraint
        residuals = win_counts - trial_counts * probabilities
        newton_step = covariance @ np.append(residuals.sum(axis=1) - residuals.sum(axis=0), residuals.sum())
        parameters += newton_step / max(1.0, np.abs(newton_step).max())
        if np.abs(newton_step).max() < 1e-10:
            break

    # To first order a strength is the mean of the votes' influence values, so the clustered variance applies to it.
    vote_residuals = (outcomes - probabilities[first_systems, second_systems]) * len(votes)
    tie_weights = adjacency * (probabilities**2 + (1 - probabilities) ** 2) / 4
    tie_variances = np.diag(covariance @ _compute_information(tie_weights, has_position_term) @ covariance)
    estimates = []
    for system_index, row in enumerate(covariance[:-1]):
        influence_values = (row[first_systems] - row[second_systems] + row[-1]) * vote_residuals
        influence = estimate_clustered_mean(influence_values, items, raters, step=0)
        standard_error = math.sqrt(influence.standard_error**2 + tie_variances[system_index])
        estimates.append(Estimate(float(parameters[system_index]), standard_error, influence.df))
    return estimates


def estimate_position_effect(
    votes: Floats, pairs: Codes, is_swapped: Codes, items: Codes, raters: Codes | None
) -> Estimate | None:
    """Estimate the mean vote for the side shown first (+1), net of the differences between the systems.

    `is_swapped` is 1 where a pair of systems was shown in reverse order. The position effect is identifiable only from
    pairs that were shown in both orders; if there are none, the result is `None`.
    """
    cells = 2 * pairs + is_swapped
    cell_sizes = np.bincount(cells, minlength=2 * pairs.max() + 2).reshape(-1, 2)
    has_both_orders = cell_sizes.min(axis=1) > 0
    if not has_both_orders.any():
        return None
    cell_means = np.bincount(cells, votes, cell_sizes.size).reshape(-1, 2) / cell_sizes.clip(min=1)
    system_effects = (cell_means[:, 0] - cell_means[:, 1]) / 2
    mask = has_both_orders[pairs]
    residuals = votes - np.where(is_swapped, -1, 1) * system_effects[pairs]
    estimate = estimate_clustered_mean(residuals[mask], items[mask], None if raters is None else raters[mask])
    # A pair with unbalanced orders carries less information about position than a balanced pair of the same size.
    pair_sizes = cell_sizes[has_both_orders].sum(axis=1)
    inflation = math.sqrt((pair_sizes**3 / (4 * cell_sizes[has_both_orders].prod(axis=1))).sum() / pair_sizes.sum())
    return replace(estimate, standard_error=estimate.standard_error * inflation)


def _compute_laplacian(weights: Floats) -> Floats:
    return np.diag(weights.sum(axis=1)) - weights


def _compute_information(weights: Floats, has_position_term: bool) -> Floats:
    """Return X'WX for the strengths and the position term. `weights[i, j]` is for system i shown before system j."""
    cross_terms = (weights.sum(axis=1) - weights.sum(axis=0))[None] * has_position_term
    position_term = np.full((1, 1), weights.sum() * has_position_term)
    return np.block([[_compute_laplacian(weights + weights.T), cross_terms.T], [cross_terms, position_term]])
