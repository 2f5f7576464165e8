from collections import Counter

import pytest

from cntrl.common.errors import InputError
from cntrl.training.config import BucketedTrainingConfig, TrainingConfig


def test_micro_batch_size_gives_every_rank_the_same_pass_count():
    config = TrainingConfig(batch_size=24, learning_rate=0, micro_batch=5)
    assert [config.get_micro_batch_size(world_size) for world_size in (1, 2, 8)] == [4, 4, 3]
    with pytest.raises(InputError, match="--batch-size 16"):
        TrainingConfig(batch_size=12, learning_rate=0).get_micro_batch_size(8)


def test_bucketed_batches_cover_each_example_once_per_epoch():
    config = BucketedTrainingConfig(batch_size=4, learning_rate=1)
    batches = [config.get_batch_indices(step, example_count=640) for step in range(160)]
    assert Counter(index for batch in batches for index in batch) == Counter(range(640))
    assert max(max(batch) - min(batch) for batch in batches) < 100
