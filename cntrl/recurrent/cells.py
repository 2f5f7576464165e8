"""One time step of torch's LSTM and GRU cells, with their weights wrapped in a `SharedMatrix`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cntrl.recurrent.shared_matrix import SharedMatrix


class CellState(NamedTuple):
    hidden: Tensor
    cell: Tensor
    """The cell state of an LSTM. A GRU passes it through unchanged."""


StepFunction = Callable[[Tensor, CellState], CellState]


def create_lstm_step(cell: Any) -> StepFunction:
    """Return a step function that is equivalent to the `nn.LSTMCell` `cell`, valid for one backward pass."""
    weights = SharedMatrix(torch.cat([cell.weight_ih, cell.weight_hh], 1))
    bias = (cell.bias_ih + cell.bias_hh).to(weights.matrix.dtype)

    def run_step(inputs: Tensor, state: CellState) -> CellState:
        gates = weights.apply_linear(torch.cat([inputs, state.hidden], 1)) + bias
        input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 1)
        cell_state = forget_gate.sigmoid() * state.cell + input_gate.sigmoid() * candidate.tanh()
        return CellState(output_gate.sigmoid() * cell_state.tanh(), cell_state)

    return run_step


def create_gru_step(cell: Any) -> StepFunction:
    """Return a step function that is equivalent to the `nn.GRUCell` `cell`, valid for one backward pass."""
    input_weights, hidden_weights = SharedMatrix(cell.weight_ih), SharedMatrix(cell.weight_hh)
    input_bias, hidden_bias = (bias.to(hidden_weights.matrix.dtype) for bias in (cell.bias_ih, cell.bias_hh))

    def run_step(inputs: Tensor, state: CellState) -> CellState:
        sizes = [2 * cell.hidden_size, cell.hidden_size]
        input_gates, input_candidate = (input_weights.apply_linear(inputs) + input_bias).split(sizes, 1)
        hidden_gates, hidden_candidate = (hidden_weights.apply_linear(state.hidden) + hidden_bias).split(sizes, 1)
        reset_gate, update_gate = (input_gates + hidden_gates).sigmoid().chunk(2, 1)
        candidate = (input_candidate + reset_gate * hidden_candidate).tanh()
        return CellState(torch.lerp(candidate, state.hidden, update_gate), state.cell)

    return run_step
