"""MemNet and CopyNet, the baselines of CCM (Zhou et al. 2018): one attention over all triples of a post."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from cntrl.config.recurrent import RecurrentSettings
from cntrl.recurrent.attention import Attention, AttentionMemory
from cntrl.recurrent.copying import CopyingModel, CopySource
from cntrl.recurrent.graph_vectors import GraphLookup
from cntrl.recurrent.graphs import NEIGHBOR
from cntrl.recurrent.layers import compute_compaction_indices
from cntrl.recurrent.lexicon import Lexicon
from cntrl.recurrent.seq2seq import EncoderOutput
from cntrl.recurrent.transe import TransEModel
from cntrl.recurrent.vocabulary import PAD


class MemNet(TransEModel):
    """The decoder's context vector is [c; Σ α_j k_j], where k_j = [h; r; t] and β_j = k_j^T W s."""

    def __init__(self, settings: RecurrentSettings, lexicon: Lexicon) -> None:
        super().__init__(settings, lexicon, extra_context_width=3 * settings.entity_width)
        self.graphs = GraphLookup(lexicon.graphs)
        self.triple_attention = Attention(settings.width, 3 * settings.entity_width)

    def encode_context(self, context: Sequence[Tensor]) -> EncoderOutput:
        edges = self.graphs.adjacency[context[-1]].flatten(1, 2)
        edges = edges.take_along_dim(compute_compaction_indices(edges[..., NEIGHBOR] != PAD)[..., None], 1)
        triple_vectors = self.graphs.embed_edges(edges, *self.compute_embedding_tables()).flatten(2)
        memory = AttentionMemory.from_values(triple_vectors, edges[..., NEIGHBOR] != PAD)
        source = CopySource(edges[..., NEIGHBOR], memory, partial(self.triple_attention.compute_weights, memory=memory))
        encoder_output = super().encode_context(context).extend_context(partial(self.triple_attention, memory=memory))
        return encoder_output._replace(conditioning=source)


class CopyNet(CopyingModel, MemNet):
    """MemNet that can copy the neighbor entity of the triple that it attends to. Its gate has no loss of its own."""
