"""Algorithm 1 of the paper: pseudo-labels that assign facts to each training sentence."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from cntrl.knowledge.base import KnowledgeBase
from cntrl.knowledge.encoder import SentenceEncoder

POSITIVE_COUNT = 10
NO_FACT = -1


def compute_pseudo_labels(
    stories: Sequence[Sequence[str]],
    keywords: Sequence[Sequence[Sequence[str]]],
    knowledge_bases: Sequence[KnowledgeBase],
    encoder: SentenceEncoder,
    start: int = 1,
) -> np.ndarray:
    """Return the rows of the facts most similar to each sentence joined with its predecessor, in descending order.

    The shape is [knowledge bases, sentences, POSITIVE_COUNT], padded with `NO_FACT`. It covers each story's sentences
    from index `start` on, and only facts that match the sentence's `keywords`.
    """
    texts = [text for story in stories for text in prepend_previous_sentences(story)[start:]]
    queries = encoder.embed_texts(texts, f"Embedding {len(texts):,} sentences").float()
    query_keywords = [words for story_keywords in keywords for words in story_keywords[start:]]
    labels = np.full((len(knowledge_bases), len(texts), POSITIVE_COUNT), NO_FACT, np.int32)
    for base_index, knowledge_base in enumerate(knowledge_bases):
        for text_index, rows in enumerate(knowledge_base.search_top_k(queries, query_keywords, POSITIVE_COUNT)):
            labels[base_index, text_index, : len(rows)] = rows
    return labels


def prepend_previous_sentences(sentences: Sequence[str]) -> list[str]:
    """Prefix each sentence but the first with its predecessor."""
    return [sentences[0], *map(" ".join, pairwise(sentences))]
