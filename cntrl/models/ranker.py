"""The default contextual knowledge ranker (section 2.4): relevance is (W₁ context) · (W₂ fact).

Unlike the paper's ranker, it fine-tunes the encoder for contexts only. Facts keep their cached vectors, so a new
model does not have to embed the knowledge base again.
"""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from cntrl.engine.hardware import Hardware
from cntrl.engine.weights import load_weights
from cntrl.knowledge.encoder import encode_texts, load_encoder

WEIGHTS_FILE = "ranker.safetensors"
_CONTEXT_SENTENCE_COUNT = 2
_INITIAL_SCALE = 6.0  # of both projections: cosine similarities times 36 can reach the loss's margin of 5


class Ranker(nn.Module):
    """Without trained `weights`, it ranks by the encoder's cosine similarity."""

    def __init__(
        self,
        encoder_name: str,
        hardware: Hardware,
        weights: dict[str, Tensor] | None = None,
        *,
        for_inference: bool = False,
    ) -> None:
        super().__init__()
        adapter = {name.removeprefix("encoder.0."): weight for name, weight in (weights or {}).items()}
        self.encoder = load_encoder(encoder_name, hardware, adapter, for_inference=for_inference)
        initial_weight = _INITIAL_SCALE * torch.eye(self.encoder.get_embedding_dimension())
        self.context_projection, self.fact_projection = (
            nn.Parameter((weights[name] if weights else initial_weight).to(hardware.device, torch.float32, copy=True))
            for name in ("context_projection", "fact_projection")
        )

    @classmethod
    def from_directory(cls, directory: Path, encoder_name: str, hardware: Hardware) -> "Ranker":
        """Load the ranker of the model in `directory` for inference."""
        return cls(encoder_name, hardware, load_weights(directory / WEIGHTS_FILE), for_inference=True)

    def forward(self, stories: Sequence[Sequence[str]]) -> Tensor:
        """Return a query vector per partial story. Its inner product with a fact's embedding is the relevance."""
        context_vectors = encode_texts(self.encoder, [" ".join(story[-_CONTEXT_SENTENCE_COUNT:]) for story in stories])
        return context_vectors @ self.context_projection.T @ self.fact_projection
