"""The training loop, with a budget of steps or minutes, selection by validation loss, and exact resumption."""

import math
import pickle
import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from cntrl.common.errors import InputError
from cntrl.common.files import write_atomically
from cntrl.common.progress import logger, track_progress
from cntrl.distributed import ProcessGroup
from cntrl.engine.hardware import Hardware
from cntrl.engine.weights import Weights
from cntrl.training.backend import LocalBackend, TrainingBackend
from cntrl.training.config import ParallelConfig, TrainingConfig
from cntrl.training.zero import ZeroBackend

_CHECKPOINT_INTERVAL_SECONDS = 60
_MIN_TRAINING_TO_SAVING_RATIO = 30
"""The checkpoint interval of a large model is extended to this many times the duration of saving."""


class Objective(Protocol):
    """A trainable module together with its data."""

    example_count: int

    @property
    def module(self) -> nn.Module: ...

    def compute_loss(self, example_indices: Sequence[int], rng: random.Random) -> Tensor:
        """Return the mean loss of these training examples. Randomness must come from `rng` or from torch."""

    def compute_validation_metrics(self) -> dict[str, float]:
        """Return metrics by name. The weights with the lowest `loss` are saved."""

    def save_weights(self, weights: Weights) -> None:
        """Write the module's trainable `weights` to the model directory."""


@dataclass
class TrainingState:
    """The field names are keys in checkpoint files."""

    step: int = 0
    seconds: float = 0
    best: dict[str, float] = field(default_factory=dict)
    """The step and metrics of the validation with the lowest loss."""
    history: list[dict[str, float]] = field(default_factory=list)
    """Each validation's metrics, with the mean training loss since the previous validation."""
    losses: list[float] = field(default_factory=list)
    """The training losses since the last validation."""

    def build_record(self, config: TrainingConfig) -> dict[str, Any]:
        """Return the contents of `COMPONENT_training.json`."""
        return {
            "steps": self.step,
            "examples": self.step * config.batch_size,
            "minutes": round(self.seconds / 60, 1),
            "best": self.best,
            "history": self.history,
        }


def run_training_loop(
    objective: Objective,
    config: TrainingConfig,
    checkpoint_path: Path,
    identity: Mapping[str, Any],
    hardware: Hardware | None = None,
    parallel_config: ParallelConfig | None = None,
) -> TrainingState:
    """Train `objective`, resuming from `checkpoint_path` if it exists.

    `identity` holds values that must equal the checkpoint's. Its keys are stored, and appear in the error message.
    """
    hardware, parallel_config, process_group = (
        hardware or Hardware.detect(),
        parallel_config or ParallelConfig(),
        ProcessGroup.from_environment(),
    )
    component_name, max_steps = checkpoint_path.stem, config.count_steps(objective.example_count)
    identity = {**identity, "--batch-size": config.batch_size, "--seed": config.seed}
    checkpoint = _load_checkpoint(checkpoint_path, identity) if checkpoint_path.exists() else None
    state = TrainingState(**checkpoint["progress"]) if checkpoint else TrainingState()

    def get_used_fraction() -> float:
        return max(state.step / max_steps, state.seconds / (60 * (config.minutes or math.inf)))

    if get_used_fraction() >= 1 and state.best:
        return state
    # These must match only if training continues.
    identity |= {"--zero": parallel_config.zero_stage, "number of ranks": process_group.world_size}
    if checkpoint:
        _check_identity(checkpoint_path, checkpoint, identity)
    backend: TrainingBackend = (
        ZeroBackend(objective.module, config, parallel_config, hardware, process_group)
        if parallel_config.zero_stage
        else LocalBackend(objective.module, config, hardware.device)
    )
    if checkpoint:
        backend.restore_state(checkpoint_path, checkpoint)
        logger.info(f"Resuming the {component_name} at step {state.step}.")
    del checkpoint
    next_checkpoint_seconds = state.seconds + _CHECKPOINT_INTERVAL_SECONDS
    with track_progress(f"Training the {component_name}", 1) as advance_progress:
        advance_progress(get_used_fraction())
        while (previous_fraction := get_used_fraction()) < 1:
            learning_rate = config.get_learning_rate(previous_fraction, (state.step + 1) / max_steps)
            _run_step(objective, backend, state, config, learning_rate, process_group)
            advance_progress(get_used_fraction() - previous_fraction)

            due_validation_count = int(min(get_used_fraction(), 1) * config.validations)
            should_validate = due_validation_count > int(previous_fraction * config.validations)
            if should_validate:
                _run_validation(objective, backend, state, component_name, process_group)
            if should_validate or state.seconds >= next_checkpoint_seconds:
                save_seconds = _save_checkpoint(checkpoint_path, identity, backend, state, process_group)
                interval_seconds = max(_CHECKPOINT_INTERVAL_SECONDS, save_seconds * _MIN_TRAINING_TO_SAVING_RATIO)
                next_checkpoint_seconds = state.seconds + interval_seconds
    if not state.history:  # the budget was reduced below what an interrupted run had already used
        _run_validation(objective, backend, state, component_name, process_group)
    backend.close()
    return state


