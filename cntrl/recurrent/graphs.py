"""The one-hop knowledge graph of each vocabulary word."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from cntrl.recurrent.vocabulary import PAD, Vocabulary
from cntrl.text.words import get_lemma

HEAD, RELATION, TAIL, NEIGHBOR = range(4)


@dataclass(frozen=True)
class WordGraphs:
    """Entities are vocabulary words, so that models with and without knowledge have comparable perplexities."""

    relations: list[str]
    triples: np.ndarray
    """[triples, 3]: all triples whose head and tail are entities."""
    adjacency: np.ndarray
    """[words, max neighbors, 4]: each word's triples, each followed by the neighbor entity. Padded with `PAD`."""

    @classmethod
    def from_facts(
        cls, facts: Mapping[str, str], vocabulary: Vocabulary, is_entity: Callable[[str], bool], max_neighbors: int
    ) -> "WordGraphs":
        """Build the graphs from `facts`, which maps each fact's sentence to its head and tail, joined by a space.

        Each word keeps the `max_neighbors` neighbors with the most linking triples.
        """
        entity_ids = {word: word_id for word, word_id in vocabulary.ids.items() if is_entity(word)}
        relation_ids: dict[str, int] = {}
        triples = []
        for sentence, head_and_tail in facts.items():
            head, _, tail = head_and_tail.partition(" ")
            if (
                head in entity_ids
                and tail in entity_ids
                and get_lemma(head) != get_lemma(tail)
                and sentence != head_and_tail
            ):
                relation = sentence[len(head) : -len(tail)].strip().replace(" an", " a")
                relation_id = relation_ids.setdefault(relation, len(relation_ids))
                triples.append((entity_ids[head], relation_id, entity_ids[tail]))

        edge_counts: dict[int, Counter[int]] = defaultdict(Counter)
        first_triples: dict[tuple[int, int], tuple[int, int, int]] = {}
        for triple in triples:
            for entity, neighbor in ((triple[HEAD], triple[TAIL]), (triple[TAIL], triple[HEAD])):
                edge_counts[entity][neighbor] += 1
                first_triples.setdefault((entity, neighbor), triple)
        adjacency = np.full((len(vocabulary), max_neighbors, 4), PAD, dtype=np.int32)
        for word, word_id in entity_ids.items():
            # An inflected word uses its lemma's graph if that has more neighbors.
            center_id = max(
                word_id, entity_ids.get(get_lemma(word), word_id), key=lambda entity: len(edge_counts[entity])
            )
            for index, (neighbor, _) in enumerate(edge_counts[center_id].most_common(max_neighbors)):
                adjacency[word_id, index] = *first_triples[center_id, neighbor], neighbor
        return cls(list(relation_ids), np.array(triples, dtype=np.int32).reshape(-1, 3), adjacency)

    def get_edges(self, word_ids: list[int]) -> np.ndarray:
        """Return the `adjacency` entries of all `word_ids`, without padding: [triples, 4]."""
        edges = self.adjacency[word_ids].reshape(-1, 4)
        return edges[edges[:, NEIGHBOR] != PAD]
