"""A matrix that every time step of a recurrence multiplies by, with a single gradient computation.

Autograd would compute a full gradient of the matrix at each step and sum them. Here each step only stores the two
low-rank factors of its gradient, and one matrix product at the end of the backward pass gives the sum.
"""

from typing import Any

import torch
from torch import Tensor

GradientFactors = list[tuple[Tensor, Tensor]]


class SharedMatrix:
    """Wraps `matrix`, of shape [rows, columns] or [batch, rows, columns]."""

    def __init__(self, matrix: Tensor) -> None:
        if torch.is_autocast_enabled(matrix.device.type):
            matrix = matrix.to(torch.get_autocast_dtype(matrix.device.type))
        self._factors: GradientFactors = []
        self.matrix: Tensor = _GradientAccumulator.apply(matrix.contiguous(), self._factors)

    def combine_rows(self, weights: Tensor) -> Tensor:
        """Return `weights @ matrix`."""
        return _DeferredMatmul.apply(weights.to(self.matrix.dtype), self.matrix, False, self._factors)

    def apply_linear(self, vectors: Tensor) -> Tensor:
        """Return `vectors @ matrix.T`, like a linear layer without bias."""
        return _DeferredMatmul.apply(vectors.to(self.matrix.dtype), self.matrix, True, self._factors)


class _DeferredMatmul(torch.autograd.Function):
    """A matrix product whose backward pass appends the factors of the matrix's gradient to `factors`."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, matrix: Tensor, is_transposed: bool, factors: GradientFactors) -> Tensor:
        context.save_for_backward(inputs, matrix)
        context.transposed, context.factors = is_transposed, factors
        return inputs @ (matrix.mT if is_transposed else matrix)

    @staticmethod
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor, None, None, None]:
        inputs, matrix = context.saved_tensors
        context.factors.append((grad_output, inputs.detach()) if context.transposed else (inputs.detach(), grad_output))
        return grad_output @ (matrix if context.transposed else matrix.mT), None, None, None


class _GradientAccumulator(torch.autograd.Function):
    """An identity whose backward pass runs after that of every `_DeferredMatmul`, and sums their gradients."""

    @staticmethod
    def forward(context: Any, matrix: Tensor, factors: GradientFactors) -> Tensor:
        context.factors = factors
        return matrix.view_as(matrix)

    @staticmethod
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        if not context.factors:
            return grad_output, None
        row_factors, column_factors = (torch.cat(factors, -2) for factors in zip(*context.factors, strict=True))
        context.factors.clear()
        return grad_output + row_factors.mT @ column_factors, None
