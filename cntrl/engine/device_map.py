"""Placement of a frozen model on one device, or on several GPUs if it does not fit on one."""

from itertools import chain
from typing import Any

from torch import nn

from cntrl.common.errors import InputError
from cntrl.engine.hardware import Hardware, get_memory_capacity

_MAIN_MEMORY_FRACTION, _EXTRA_MEMORY_FRACTION = 0.7, 0.9
"""The fraction of a GPU's free memory that weights may use. The main GPU also holds the KV cache and the logits."""


def assign_devices(model: Any, hardware: Hardware) -> None:
    """Move the transformers model `model` to `hardware.device`, and the layers that do not fit to the extra devices."""
    if not hardware.extra_devices:
        model.to(hardware.device)
        return
    from accelerate import dispatch_model, infer_auto_device_map

    devices = [hardware.device, *hardware.extra_devices]
    fractions = [_MAIN_MEMORY_FRACTION] + [_EXTRA_MEMORY_FRACTION] * len(hardware.extra_devices)
    max_memory = {index: int(fractions[index] * get_memory_capacity(device)) for index, device in enumerate(devices)}
    layer_classes = list(model._no_split_modules or ())
    # `offload_buffers` only disables a warning about offloading, which is rejected below.
    device_map = infer_auto_device_map(model, max_memory, layer_classes, offload_buffers=True)
    if "disk" in device_map.values():
        raise InputError(
            f"The model's {count_weight_bytes(model) / 2**30:.1f} GiB of weights do not fit in the "
            f"{sum(max_memory.values()) / 2**30:.1f} GiB available on this process's {len(devices)} GPUs. "
            "Start fewer ranks, or use a smaller model."
        )
    dispatch_model(model, {name: devices[index] for name, index in device_map.items()}, main_device=hardware.device)


def count_weight_bytes(module: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in chain(module.parameters(), module.buffers()))
