"""Curtailed sampling (`--close-early`): an item gets no more votes once its majority is certain."""

from evalkit.design.vote_model import VoteModel


def count_initial_votes(raters_per_item: int) -> int:
    """Return the size of the smallest majority. Every item gets this many votes, regardless of the answers."""
    return raters_per_item // 2 + 1


def compute_vote_target(vote_count: int, leading_count: int, raters_per_item: int) -> int:
    """Return the target for an item with `vote_count` votes, `leading_count` of them for the most frequent answer.

    The target is the smallest total that could give a majority, or `vote_count` if no majority is possible.
    """
    target = vote_count + max(count_initial_votes(raters_per_item) - leading_count, 0)
    return target if target <= raters_per_item else vote_count


def compute_expected_votes(model: VoteModel, raters_per_item: int) -> float:
    """Return the expected number of votes per item: the sum of the probabilities that each vote is requested."""
    expected_vote_count = 0.0
    for vote_count in range(raters_per_item):
        tallies, probabilities = model.compute_tally_distribution(vote_count)
        is_open = [compute_vote_target(vote_count, int(tally.max()), raters_per_item) > vote_count for tally in tallies]
        expected_vote_count += float(probabilities @ is_open)
    return expected_vote_count
