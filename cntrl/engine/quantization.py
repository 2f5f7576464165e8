"""The selection of the layers that can run in int8 within a budget for the model's output error."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cntrl.engine.hardware import release_free_memory
from cntrl.engine.int8 import Int8Linear, draw_signs
from cntrl.engine.linear import LoraLinear
from cntrl.engine.prepacking import iterate_cpu_layers

_MIN_FEATURE_COUNT = 256
"""In a layer with fewer input or output features, quantizing the input costs more than the product saves."""
_MAX_ATTEMPTS = 3
_RETRY_MARGIN = 0.8

logger = logging.getLogger(__name__)


class ErrorBudget(NamedTuple):
    """A limit on a measure of output error to which independent errors contribute additively."""

    measure_error: Callable[[Tensor, Tensor], float]
    draw_direction: Callable[[Tensor], Tensor]
    """Maps the expected output to a random z, such that a small change d has the error E[(z · d)²]."""
    limit: float


def _measure_divergence(logits: Tensor, expected_logits: Tensor) -> float:
    log_probabilities = logits.log_softmax(-1), expected_logits.log_softmax(-1)
    return functional.kl_div(*log_probabilities, reduction="batchmean", log_target=True).item()


def _draw_fisher_direction(logits: Tensor) -> Tensor:
    probabilities = logits.softmax(-1)
    direction = probabilities.sqrt() * draw_signs(logits.shape)
    return (direction - probabilities * direction.sum(-1, True)) / math.sqrt(2 * len(logits))


def _measure_squared_error(vectors: Tensor, expected_vectors: Tensor) -> float:
    return ((vectors - expected_vectors).square().sum() / expected_vectors.square().sum()).item()


LOGIT_BUDGET = ErrorBudget(_measure_divergence, _draw_fisher_direction, 0.0025)
"""Half of the intended KL divergence of 0.005, because the layers are also calibrated on the probe."""
VECTOR_BUDGET = ErrorBudget(_measure_squared_error, lambda vectors: draw_signs(vectors.shape) / vectors.norm(), 0.05**2)


class _LayerTrace(NamedTuple):
    parent: nn.Module
    name: str
    layer: LoraLinear
    inputs: Tensor
    outputs: Tensor
    gradient: Tensor


class _Replacement(NamedTuple):
    parent: nn.Module
    name: str
    original: nn.Module
    substitute: nn.Module


class _Candidate(NamedTuple):
    replacements: list[_Replacement]
    error: float
    weight_count: int


@torch.no_grad()
def quantize_layers(model: nn.Module, run_probe: Callable[[], Tensor], weight_limit: int, budget: ErrorBudget) -> bool:
    """Replace large float32 layers with `Int8Linear`, as far as the output of `run_probe` stays within `budget`.

    One backward pass estimates each layer's contribution to the error. The layers with the least error per weight
    are selected, and their joint error is then measured. Returns whether any layer was replaced.
    """
    try:
        expected_output, groups = _trace_layers(model, run_probe, budget)
    except RuntimeError:
        logger.debug("int8 disabled: the model has no backward pass.", exc_info=True)
        return False
    release_free_memory()  # the autograd graph
    candidates = [_create_candidate(groups.pop(), weight_limit) for _ in range(len(groups))]  # frees each trace
    selected = sorted(
        (candidate for candidate in candidates if candidate.error <= budget.limit),
        key=lambda candidate: candidate.error / candidate.weight_count,
    )
    estimate_limit = budget.limit
    for _ in range(_MAX_ATTEMPTS):
        while (estimate := sum(candidate.error for candidate in selected)) > estimate_limit:
            selected.pop()
        if not selected:
            break
        replacements = [replacement for candidate in selected for replacement in candidate.replacements]
        for parent, name, _, substitute in replacements:
            setattr(parent, name, substitute)
        try:
            error = budget.measure_error(run_probe(), expected_output)
        except RuntimeError:  # for example, the model requires a layer's output to be contiguous
            error = math.inf
        share = sum(item.weight_count for item in selected) / sum(item.weight_count for item in candidates)
        logger.debug("int8 for %.0f%% of the weights: error %.2g, estimated as %.2g.", 100 * share, error, estimate)
        if error <= budget.limit:
            return True
        for parent, name, original, _ in replacements:
            setattr(parent, name, original)
        estimate_limit = _RETRY_MARGIN * estimate * budget.limit / error
    return False


def _trace_layers(
    model: nn.Module, run_probe: Callable[[], Tensor], budget: ErrorBudget
) -> tuple[Tensor, list[list[_LayerTrace]]]:
    """Return the probe's output, and the traces of the eligible layers, grouped by their input tensor."""
    layers = [
        (parent, name, layer)
        for parent, name, _, layer in iterate_cpu_layers(model)
        if layer.weight.dtype == torch.float32 and min(layer.weight.shape) >= _MIN_FEATURE_COUNT
    ]
    if not layers:
        return torch.empty(0), []
    calls: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def record_call(layer: nn.Module, inputs: tuple[Tensor, ...], outputs: Tensor) -> None:
        calls[layer] = inputs[0], outputs.requires_grad_()

    hooks = [layer.register_forward_hook(record_call) for *_, layer in layers]
    try:
        with torch.enable_grad():
            output = run_probe()
    finally:
        for hook in hooks:
            hook.remove()
    layers = [entry for entry in layers if entry[2] in calls]
    layer_outputs = [calls[layer][1] for *_, layer in layers]
    gradients = torch.autograd.grad(output, layer_outputs, budget.draw_direction(output), materialize_grads=True)
    groups = defaultdict(list)
    for (parent, name, layer), gradient in zip(layers, gradients, strict=True):
        inputs, outputs = calls[layer]
        groups[id(inputs)].append(_LayerTrace(parent, name, layer, inputs.detach(), outputs.detach(), gradient))
    return output.detach(), list(groups.values())


def _create_candidate(traces: list[_LayerTrace], weight_limit: int) -> _Candidate:
    """Quantize layers with a common input, and estimate their error as if each output's error were independent."""
    substitutes = Int8Linear([trace.layer for trace in traces], traces[0].inputs, weight_limit).create_substitutes()
    replacements, error = [], 0.0
    for trace, substitute in zip(traces, substitutes, strict=True):
        replacements.append(_Replacement(trace.parent, trace.name, trace.layer, substitute))
        error += (substitute(traces[0].inputs) - trace.outputs).mul_(trace.gradient).square_().sum().item()
    return _Candidate(replacements, error, sum(trace.layer.weight.numel() for trace in traces))
