"""Prepacked weights against torch's own layers."""

import pytest
import torch

from cntrl.engine.backbone import Backbone
from cntrl.engine.hardware import Hardware
from cntrl.engine.head import compute_cross_entropy
from cntrl.engine.linear import LoraLinear, add_lora
from cntrl.engine.prepacking import prepack_frozen_layers, prepack_layers, unpack_layers
from tests import tiny_models


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_prepacked_frozen_layers_give_the_same_gradients(tmp_path, monkeypatch):
    backbone = Backbone(str(tiny_models.save_language_model(tmp_path)), Hardware(torch.device("cpu"), torch.float32))
    add_lora(backbone.body, 4)
    weights = [torch.nn.init.normal_(weight, std=0.1) for weight in backbone.parameters() if weight.requires_grad]

    def compute_gradients():
        loss = compute_cross_entropy(backbone.head, backbone([[1, 2, 3], [4, 5]]), torch.arange(5)).mean()
        return torch.autograd.grad(loss, weights)

    expected = compute_gradients()
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True, "cpu_name": "AMD EPYC"})
    prepack_frozen_layers(backbone)
    assert backbone.head.product
    torch.testing.assert_close(compute_gradients(), expected, atol=1e-5, rtol=1e-3)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_unpacking_restores_the_weight_and_the_fused_activation():
    layer = LoraLinear(torch.randn(70, 70), torch.randn(70), torch.float32)
    model = torch.nn.ModuleDict({"c_fc": layer, "act": torch.nn.GELU("tanh")})
    assert prepack_layers(model) and isinstance(model.act, torch.nn.Identity)
    unpack_layers(model)
    assert torch.equal(model.c_fc.weight, layer.weight) and torch.equal(model.c_fc.bias, layer.bias)
    assert model.act.approximate == "tanh"
