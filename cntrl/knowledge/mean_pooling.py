"""Inference with the commonest kind of sentence-transformers model, without importing that library (3 seconds)."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from cntrl.engine.encoders import load_verified_encoder
from cntrl.engine.hardware import Hardware
from cntrl.engine.hub import translate_load_errors
from cntrl.engine.linear import freeze_layers
from cntrl.engine.weights import select_weights

_MODULES = [
    ("sentence_transformers.models.Transformer", ""),
    ("sentence_transformers.models.Pooling", "1_Pooling"),
    ("sentence_transformers.models.Normalize", "2_Normalize"),
]
_IRRELEVANT_KEYS = {"__version__", "word_embedding_dimension", "include_prompt", "similarity_fn_name"}


class MeanPoolingEncoder(nn.Module):
    """A BERT model whose embedding is the mean of its token states."""

    def __init__(self, name: str, hardware: Hardware, adapter: Mapping[str, Tensor] | None, max_tokens: int) -> None:
        """The keys of `adapter` are relative to the first module of a `SentenceTransformer`."""
        super().__init__()
        loader, self.tokenizer = load_verified_encoder(name, hardware, select_weights("model", adapter or {}))
        loader.try_precision(freeze_layers, hardware.dtype)
        loader.try_inference_layers()
        self.model, self._device = loader.model.requires_grad_(False), hardware.device
        self.tokenizer.model_max_length = max_tokens

    def get_embedding_dimension(self) -> int:
        return self.model.config.hidden_size

    def forward(self, texts: Sequence[str]) -> Tensor:
        inputs = self.tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt").to(self._device)
        mask = inputs["attention_mask"][..., None]
        return (self.model(**inputs)[0].float() * mask).sum(1) / mask.sum(1)


def load_mean_pooling_encoder(
    name: str, hardware: Hardware, adapter: Mapping[str, Tensor] | None
) -> MeanPoolingEncoder | None:
    """Return `None` if the model `name` has any module or setting that `MeanPoolingEncoder` does not implement."""
    modules = _read_config(name, "modules.json") or []
    if [(module.get("type"), module.get("path")) for module in modules] not in (_MODULES, _MODULES[:2]):
        return None
    file_names = "sentence_bert_config.json", "1_Pooling/config.json", "config_sentence_transformers.json"
    configs = [_read_config(name, file_name) for file_name in file_names]
    if None in configs or (_read_config(name, "config.json") or {}).get("model_type") != "bert":
        return None
    settings = {key: value for config in configs for key, value in config.items() if value}
    if settings.keys() - _IRRELEVANT_KEYS != {"max_seq_length", "pooling_mode_mean_tokens"}:
        return None
    return MeanPoolingEncoder(name, hardware, adapter, settings["max_seq_length"])


def _read_config(name: str, file_name: str) -> Any:
    """Return `None` for a missing or invalid file. sentence-transformers then applies its default, or reports it."""
    from transformers.utils import cached_file

    with translate_load_errors(name):
        try:
            return json.loads(Path(cached_file(name, file_name) or "").read_bytes())
        except (OSError, ValueError):
            return None
