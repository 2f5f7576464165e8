"""Linear layers with weights that are prepacked for oneDNN. Their operators are private to torch, and CPU-only."""

from collections.abc import Iterator
from typing import Any

import psutil
import torch
from torch import Tensor, nn

from cntrl.engine.linear import LoraLinear, iterate_submodules

PREPACK_ROW_COUNT = 64
"""The row count that oneDNN chooses a weight layout for."""
_MAX_TRAINING_MEMORY_SHARE = 0.08
# Attribute names of a linear layer and of the sibling activation that is its only consumer, in GPT-2 and in BERT.
_ACTIVATION_BY_LAYER = {"c_fc": "act", "dense": "intermediate_act_fn"}


class PrepackedLinear(nn.Module):
    """A `LoraLinear` with its weight reordered for oneDNN."""

    def __init__(self, layer: LoraLinear, gelu_approximation: str | None = None) -> None:
        """With `gelu_approximation` ("tanh" or "none"), a GELU is fused into the layer."""
        super().__init__()
        self._dtype, self._bias, self.gelu_approximation = layer.weight.dtype, layer.bias, gelu_approximation
        self._weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight, PREPACK_ROW_COUNT)
        self._post_op: tuple[str, list[float], str] = (
            ("gelu", [], gelu_approximation) if gelu_approximation else ("none", [], "")
        )

    def forward(self, inputs: Tensor) -> Tensor:
        operator = torch.ops.mkldnn._linear_pointwise.default
        return operator(inputs.to(self._dtype), self._weight, self._bias, *self._post_op)

    def unpack_weight(self) -> LoraLinear:
        return LoraLinear(self._weight.to_dense(), self._bias, self._dtype)


def prepack_layers(model: nn.Module) -> bool:
    """Replace each `LoraLinear` on the CPU with a `PrepackedLinear`, and return whether there was any.

    Each original weight is freed at once, so that the next packed weight can reuse its memory.
    """
    is_changed = False
    for parent, name, _, layer in iterate_cpu_layers(model):
        gelu_approximation = None
        activation_name = _ACTIVATION_BY_LAYER.get(name, "")
        if isinstance(activation := getattr(parent, activation_name, None), nn.GELU):
            gelu_approximation = activation.approximate
            setattr(parent, activation_name, nn.Identity())
        setattr(parent, name, PrepackedLinear(layer, gelu_approximation))
        is_changed = True
    return is_changed


def unpack_layers(model: nn.Module) -> None:
    """Undo `prepack_layers`."""
    for parent, name, _, layer in iterate_submodules(model):
        if isinstance(layer, PrepackedLinear):
            setattr(parent, name, layer.unpack_weight())
            if layer.gelu_approximation:
                setattr(parent, _ACTIVATION_BY_LAYER[name], nn.GELU(layer.gelu_approximation))


class _PrepackedProduct:
    """The frozen part of a `LoraLinear`, with its gradient."""

    def __init__(self, layer: LoraLinear) -> None:
        self.original = PrepackedLinear(layer)
        self.transposed = PrepackedLinear(LoraLinear(layer.weight.T, None, layer.weight.dtype))

    def __call__(self, rows: Tensor) -> Tensor:
        return _ProductFunction.apply(rows, self)


class _ProductFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, product: _PrepackedProduct) -> Tensor:
        context.product = product
        return product.original(rows)

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor, None]:
        return context.product.transposed(output_gradient.contiguous()), None


def prepack_frozen_layers(model: nn.Module) -> None:
    """Train through oneDNN in float32, except on Intel's processors, where torch's default library is as fast.

    This keeps two more copies of each weight, so a model that is large for the machine's memory is left unchanged.
    """
    layers = [layer for *_, layer in iterate_cpu_layers(model) if layer.weight.dtype == torch.float32]
    is_small = (
        sum(layer.weight.nbytes for layer in layers) <= _MAX_TRAINING_MEMORY_SHARE * psutil.virtual_memory().total
    )
    capabilities = torch.cpu.get_capabilities()
    if is_small and capabilities.get("avx2") and "Intel" not in str(capabilities.get("cpu_name")):
        for layer in layers:
            layer.product = _PrepackedProduct(layer)


def iterate_cpu_layers(model: nn.Module) -> Iterator[tuple[nn.Module, str, str, LoraLinear]]:
    """Filter `iterate_submodules`. Yields nothing if torch was built without oneDNN, as it is for macOS."""
    for parent, name, path, layer in iterate_submodules(model):
        if isinstance(layer, LoraLinear) and layer.weight.is_cpu and torch.backends.mkldnn.is_available():
            yield parent, name, path, layer
