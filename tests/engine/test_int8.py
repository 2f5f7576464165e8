"""Quantized layers against the float32 layers that they replace."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from cntrl.engine.backbone import Backbone
from cntrl.engine.hardware import Hardware
from cntrl.engine.inference import Engine, Prefix
from cntrl.engine.int8 import Int8Linear
from cntrl.engine.linear import LoraLinear
from cntrl.engine.quantization import LOGIT_BUDGET, VECTOR_BUDGET, quantize_layers
from tests import tiny_models

pytestmark = pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="int8 needs an x86 processor")


def create_layer():
    torch.manual_seed(0)
    return LoraLinear(torch.randn(300, 256), torch.randn(300), torch.float32)


@pytest.mark.parametrize("activation", [torch.nn.Identity(), torch.nn.GELU()])
def test_layer_is_accurate_with_outlier_features_and_independent_of_the_batch(activation):
    layer, magnitudes = create_layer(), torch.ones(256).index_fill_(0, torch.tensor([3, 77]), 30)
    samples, inputs = (activation(torch.randn(40, 256)) * magnitudes for _ in range(2))
    inputs[1] *= 1000
    quantized_layer = Int8Linear([layer], samples, weight_limit=63)
    actual, expected = quantized_layer(inputs), layer(inputs)
    assert ((actual - expected).norm(dim=1) / expected.norm(dim=1)).mean() < 0.02
    torch.testing.assert_close(quantized_layer(inputs[5:6]), actual[5:6])


def test_inaccurate_layer_stays_in_float32():
    model = torch.nn.ModuleDict({"accurate": create_layer(), "inaccurate": create_layer()})
    inputs = torch.randn(20, 256)
    model.inaccurate.weight[:, 1] = -model.inaccurate.weight[:, 0]
    cancelling_inputs = torch.cat([1e4 * inputs[:, :1].expand(-1, 2), inputs[:, 2:]], 1)

    def run_probe():
        return model.accurate(inputs) + model.inaccurate(cancelling_inputs)

    assert quantize_layers(model, run_probe, 63, VECTOR_BUDGET)
    assert [type(layer) for layer in model.values()] == [Int8Linear, LoraLinear]


def test_layers_with_a_common_input_share_a_product_in_any_call_order():
    model = torch.nn.ModuleList([create_layer(), LoraLinear(torch.randn(256, 256), None, torch.float32)])
    original_layers, inputs, other_inputs = list(model), torch.randn(20, 256), torch.randn(3, 256)
    assert quantize_layers(model, lambda: torch.cat([layer(inputs) for layer in model], 1), 63, VECTOR_BUDGET)
    assert model[0]._product is model[1]._product
    for index, rows in [(1, inputs), (0, inputs), (0, inputs), (0, inputs), (1, other_inputs), (0, inputs)]:
        expected = original_layers[index](rows)
        assert 0 < (model[index](rows) - expected).norm() / expected.norm() < 0.03


@pytest.mark.parametrize("budget", [LOGIT_BUDGET, VECTOR_BUDGET])
def test_direction_predicts_the_measured_error(budget):
    torch.manual_seed(0)
    expected, change = 2 * torch.randn(4000, 50), 0.05 * torch.randn(4000, 50)
    estimate = (budget.draw_direction(expected) * change).square().sum().item()
    assert estimate == pytest.approx(budget.measure_error(expected + change, expected), rel=0.1)


def test_layer_stays_in_float32_if_the_gradient_underestimates_its_error():
    model, inputs = torch.nn.Sequential(create_layer()), torch.randn(20, 256)
    expected = model(inputs)
    assert not quantize_layers(model, lambda: 1 + (model(inputs) - expected).square() * 100, 63, VECTOR_BUDGET)
    assert isinstance(model[0], LoraLinear)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_quantized_engine_stays_close_to_transformers(tmp_path, family):
    tiny_models.save_language_model(tmp_path, family, hidden_size=256, initializer_range=0.03)
    with torch.inference_mode():  # a caller's mode must not disable the backward pass
        engine = Engine(Backbone(str(tmp_path), Hardware(torch.device("cpu"), torch.float32, int8_limit=63)))
    assert engine.uses_cache and engine.backbone.is_quantized
    tokens = list(range(50, 90))
    with torch.no_grad():
        expected = AutoModelForCausalLM.from_pretrained(tmp_path)(torch.tensor([tokens])).logits[0, -1].log_softmax(-1)
    actual = engine.compute_logits(engine.extend_prefixes([Prefix()], [tokens]))[0].log_softmax(-1)[: len(expected)]
    assert 0 < (expected.exp() * (expected - actual)).sum() < 0.005
