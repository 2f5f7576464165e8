"""The stopping distribution of a group-sequential test, by the recursion of Armitage, McPherson and Rowe (1969)."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from evalkit.stats.variance import Floats

QUADRATURE_NODE_COUNT = 20


class StoppingDistribution:
    """The distribution of a Brownian motion, the score, that is observed at `times` until it crosses a bound.

    The score has mean `drift * time` and variance `time`. Sampling continues while its |z| is at least the futility
    bound and below the efficacy bound. The density is integrated once, for zero drift, and a likelihood ratio converts
    it to any other drift.
    """

    def __init__(self, times: Floats, futility_bounds: Floats, efficacy_bounds: Floats) -> None:
        self._times = times[:, None]
        self._time_steps = np.diff(times, prepend=0)[:, None]
        self._outer_bounds = (efficacy_bounds * np.sqrt(times))[:, None]
        self._inner_bounds = (np.minimum(futility_bounds, efficacy_bounds) * np.sqrt(times))[:, None]
        self._inner_bounds[-1] = self._outer_bounds[-1]

        nodes, weights = np.polynomial.legendre.leggauss(QUADRATURE_NODE_COUNT)
        half_widths = (self._outer_bounds - self._inner_bounds) / 2
        positive_scores = self._inner_bounds + half_widths * (nodes + 1)
        # (looks, 2 * nodes): the scores in the continuation region before each look, and their probability masses.
        self._scores = np.vstack([np.zeros(2 * len(nodes)), np.hstack([positive_scores, -positive_scores])[:-1]])
        self._masses = np.vstack([np.full(2 * len(nodes), 0.5 / len(nodes)), np.tile(half_widths * weights, 2)[:-1]])
        for look_index, time_step in enumerate(self._time_steps[:-1, 0]):
            increments = self._scores[look_index + 1][:, None] - self._scores[look_index]
            kernel = np.exp(-(increments**2) / (2 * time_step))
            self._masses[look_index + 1] *= kernel @ self._masses[look_index] / np.sqrt(2 * np.pi * time_step)

    def compute_reach_probabilities(self, drift: float) -> Floats:
        """Return the probability of reaching each look."""
        return self._compute_masses(drift).sum(-1)

    def compute_power(self, drift: float) -> float:
        """Return the probability of stopping above the positive efficacy bound."""
        return float(np.sum(self._compute_masses(drift) * self._compute_exceedance(self._outer_bounds, drift)))

    def compute_tail_probability(self, mean: float, drift: float) -> float:
        """Return the probability of stopping with `score / time > mean`: the ordering of Emerson and Fleming (1990)."""
        cutoffs, inner_bounds, outer_bounds = mean * self._times, self._inner_bounds, self._outer_bounds
        tails = self._compute_exceedance(
            np.maximum(cutoffs, [cutoffs, inner_bounds, outer_bounds, -outer_bounds, -inner_bounds]), drift
        )
        return float(np.sum(self._compute_masses(drift) * (tails[0] - (tails[1] - tails[2]) - (tails[3] - tails[4]))))

    def solve_drift(self, mean: float, tail_probability: float) -> float:
        """Return the drift under which `mean` has the given `tail_probability`."""

        def compute_residual(drift: float) -> float:
            return self.compute_tail_probability(mean, drift) - tail_probability

        search_radius = 8 / np.sqrt(self._times[0, 0])
        return brentq(compute_residual, mean - search_radius, mean + search_radius, xtol=1e-6)

    def _compute_masses(self, drift: float) -> Floats:
        return self._masses * np.exp(drift * self._scores - drift**2 * (self._times - self._time_steps) / 2)

    def _compute_exceedance(self, thresholds: Floats, drift: float) -> Floats:
        """Return the probability that each score is above `thresholds` at the next look."""
        return ndtr((self._scores + drift * self._time_steps - thresholds) / np.sqrt(self._time_steps))
