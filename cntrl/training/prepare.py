"""Data preparation for every preset: read, split, deduplicate, subsample and write."""

import math
from collections.abc import Sequence
from pathlib import Path

from cntrl.common.errors import InputError
from cntrl.training.dataset import VALIDATION_FRACTION, DatasetBuilder, sample_items


def prepare_dataset(
    builder: DatasetBuilder, sources: Sequence[str], valid_source: str | None, directory: Path, limit: int | None
) -> dict[str, int]:
    """Write the prepared data to `directory`, and return its counts.

    Without `valid_source`, validation examples are held out from `sources`. With `limit`, that many training examples
    are sampled, and `VALIDATION_FRACTION` times as many validation examples.
    """
    examples = [example for source in sources for example in builder.read_examples(source, "train")]
    if valid_source:
        valid_examples = builder.read_examples(valid_source, "validation")
    else:
        examples, valid_examples = builder.split_examples(examples)
    valid_texts = [example.sentences for example in valid_examples if example.is_target]
    valid_keys = set(map(tuple, valid_texts))
    disjoint_examples = [example for example in examples if tuple(example.sentences) not in valid_keys]
    train_texts = [example.sentences for example in disjoint_examples if example.is_target]
    auxiliary_texts = [example.sentences for example in disjoint_examples if not example.is_target]
    if limit:
        train_texts, valid_texts = (
            sample_items(train_texts, limit),
            sample_items(valid_texts, math.ceil(VALIDATION_FRACTION * limit)),
        )
    if not train_texts or not valid_texts:
        raise InputError(
            f"{', '.join(sources)}: too few {builder.example_description} for training and validation. Add more."
        )
    counts = {
        "train": len(train_texts),
        "valid": len(valid_texts),
        "dropped_as_in_valid": len(examples) - len(disjoint_examples),
    }
    return counts | builder.write_dataset(directory, train_texts, valid_texts, auxiliary_texts)
