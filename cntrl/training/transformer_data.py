"""Prepared data of the transformer presets: delexicalized stories with keywords and pseudo-labels."""

import hashlib
import json
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cntrl.common.cache import fetch_corpus_file, resolve_source
from cntrl.common.errors import InputError
from cntrl.common.files import write_array, write_text
from cntrl.common.progress import track_progress
from cntrl.engine.hardware import Hardware
from cntrl.knowledge.base import KnowledgeBase
from cntrl.knowledge.encoder import SentenceEncoder
from cntrl.knowledge.labels import NO_FACT, compute_pseudo_labels
from cntrl.text.keywords import KeywordExtractor, RakeExtractor
from cntrl.text.name_mapper import NameMapper, convert_to_placeholders
from cntrl.text.stories import read_stories
from cntrl.training.dataset import (
    STORIES_FILE,
    VALIDATION_FRACTION,
    RawExample,
    read_manifest,
    read_story_records,
    replace_manifest,
)

_LABELS_FILE = "labels.npy"


class StoryExample(NamedTuple):
    sentences: list[str]
    keywords: list[list[str]]
    labels: np.ndarray
    """[knowledge bases, sentences, positives]: fact indices. The first sentence is included only in paper format."""

    def get_fact_indices(self, base_index: int, sentence_index: int) -> np.ndarray:
        """Return the pseudo-labels of one sentence in one knowledge base, most similar first."""
        fact_indices = self.labels[base_index, sentence_index - len(self.sentences)]
        return fact_indices[fact_indices != NO_FACT]


@dataclass(frozen=True)
class StoryDataset:
    train: list[StoryExample]
    valid: list[StoryExample]
    knowledge_bases: list[KnowledgeBase]
    knowledge_sources: list[str]
    encoder_name: str
    digest: str


@dataclass(frozen=True)
class StoryDatasetBuilder:
    """The `DatasetBuilder` of the transformer presets."""

    knowledge_sources: Sequence[str]
    encoder_name: str
    example_description = "distinct stories"

    def read_examples(self, source: str, split: str) -> list[RawExample]:
        records = [record for record in read_stories(fetch_corpus_file(source, split)) if len(record.sentences) > 1]
        if not records:
            raise InputError(f"{source} contains no story of two or more sentences. Use whole stories, not prompts.")
        with track_progress(f"Reading {source}", None):
            return [RawExample(NameMapper().delexicalize(record.sentences)) for record in records]

    def split_examples(self, examples: list[RawExample]) -> tuple[list[RawExample], list[RawExample]]:
        shuffled_examples = list(examples)
        random.Random(0).shuffle(shuffled_examples)
        valid_count = max(1, round(VALIDATION_FRACTION * len(shuffled_examples)))
        return shuffled_examples[valid_count:], shuffled_examples[:valid_count]

    def write_dataset(
        self,
        directory: Path,
        train_texts: list[list[str]],
        valid_texts: list[list[str]],
        auxiliary_texts: list[list[str]],
    ) -> dict[str, int]:
        encoder = SentenceEncoder(self.encoder_name, Hardware.detect())
        knowledge_bases = [KnowledgeBase.open(source, encoder) for source in self.knowledge_sources]
        stories = train_texts + valid_texts
        with track_progress("Extracting keywords", None):
            keywords = list(map(KeywordExtractor(train_texts), stories))
        labels = compute_pseudo_labels(stories, keywords, knowledge_bases, encoder)

        json_lines = "".join(
            json.dumps({"sentences": sentences, "keywords": story_keywords}) + "\n"
            for sentences, story_keywords in zip(stories, keywords, strict=True)
        )
        manifest = {
            "train": len(train_texts),
            "encoder": self.encoder_name,
            "knowledge": {
                resolve_source(source): knowledge_base.digest
                for source, knowledge_base in zip(self.knowledge_sources, knowledge_bases, strict=True)
            },
            "digest": hashlib.sha256(json_lines.encode() + labels.tobytes()).hexdigest()[:24],
        }
        with replace_manifest(directory, manifest):
            write_text(directory / STORIES_FILE, json_lines)
            write_array(directory / _LABELS_FILE, labels)
        return {"facts": sum(map(len, knowledge_bases))}


def load_story_dataset(directory: Path, hardware: Hardware) -> StoryDataset:
    manifest = read_manifest(directory)
    if kind := manifest.get("kind"):
        raise InputError(f"{directory} contains {kind}, which need a recurrent preset. Add one, e.g. --preset seq2seq.")
    encoder, knowledge_sources = SentenceEncoder(manifest["encoder"], hardware), list(manifest["knowledge"])
    knowledge_bases = [KnowledgeBase.open(source, encoder) for source in knowledge_sources]
    if [knowledge_base.digest for knowledge_base in knowledge_bases] != list(manifest["knowledge"].values()):
        raise InputError(f"The knowledge files have changed since {directory} was prepared. Prepare it again.")
    records = read_story_records(directory)
    labels = _split_labels(np.load(directory / _LABELS_FILE), [len(record["sentences"]) - 1 for record in records])
    examples = [
        StoryExample(record["sentences"], record["keywords"], story_labels)
        for record, story_labels in zip(records, labels, strict=True)
    ]
    train_examples, valid_examples = examples[: manifest["train"]], examples[manifest["train"] :]
    return StoryDataset(
        train_examples, valid_examples, knowledge_bases, knowledge_sources, manifest["encoder"], manifest["digest"]
    )


def convert_to_paper_format(dataset: StoryDataset, directory: Path, hardware: Hardware) -> StoryDataset:
    """Return `dataset` with placeholders for names, plain RAKE keywords, and pseudo-labels for first sentences too.

    The pseudo-labels are cached in `directory`.
    """
    stories = [list(map(convert_to_placeholders, example.sentences)) for example in dataset.train + dataset.valid]
    keywords = list(map(RakeExtractor(), stories))
    if not (cache_path := directory / f"paper-labels-{dataset.digest}.npy").exists():
        encoder = SentenceEncoder(dataset.encoder_name, hardware)
        write_array(cache_path, compute_pseudo_labels(stories, keywords, dataset.knowledge_bases, encoder, start=0))
    examples = list(map(StoryExample, stories, keywords, _split_labels(np.load(cache_path), list(map(len, stories)))))
    return replace(dataset, train=examples[: len(dataset.train)], valid=examples[len(dataset.train) :])


def _split_labels(labels: np.ndarray, sentence_counts: Sequence[int]) -> list[np.ndarray]:
    """Split the labels of all sentences into one array per story."""
    return np.split(labels, np.cumsum(sentence_counts)[:-1], axis=1)
