"""Grouping encoded texts into padded batches."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import torch
from torch import Tensor

from cntrl.recurrent.vocabulary import END, MAX_SENTENCE_WORDS, PAD, EncodedText


def pad_rows(rows: Sequence[Sequence[int]], device: torch.device) -> Tensor:
    """Return `rows` right-padded with `PAD`, as a tensor with at least one column."""
    max_length = max(1, *map(len, rows))
    return torch.tensor([[*row, *[PAD] * (max_length - len(row))] for row in rows], device=device)


def get_length_key(text: EncodedText) -> tuple[int, int, int]:
    """Return a sort key under which adjacent texts need little padding."""
    return len(text), max(map(len, text[1:]), default=0) // 3, len(text[0])


def group_into_batches(texts: Sequence[EncodedText], max_batch_size: int) -> Iterator[list[int]]:
    """Yield lists of indices into `texts`. All texts of a batch have the same sentence count."""
    sorted_indices = sorted(range(len(texts)), key=lambda index: get_length_key(texts[index]))
    for _, group in groupby(sorted_indices, key=lambda index: len(texts[index])):
        indices = list(group)
        yield from (indices[start : start + max_batch_size] for start in range(0, len(indices), max_batch_size))


def collate_texts(texts: Sequence[EncodedText], context_count: int, device: torch.device) -> list[Tensor]:
    """Return one tensor per sentence position.

    Only the first `context_count` sentences are truncated, so that no word of a scored sentence is dropped.
    """
    return [
        pad_rows([[*(row[-MAX_SENTENCE_WORDS:] if index < context_count else row), END] for row in rows], device)
        for index, rows in enumerate(zip(*texts, strict=True))
    ]
