"""N-grams of token sequences."""

from collections.abc import Sequence


def extract_ngrams(tokens: Sequence[str], n: int) -> list[tuple[str, ...]]:
    return list(zip(*(tokens[start:] for start in range(n)), strict=False))


def count_repeated_ngrams(tokens: Sequence[str], n: int = 4) -> int:
    """Return the number of n-grams that duplicate an earlier one."""
    ngrams = extract_ngrams(tokens, n)
    return len(ngrams) - len(set(ngrams))
