"""The time and memory of one training step of the paper's generator on random tokens, and the memory estimate."""

import json
import random
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from cntrl.config.settings import MODEL_PRESETS
from cntrl.distributed import ProcessGroup
from cntrl.engine.hardware import Hardware
from cntrl.training.backend import LocalBackend
from cntrl.training.components import get_components
from cntrl.training.config import ParallelConfig
from cntrl.training.context import TrainingContext
from cntrl.training.memory import MemoryEstimator, detect_machine
from cntrl.training.objectives.language import LanguageObjective, TokenRole, tag_tokens

STEP_COUNT, TARGET_TOKEN_COUNT, LORA_RANK = 3, 60, 32


class RandomTokenObjective(LanguageObjective):
    def encode_example(self, mean_length, rng):
        tokens = rng.choices(range(len(self.backbone.tokenizer)), k=round(mean_length * rng.uniform(0.8, 1.2)))
        context, targets = tokens[:-TARGET_TOKEN_COUNT], tokens[-TARGET_TOKEN_COUNT:]
        return tag_tokens(TokenRole.CONTEXT, context) + tag_tokens(TokenRole.SENTENCE, targets)


def main(base_model):
    """Fine-tune every weight of `base_model` if that fits in memory, and otherwise a LoRA adapter."""
    hardware, settings = Hardware.detect(), replace(MODEL_PRESETS["paper"], base=base_model)
    machine = detect_machine(hardware, ProcessGroup.from_environment())
    component = get_components(settings)["generator"]
    config, micro_batch_size = component.config, component.config.get_micro_batch_size(1)

    def estimate_memory(settings):
        return MemoryEstimator(component, settings).estimate_total(ParallelConfig(), micro_batch_size, machine)

    if not estimate_memory(settings).fits_on(machine):
        settings = replace(settings, lora_rank=LORA_RANK)
    estimate = estimate_memory(settings)

    context = TrainingContext(None, settings, hardware, Path())
    objective = RandomTokenObjective(context, base_model, [component.tokens_per_example] * micro_batch_size, [])
    backend = LocalBackend(objective.module, config, hardware.device)
    objective.module.train()
    compute_loss, durations = partial(objective.compute_loss, range(micro_batch_size), random.Random(0)), []
    for _ in range(STEP_COUNT):
        start_time = time.perf_counter()
        backend.train_step([compute_loss] * (config.batch_size // micro_batch_size), config.learning_rate)
        if machine.gpu_bytes:
            torch.cuda.synchronize()
        durations.append(time.perf_counter() - start_time)
    metrics = {
        "trained": "LoRA" if settings.lora_rank else "every weight",
        "seconds": min(durations[1:]),
        "estimated_bytes": estimate.gpu_bytes or estimate.host_bytes,
        "gpu_bytes": torch.cuda.max_memory_reserved() if machine.gpu_bytes else None,
    }
    print(json.dumps(metrics))


if __name__ == "__main__":
    main(sys.argv[1])
