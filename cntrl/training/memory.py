"""Estimates of a component's training memory, from its model on the meta device."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import nn

from cntrl.common.errors import InputError
from cntrl.config.settings import ModelSettings
from cntrl.config.sizes import SHAPES
from cntrl.distributed import ProcessGroup
from cntrl.engine.hardware import Hardware, get_memory_capacity
from cntrl.engine.hub import translate_load_errors
from cntrl.training.components import Component
from cntrl.training.config import ParallelConfig
from cntrl.training.zero import MAX_BUCKET_SIZE

GIB = 2**30
_PROCESS_OVERHEAD_BYTES = 1 * GIB  # Python, torch and the device context
_TARGET_TOKENS_PER_STORY = 60


@dataclass(frozen=True)
class MachineSpec:
    """One node of the cluster."""

    gpu_bytes: float | None
    """The memory of each GPU, or `None` for training on the CPU."""
    host_bytes: float
    world_size: int = 1
    local_world_size: int = 1
    bfloat16: bool = True


class MemoryEstimate(NamedTuple):
    gpu_bytes: float
    """Per rank."""
    host_bytes: float
    """Per node."""

    def fits_on(self, machine: MachineSpec) -> bool:
        return self.gpu_bytes <= (machine.gpu_bytes or 0) and self.host_bytes <= machine.host_bytes

    def __str__(self) -> str:
        host_text = f"{self.host_bytes / GIB:.1f} GiB of host memory"
        return f"{self.gpu_bytes / GIB:.1f} GiB per GPU and {host_text}" if self.gpu_bytes else host_text


def detect_machine(hardware: Hardware, process_group: ProcessGroup) -> MachineSpec:
    return MachineSpec(
        gpu_bytes=get_memory_capacity(hardware.device) if hardware.device.type == "cuda" else None,
        host_bytes=get_memory_capacity(torch.device("cpu")),
        world_size=process_group.world_size,
        local_world_size=process_group.local_world_size,
        bfloat16=hardware.dtype == torch.bfloat16,
    )


def create_meta_model(name: str, is_causal: bool = True) -> Any:
    """Return the model `name` on the meta device, where tensors have shapes but no storage."""
    from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

    with translate_load_errors(name):
        config = AutoConfig.for_model(**SHAPES[name]) if name in SHAPES else AutoConfig.from_pretrained(name)
        with torch.device("meta"):
            return (AutoModelForCausalLM if is_causal else AutoModel).from_config(config)


class MemoryEstimator:
    def __init__(self, component: Component, settings: ModelSettings) -> None:
        model_setting = component.depends_on[0]
        encoder_lora_ranks = {
            "encoder": settings.encoder_lora_rank,
            "scorer": settings.encoder_lora_rank,
            "ranker_base": 0,
        }
        is_causal = model_setting not in encoder_lora_ranks
        model = create_meta_model(getattr(settings, model_setting), is_causal)
        self.parameter_count: int = model.num_parameters()
        self._config, self._tokens_per_example = model.config.get_text_config(), component.tokens_per_example
        self._embedding_size = model.get_input_embeddings().weight.numel()
        self._vocabulary_size = self._config.vocab_size if is_causal else 0
        linear_layers = (
            module
            for module in model.base_model.modules()
            if isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D"
        )
        lora_rank = encoder_lora_ranks.get(model_setting, settings.lora_rank)
        self._adapter_size = lora_rank * sum(sum(layer.weight.shape) for layer in linear_layers)

    def estimate_total(
        self, parallel_config: ParallelConfig, micro_batch_size: int, machine: MachineSpec
    ) -> MemoryEstimate:
        item_size = 2 if machine.bfloat16 else 4
        device_bytes, host_bytes = self.estimate_model_states(parallel_config, machine.world_size, item_size)
        device_bytes += (
            self._estimate_activations(parallel_config, micro_batch_size, item_size) + _PROCESS_OVERHEAD_BYTES
        )
        load_bytes = 4 * self.parameter_count + _PROCESS_OVERHEAD_BYTES  # each rank first loads the model in float32
        if machine.gpu_bytes is None:
            return MemoryEstimate(0, machine.local_world_size * max(device_bytes + host_bytes, load_bytes))
        host_bytes += _PROCESS_OVERHEAD_BYTES
        return MemoryEstimate(device_bytes, machine.local_world_size * max(host_bytes, load_bytes))

    def estimate_model_states(
        self, parallel_config: ParallelConfig, world_size: int, item_size: int
    ) -> tuple[float, float]:
        """Return one rank's bytes of weights, gradients and optimizer state: on its device, and offloaded.

        `item_size` is the bytes per value of the compute dtype. The formulas are from Rajbhandari et al. 2020.
        """
        parameter_count = self.parameter_count
        if self._adapter_size:  # frozen layers are never sharded
            return item_size * parameter_count + 4 * self._embedding_size + 16 * self._adapter_size, 0
        if not parallel_config.zero_stage:
            return (16 + (2 if item_size == 2 else 0)) * parameter_count, 0  # includes autocast's copies
        bucket_bytes = 4 * item_size * min(MAX_BUCKET_SIZE, parameter_count)
        if parallel_config.zero_stage == 2:
            replicated_bytes, offloadable_bytes_per_parameter = item_size * parameter_count + bucket_bytes, 16
        else:
            replicated_bytes = 2 * item_size * self._embedding_size + bucket_bytes
            offloadable_bytes_per_parameter = 16 + item_size
        if parallel_config.offload:
            return replicated_bytes, offloadable_bytes_per_parameter * parameter_count / world_size
        return replicated_bytes + (16 + item_size) * parameter_count / world_size, 0

    def _estimate_activations(self, parallel_config: ParallelConfig, micro_batch_size: int, item_size: int) -> float:
        """A layer stores 17 values per token and hidden unit, and 2.5 per attention score (Korthikanti et al. 2022)."""
        config, token_count = self._config, micro_batch_size * self._tokens_per_example
        width, layer_count = config.hidden_size, config.num_hidden_layers
        attention_value_count = 2.5 * getattr(config, "num_attention_heads", 0) * min(self._tokens_per_example, 512)
        layer_bytes = item_size * token_count * (17 * width + attention_value_count)
        head_bytes = 12 * micro_batch_size * _TARGET_TOKENS_PER_STORY * self._vocabulary_size
        if self._vocabulary_size and not self._adapter_size:
            head_bytes += 3 * item_size * self._embedding_size  # the centered copy of the output embedding
        if parallel_config.gradient_checkpointing:
            return head_bytes + (layer_bytes + 4 * token_count * width * layer_count)
        return head_bytes + layer_bytes * layer_count


def list_parallel_configs(machine: MachineSpec) -> list[ParallelConfig]:
    """Return the configurations that can run on `machine`, roughly from fastest to slowest."""
    strategies = [(0, False)] if machine.world_size == 1 else [(2, False), (3, False)]
    strategies += [(2, True), (3, True)] if machine.gpu_bytes else []
    return [
        ParallelConfig(zero_stage, offload, gradient_checkpointing)
        for zero_stage, offload in strategies
        for gradient_checkpointing in (False, True)
    ]


def check_memory(
    component_name: str,
    estimator: MemoryEstimator,
    parallel_config: ParallelConfig,
    micro_batch_size: int,
    machine: MachineSpec,
) -> MemoryEstimate:
    """Return the estimate if it fits on `machine`. Otherwise, raise an `InputError` with options that would fit."""
    if (estimate := estimator.estimate_total(parallel_config, micro_batch_size, machine)).fits_on(machine):
        return estimate
    alternatives = (
        f"{alternative_config.command_options} --micro-batch {size}".strip()
        for alternative_config in list_parallel_configs(machine)
        for size in (micro_batch_size, 1)
        if estimator.estimate_total(alternative_config, size, machine).fits_on(machine)
    )
    options = next(alternatives, None)
    advice = f"It would fit with {options}." if options else "Use more ranks, a smaller model, or --lora-rank 32."
    available_memory = MemoryEstimate(machine.gpu_bytes or 0, machine.host_bytes)
    raise InputError(
        f"Training the {component_name} needs about {estimate}, but the machine has {available_memory}. {advice} "
        "`cntrl memory` lists all configurations, and --no-memory-check skips this check."
    )
