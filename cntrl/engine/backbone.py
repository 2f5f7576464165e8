"""A causal language model from transformers, run on packed sequences without padding."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import Any

import torch
from torch import Tensor, nn

from cntrl.engine import attention
from cntrl.engine.device_map import assign_devices
from cntrl.engine.hardware import Hardware, release_free_memory
from cntrl.engine.head import VOCABULARY_BLOCK_SIZE, LibraryHead, TrainableHead, create_centered_head, pad_logits
from cntrl.engine.hub import translate_load_errors
from cntrl.engine.linear import (
    emulate_float32,
    freeze_layers,
    merge_adapter,
    replace_activations,
    replace_norms,
    set_dropout,
)
from cntrl.engine.packing import BranchMask, PackedAttention, PaddedAttention, concatenate_tokens
from cntrl.engine.quantization import LOGIT_BUDGET, quantize_layers
from cntrl.engine.verification import PROBE_TEXTS, VerifiedLoader, try_prepack

_UNLIMITED_LENGTH = 1 << 20
# Within its window or first chunk, local attention equals full attention.
_LENGTH_LIMIT_KEYS = ("max_position_embeddings", "sliding_window", "attention_chunk_size")
_PROBE_TOKEN_COUNT = 26  # enough for `BagAttention` to use its prefill path
_CALIBRATION_TEXT = 'Ben opened the box.\n2 keys, coin: gold is a metal | "Why are they here?" he asked.\nNobody knew.'
"""It adds the digits, punctuation and line breaks that `PROBE_TEXTS` lacks."""


class Backbone(nn.Module):
    """A frozen language model that returns a hidden state per token; `head` maps hidden states to logits.

    A model that does not support packing (one with recurrent layers, attention sinks or scaled logits, or without
    transformers' `AttentionInterface`) runs padded, in float32 and without a KV cache. It returns logits directly,
    and its `head` is the identity.
    """

    model: Any
    head: nn.Module
    is_quantized = False
    _is_prepared = False

    @torch.inference_mode(False)  # `quantize_layers` runs a backward pass
    def __init__(self, name: str, hardware: Hardware, adapter: Mapping[str, Tensor] | None = None) -> None:
        """Load the hub name or directory `name`, and merge the LoRA weights `adapter` into it."""
        super().__init__()
        self.device = torch.device("cpu") if hardware.extra_devices else hardware.device  # `assign_devices` splits it
        checkpoint_dtype = "auto" if hardware.dtype == torch.bfloat16 else torch.float32
        load_model = partial(self._load_library_model, checkpoint_dtype, adapter)
        if hardware.dtype == torch.float32:  # one probe verifies everything
            self._load_verified(name, hardware, load_model, Backbone._freeze_layers)
        else:
            loader = self._load_verified(name, hardware, load_model)
            target_dtype = hardware.dtype if self.supports_packing else torch.float32
            self.dtype = loader.try_precision(Backbone._freeze_layers, target_dtype)
        self.requires_grad_(False)
        self.model = self.model.base_model if self.supports_packing else self.model
        self.device = hardware.device

    def _load_verified(
        self, name: str, hardware: Hardware, load_model: Callable[[], Any], *last_optimizations: Callable[[Any], object]
    ) -> VerifiedLoader[Any]:
        from transformers import AutoTokenizer

        self.name, self.hardware = name, hardware
        with translate_load_errors(name):
            self.tokenizer = AutoTokenizer.from_pretrained(name)
        loader = VerifiedLoader(load_model, Backbone._run_probe, Backbone._run_reference)
        self.probe_logits = loader.expected_output
        """The library's logits after the second token of `probe_tokens` and after each of the last two."""
        optimizations: list[Callable[[Any], object]] = [replace_activations, replace_norms]
        if getattr(self.model, "_supports_attention_backend", False):
            optimizations.append(Backbone._enable_packing)
        loader.try_optimizations(*optimizations, *last_optimizations)
        return loader

    def _load_library_model(
        self, dtype: torch.dtype | str, adapter: Mapping[str, Tensor] | None = None, dropout: float = 0
    ) -> "Backbone":
        """Load the weights in `dtype` directly to `self.device`. The model computes in float32."""
        from transformers import AutoModelForCausalLM

        self.model, self.head = nn.Identity(), nn.Identity()  # frees a rejected model before the next one loads
        self.supports_packing, self.dtype = False, torch.float32
        release_free_memory()  # earlier models: a memory-mapped checkpoint cannot reuse their heap blocks
        with translate_load_errors(self.name):
            options = {} if self.device.type == "cpu" else {"device_map": self.device}
            self.model = model = AutoModelForCausalLM.from_pretrained(self.name, dtype=dtype, **options).eval()
        self.parameter_count: int = model.num_parameters()
        self.body_name: str = model.base_model_prefix
        text_config = model.config.get_text_config()
        self.max_tokens: int = min(getattr(text_config, key, None) or _UNLIMITED_LENGTH for key in _LENGTH_LIMIT_KEYS)
        token_ids = self.tokenizer.encode(PROBE_TEXTS[0], add_special_tokens=False) or [0]
        self.probe_tokens = list(islice(cycle(token_ids), min(_PROBE_TOKEN_COUNT, self.max_tokens)))
        merge_adapter(model.base_model, adapter)
        emulate_float32(model)
        set_dropout(model, dropout)
        return self

    def _run_reference(self) -> Tensor:
        input_ids = torch.tensor([self.probe_tokens], device=self.device)
        logits = self.model(input_ids=input_ids, use_cache=False).logits[0, [1, -2, -1]]
        self._vocabulary_size = logits.shape[-1]
        return self.normalize_logits(logits)

    def _run_probe(self) -> Tensor:
        """Run the first two probe tokens and the whole probe as two sequences, which must not attend to each other."""
        return self.normalize_logits(self.head(self([self.probe_tokens[:2], self.probe_tokens])[[1, -2, -1]]))

    def _compute_calibration_logits(self) -> Tensor:
        """Run one sequence with a start token and one without. Their first tokens can have extreme activations."""
        start_tokens = [] if self.tokenizer.bos_token_id is None else [self.tokenizer.bos_token_id]
        tokens = start_tokens + self.tokenizer.encode(_CALIBRATION_TEXT, add_special_tokens=False)
        return self.head(self([self.probe_tokens, tokens[: self.max_tokens]]))

    def normalize_logits(self, logits: Tensor) -> Tensor:
        """Remove the vocabulary padding and the mean from `logits`. Neither affects the softmax."""
        logits = logits[:, : self._vocabulary_size].float()
        return logits - logits.mean(-1, keepdim=True)

    def _enable_packing(self) -> None:
        attention.register_attention()
        self.model.set_attn_implementation(attention.PACKED_ATTENTION)
        self.head, self.supports_packing = LibraryHead(self.model.get_output_embeddings()), True

    def _freeze_layers(self, dtype: torch.dtype = torch.float32) -> None:
        if self.supports_packing:
            self.head = create_centered_head(self.model.get_output_embeddings(), dtype)
        freeze_layers(self.body, dtype)

    @property
    def body(self) -> Any:
        """The model without its output layer: the part that LoRA adapts."""
        return self.model.base_model

    @property
    def logit_count(self) -> int:
        """The size of the vocabulary, with its padding."""
        return self._vocabulary_size + -self._vocabulary_size % VOCABULARY_BLOCK_SIZE

    @torch.inference_mode(False)
    def prepare_for_inference(self) -> "Backbone":
        """Move the model to its devices and convert its layers. It can no longer be trained afterwards."""
        if self._is_prepared:
            return self
        self.head.to(self.device)
        assign_devices(self.model, self.hardware)
        if self.supports_packing:
            if int8_limit := self.hardware.int8_limit:
                self.is_quantized = quantize_layers(self, self._compute_calibration_logits, int8_limit, LOGIT_BUDGET)
                release_free_memory()  # the float32 weights that were converted
            try_prepack(self, self._run_probe, self.probe_logits)
        self._is_prepared = True
        return self

    def enable_gradient_checkpointing(self) -> None:
        self.model.activation_checkpointing_enable()

    def forward(self, sequences: Sequence[Sequence[int]], branch_mask: BranchMask | None = None) -> Tensor:
        """Return the concatenated hidden states of `sequences`: [tokens, hidden_size].

        `branch_mask` requires `supports_packing`.
        """
        if self.supports_packing:
            create_attention = PaddedAttention if self.hardware.batches_attention else PackedAttention
            packing = create_attention(list(map(len, sequences)), self.device, branch_mask)
            return self.run_packed(concatenate_tokens(sequences, self.device), packing)
        assert branch_mask is None
        input_ids = nn.utils.rnn.pad_sequence(list(map(torch.tensor, sequences)), batch_first=True).to(self.device)
        logits = self.model(input_ids=input_ids, use_cache=False).logits  # causal attention masks the right padding
        return pad_logits(torch.cat([row[: len(tokens)] for row, tokens in zip(logits, sequences, strict=True)]))

    def run_packed(self, tokens: Tensor, packing: attention.SequenceAttention) -> Tensor:
        """Run the concatenated `tokens` of several sequences as one row. `packing` computes the attention."""
        token_count, input_ids, position_ids = len(tokens), tokens[None], packing.positions[None]
        if tokens.is_cpu and (padding_count := pad_row_count(token_count) - token_count):
            input_ids, position_ids = (nn.functional.pad(ids, (0, padding_count)) for ids in (input_ids, position_ids))
        with self._get_autocast_context():
            outputs = self.body(input_ids=input_ids, position_ids=position_ids, packing=packing, use_cache=False)
        return outputs[0][0, :token_count]

    def _get_autocast_context(self) -> AbstractContextManager[Any]:
        return nullcontext()


class TrainableBackbone(Backbone):
    """A `Backbone` for full fine-tuning: every weight is trainable."""

    def __init__(self, name: str, hardware: Hardware, dropout: float) -> None:
        nn.Module.__init__(self)
        self.device = torch.device("cpu")  # the training backend moves the model, because it may have to shard it
        loader = self._load_verified(name, hardware, partial(self._load_library_model, torch.float32, None, dropout))
        target_dtype = hardware.dtype if self.supports_packing else torch.float32
        loader.try_precision(TrainableBackbone._enable_mixed_precision, target_dtype)
        self.hardware, self.device = replace(hardware, dtype=self.dtype), hardware.device

    def _enable_mixed_precision(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        if self.supports_packing:
            self.head = TrainableHead(self.model.get_output_embeddings(), dtype)

    def _get_autocast_context(self) -> AbstractContextManager[Any]:
        return Hardware(self.device, self.dtype).autocast()


def pad_row_count(row_count: int) -> int:
    """Round `row_count` up to one of a few sizes, because oneDNN compiles a kernel for each new shape."""
    multiple = 1 if row_count <= 2 else 4 if row_count <= 32 else 16 if row_count <= 256 else 64
    return row_count + -row_count % multiple
