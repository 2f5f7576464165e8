"""Linear layers as int8 products, for a CPU without bfloat16. Their operators are private to torch."""

import math
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from cntrl.engine.linear import LoraLinear
from cntrl.engine.prepacking import PREPACK_ROW_COUNT

_WEIGHT_CHUNK_SIZE = 128
_ROTATION_BLOCK_SIZE = 32
_INPUT_LIMIT, _INPUT_ZERO_POINT = 127, 128


class Int8Linear(nn.Module):
    """Float32 layers that have the same input as one integer product, which returns their concatenated outputs.

    Each output feature and each input row has its own scale, so a row's result does not depend on the batch. Three
    invertible steps remove outliers before rounding: the input is centered; large input features are scaled down and
    their weights up (SmoothQuant, Xiao et al. 2023); and blocks of features are rotated by a Hadamard matrix.
    """

    def __init__(self, layers: Sequence[LoraLinear], sample_inputs: Tensor, weight_limit: int) -> None:
        super().__init__()
        self.output_sizes = [len(layer.weight) for layer in layers]
        samples = sample_inputs.flatten(0, -2)
        centers = samples.median(0).values  # the first token of a sequence can have huge activations
        factors = _compute_smoothing_factors(layers, samples - centers)
        self._input_factors, self._input_offsets = 1 / factors, -centers / factors
        self._bias = torch.cat([functional.linear(centers, layer.weight, layer.bias) for layer in layers])
        integers, scales = torch.empty(len(self._bias), len(factors), dtype=torch.int8), torch.empty_like(self._bias)
        chunks = [rows for layer in layers for rows in layer.weight.split(_WEIGHT_CHUNK_SIZE)]
        sizes = list(map(len, chunks))
        for rows, integer_rows, row_scales in zip(chunks, integers.split(sizes), scales.split(sizes), strict=True):
            rows = _rotate_blocks(rows * factors)  # each chunk stays in the processor's cache
            row_scales.copy_(_compute_magnitudes(rows)[:, 0] / weight_limit)
            integer_rows.copy_(rows.mul_(1 / row_scales[:, None]).round_())
        packed_weight = torch.ops.onednn.qlinear_prepack(integers, [PREPACK_ROW_COUNT, len(factors)])
        self._weights = packed_weight, scales / _INPUT_LIMIT, torch.zeros(1, dtype=torch.long)
        # The conversion to an integer truncates. A vector is added faster than a broadcast scalar.
        self._rounding_offsets = torch.full_like(factors, _INPUT_ZERO_POINT + 0.5)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = _rotate_blocks(torch.addcmul(self._input_offsets, inputs.flatten(0, -2), self._input_factors))
        magnitudes = _compute_magnitudes(rows)
        torch.addcmul(self._rounding_offsets, rows, magnitudes.reciprocal(), value=_INPUT_LIMIT, out=rows)
        integers = rows.to(torch.int16).to(torch.uint8)  # unlike the direct conversion, both are vectorized
        outputs = torch.ops.onednn.qlinear_pointwise.default(
            integers, 1.0, _INPUT_ZERO_POINT, *self._weights, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self._bias, outputs, magnitudes, out=outputs).view(*inputs.shape[:-1], -1)

    def create_substitutes(self) -> list[nn.Module]:
        """Return a module to replace each of the original layers."""
        if len(self.output_sizes) == 1:
            return [self]
        shared_product = _SharedProduct(self)
        return [_OutputSlice(shared_product, index) for index in range(len(self.output_sizes))]


class _SharedProduct:
    """Computes `layer` once for consecutive requests with the same input tensor, and frees each output once read."""

    def __init__(self, layer: Int8Linear) -> None:
        self._layer = layer
        self._inputs: Tensor | None = None
        self._outputs: dict[int, Tensor] = {}

    def take_output(self, inputs: Tensor, index: int) -> Tensor:
        if inputs is not self._inputs or index not in self._outputs:
            self._outputs = dict(enumerate(self._layer.forward(inputs).split_with_sizes(self._layer.output_sizes, -1)))
        output = self._outputs.pop(index)
        self._inputs = inputs if self._outputs else None
        return output


class _OutputSlice(nn.Module):
    def __init__(self, product: _SharedProduct, index: int) -> None:
        super().__init__()
        self._product, self._index = product, index

    def forward(self, inputs: Tensor) -> Tensor:
        return self._product.take_output(inputs, self._index)


def _compute_smoothing_factors(layers: Sequence[LoraLinear], samples: Tensor) -> Tensor:
    """Return a divisor for each input feature. Random signs stop the rotation from summing correlated features."""
    powers = functional.normalize(samples).square().mean(0)
    weights = torch.cat([layer.weight[:: max(1, len(layer.weight) // _WEIGHT_CHUNK_SIZE)] for layer in layers])
    weight_norms = weights.square().sum(0).sqrt()
    ratios = (powers + powers.median()).sqrt() / (weight_norms + 0.1 * weight_norms.median())
    return ratios.sqrt() * draw_signs(ratios.shape)


def draw_signs(shape: Sequence[int]) -> Tensor:
    """Return pseudorandom values of 1 and -1, which are the same in every call."""
    return torch.randint(2, tuple(shape), generator=torch.Generator().manual_seed(0), dtype=torch.float32) * 2 - 1


def _compute_magnitudes(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(1, True), rows.amin(1, True).neg_()).clamp_min_(1e-20)


def _rotate_blocks(rows: Tensor) -> Tensor:
    """Apply an orthogonal transform, which preserves inner products and spreads an outlier over its block."""
    block_size = math.gcd(rows.shape[1], _ROTATION_BLOCK_SIZE)
    return torch.mm(rows.reshape(-1, block_size), _build_hadamard_matrix(block_size)).view(rows.shape)


@cache
def _build_hadamard_matrix(size: int) -> Tensor:
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1, 1], [1, -1]]) / math.sqrt(2), _build_hadamard_matrix(size // 2))
