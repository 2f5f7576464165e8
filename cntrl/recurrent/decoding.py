"""Token selection: greedy, as in the talk, or by top-k sampling."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cntrl.config.settings import Decoding
from cntrl.recurrent.vocabulary import END, PAD, UNKNOWN


@dataclass(frozen=True)
class TokenSampler:
    rngs: Sequence[random.Random]
    """One generator per batch row, so that a row's output does not depend on the rest of the batch."""
    decoding: Decoding | None = None
    """Provides `top_k` and `temperature`. With `None`, selection is greedy."""

    def sample_uniform(self, column_count: int, reference_tensor: Tensor) -> Tensor:
        """Return samples from [0, 1) with the dtype and device of `reference_tensor`: [batch, column_count]."""
        return reference_tensor.new_tensor([[rng.random() for _ in range(column_count)] for rng in self.rngs])

    def select_tokens(self, log_probabilities: Tensor, allow_end: bool) -> Tensor:
        """Return one word id per row, never `PAD` or `UNKNOWN`."""
        scores = log_probabilities.clone()
        scores[:, [PAD, UNKNOWN] if allow_end else [PAD, UNKNOWN, END]] = -torch.inf
        if not self.decoding:
            return scores.argmax(-1)
        top_scores, top_ids = scores.topk(min(self.decoding.top_k, scores.shape[1]))
        cumulative_probabilities = (top_scores / self.decoding.temperature).softmax(-1).cumsum(-1)
        thresholds = self.sample_uniform(1, reference_tensor=top_scores) * cumulative_probabilities[:, -1:]
        return top_ids.gather(1, torch.searchsorted(cumulative_probabilities, thresholds))[:, 0]
