"""Majority labels and inter-rater agreement. `counts` is a matrix with one row per item and one column per label."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evalkit.stats.variance import Codes, Floats

UNDECIDED = -1
"""The label code of an item that has no majority."""


@dataclass(frozen=True)
class Tally:
    """Vote counts and agreement statistics. The field names are keys of `report --json`.

    An agreement statistic is `None` where it is undefined: no item has two votes, or only one label occurs.
    """

    votes: int
    items: int
    items_by_vote_count: dict[int, int]
    vote_counts: dict[str, int]
    majority: dict[str, int]
    """For each label, the number of items on which it has more than half of the votes."""
    undecided: int
    raw_agreement: float | None
    fleiss_kappa: float | None
    fleiss_items: int
    krippendorff_alpha: float | None


def count_labels(items: Codes, labels: Codes, label_count: int) -> Codes:
    """Build the `counts` matrix from the item code and the label code of each vote."""
    cells = items * label_count + labels
    return np.bincount(cells, minlength=(items.max() + 1) * label_count).reshape(-1, label_count)


def tally_votes(counts: Codes, label_names: Sequence[str]) -> Tally:
    """Summarize `counts`, whose columns are named by `label_names`."""
    verdicts = compute_majority(counts)
    item_sizes, frequencies = np.unique(counts.sum(axis=1), return_counts=True)
    fleiss_counts = _select_modal_items(counts)
    return Tally(
        votes=int(counts.sum()),
        items=len(counts),
        items_by_vote_count=dict(zip(item_sizes.tolist(), frequencies.tolist(), strict=True)),
        vote_counts=dict(zip(label_names, counts.sum(axis=0).tolist(), strict=True)),
        majority=count_verdicts(verdicts, label_names),
        undecided=int((verdicts == UNDECIDED).sum()),
        raw_agreement=compute_raw_agreement(counts),
        fleiss_kappa=compute_fleiss_kappa(fleiss_counts),
        fleiss_items=len(fleiss_counts),
        krippendorff_alpha=compute_krippendorff_alpha(counts),
    )


def compute_majority(counts: Codes) -> Codes:
    """Return the label with more than half of each item's votes, or `UNDECIDED`."""
    return np.where(2 * counts.max(axis=1) > counts.sum(axis=1), counts.argmax(axis=1), UNDECIDED)


def count_verdicts(verdicts: Codes, label_names: Sequence[str]) -> dict[str, int]:
    """Count the occurrences of each label code in `verdicts`, by label name."""
    return {name: int((verdicts == label).sum()) for label, name in enumerate(label_names)}


def compute_raw_agreement(counts: Codes) -> float | None:
    """Return the probability that two votes on an item are equal, averaged over items with at least two votes."""
    item_sizes = counts.sum(axis=1)
    agreeing_pair_counts, pair_counts = (counts * (counts - 1)).sum(axis=1), item_sizes * (item_sizes - 1)
    has_pairs = pair_counts > 0
    return float((agreeing_pair_counts[has_pairs] / pair_counts[has_pairs]).mean()) if has_pairs.any() else None


def compute_fleiss_kappa(counts: Codes) -> float | None:
    """Return the kappa of Fleiss (1971). Every row of `counts` must have the same sum."""
    observed_agreement, label_totals = compute_raw_agreement(counts), counts.sum(axis=0)
    if observed_agreement is None or np.count_nonzero(label_totals) < 2:
        return None
    chance_agreement = float(np.square(label_totals / label_totals.sum()).sum())
    return (observed_agreement - chance_agreement) / (1 - chance_agreement)


def compute_krippendorff_alpha(counts: Codes, label_values: Floats | None = None) -> float | None:
    """Return Krippendorff's nominal alpha, or his interval alpha if `label_values` gives each label a number."""
    counts = counts[counts.sum(axis=1) > 1]
    label_totals = counts.sum(axis=0).astype(float)
    if np.count_nonzero(label_totals) < 2:
        return None
    if label_values is None:
        distances = 1 - np.eye(len(label_totals))
    else:
        distances = np.square(label_values[:, None] - label_values)
    coincidences = (counts / (counts.sum(axis=1, keepdims=True) - 1)).T @ counts
    observed_disagreement = (label_totals.sum() - 1) * (coincidences * distances).sum()
    return float(1 - observed_disagreement / (label_totals @ distances @ label_totals))


def compute_ordinal_alpha(counts: Codes) -> float | None:
    """Return Krippendorff's ordinal alpha, which equals the interval alpha of the labels' mid-ranks."""
    label_totals = counts[counts.sum(axis=1) > 1].sum(axis=0)
    return compute_krippendorff_alpha(counts, label_totals.cumsum() - label_totals / 2)


def _select_modal_items(counts: Codes) -> Codes:
    """Return the rows of `counts` that have the most frequent sum among sums of at least 2."""
    item_sizes = counts.sum(axis=1)
    return counts[item_sizes == 2 + np.bincount(item_sizes, minlength=3)[2:].argmax()]
