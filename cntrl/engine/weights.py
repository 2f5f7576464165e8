"""Saving and loading trained weights: LoRA adapters in PEFT's format, and full models in transformers' format."""

import json
import shutil
import sys
from collections.abc import Hashable, Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from cntrl.common.errors import InputError
from cntrl.common.files import attribute_write_errors, write_atomically, write_text
from cntrl.engine.backbone import Backbone, TrainableBackbone
from cntrl.engine.hardware import Hardware

_ADAPTER_FILE = "adapter_model.safetensors"

Weights = Mapping[str, Tensor]
_loaded_backbones: WeakValueDictionary[Hashable, Backbone] = WeakValueDictionary()


def get_trainable_weights(module: nn.Module) -> dict[str, Tensor]:
    return {name: weight.detach() for name, weight in module.named_parameters() if weight.requires_grad}


def save_weights(path: Path, weights: Weights) -> None:
    """Write `weights` to the safetensors file `path`, in float16."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save({name: weight.cpu().half().contiguous() for name, weight in weights.items()}))


def load_weights(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged. Run `cntrl train` to completion, or copy it again.") from error


def select_weights(module_name: str, weights: Weights) -> dict[str, Tensor]:
    """Return the weights of the submodule `module_name`, with keys relative to it."""
    prefix = f"{module_name}."
    return {name.removeprefix(prefix): weight for name, weight in weights.items() if name.startswith(prefix)}


def save_backbone(directory: Path, backbone: Backbone, weights: Weights) -> None:
    """Save the trainable `weights`, whose keys are relative to `backbone`, as a full model or as an adapter."""
    weights = select_weights("model", weights)
    if isinstance(backbone, TrainableBackbone):
        save_pretrained(directory, backbone.model, backbone.tokenizer, weights)
        return
    rank = len(next(weight for name, weight in weights.items() if name.endswith("lora_A.weight")))
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": backbone.name,
        "r": rank,
        "lora_alpha": rank,
        "target_modules": sorted({name.split(".")[-3] for name in weights}),
    }
    write_text(directory / "adapter_config.json", json.dumps(config, indent=2) + "\n")
    prefix = f"base_model.model.{backbone.body_name}." if backbone.supports_packing else "base_model.model."
    save_weights(directory / _ADAPTER_FILE, {prefix + name: weight for name, weight in weights.items()})


def save_pretrained(directory: Path, model: Any, tokenizer: Any, weights: Weights) -> None:
    """Save `model` with `weights`. Each file is replaced atomically, so an interruption leaves no partial file."""
    temporary_directory = directory.with_name(f".{directory.name}")
    shutil.rmtree(temporary_directory, ignore_errors=True)
    persistent_keys = model.state_dict().keys()
    buffers = {name: buffer for name, buffer in model.named_buffers() if name in persistent_keys}
    with attribute_write_errors(directory):
        try:
            with redirect_stdout(sys.stderr):  # this imports DeepSpeed if installed, which logs to standard output
                model.save_pretrained(temporary_directory, state_dict={**buffers, **weights})
            tokenizer.save_pretrained(temporary_directory)
            directory.mkdir(exist_ok=True)
            for path in temporary_directory.iterdir():
                path.replace(directory / path.name)
        finally:
            shutil.rmtree(temporary_directory, ignore_errors=True)


def load_adapter(directory: Path) -> dict[str, Tensor]:
    """Return the LoRA weights in `directory`, with keys relative to `Backbone.body`."""
    return {name.split(".", 3)[3]: weight for name, weight in load_weights(directory / _ADAPTER_FILE).items()}


def load_backbone(directory: Path, base_model: str, hardware: Hardware) -> Backbone:
    """Load the full language model in `directory`, or else `base_model` with the adapter in `directory`, for inference.

    While a model is in use and its files are unchanged, further calls return the same object.
    """
    key = _list_file_versions(directory), base_model, _list_file_versions(Path(base_model)), hardware
    if (backbone := _loaded_backbones.get(key)) is None:
        if (directory / "config.json").is_file():
            backbone = Backbone(str(directory), hardware)
        else:
            backbone = Backbone(base_model, hardware, load_adapter(directory))
        _loaded_backbones[key] = backbone
    return backbone


def _list_file_versions(directory: Path) -> frozenset[tuple[Path, int, int, int]]:
    statuses = {path.resolve(): path.stat() for path in directory.glob("*") if path.is_file()}
    return frozenset((path, status.st_ino, status.st_size, status.st_mtime_ns) for path, status in statuses.items())
