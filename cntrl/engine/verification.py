"""Verifying each optimization of a loaded model against the library's own output on a short probe input."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from cntrl.engine.prepacking import prepack_layers, unpack_layers
from cntrl.engine.quantization import VECTOR_BUDGET, quantize_layers

PROBE_TEXTS = (
    "Maria missed the last train home, so she walked along the river until she found a small hotel that was open.",
    "The dog barked.",
)
"""Their lengths differ, so that a batch of both has padding."""
_TOLERANCES = {torch.float32: 3e-4, torch.bfloat16: 0.1}
"""Maximum relative L2 error of an output vector. Structural changes are therefore verified in float32."""

Model = TypeVar("Model")
logger = logging.getLogger(__name__)


@torch.no_grad()
def check_output(compute_output: Callable[[], Tensor], expected_output: Tensor, dtype: torch.dtype) -> bool:
    """Return whether `compute_output` returns the vectors `expected_output`, to the precision of `dtype`, without
    raising.
    """
    try:
        actual_output = compute_output().float().cpu()
    except Exception:  # a model can reject an optimization with any exception type
        logger.debug("Optimization disabled: it raised.", exc_info=True)
        return False
    if actual_output.shape != expected_output.shape:
        return False
    relative_error = (
        ((actual_output - expected_output).norm(dim=-1) / expected_output.norm(dim=-1).clamp_min(1e-12)).max().item()
    )
    logger.debug("Relative error %.2g in %s; tolerance %g.", relative_error, dtype, _TOLERANCES[dtype])
    return relative_error <= _TOLERANCES[dtype]  # false for NaN


def try_prepack(model: nn.Module, run_probe: Callable[[], Tensor], expected_output: Tensor) -> None:
    """Prepack the model's linear layers, and restore them unless `run_probe` still returns `expected_output`."""
    if prepack_layers(model) and not check_output(run_probe, expected_output, torch.bfloat16):
        unpack_layers(model)


class VerifiedLoader(Generic[Model]):
    """Loads a model as the library runs it, then keeps only the optimizations that preserve its output.

    Optimizations modify the model in place, so a rejected one is undone by loading the model again. Keeping a copy
    instead would double the peak memory of every load.
    """

    def __init__(
        self,
        load_model: Callable[[], Model],
        run_probe: Callable[[Model], Tensor],
        run_reference: Callable[[Model], Tensor] | None = None,
    ) -> None:
        """`run_reference` computes the library's output, if `run_probe` on the unmodified model does not."""
        self._load_model, self._run_probe = load_model, run_probe
        self._accepted_optimizations: list[Callable[[Model], object]] = []
        self.model = load_model()
        with torch.no_grad():
            self.expected_output = (run_reference or run_probe)(self.model).float().cpu()

    def check_model(self, dtype: torch.dtype = torch.float32) -> bool:
        return check_output(partial(self._run_probe, self.model), self.expected_output, dtype)

    def try_optimization(self, optimize_model: Callable[[Model], object], dtype: torch.dtype = torch.float32) -> bool:
        """Apply `optimize_model`, after which the model computes in `dtype`. Returns whether it was kept."""

        def run_optimized_model() -> Tensor:
            optimize_model(self.model)
            return self._run_probe(self.model)

        if check_output(run_optimized_model, self.expected_output, dtype):
            self._accepted_optimizations.append(optimize_model)
            return True
        del self.model
        self.model = self._load_model()
        for apply_optimization in self._accepted_optimizations:
            apply_optimization(self.model)
        return False

    def try_optimizations(self, *optimizations: Callable[[Model], object]) -> None:
        """Verify float32 `optimizations` with one probe if all of them pass, and otherwise one at a time."""
        if not self.try_optimization(lambda model: [optimize_model(model) for optimize_model in optimizations]):
            for optimize_model in optimizations:
                self.try_optimization(optimize_model)

    def try_precision(self, convert_model: Callable[[Model, torch.dtype], object], dtype: torch.dtype) -> torch.dtype:
        """Apply `convert_model` with `dtype`, else with float32, else not at all. Returns the model's resulting
        dtype.
        """
        for candidate in dict.fromkeys([dtype, torch.float32]):
            if self.try_optimization(lambda model, target=candidate: convert_model(model, target), candidate):  # type: ignore[misc]
                return candidate
        return torch.float32

    def try_inference_layers(self: "VerifiedLoader[Any]", int8_limit: int | None = None) -> None:
        """Prepack the linear layers or, with `int8_limit`, quantize them. They can no longer be trained afterwards."""
        run_probe = partial(self._run_probe, self.model)
        if int8_limit:
            quantize_layers(self.model, run_probe, int8_limit, VECTOR_BUDGET)
        try_prepack(self.model, run_probe, self.expected_output)
