"""The configuration of a training run: budget, optimizer, batching and parallelism. Does not import torch."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from cntrl.common.errors import InputError

_WARMUP_FRACTION = 0.02
_MAX_BATCHES_PER_BUCKET = 50


@dataclass(frozen=True)
class TrainingConfig:
    """The budget and hyperparameters of one component."""

    batch_size: int
    """The total over all ranks."""
    learning_rate: float
    steps: int | None = None
    minutes: float | None = None
    """Training stops when `steps` or `minutes` is reached. If both are `None`, it stops after `epochs`."""
    epochs: float = 1
    validations: int = 5
    """The number of validations, spread evenly over the budget."""
    seed: int = 0
    micro_batch: int | None = None
    """The maximum number of examples in one forward pass."""
    decay_learning_rate: bool = True
    """Whether the learning rate warms up and decays linearly to zero over the budget, or is constant."""
    betas: tuple[float, float] = (0.9, 0.99)
    weight_decay: float = 0.01
    max_gradient_norm: float = 1

    def count_steps(self, example_count: int) -> float:
        """Return the step limit, which is infinite if only `minutes` is set."""
        return self.steps or (math.inf if self.minutes else math.ceil(self.epochs * example_count / self.batch_size))

    def get_learning_rate(self, used_fraction: float, min_next_fraction: float) -> float:
        """`used_fraction` is the budget used before this step, and `min_next_fraction` its lower bound afterward."""
        if not self.decay_learning_rate:
            return self.learning_rate
        warmup_factor = min(1, max(used_fraction, min_next_fraction) / _WARMUP_FRACTION)
        return self.learning_rate * warmup_factor * (1 - used_fraction)

    def get_micro_batch_size(self, world_size: int) -> int:
        """Return the largest size up to `micro_batch` that gives every rank the same number of forward passes."""
        rank_batch_size, remainder = divmod(self.batch_size, world_size)
        if remainder:
            raise InputError(
                f"The batch size {self.batch_size} is not divisible by the {world_size} ranks. "
                f"Use --batch-size {(rank_batch_size + 1) * world_size}."
            )
        max_size = min(rank_batch_size, self.micro_batch or rank_batch_size)
        return max(size for size in range(1, max_size + 1) if rank_batch_size % size == 0)

    def get_batch_indices(self, step: int, example_count: int) -> list[int]:
        """Return the examples of `step`. This is stateless, so a resumed run gets the same batches."""
        positions = range(step * self.batch_size, (step + 1) * self.batch_size)
        return [
            _get_permutation(example_count, self.seed, position // example_count)[position % example_count]
            for position in positions
        ]


@dataclass(frozen=True)
class BucketedTrainingConfig(TrainingConfig):
    """Regroups each bucket of consecutive batches by example index. Examples must be sorted by length."""

    def get_batch_indices(self, step: int, example_count: int) -> list[int]:
        batch_count = max(1, min(_MAX_BATCHES_PER_BUCKET, example_count // self.batch_size // 4))
        return _build_bucket(self, step - step % batch_count, batch_count, example_count)[step % batch_count]


@dataclass(frozen=True)
class ParallelConfig:
    """Options that reduce memory use. With ZeRO, passes run entirely in bfloat16 if the hardware supports it."""

    zero_stage: int = 0
    """DeepSpeed's ZeRO stage, 2 or 3. With 0, training uses one process and does not import DeepSpeed."""
    offload: bool = False
    """Keep the optimizer state in host memory, and with ZeRO-3 also the weights."""
    gradient_checkpointing: bool = False

    @property
    def command_options(self) -> str:
        """The options of `cntrl train` that select this configuration."""
        options = {
            f"--zero {self.zero_stage}": self.zero_stage,
            "--offload": self.offload,
            "--gradient-checkpointing": self.gradient_checkpointing,
        }
        return " ".join(option for option, is_enabled in options.items() if is_enabled)


@dataclass(frozen=True)
class TrainingRequest:
    """The arguments of one training run."""

    data_directory: Path
    output_directory: Path
    settings_overrides: Mapping[str, Any] = field(default_factory=dict)
    """Fields of the model's settings. Others come from `output_directory`, else `source_model`, else the preset."""
    config_overrides: Mapping[str, Any] = field(default_factory=dict)
    """Fields of every component's `TrainingConfig`. `minutes` is divided among the components."""
    component_names: Sequence[str] = ()
    """The components to train. If empty, the preset's default components are trained."""
    source_model: str | None = None
    """A model whose components are reused if their settings match."""
    parallel: ParallelConfig = field(default_factory=ParallelConfig)
    float32: bool = False
    check_memory: bool = True


@lru_cache(maxsize=2)
def _get_permutation(example_count: int, seed: int, epoch: int) -> list[int]:
    return random.Random(f"{seed} epoch {epoch}").sample(range(example_count), example_count)


@lru_cache(maxsize=1)
def _build_bucket(config: TrainingConfig, first_step: int, batch_count: int, example_count: int) -> list[list[int]]:
    indices = sorted(
        index
        for step in range(first_step, first_step + batch_count)
        for index in TrainingConfig.get_batch_indices(config, step, example_count)
    )
    batches = [indices[start : start + config.batch_size] for start in range(0, len(indices), config.batch_size)]
    return random.Random(f"{config.seed} pool {first_step}").sample(batches, batch_count)
