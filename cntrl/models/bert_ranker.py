"""The paper's ranker (section 2.4): one BERT encodes contexts and facts, with a separate projection for each."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from cntrl.common.errors import InputError
from cntrl.common.files import write_atomically
from cntrl.engine.encoders import load_verified_encoder
from cntrl.engine.hardware import Hardware
from cntrl.engine.hub import hash_model_directory
from cntrl.engine.linear import freeze_layers
from cntrl.engine.weights import Weights, save_pretrained, select_weights
from cntrl.knowledge.encoder import Embedder
from cntrl.models.layout import join_items

_PROJECTIONS_FILE = "projections.safetensors"
_KNOWLEDGE_SEGMENT, _STORY_SEGMENT = 0, 1
_MAX_TOKENS, _DROPOUT = 512, 0.1  # appendix A.2
_CONTEXT_BATCH_SIZE = 8

Context = Sequence[tuple[Sequence[str], str]]
"""A (facts, sentence) pair for each sentence of a partial story."""
SegmentedTokens = list[tuple[int, int]]
"""(token id, segment id) pairs."""


class BertRanker(nn.Module):
    def __init__(self, base_model: str, hardware: Hardware, *, for_inference: bool = False) -> None:
        super().__init__()
        loader, self.tokenizer = load_verified_encoder(base_model, hardware, dropout=0 if for_inference else _DROPOUT)
        config = loader.model.config
        if getattr(config, "type_vocab_size", 0) < 2:
            raise InputError(f"{base_model} has no segment ids, which the paper's ranker needs. Give a BERT model.")
        with hardware.autocast():
            if not loader.check_model(hardware.dtype):
                hardware = replace(hardware, dtype=torch.float32)
        if for_inference:
            with hardware.autocast():
                loader.try_precision(freeze_layers, hardware.dtype)
                loader.try_inference_layers()
        self.bert, self._hardware = loader.model, hardware
        self.projections = nn.ModuleDict(
            {name: nn.Linear(config.hidden_size, config.hidden_size, bias=False) for name in ("context", "fact")}
        )
        self._max_length = min(_MAX_TOKENS, config.max_position_embeddings) - 1  # without [CLS]
        self.eval().to(hardware.device)

    @classmethod
    def from_directory(cls, directory: Path, hardware: Hardware, *, for_inference: bool = False) -> "BertRanker":
        if not (directory / _PROJECTIONS_FILE).is_file():
            raise InputError(f"{directory} holds no trained ranker. Run `cntrl train` to completion, or copy it again.")
        ranker = cls(str(directory), hardware, for_inference=for_inference)
        ranker.projections.load_state_dict(load_file(directory / _PROJECTIONS_FILE))
        return ranker

    @classmethod
    def load_for_inference(cls, directory: Path, hardware: Hardware) -> "BertRanker":
        return cls.from_directory(directory, hardware, for_inference=True).requires_grad_(False)

    def save_checkpoint(self, directory: Path, weights: Weights) -> None:
        save_pretrained(directory, self.bert, self.tokenizer, select_weights("bert", weights))
        with write_atomically(directory / _PROJECTIONS_FILE) as temporary_path:
            temporary_path.write_bytes(save(select_weights("projections", weights)))

    def embed_contexts(self, contexts: Sequence[Context]) -> Tensor:
        """Return the paper's V_x for each context. A long context is truncated from the left."""
        return self._embed_tokens("context", list(map(self.encode_context, contexts)))

    def embed_facts(self, facts: Sequence[str]) -> Tensor:
        """Return the paper's V_j for each fact."""
        return self._embed_tokens("fact", self._tokenize_texts(facts, _KNOWLEDGE_SEGMENT))

    @torch.inference_mode()
    def compute_queries(self, contexts: Sequence[Context]) -> Tensor:
        """Run `embed_contexts` in batches without gradients, and return the vectors on the CPU."""
        starts = range(0, len(contexts), _CONTEXT_BATCH_SIZE)
        batches = (contexts[start : start + _CONTEXT_BATCH_SIZE] for start in starts)
        return torch.cat(list(map(self.embed_contexts, batches))).cpu()

    def encode_context(self, context: Context) -> SegmentedTokens:
        knowledge = self._tokenize_texts([join_items(facts) for facts, _ in context], _KNOWLEDGE_SEGMENT)
        sentences = self._tokenize_texts([sentence for _, sentence in context], _STORY_SEGMENT)
        return [token for facts, sentence in zip(knowledge, sentences, strict=True) for token in facts + sentence]

    def _tokenize_texts(self, texts: Sequence[str], segment_id: int) -> list[SegmentedTokens]:
        sequences = self.tokenizer(list(texts), add_special_tokens=False, split_special_tokens=True)["input_ids"]
        return [[(token, segment_id) for token in (*tokens, self.tokenizer.sep_token_id)] for tokens in sequences]

    def _embed_tokens(self, projection_name: str, sequences: Sequence[SegmentedTokens]) -> Tensor:
        cls_token = self.tokenizer.cls_token_id, _KNOWLEDGE_SEGMENT
        rows = [torch.tensor([cls_token, *tokens[-self._max_length :]]) for tokens in sequences]
        token_ids, segment_ids = nn.utils.rnn.pad_sequence(rows, True, -1).to(self._hardware.device).unbind(-1)
        with self._hardware.autocast():
            outputs = self.bert(
                input_ids=token_ids.clamp_min(0), token_type_ids=segment_ids.clamp_min(0), attention_mask=token_ids >= 0
            )
            return self.projections[projection_name](outputs[0][:, 0]).float()


class FactEmbedder(Embedder):
    """Embeds a knowledge base with `ranker`, which was loaded from `directory`."""

    def __init__(self, ranker: BertRanker, directory: Path, hardware: Hardware) -> None:
        super().__init__("bert-ranker", hardware)
        self._ranker, self._directory = ranker, directory

    def embed_batch(self, texts: Sequence[str]) -> Tensor:
        return self._ranker.embed_facts(texts)

    @cached_property
    def fingerprint(self) -> str:
        return hash_model_directory(self._directory)

    @property
    def _tokenizer(self) -> Any:
        return self._ranker.tokenizer
