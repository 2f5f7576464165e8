"""Attention layers of the recurrent models. Queries have shape [batch, steps, width]; in decoding, steps is 1."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from cntrl.recurrent.shared_matrix import SharedMatrix

MASKED_LOGIT = -1e4


def compute_masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Return the softmax over the last dimension of `scores`, restricted to positions where `mask` is true."""
    return scores.masked_fill(~mask, MASKED_LOGIT).softmax(-1)


class AttentionMemory(NamedTuple):
    """The values that a query attends to."""

    values: SharedMatrix
    """[batch, positions, width]. Padding is zero, so a fully masked row gives a zero context vector."""
    mask: Tensor
    """[batch, positions]: false at padding."""

    @classmethod
    def from_values(cls, values: Tensor, mask: Tensor) -> "AttentionMemory":
        return cls(SharedMatrix(values * mask[..., None]), mask)


class Attention(nn.Module):
    """Bilinear attention: c = Σ α_k h_k, where α = softmax(β) and β_k = s^T W h_k."""

    def __init__(self, query_width: int, value_width: int) -> None:
        super().__init__()
        self.query = nn.Linear(query_width, value_width, bias=False)

    def compute_scores(self, queries: Tensor, values: SharedMatrix) -> Tensor:
        return values.apply_linear(self.query(queries))

    def compute_weights(self, queries: Tensor, memory: AttentionMemory) -> Tensor:
        return compute_masked_softmax(self.compute_scores(queries, memory.values), memory.mask[:, None])

    def forward(self, queries: Tensor, memory: AttentionMemory) -> Tensor:
        return memory.values.combine_rows(self.compute_weights(queries, memory))


class AdditiveAttention(Attention):
    """Additive attention: β_k = v^T tanh(W s + U h_k). Its memory must hold `self.key(h_k)` = U h_k, not h_k."""

    def __init__(self, query_width: int, value_width: int) -> None:
        super().__init__(query_width, value_width)
        self.key = nn.Linear(value_width, value_width)
        self.score = nn.Linear(value_width, 1, bias=False)

    def compute_scores(self, queries: Tensor, values: SharedMatrix) -> Tensor:
        return self.score((self.query(queries)[:, :, None] + values.matrix[:, None]).tanh())[..., 0]


class HierarchicalMemory(NamedTuple):
    """Groups and their members: sentences and their words, or graphs and their triples."""

    groups: AttentionMemory
    members: AttentionMemory
    """[batch, group count x members per group, width]."""


class HierarchicalAttention(nn.Module):
    """Attention over groups, then over each group's members: c = [Σ_i α_i g_i; Σ_i Σ_j α_i α_ij m_ij]."""

    def __init__(self, group_attention: Attention, member_attention: Attention) -> None:
        super().__init__()
        self.outer, self.inner = group_attention, member_attention

    def compute_weights(self, queries: Tensor, memory: HierarchicalMemory) -> tuple[Tensor, Tensor]:
        """Return the weights of the groups and the weights of all members. Each sums to one."""
        group_weights = self.outer.compute_weights(queries, memory.groups)
        shape = group_weights.shape[-1], -1
        scores = self.inner.compute_scores(queries, memory.members.values).unflatten(-1, shape)
        member_weights = compute_masked_softmax(scores, memory.members.mask[:, None].unflatten(-1, shape))
        return group_weights, (group_weights[..., None] * member_weights).flatten(2)

    def forward(self, queries: Tensor, memory: HierarchicalMemory) -> Tensor:
        group_weights, member_weights = self.compute_weights(queries, memory)
        group_context = memory.groups.values.combine_rows(group_weights)
        return torch.cat([group_context, memory.members.values.combine_rows(member_weights)], -1)
