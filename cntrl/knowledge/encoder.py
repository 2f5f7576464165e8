"""Sentence embeddings. A sentence-transformers model replaces the paper's Universal Sentence Encoder."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from cntrl.common.progress import track_progress
from cntrl.engine import attention
from cntrl.engine.hardware import Hardware
from cntrl.engine.hub import find_cached_revision, hash_model_directory, translate_load_errors
from cntrl.engine.linear import freeze_layers, merge_adapter, replace_activations, set_dropout
from cntrl.engine.verification import PROBE_TEXTS, VerifiedLoader
from cntrl.knowledge.mean_pooling import MeanPoolingEncoder, load_mean_pooling_encoder

_BATCH_TOKEN_COUNT = 1_024
_TOKENIZER_BATCH_SIZE = 20_000


class Embedder(ABC):
    """Maps texts to vectors."""

    def __init__(self, name: str, hardware: Hardware) -> None:
        self.name, self._hardware = name, hardware

    @abstractmethod
    def embed_batch(self, texts: Sequence[str]) -> torch.Tensor:
        """Embed `texts` in one forward pass: [texts, dimension]."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hexadecimal digest that changes whenever the weights do. It is part of the key of cached vectors."""

    @property
    @abstractmethod
    def _tokenizer(self) -> Any: ...

    @torch.no_grad()
    def embed_texts(self, texts: Sequence[str], label: str | None) -> torch.Tensor:
        """Embed any number of `texts` as float16 vectors. `label` describes the progress bar, if any."""
        vectors = torch.empty(len(texts), self._dimension, dtype=torch.half)
        with track_progress(label, len(texts)) if label else nullcontext(lambda _: None) as advance_progress:
            for rows in self._batch_by_length(texts):
                vectors[rows] = self.embed_batch([texts[row] for row in rows]).half().cpu()
                advance_progress(len(rows))
        return vectors

    @cached_property
    def _dimension(self) -> int:
        return self.embed_batch([""]).shape[1]

    def _batch_by_length(self, texts: Sequence[str]) -> Iterator[np.ndarray]:
        """Yield batches of indices with equal token counts, which need no padding and few oneDNN kernels."""
        starts = range(0, len(texts), _TOKENIZER_BATCH_SIZE)
        chunks = (list(texts[start : start + _TOKENIZER_BATCH_SIZE]) for start in starts)
        encodings = (self._tokenizer(chunk, truncation=True) for chunk in chunks)
        lengths = np.array([len(token_ids) for encoding in encodings for token_ids in encoding["input_ids"]])
        max_token_count = _BATCH_TOKEN_COUNT * (1 if self._hardware.device.type == "cpu" else 16)
        for length in np.unique(lengths):
            rows, batch_size = np.flatnonzero(lengths == length), max(1, max_token_count // length)
            yield from np.split(rows, range(batch_size, len(rows), batch_size))


class SentenceEncoder(Embedder):
    """A sentence-transformers model that returns unit vectors. It is loaded on first use."""

    def embed_batch(self, texts: Sequence[str]) -> torch.Tensor:
        return encode_texts(self._model, texts)

    @cached_property
    def fingerprint(self) -> str:
        """The digest of a local model's files, or the commit hash of a hub model."""
        if Path(self.name).is_dir():
            return hash_model_directory(Path(self.name))
        full_name = self._tokenizer.name_or_path  # loading the model may download a new revision
        return find_cached_revision(self.name) or find_cached_revision(full_name) or ""

    @property
    def _tokenizer(self) -> Any:
        return self._model.tokenizer

    @cached_property
    def _model(self) -> Any:
        return load_encoder(self.name, self._hardware, for_inference=True)


def load_encoder(
    name: str, hardware: Hardware, adapter: Mapping[str, torch.Tensor] | None = None, *, for_inference: bool = False
) -> Any:
    """Load a frozen model for `encode_texts`, with the optimizations that reproduce the library's vectors."""
    if for_inference and (encoder := load_mean_pooling_encoder(name, hardware, adapter)):
        return encoder
    from sentence_transformers import SentenceTransformer

    def load_model() -> Any:
        with translate_load_errors(name):
            model = SentenceTransformer(name, device="cpu").float().eval().requires_grad_(False)
        merge_adapter(model[0], adapter)
        set_dropout(model[0], 0)
        model.requires_library_encode = False
        return model.to(hardware.device)

    loader = VerifiedLoader(
        load_model, partial(encode_texts, texts=PROBE_TEXTS), partial(_encode_with_library, texts=PROBE_TEXTS)
    )
    if not loader.check_model():
        loader.model.requires_library_encode = True
        return loader.model
    loader.try_optimizations(
        lambda model: attention.enable_padded_attention(model[0].auto_model),
        lambda model: replace_activations(model[0]),
    )
    loader.try_precision(lambda model, dtype: freeze_layers(model[0], dtype), hardware.dtype)
    if for_inference:
        loader.try_inference_layers()
    return loader.model


def encode_texts(model: Any, texts: Sequence[str]) -> torch.Tensor:
    """Return unit vectors: [texts, dimension]. Unlike `SentenceTransformer.encode`, this is differentiable."""
    if isinstance(model, MeanPoolingEncoder):
        return functional.normalize(model(texts), dim=-1)
    if model.requires_library_encode:
        return _encode_with_library(model, texts)
    device = next(model.parameters()).device
    features = model.preprocess(list(texts), prompt=model.prompts.get(model.default_prompt_name))
    features = {key: value.to(device) if torch.is_tensor(value) else value for key, value in features.items()}
    return functional.normalize(model(features)["sentence_embedding"][:, : model.truncate_dim].float(), dim=-1)


def _encode_with_library(model: Any, texts: Sequence[str]) -> torch.Tensor:
    vectors = model.encode(list(texts), convert_to_tensor=True, show_progress_bar=False)
    return functional.normalize(vectors.float(), dim=-1)
