"""Linear layers for a frozen model: low-precision weights and LoRA."""

import copy
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from cntrl.common.errors import InputError

# The classes in transformers that compute the tanh approximation of GELU.
_TANH_GELU_CLASSES = ("NewGELUActivation", "FastGELUActivation", "GELUTanh", "PytorchGELUTanh")


class LoraLinear(nn.Module):
    """y = x Wᵀ + b + x Aᵀ Bᵀ, where only A and B are trainable (Hu et al. 2021). `add_lora` creates A and B."""

    weight: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.register_buffer("weight", weight.detach().to(dtype).contiguous())  # [out_features, in_features]
        self.register_buffer("bias", None if bias is None else bias.detach().to(dtype))
        self.lora_A: nn.Linear | None = None
        self.lora_B: nn.Linear | None = None
        self.product: Any = None
        """A faster implementation of the frozen part; see `prepack_frozen_layers`."""

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.to(self.weight.dtype).flatten(0, -2)
        outputs = self.product(rows) if self.product else functional.linear(rows, self.weight, self.bias)
        if self.lora_A is not None and self.lora_B is not None:
            outputs.addmm_(rows @ self.lora_A.weight.to(outputs.dtype).T, self.lora_B.weight.to(outputs.dtype).T)
        return outputs.unflatten(0, inputs.shape[:-1])


@torch.no_grad()
def merge_adapter(model: nn.Module, adapter: Mapping[str, Tensor] | None) -> None:
    """Add the LoRA weights `adapter` to the layers of `model`. The sum is computed in float32, and rounded once."""
    reference_counts = Counter(id(weight) for _, weight in model.named_parameters(remove_duplicate=False))
    for parent, name, path, module in iterate_submodules(model):
        if adapter and f"{path}.lora_A.weight" in adapter:
            if reference_counts[id(module.weight)] > 1:  # a tied weight has a separate adapter at each path
                setattr(parent, name, module := copy.deepcopy(module))
            weight = _get_linear_weight(module)
            factors = (adapter[f"{path}.lora_{factor}.weight"].to(weight.device, torch.float32) for factor in "BA")
            if weight.dtype != torch.float32 or _get_class_name(module) != "Conv1D":
                weight.copy_(weight.float().addmm_(*factors))
            else:  # the sum has the layout of `LoraLinear`, which therefore needs no copy
                module.weight.data = torch.addmm(weight, *factors).T


class _Upcast(nn.Module):
    def forward(self, weight: Tensor) -> Tensor:
        return weight.float()


def emulate_float32(model: nn.Module) -> None:
    """Make a 16-bit `model` compute in float32. Its linear weights are converted on each use, not stored twice."""
    for module in list(model.modules()):
        for name, weight in list(module.named_parameters(recurse=False)):
            if not weight.is_floating_point() or weight.dtype == torch.float32:
                continue
            if name == "weight" and _is_linear(module):
                parametrize.register_parametrization(module, name, _Upcast(), unsafe=True)
            else:
                weight.data = weight.data.float()


def _is_linear(module: nn.Module) -> bool:
    return _get_class_name(module) in ("Linear", "Conv1D")


def _get_class_name(module: nn.Module) -> str:
    return parametrize.type_before_parametrizations(module).__name__


def freeze_layers(model: nn.Module, dtype: torch.dtype) -> None:
    """Freeze `model`, and replace its linear layers with `LoraLinear` layers in `dtype`."""
    model.requires_grad_(False)
    for parent, name, _, module in iterate_submodules(model):
        if _is_linear(module):
            setattr(parent, name, LoraLinear(_get_linear_weight(module), module.bias, dtype))
    for weight in model.parameters():
        weight.data = weight.data.clone()  # any remaining view keeps the whole checkpoint memory-mapped


def _get_linear_weight(module: Any) -> Tensor:
    """Return a view of shape [out_features, in_features]."""
    return module.weight.T if _get_class_name(module) == "Conv1D" else module.weight


def replace_activations(model: nn.Module) -> None:
    """Replace transformers' GELU modules with the faster `nn.GELU`."""
    for parent, name, _, module in iterate_submodules(model):
        class_name = type(module).__name__
        if class_name in _TANH_GELU_CLASSES or class_name == "GELUActivation":
            setattr(parent, name, nn.GELU("tanh" if class_name in _TANH_GELU_CLASSES else "none"))


class _FusedRmsNorm(nn.Module):
    def __init__(self, norm: Any) -> None:
        super().__init__()
        self.weight, self._epsilon = norm.weight, norm.variance_epsilon

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.rms_norm(inputs, self.weight.shape, self.weight.to(inputs.dtype), self._epsilon)


def replace_norms(model: nn.Module) -> None:
    """Replace transformers' RMS norms of the Llama type, which launch seven kernels, with torch's fused one."""
    for parent, name, _, module in iterate_submodules(model):
        if type(module).__name__.endswith("RMSNorm") and hasattr(module, "variance_epsilon"):
            setattr(parent, name, _FusedRmsNorm(module))


def set_dropout(model: nn.Module, dropout: float) -> None:
    """Set every dropout probability of `model` to `dropout`."""
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = dropout
        for attribute in ("attention_dropout", "hidden_dropout", "dropout"):
            if isinstance(getattr(module, attribute, None), float):
                setattr(module, attribute, float(dropout))


def add_lora(model: nn.Module, rank: int) -> None:
    """Add trainable factors of rank `rank` to every `LoraLinear` in `model`."""
    layers = [module for module in model.modules() if isinstance(module, LoraLinear)]
    if not layers:
        raise InputError(
            f"{type(model).__name__} cannot be trained with LoRA: replacing its linear layers changes its output. "
            "Use another pretrained model."
        )
    for layer in layers:
        out_features, in_features = layer.weight.shape
        layer.lora_A = nn.Linear(in_features, rank, bias=False, device=layer.weight.device)
        layer.lora_B = nn.Linear(rank, out_features, bias=False, device=layer.weight.device)
        nn.init.normal_(layer.lora_A.weight, std=1 / math.sqrt(in_features))
        nn.init.zeros_(layer.lora_B.weight)


def iterate_submodules(model: nn.Module) -> Iterator[tuple[nn.Module, str, str, Any]]:
    """Yield (parent, attribute name, dotted path, module). Lookups are lazy, so a replaced module can be freed."""
    paths = [path for path, _ in model.named_modules(remove_duplicate=False)]
    for path in [path for path in paths if path and "parametrizations" not in path.split(".")]:
        parent_path, _, name = path.rpartition(".")
        parent = model.get_submodule(parent_path)
        yield parent, name, path, getattr(parent, name)
