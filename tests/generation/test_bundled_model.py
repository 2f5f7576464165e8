"""The bundled weights, on the pretrained models in the local hub cache."""

import huggingface_hub.constants
import pytest
import torch
from safetensors.torch import load_file

from cntrl import Storyteller
from cntrl.config.settings import BUNDLED_MODELS, ModelSettings, get_model_directory
from cntrl.engine.hardware import Hardware
from cntrl.engine.hub import find_cached_revision
from cntrl.text.keywords import contains_keyword

pytestmark = pytest.mark.slow

FLOAT32 = Hardware(torch.device("cpu"), torch.float32)


@pytest.fixture(scope="module", params=BUNDLED_MODELS)
def storyteller(request, tmp_path_factory):
    settings = ModelSettings.load_if_present(request.param)
    if not all(map(find_cached_revision, (settings.base, settings.encoder, settings.scorer))):
        pytest.skip("the base models are not in the hub cache; run `make models`")
    facts_file = tmp_path_factory.mktemp("bundled") / "facts.tsv"
    facts_file.write_text("HasA\thill\tbottom\nIsA\thike\twalk\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        yield Storyteller(request.param, facts_file, hardware=FLOAT32)


def test_bundled_model_follows_a_keyword(storyteller):
    [story] = storyteller.generate("Tom hiked up the hill.", keywords={2: "bottom"}, sentences=2)
    assert len(story.sentences) == 2 and story.sentences[1][-1] in ".!?"
    assert contains_keyword(story.sentences[1], "bottom")
    assert [contains_keyword(fact, "bottom") for fact in story.knowledge[1]] == [True]
    assert storyteller.pipeline.engine.uses_cache


def test_every_bundled_adapter_weight_names_a_layer(storyteller):
    """`merge_adapter` ignores a key that names no layer, so a renamed module would silently lose its adapter."""
    backbone = storyteller.pipeline.engine.backbone
    modules_by_file = {
        "generator/adapter_model.safetensors": (backbone.body, f"base_model.model.{backbone.body_name}."),
        "ranker.safetensors": (storyteller.pipeline._ranker.encoder, "encoder.0."),
        "scorer.safetensors": (storyteller.selector._score_candidates._scorer, ""),
    }
    for file_name, (module, prefix) in modules_by_file.items():
        keys = load_file(get_model_directory(storyteller.name) / file_name)
        layer_names = {key.removeprefix(prefix).split(".lora_")[0] for key in keys if ".lora_" in key}
        layer_names.discard("model.pooler.dense")  # mean pooling does not use it
        assert layer_names and layer_names <= dict(module.named_modules()).keys(), file_name
