"""The base class of language-modeling objectives. A subclass defines only how an example is encoded."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor, nn

from cntrl.engine.backbone import Backbone, TrainableBackbone, pad_row_count
from cntrl.engine.head import compute_cross_entropy
from cntrl.engine.linear import add_lora
from cntrl.engine.weights import Weights, load_adapter, save_backbone
from cntrl.training.context import TrainingContext

_DROPOUT = 0.1  # from the paper's Appendix A.1
_VALIDATION_BATCH_TOKENS = 2_048


class TokenRole(IntEnum):
    """Every role except `CONTEXT` contributes to the loss."""

    CONTEXT = 0
    KEYWORD = 1
    SENTENCE = 2
    BRANCH = 3
    """A keyword token that the tokens after its branch do not attend to."""


TaggedTokens = list[tuple[int, TokenRole]]


def tag_tokens(role: TokenRole, tokens: Sequence[int]) -> TaggedTokens:
    return [(token, role) for token in tokens]


class LanguageObjective(ABC):
    component_name = "generator"
    max_validation_examples = 1_024

    def __init__(
        self, context: TrainingContext, base_model: str, train_examples: Sequence[Any], valid_examples: Sequence[Any]
    ) -> None:
        self.backbone: Backbone
        if lora_rank := context.settings.lora_rank:
            self.backbone = Backbone(base_model, context.hardware)
            add_lora(self.backbone.body, lora_rank)
            if context.initial_weights:
                self.backbone.body.load_state_dict(load_adapter(context.initial_weights), strict=False)
        else:
            self.backbone = TrainableBackbone(str(context.initial_weights or base_model), context.hardware, _DROPOUT)
        if context.gradient_checkpointing:
            self.backbone.enable_gradient_checkpointing()
        self.module: nn.Module = self.backbone
        self.example_count = len(train_examples)
        self._train_examples, self._valid_examples = train_examples, valid_examples[: self.max_validation_examples]
        self._component_directory = context.output_directory / self.component_name

    @abstractmethod
    def encode_example(self, example: Any, rng: random.Random) -> TaggedTokens:
        """Return the tokens of `example`, each with its role."""

    def compute_loss(self, example_indices: Sequence[int], rng: random.Random) -> Tensor:
        sequences = [self.encode_example(self._train_examples[index], rng) for index in example_indices]
        return self.compute_token_losses(sequences)[0].mean()

    def compute_validation_metrics(self) -> dict[str, float]:
        rng = random.Random(0)
        sequences = [self.encode_example(example, rng) for example in self._valid_examples]
        batch_size = max(1, _VALIDATION_BATCH_TOKENS * len(sequences) // sum(map(len, sequences)))
        batches = (sequences[start : start + batch_size] for start in range(0, len(sequences), batch_size))
        token_losses, roles = map(torch.cat, zip(*map(self.compute_token_losses, batches), strict=True))
        metrics = {"loss": token_losses.mean().item()}
        if len(sentence_losses := token_losses[roles == TokenRole.SENTENCE]):
            metrics["sentence_perplexity"] = math.exp(sentence_losses.mean())
        return metrics

    def save_weights(self, weights: Weights) -> None:
        save_backbone(self._component_directory, self.backbone, weights)

    def compute_token_losses(self, sequences: Sequence[TaggedTokens]) -> tuple[Tensor, Tensor]:
        """Return the loss and the role of each token whose role is not `CONTEXT`."""
        if not self.backbone.supports_packing:
            sequences = [branch for sequence in sequences for branch in expand_branches(sequence)]
        sequences = [sequence[: self.backbone.max_tokens] for sequence in sequences]
        return self._compute_head_losses(self._compute_hidden_states(sequences), sequences)

    def _compute_hidden_states(self, sequences: Sequence[TaggedTokens]) -> Tensor:
        """Return the concatenated states of all tokens except the last of each sequence."""
        branch_mask = [[role == TokenRole.BRANCH for _, role in sequence[:-1]] for sequence in sequences]
        has_branches = self.backbone.supports_packing and any(map(any, branch_mask))
        inputs = [[token for token, _ in sequence[:-1]] for sequence in sequences]
        return self.backbone(inputs, branch_mask if has_branches else None)

    def _compute_head_losses(self, states: Tensor, sequences: Sequence[TaggedTokens]) -> tuple[Tensor, Tensor]:
        """Run the output layer only at the positions that contribute to the loss."""
        tagged_targets = [tagged_token for sequence in sequences for tagged_token in sequence[1:]]
        targets, roles = torch.tensor(tagged_targets, device=states.device).T
        indices = roles.nonzero()[:, 0]
        padded_indices = nn.functional.pad(indices, (0, pad_row_count(len(indices)) - len(indices)))
        token_losses = compute_cross_entropy(self.backbone.head, states[padded_indices], targets[padded_indices])
        return token_losses[: len(indices)], roles[indices]


def expand_branches(sequence: TaggedTokens) -> list[TaggedTokens]:
    """Return one sequence per branch: its non-branch prefix, then the branch. Without branches, return `[sequence]`."""
    prefix: TaggedTokens = []
    branches: list[TaggedTokens] = []
    for index, (token, role) in enumerate(sequence):
        if role != TokenRole.BRANCH:
            prefix.append((token, role))
        elif sequence[index - 1][1] == TokenRole.BRANCH:
            branches[-1].append((token, TokenRole.KEYWORD))
        else:
            branches.append([*prefix, (token, TokenRole.KEYWORD)])
    return branches or [sequence]
