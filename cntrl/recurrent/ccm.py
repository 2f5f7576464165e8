"""The commonsense knowledge aware conversational model, CCM (Zhou et al. 2018)."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from cntrl.config.recurrent import RecurrentSettings
from cntrl.recurrent.attention import (
    AdditiveAttention,
    Attention,
    AttentionMemory,
    HierarchicalAttention,
    HierarchicalMemory,
)
from cntrl.recurrent.copying import CopyingModel, CopySource
from cntrl.recurrent.graph_vectors import GraphAttention
from cntrl.recurrent.layers import DecoderOutput, compute_compaction_indices
from cntrl.recurrent.lexicon import Lexicon
from cntrl.recurrent.seq2seq import EncoderOutput
from cntrl.recurrent.transe import TransEModel
from cntrl.recurrent.vocabulary import PAD


class CommonsenseModel(CopyingModel, TransEModel):
    """The probability of copying a triple's neighbor entity is α^g α^k, the weights of its graph and of the triple."""

    def __init__(self, settings: RecurrentSettings, lexicon: Lexicon) -> None:
        width, entity_width = settings.width, settings.entity_width
        super().__init__(settings, lexicon, extra_input_width=2 * entity_width, extra_context_width=5 * entity_width)
        self.static = GraphAttention(lexicon.graphs, entity_width)
        self.to_graphs = AdditiveAttention(width, 2 * entity_width)
        self.dynamic = HierarchicalAttention(self.to_graphs, Attention(width, 3 * entity_width))
        self.chosen_triple = nn.Linear(3 * entity_width, width, bias=False)

    def encode_context(self, context: Sequence[Tensor]) -> EncoderOutput:
        """Encode [e(x); g(x)]. The decoder's context vector is [c; c^g; c^k], for the post, graphs and triples."""
        post, tables = context[-1], self.compute_embedding_tables()
        graph_vectors = self.static(post, *tables)
        encoder_output = self.build_encoder_output(
            self.encoder(torch.cat([self.words(post), graph_vectors], -1)), post != PAD
        )

        indices = compute_compaction_indices(self.static.get_neighbors(post)[..., 0] != PAD)
        linked_words = post.gather(1, indices)
        entities = self.static.get_neighbors(linked_words)
        graph_keys = self.to_graphs.key(graph_vectors.take_along_dim(indices[..., None], 1))
        graph_memory = AttentionMemory.from_values(graph_keys, entities[..., 0] != PAD)
        triple_vectors = self.static.embed_edges(self.static.adjacency[linked_words], *tables).flatten(3).flatten(1, 2)
        triple_memory = AttentionMemory.from_values(triple_vectors, entities.flatten(1) != PAD)
        memory = HierarchicalMemory(graph_memory, triple_memory)
        source = CopySource(
            entities.flatten(1), triple_memory, lambda states: self.dynamic.compute_weights(states, memory)[1]
        )
        return encoder_output.extend_context(partial(self.dynamic, memory=memory))._replace(conditioning=source)

    def embed_decoder_inputs(self, encoder_output: EncoderOutput, previous_words: Tensor) -> Tensor:
        """Add to each word's embedding the mean of the triples k = [h; r; t] whose neighbor entity it is."""
        source: CopySource = encoder_output.conditioning
        match_mask = previous_words[..., None] == source.word_ids[:, None]
        mean_triple = source.memory.values.combine_rows(match_mask / match_mask.sum(-1, keepdim=True).clamp_min(1))
        return self.words(previous_words) + self.chosen_triple(mean_triple)

    def compute_auxiliary_loss(
        self, encoder_output: EncoderOutput, decoder_output: DecoderOutput, targets: Tensor
    ) -> Tensor:
        """Return the gate's cross-entropy, with label 1 where the target word is a retrieved entity."""
        entities = encoder_output.conditioning.word_ids[decoder_output.batch_indices]
        is_entity = (entities == targets[:, None]).any(1, keepdim=True)
        gate_logits = self.compute_gate_logits(entities, decoder_output)
        return functional.binary_cross_entropy_with_logits(gate_logits, is_entity.float(), reduction="sum")
