"""Perplexity given the class of each reference word, which is the information that the authors' programs score with.

In the Types family the classes are the word types. In the Knowledge family they are the post's retrieved entities and
all other words. In both, class `TOPIC` is the one that the family's models are designed to predict.
"""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from cntrl.common.kinds import Kind
from cntrl.recurrent.batching import collate_texts, group_into_batches
from cntrl.recurrent.graphs import NEIGHBOR
from cntrl.recurrent.lexicon import Lexicon
from cntrl.recurrent.mechanism_aware import MechanismAwareModel
from cntrl.recurrent.seq2seq import Seq2Seq
from cntrl.recurrent.topics import ORDINARY, TOPIC
from cntrl.recurrent.vocabulary import PAD, EncodedText
from cntrl.recurrent.writer import Writer
from cntrl.training.recurrent_data import load_recurrent_dataset
from recipes.steps import format_markdown_table
from recipes.talk.families import DISPLAY_NAMES, Family

WordClassifier = Callable[[Lexicon, Tensor], Tensor]
"""Maps posts, [batch, words], to the class of every vocabulary word for each post: [batch, vocabulary]."""
_BATCH_SIZE = 64


class ClassScores(NamedTuple):
    perplexity: float
    conditional_perplexity: float
    """Of each step's distribution, renormalized over the class of the reference word."""
    predicted_rate: float
    """The mean probability of class `TOPIC`."""
    reference_rate: float
    """The fraction of reference words in class `TOPIC`."""


def classify_by_type(lexicon: Lexicon, posts: Tensor) -> Tensor:
    return torch.from_numpy(lexicon.word_types).expand(len(posts), -1)


def classify_by_retrieval(lexicon: Lexicon, posts: Tensor) -> Tensor:
    entity_ids = torch.from_numpy(lexicon.graphs.adjacency[..., NEIGHBOR])[posts].flatten(1).long()
    classes = torch.full((len(posts), len(lexicon.vocabulary)), ORDINARY, dtype=torch.int8)
    classes.scatter_(1, entity_ids, TOPIC)[:, PAD] = ORDINARY
    return classes


def compute_class_scores(
    network: Seq2Seq, lexicon: Lexicon, pairs: Sequence[EncodedText], classify_words: WordClassifier
) -> ClassScores:
    """`network` must be frozen, in evaluation mode and on the CPU."""
    word_statistics = []
    for indices in group_into_batches(pairs, _BATCH_SIZE):
        posts, replies = collate_texts([pairs[index] for index in indices], 1, torch.device("cpu"))
        encoder_output = network.encode_context([posts])
        decoder_output = network.run_teacher_forcing(encoder_output, replies)
        probabilities = network.predict_words(encoder_output, decoder_output).exp()
        classes = classify_words(lexicon, posts)[decoder_output.batch_indices]
        targets = replies[decoder_output.mask][:, None]
        target_classes, losses = classes.gather(1, targets), -probabilities.gather(1, targets)[:, 0].log()
        conditional_losses = losses + (probabilities * (classes == target_classes)).sum(1).log()
        predicted_rates = (probabilities * (classes == TOPIC)).sum(1)
        word_statistics.append(
            torch.stack([losses, conditional_losses, predicted_rates, target_classes[:, 0] == TOPIC])
        )
    loss, conditional_loss, predicted_rate, reference_rate = torch.cat(word_statistics, 1).mean(1).tolist()
    return ClassScores(math.exp(loss), math.exp(conditional_loss), predicted_rate, reference_rate)


def format_class_table(family: Family, family_directory: Path, presets: Sequence[str]) -> str:
    """MA and ERM are omitted, because their `predict_words` uses one mechanism instead of the mixture."""
    classify_words, class_name = (
        (classify_by_type, "Topic words") if family.kind == Kind.QUESTIONS else (classify_by_retrieval, "Entities")
    )
    pairs, rows = load_recurrent_dataset(family_directory / family.data_directory_name).valid, []
    for preset in presets:
        writer = Writer(family_directory / preset)
        if not isinstance(writer.network, MechanismAwareModel):
            scores = compute_class_scores(writer.network.cpu(), writer.lexicon, pairs, classify_words)
            perplexity_cells = f"{scores.perplexity:.1f}", f"{scores.conditional_perplexity:.1f}"
            rate_cells = f"{scores.predicted_rate:.1%}", f"{scores.reference_rate:.1%}"
            rows.append([DISPLAY_NAMES[preset], *perplexity_cells, *rate_cells])
    header = ["System", "Perplexity", "Given the class", f"{class_name}, predicted", f"{class_name}, in the references"]
    return format_markdown_table(header, rows)
