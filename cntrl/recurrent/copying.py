"""A gate between generating a word and copying one, for CCM, CopyNet and HLSTM+Copy."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cntrl.config.recurrent import RecurrentSettings
from cntrl.recurrent.attention import MASKED_LOGIT, AttentionMemory
from cntrl.recurrent.layers import DecoderOutput
from cntrl.recurrent.lexicon import Lexicon
from cntrl.recurrent.seq2seq import EncoderOutput, Seq2Seq
from cntrl.recurrent.vocabulary import PAD


class CopySource(NamedTuple):
    """The `conditioning` of a `CopyingModel`: an attention memory with one word at each position."""

    word_ids: Tensor
    """[batch, positions]. A row that starts with `PAD` has nothing to copy."""
    memory: AttentionMemory
    compute_weights: Callable[[Tensor], Tensor]
    """Maps the decoder's states to attention weights: [batch, steps, positions]."""


class CopyingModel(Seq2Seq):
    """P(y) = (1 - γ) P_c(y) + γ P_e(y), where P_e sums the attention weights of the positions whose word is y."""

    def __init__(self, settings: RecurrentSettings, lexicon: Lexicon, **extra_widths: int) -> None:
        super().__init__(settings, lexicon, **extra_widths)
        self.gate = nn.Linear(settings.width, 1)

    def predict_words(
        self, encoder_output: EncoderOutput, decoder_output: DecoderOutput, targets: Tensor | None = None
    ) -> Tensor:
        source: CopySource = encoder_output.conditioning
        weights = source.compute_weights(decoder_output.states)[decoder_output.mask].float()
        word_ids = source.word_ids[decoder_output.batch_indices]
        gate_logits = self.compute_gate_logits(word_ids, decoder_output)
        generated = super().predict_words(encoder_output, decoder_output, targets)
        copied = self.words.sum_by_word(weights, word_ids, targets).clamp_min(1e-30).log()
        return torch.logaddexp(
            functional.logsigmoid(-gate_logits) + generated, functional.logsigmoid(gate_logits) + copied
        )

    def compute_gate_logits(self, word_ids: Tensor, decoder_output: DecoderOutput) -> Tensor:
        """Return the logit of γ = sigmoid(V_o^T a_t). γ is zero at a step whose row of `word_ids` is empty."""
        return self.gate(decoder_output.features).float().masked_fill(word_ids[:, :1] == PAD, MASKED_LOGIT)
