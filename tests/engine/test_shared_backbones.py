"""A generator is loaded once while it is in use."""

import weakref

import torch

from cntrl.engine.hardware import Hardware
from cntrl.engine.inference import Engine, Prefix
from cntrl.engine.weights import load_backbone
from tests import tiny_models

FLOAT32 = Hardware(torch.device("cpu"), torch.float32)


def test_engines_share_a_backbone_until_its_files_change(tmp_path):
    tiny_models.save_language_model(tmp_path)
    engines = [Engine(load_backbone(tmp_path, "unused", FLOAT32)) for _ in range(2)]
    assert engines[0].backbone is engines[1].backbone
    assert torch.equal(*(engine.compute_logits(engine.extend_prefixes([Prefix()], [[5, 6]])) for engine in engines))
    tiny_models.save_language_model(tmp_path, hidden_size=48)
    assert load_backbone(tmp_path, "unused", FLOAT32).model.config.hidden_size == 48


def test_unused_backbone_is_freed_without_a_garbage_collection(tmp_path):
    engine = Engine(load_backbone(tiny_models.save_language_model(tmp_path), "unused", FLOAT32))
    reference = weakref.ref(engine.backbone.model)
    del engine
    assert reference() is None
