"""Label aggregation with an estimated confusion matrix for each rater (Dawid and Skene 1979)."""

import numpy as np
from scipy import sparse

from evalkit.stats.agreement import UNDECIDED, count_labels
from evalkit.stats.variance import Codes, encode_labels

MIN_VOTES_PER_RATER = 10
_MAX_ITERATIONS = 50
_MIN_PROBABILITY = 1e-10


def can_fit_dawid_skene(items: Codes, raters: Codes) -> bool:
    """Return whether there are enough votes per rater and per item. With fewer, the model overfits."""
    workloads = np.bincount(raters)[raters]
    return bool(np.median(workloads) >= MIN_VOTES_PER_RATER and np.median(np.bincount(items)[items]) > 1)


def fit_pairwise_dawid_skene(items: Codes, raters: Codes, labels: Codes) -> Codes:
    """Apply `fit_dawid_skene` to the labels win (0), tie (1) and loss (2), over any number of system pairs.

    Each item is also included with its systems exchanged, so the result does not depend on the order of a pair.
    """
    item_count = items.max() + 1
    mirrored_votes = np.r_[items, items + item_count], np.r_[raters, raters], np.r_[labels, 2 - labels]
    return fit_dawid_skene(*mirrored_votes, 3)[:item_count]


def fit_dawid_skene(items: Codes, raters: Codes, labels: Codes, label_count: int) -> Codes:
    """Return each item's most probable label, or `UNDECIDED` for a tie.

    The model is fitted by expectation-maximization, initialized with the vote proportions.
    """
    # A response is a (rater, label) pair. Only observed ones have parameters, so memory is linear in the votes.
    responses = encode_labels(raters, labels)
    response_count = responses.max() + 1
    response_raters = np.zeros(response_count, dtype=np.intp)
    response_raters[responses] = raters
    item_responses = sparse.csr_array((np.ones(len(items)), (items, responses)))
    rater_responses = sparse.csr_array((np.ones(response_count), (response_raters, np.arange(response_count))))

    counts = count_labels(items, labels, label_count)
    posterior = counts / counts.sum(axis=1, keepdims=True)  # (items, true labels)
    for _ in range(_MAX_ITERATIONS):
        confusion = (item_responses.T @ posterior).clip(min=_MIN_PROBABILITY)  # (responses, true labels)
        confusion /= (rater_responses @ confusion)[response_raters]
        log_posterior = item_responses @ np.log(confusion) + np.log(posterior.mean(axis=0).clip(min=_MIN_PROBABILITY))
        previous_posterior, posterior = posterior, np.exp(log_posterior - log_posterior.max(axis=1, keepdims=True))
        posterior /= posterior.sum(axis=1, keepdims=True)
        if np.abs(posterior - previous_posterior).max() < 1e-5:
            break
    mode_counts = (posterior > posterior.max(axis=1, keepdims=True) - 1e-6).sum(axis=1)
    return np.where(mode_counts == 1, posterior.argmax(axis=1), UNDECIDED)
