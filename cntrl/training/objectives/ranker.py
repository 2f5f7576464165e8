"""Algorithm 2: train the ranker to score a sentence's pseudo-labels above the other facts its keywords retrieve."""

import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cntrl.engine.linear import add_lora
from cntrl.engine.weights import Weights, save_weights
from cntrl.models.bert_ranker import BertRanker, Context
from cntrl.models.ranker import WEIGHTS_FILE, Ranker
from cntrl.training.context import TrainingContext
from cntrl.training.transformer_data import StoryExample

_MARGIN, _NEGATIVE_COUNT, _PAIR_COUNT = 5.0, 40, 50  # from the paper's section 3.2
_MAX_VALIDATION_QUERIES = 2_048
_VALIDATION_BATCH_SIZE = 32


class RankingQuery(NamedTuple):
    """One sentence whose facts in one knowledge base are ranked, given the sentences before it."""

    example: StoryExample
    sentence_index: int
    base_index: int


class RankingObjective(ABC):
    module: nn.Module

    def __init__(self, context: TrainingContext) -> None:
        self._knowledge_bases, self._output_directory = context.dataset.knowledge_bases, context.output_directory
        self._train_queries = self._build_queries(context.dataset.train)
        self._valid_queries = self._build_queries(context.dataset.valid)[:_MAX_VALIDATION_QUERIES]
        self.example_count = len(self._train_queries) if self._valid_queries else 0

    @abstractmethod
    def _embed_queries(
        self, queries: Sequence[RankingQuery], fact_indices: Sequence[np.ndarray]
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """Return each query's context vector and the vectors of its `fact_indices`. Their dot product is the score."""

    def compute_loss(self, example_indices: Sequence[int], rng: random.Random) -> Tensor:
        return _compute_hinge_loss(
            self._compute_margins([self._train_queries[index] for index in example_indices], rng)
        )

    def compute_validation_metrics(self) -> dict[str, float]:
        rng, starts = random.Random(0), range(0, len(self._valid_queries), _VALIDATION_BATCH_SIZE)
        batches = (self._valid_queries[start : start + _VALIDATION_BATCH_SIZE] for start in starts)
        margins = torch.cat([self._compute_margins(batch, rng) for batch in batches])
        return {"loss": _compute_hinge_loss(margins).item(), "accuracy": (margins > 0).float().mean().item()}

    def _build_queries(self, examples: Sequence[StoryExample]) -> list[RankingQuery]:
        """Return a query for each sentence with a keyword that retrieves more facts than there are positives."""
        return [
            RankingQuery(example, sentence_index, base_index)
            for example in examples
            for sentence_index in range(1, len(example.sentences))
            for base_index, knowledge_base in enumerate(self._knowledge_bases)
            if any(
                knowledge_base.count_matches(word) > example.labels.shape[-1]
                for word in example.keywords[sentence_index]
            )
        ]

    def _compute_margins(self, queries: Sequence[RankingQuery], rng: random.Random) -> Tensor:
        """Return the positive's score minus the negative's for each sampled pair: [queries, pairs]."""
        numpy_rng = np.random.default_rng(rng.getrandbits(64))
        unique_results = [np.unique(self._sample_pairs(query, numpy_rng), return_inverse=True) for query in queries]
        fact_indices, pair_positions = zip(*unique_results, strict=True)
        context_vectors, fact_vectors = self._embed_queries(queries, fact_indices)
        pair_scores = [
            (vectors.to(context_vector.device) @ context_vector)[torch.from_numpy(positions)]
            for context_vector, vectors, positions in zip(context_vectors, fact_vectors, pair_positions, strict=True)
        ]
        positive_scores, negative_scores = torch.stack(pair_scores).unbind(1)
        return positive_scores - negative_scores

    def _sample_pairs(self, query: RankingQuery, rng: np.random.Generator) -> np.ndarray:
        """Return the fact indices of the positives and of the negatives: [2, pairs]."""
        example, sentence_index, base_index = query
        positives = example.get_fact_indices(base_index, sentence_index)
        retrieved_indices = self._knowledge_bases[base_index].retrieve_rows(example.keywords[sentence_index])
        candidates = np.setdiff1d(retrieved_indices, positives, assume_unique=True)
        negatives = rng.choice(candidates, min(_NEGATIVE_COUNT, len(candidates)), replace=False)
        return np.stack([rng.choice(indices, _PAIR_COUNT) for indices in (positives, negatives)])


class RankerObjective(RankingObjective):
    """The default preset's ranker: a LoRA adapter on the context encoder, with fixed fact vectors."""

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        self.module = Ranker(context.dataset.encoder_name, context.hardware)
        add_lora(self.module.encoder[0], context.settings.encoder_lora_rank)
        context.load_initial_weights(self.module)
        with torch.no_grad():
            self._untrained_accuracy = super().compute_validation_metrics()["accuracy"] if self._valid_queries else 0.0

    def compute_validation_metrics(self) -> dict[str, float]:
        return {**super().compute_validation_metrics(), "untrained_accuracy": self._untrained_accuracy}

    def save_weights(self, weights: Weights) -> None:
        save_weights(self._output_directory / WEIGHTS_FILE, weights)

    def _embed_queries(
        self, queries: Sequence[RankingQuery], fact_indices: Sequence[np.ndarray]
    ) -> tuple[Tensor, Sequence[Tensor]]:
        fact_vectors = [
            self._knowledge_bases[query.base_index].get_vectors(indices)
            for query, indices in zip(queries, fact_indices, strict=True)
        ]
        return self.module([query.example.sentences[: query.sentence_index] for query in queries]), fact_vectors


class BertRankerObjective(RankingObjective):
    """The paper's ranker: one fine-tuned BERT for contexts and facts."""

    module: BertRanker

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        self.module = (
            BertRanker.from_directory(context.initial_weights, context.hardware)
            if context.initial_weights
            else BertRanker(context.settings.ranker_base or "", context.hardware)
        )
        self._max_facts = context.settings.most_facts
        if context.gradient_checkpointing:
            self.module.bert.activation_checkpointing_enable()

    def save_weights(self, weights: Weights) -> None:
        self.module.save_checkpoint(self._output_directory / "ranker", weights)

    def _embed_queries(
        self, queries: Sequence[RankingQuery], fact_indices: Sequence[np.ndarray]
    ) -> tuple[Tensor, Sequence[Tensor]]:
        contexts: list[Context] = []
        facts: list[str] = []
        for (example, sentence_index, base_index), indices in zip(queries, fact_indices, strict=True):
            get_sentence = self._knowledge_bases[base_index].get_sentence
            context_facts = (
                list(map(get_sentence, example.get_fact_indices(base_index, index)[: self._max_facts]))
                for index in range(sentence_index)
            )
            contexts.append(list(zip(context_facts, example.sentences, strict=False)))
            facts += map(get_sentence, indices)
        return self.module.embed_contexts(contexts), self.module.embed_facts(facts).split(list(map(len, fact_indices)))


def _compute_hinge_loss(margins: Tensor) -> Tensor:
    """The paper's equation 3."""
    return (_MARGIN - margins).relu().mean()
