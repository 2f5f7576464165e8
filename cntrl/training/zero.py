"""The DeepSpeed ZeRO training backend, which shards optimizer state, gradients and weights across ranks."""

import os
import shutil
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cntrl.common.errors import InputError
from cntrl.common.files import attribute_write_errors
from cntrl.distributed import ProcessGroup
from cntrl.engine.hardware import Hardware
from cntrl.engine.weights import Weights
from cntrl.training.backend import Result, create_optimizer
from cntrl.training.config import ParallelConfig, TrainingConfig

MAX_BUCKET_SIZE = 50_000_000
"""The maximum number of parameters in one collective operation."""


class _ForwardWrapper(nn.Module):
    """Runs a function as a forward pass, because DeepSpeed hooks `forward` but objectives call submodules directly."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.inner = module  # this name is part of the keys in saved shards

    def forward(self, function: Callable[[], Any]) -> Any:
        return function()


class ZeroBackend:
    def __init__(
        self,
        module: nn.Module,
        config: TrainingConfig,
        parallel_config: ParallelConfig,
        hardware: Hardware,
        process_group: ProcessGroup,
    ) -> None:
        self._module, self._process_group, self._current_tag = module, process_group, ""
        deepspeed_config = _build_deepspeed_config(module, config, parallel_config, hardware, process_group.world_size)
        process_group.init_backend()
        os.environ.setdefault("LOCAL_RANK", "0")  # DeepSpeed reads it even without a launcher
        with redirect_stdout(sys.stderr):  # DeepSpeed binds its log handler to `sys.stdout` on import
            self._deepspeed = deepspeed = import_deepspeed()
            deepspeed.init_distributed(auto_mpi_discovery=False)
            wrapper = _ForwardWrapper(module)
            if deepspeed_config["zero_optimization"]["stage"] == 3:
                self._shard_parameters(wrapper, deepspeed_config, hardware.device)
            optimizer = create_optimizer(module, config)
            self._engine = deepspeed.initialize(model=wrapper, optimizer=optimizer, config=deepspeed_config)[0]

    def _shard_parameters(self, module: nn.Module, deepspeed_config: Mapping[str, Any], device: torch.device) -> None:
        """Shard one parameter at a time, so that the whole model is never on one GPU.

        DeepSpeed then neither casts nor moves the module. Buffers, such as rotary frequencies, keep their dtype.
        """
        for parameter in module.parameters() if deepspeed_config["bf16"]["enabled"] else ():
            parameter.data = parameter.data.bfloat16()
        for buffer in module.buffers():
            buffer.data = buffer.data.to(device)
        self._deepspeed.zero.Init(module=module, config_dict_or_path=deepspeed_config)

    def close(self) -> None:
        self._engine.destroy()  # DeepSpeed's globals would retain this component's state while the next one trains

    def train_step(self, loss_functions: Sequence[Callable[[], Tensor]], learning_rate: float) -> float:
        for parameter_group in self._engine.optimizer.param_groups:
            parameter_group["lr"] = learning_rate
        mean_loss = 0.0
        for compute_loss in loss_functions:
            loss = self._engine(compute_loss)
            mean_loss += loss.item() / len(loss_functions)
            self._engine.backward(loss)
            self._engine.step()  # updates the weights only after the last micro-batch
        return mean_loss

    def run_evaluation(self, function: Callable[[], Result]) -> Result:
        return self._engine(function)

    def gather_weights(self) -> Weights:
        weights = {}
        for name, parameter in self._module.named_parameters():
            if parameter.requires_grad:
                with self._deepspeed.zero.GatheredParameters(parameter):
                    if self._process_group.is_main_process:
                        weights[name] = parameter.detach().to("cpu", copy=True)
        return weights

    def export_state(self, checkpoint_path: Path, step: int) -> dict[str, Any]:
        """The shards that the existing checkpoint file refers to are kept until the next call."""
        shard_directory, tag = checkpoint_path.with_suffix(".shards"), f"step-{step}"
        if self._process_group.is_main_process:
            for stale_path in (path for path in shard_directory.glob("step-*") if path.name != self._current_tag):
                shutil.rmtree(stale_path)
        self._process_group.barrier()
        with attribute_write_errors(shard_directory):
            self._engine.save_checkpoint(shard_directory, tag, save_latest=False)
        self._process_group.barrier()
        self._current_tag = tag
        return {"shards": tag}

    def restore_state(self, checkpoint_path: Path, state: Mapping[str, Any]) -> None:
        shard_directory, tag = checkpoint_path.with_suffix(".shards"), state["shards"]
        self._current_tag = tag
        if not (shard_directory / tag).is_dir() or not self._engine.load_checkpoint(str(shard_directory), tag)[0]:
            raise InputError(f"{shard_directory / tag} is missing. --out must be on a file system shared by all nodes.")


def import_deepspeed() -> Any:
    try:
        import deepspeed
    except ModuleNotFoundError as error:
        raise InputError("Multiple ranks, --zero and --offload need DeepSpeed: pip install '.[deepspeed]'.") from error
    # On a CPU, DeepSpeed would spend a minute or more compiling this extension, which only its inference engine uses.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    # DeepSpeed calls these deprecated torch functions.
    warnings.filterwarnings("ignore", ".*(all_gather_into_tensor|reduce_scatter_tensor)", FutureWarning)
    return deepspeed


def _build_deepspeed_config(
    module: nn.Module, config: TrainingConfig, parallel_config: ParallelConfig, hardware: Hardware, world_size: int
) -> dict[str, Any]:
    # A LoRA adapter is small and stays in float32. Its frozen layers are buffers, which ZeRO-3 does not shard.
    trains_all_weights = all(parameter.requires_grad for parameter in module.parameters())
    stage = parallel_config.zero_stage if trains_all_weights else 2
    bucket_size = min(MAX_BUCKET_SIZE, sum(parameter.numel() for parameter in module.parameters()))
    zero_config: dict[str, Any] = {
        "stage": stage,
        "reduce_bucket_size": bucket_size,
        "allgather_bucket_size": bucket_size,
    }
    if stage == 3:
        zero_config |= {"sub_group_size": 2 * bucket_size, "stage3_max_live_parameters": 4 * bucket_size}
    if parallel_config.offload:
        offload_config = {"device": "cpu", "pin_memory": hardware.device.type == "cuda"}
        zero_config |= {"offload_optimizer": offload_config}
        if stage == 3:
            zero_config |= {"offload_param": offload_config}
    return {
        "train_batch_size": config.batch_size,
        "train_micro_batch_size_per_gpu": config.get_micro_batch_size(world_size),
        "gradient_clipping": config.max_gradient_norm,
        "bf16": {"enabled": trains_all_weights and hardware.dtype == torch.bfloat16},
        "zero_optimization": zero_config,
        "zero_force_ds_cpu_optimizer": False,  # torch's fused AdamW also runs on the CPU, and needs no compiler
    }
