"""Splitting a model by layers, on simulated devices."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

from cntrl import InputError
from cntrl.engine import device_map
from cntrl.engine.backbone import Backbone
from cntrl.engine.hardware import Hardware
from cntrl.engine.inference import Engine, Prefix
from tests import tiny_models

CPU, SECOND_CPU, THIRD_CPU = torch.device("cpu"), torch.device("cpu", 1), torch.device("cpu", 2)


@pytest.fixture(autouse=True)
def _ignore_cpu_index(monkeypatch):
    """A tensor moved to `cpu:1` reports the device `cpu`, so accelerate would move it repeatedly."""
    monkeypatch.setattr("accelerate.utils.modeling.check_device_same", lambda first, second: first.type == second.type)


def load_backbone(directory, family, extra_devices, dtype=torch.float32):
    tiny_models.save_language_model(directory, family, intermediate_size=64, num_hidden_layers=6)
    return Backbone(str(directory), Hardware(CPU, dtype, extra_devices))


def limit_memory(monkeypatch, backbone, fractions):
    """Set the free memory of each device in `fractions` to that multiple of the size of `backbone`'s model."""
    model_bytes = device_map.count_weight_bytes(backbone.model)
    monkeypatch.setattr(device_map, "get_memory_capacity", lambda device: fractions[device] * model_bytes)


@pytest.mark.parametrize("family", ["gpt2", "llama", "bloom"])
def test_split_model_gives_the_same_logits(family, tmp_path, monkeypatch):
    backbone = load_backbone(tmp_path, family, (SECOND_CPU,))
    limit_memory(monkeypatch, backbone, {CPU: 1.2, SECOND_CPU: 9})
    engines = Engine(backbone), Engine(Backbone(str(tmp_path), Hardware(CPU, torch.float32)))
    assert set(backbone.model.hf_device_map.values()) == {CPU, SECOND_CPU}
    assert engines[0].uses_cache == engines[1].uses_cache == (family != "bloom")
    actual, expected = (
        engine.compute_logits(engine.extend_prefixes([Prefix()] * 2, [[1, 2, 3], [4, 5]])) for engine in engines
    )
    torch.testing.assert_close(actual, expected)


def test_layers_fill_the_devices_in_order(tmp_path, monkeypatch):
    devices = [CPU, SECOND_CPU, THIRD_CPU]
    backbone = load_backbone(tmp_path, "llama", tuple(devices[1:]))
    limit_memory(monkeypatch, backbone, {CPU: 0.8, SECOND_CPU: 0.35, THIRD_CPU: 9})
    layer_devices = backbone.prepare_for_inference().model.hf_device_map
    device_indices = [devices.index(layer_devices[f"layers.{index}"]) for index in range(6)]
    assert device_indices == sorted(device_indices) and set(device_indices) == {0, 1, 2}


def test_model_that_fits_stays_on_one_device(tmp_path, monkeypatch):
    backbone = load_backbone(tmp_path, "llama", (SECOND_CPU,))
    limit_memory(monkeypatch, backbone, {CPU: 9, SECOND_CPU: 9})
    assert backbone.prepare_for_inference().model.hf_device_map == {"": CPU}


def test_model_that_fits_nowhere_is_rejected(tmp_path, monkeypatch):
    backbone = load_backbone(tmp_path, "llama", (SECOND_CPU,))
    limit_memory(monkeypatch, backbone, {CPU: 0.5, SECOND_CPU: 0.5})
    with pytest.raises(InputError, match="fewer ranks"):
        backbone.prepare_for_inference()


def test_no_operation_of_a_split_model_mixes_devices(tmp_path, monkeypatch):
    """Fake tensors raise where real tensors on two GPUs would, and can be copied back from the meta device."""
    meta_device = torch.device("meta")
    backbone = load_backbone(tmp_path, "llama", (meta_device,), torch.bfloat16)
    limit_memory(monkeypatch, backbone, {CPU: 1.2, meta_device: 9})
    device_map.assign_devices(backbone.model, backbone.hardware)
    assert [backbone.body.layers[index].mlp.up_proj.weight.device for index in (0, 5)] == [CPU, meta_device]
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        assert backbone.head(backbone([[1, 2, 3], [4, 5]])).device == CPU