def _run_step(
    objective: Objective,
    backend: TrainingBackend,
    state: TrainingState,
    config: TrainingConfig,
    learning_rate: float,
    process_group: ProcessGroup,
) -> None:
    start_time = time.monotonic()
    objective.module.train()
    loss = backend.train_step(_build_loss_functions(objective, config, state.step, process_group), learning_rate)
    losses, durations = zip(*process_group.all_gather((loss, time.monotonic() - start_time)), strict=True)
    if not math.isfinite(sum(losses)):
        raise InputError(f"The loss at step {state.step + 1} is not finite. Lower --learning-rate.")
    state.step += 1
    state.seconds += durations[0]  # all ranks use the main process's time, so they validate, save and stop together
    state.losses.append(fmean(losses))


def _build_loss_functions(
    objective: Objective, config: TrainingConfig, step: int, process_group: ProcessGroup
) -> list[partial[Tensor]]:
    """Return a function per micro-batch of this rank. Each has its own seed, so the rank count changes no result."""
    batch = config.get_batch_indices(step, objective.example_count)
    micro_batch_size = config.get_micro_batch_size(process_group.world_size)

    def compute_loss(start: int) -> Tensor:
        rng = random.Random(f"{config.seed} {step} {start}")
        torch.manual_seed(rng.getrandbits(63))
        return objective.compute_loss(batch[start : start + micro_batch_size], rng)

    starts = range(process_group.rank * micro_batch_size, len(batch), process_group.world_size * micro_batch_size)
    return [partial(compute_loss, start) for start in starts]


@torch.no_grad()
def _run_validation(
    objective: Objective,
    backend: TrainingBackend,
    state: TrainingState,
    component_name: str,
    process_group: ProcessGroup,
) -> None:
    """Append the validation metrics to `state`, and save the weights if the loss is the lowest so far."""
    objective.module.eval()
    metrics = process_group.all_gather(backend.run_evaluation(objective.compute_validation_metrics))[0]
    formatted_metrics = ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())
    logger.info(f"{component_name}, step {state.step}: {formatted_metrics}")
    state.history.append({"step": state.step, "training_loss": fmean(state.losses), **metrics})
    state.losses = []
    if metrics["loss"] < state.best.get("loss", math.inf):
        weights = backend.gather_weights()
        if process_group.is_main_process:
            objective.save_weights(weights)
        state.best = {"step": state.step, **metrics}


def _save_checkpoint(
    path: Path, identity: Mapping[str, Any], backend: TrainingBackend, state: TrainingState, process_group: ProcessGroup
) -> float:
    """Write the checkpoint atomically, and return the duration in seconds."""
    start_time = time.monotonic()
    checkpoint = {"identity": identity, "progress": asdict(state), **backend.export_state(path, state.step)}
    if process_group.is_main_process:
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
            torch.save(checkpoint, stream)
    return process_group.all_gather(time.monotonic() - start_time)[0]


def _load_checkpoint(path: Path, identity: Mapping[str, Any]) -> dict[str, Any]:
    try:
        checkpoint = torch.load(path, map_location="cpu")
    except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise InputError(f"{path} is corrupt. Delete it to train from the start.") from error
    _check_identity(path, checkpoint, identity)
    return checkpoint


def _check_identity(path: Path, checkpoint: Mapping[str, Any], identity: Mapping[str, Any]) -> None:
    if changed_keys := [key for key, value in identity.items() if checkpoint["identity"].get(key) != value]:
        raise InputError(
            f"{path} is from a run with a different {', '.join(changed_keys)}. "
            "Restore the original value, or use a new --out."
        )
