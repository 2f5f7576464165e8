"""Objectives of the tiny models, and a deterministic interruption of training."""

from dataclasses import replace

import torch

from cntrl.config.settings import MODEL_PRESETS
from cntrl.engine.hardware import Hardware
from cntrl.training.components import get_components
from cntrl.training.context import TrainingContext

FLOAT32_CPU = Hardware(torch.device("cpu"), torch.float32)


def create_objective(component_name, tiny, dataset, output_directory, preset="default", **overrides):
    """Return a seeded objective whose module is in evaluation mode."""
    torch.manual_seed(0)
    defaults = {"base": str(tiny / "base"), **({"lora_rank": 4} if preset == "default" else {})}
    settings = replace(MODEL_PRESETS[preset], **defaults | overrides)
    context = TrainingContext(dataset, settings, FLOAT32_CPU, output_directory)
    objective = get_components(settings)[component_name].create_objective(context)
    objective.module.eval()
    return objective


def fail_after_calls(function, call_count):
    """Return a wrapper of `function` that raises `InterruptedRun` after `call_count` calls."""
    remaining_calls = list(range(call_count))

    def call_or_fail(*args):
        if not remaining_calls:
            raise InterruptedRun
        remaining_calls.pop()
        return function(*args)

    return call_or_fail


class InterruptedRun(Exception):
    pass
