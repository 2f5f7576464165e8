"""Fine-tune a model's scorer on the model-assigned sense and wording labels in data/. Repeat the command to resume.

python scripts/tune_scorer.py ROCSTORIES.csv MODEL      overwrites MODEL/scorer.safetensors
"""

import argparse
import json
import random
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from cntrl.common.files import write_text
from cntrl.common.json_records import read_json_lines
from cntrl.common.progress import console_output
from cntrl.common.tables import TableRequest, read_table
from cntrl.config.settings import ModelSettings
from cntrl.engine.hardware import Hardware
from cntrl.engine.linear import add_lora
from cntrl.engine.weights import Weights, load_weights, save_weights
from cntrl.models.scorer import WEIGHTS_FILE, Scorer
from cntrl.text.name_mapper import NameMapper
from cntrl.training.config import TrainingConfig
from cntrl.training.loop import run_training_loop

LABELS_PATH = Path(__file__).parent.parent / "data" / "model_labelled.jsonl.gz"
TRAINING_CONFIG = TrainingConfig(batch_size=6, learning_rate=1.5e-3, epochs=1, validations=2)
VALIDATION_MODULUS = 10  # a story is held out if its id's prefix is divisible by this
WORDING_WEIGHT = 1.5  # gives the wording labels about the same standard deviation as the sense labels
SCORE_PER_LABEL_POINT = 1.5


class CandidateSet(NamedTuple):
    stories: list[list[str]]
    """One story prefix, followed by each candidate sentence."""
    labels: list[float]


class LabelObjective:
    """Labels are compared only within a candidate set, because they disregard errors in the story prefix."""

    def __init__(
        self, train: Sequence[CandidateSet], valid: Sequence[CandidateSet], model_directory: Path, initial_weights: Path
    ) -> None:
        settings = ModelSettings.load_from_directory(model_directory)
        self.module = Scorer(settings.scorer, Hardware.detect())
        add_lora(self.module.encoder, settings.encoder_lora_rank)
        self.module.load_state_dict(load_weights(initial_weights), strict=False)
        self.example_count, self._train, self._valid, self._model_directory = len(train), train, valid, model_directory

    def compute_loss(self, example_indices: Sequence[int], rng: random.Random) -> Tensor:
        candidate_sets = [self._train[index] for index in example_indices]
        scores = self.module([story for candidates in candidate_sets for story in candidates.stories])
        centered_scores, centered_labels = center_within_sets(scores, candidate_sets)
        return (centered_scores / SCORE_PER_LABEL_POINT - centered_labels).square().mean()

    def compute_validation_metrics(self) -> dict[str, float]:
        scores = self.module.score_stories([story for candidates in self._valid for story in candidates.stories])
        correlation = torch.stack(center_within_sets(torch.tensor(scores), self._valid)).corrcoef()[0, 1].item()
        return {"loss": 1 - correlation, "correlation": correlation}

    def save_weights(self, weights: Weights) -> None:
        save_weights(self._model_directory / WEIGHTS_FILE, weights)


def center_within_sets(scores: Tensor, candidate_sets: Sequence[CandidateSet]) -> tuple[Tensor, Tensor]:
    """Return the scores and the labels, each minus the mean of its candidate set."""
    sizes = [len(candidates.labels) for candidates in candidate_sets]
    labels = scores.new_tensor([label for candidates in candidate_sets for label in candidates.labels])
    centered_scores, centered_labels = (
        torch.cat([chunk - chunk.mean() for chunk in values.split(sizes)]) for values in (scores, labels)
    )
    return centered_scores, centered_labels


def read_candidate_sets(corpus_path: Path) -> tuple[list[CandidateSet], list[CandidateSet]]:
    """Return the training sets and the validation sets."""
    corpus = read_table(corpus_path, TableRequest(["storyid", "sentence1"])).cells
    first_sentences = dict(zip(corpus["storyid"], corpus["sentence1"], strict=True))
    train: list[CandidateSet] = []
    valid: list[CandidateSet] = []
    for _, record in read_json_lines(LABELS_PATH):
        prefix = [*NameMapper().delexicalize([first_sentences[record["storyid"]]]), *record["so_far"]]
        label_pairs = zip(record["sense"], record["wording"], strict=True)
        labels = [sense + WORDING_WEIGHT * wording for sense, wording in label_pairs]
        split = train if int(record["storyid"][:8], 16) % VALIDATION_MODULUS else valid
        split.append(CandidateSet([[*prefix, sentence] for sentence in record["candidates"]], labels))
    return train, valid


def tune_scorer(corpus_path: Path, model_directory: Path) -> None:
    if not (initial_weights := model_directory / "checkpoints" / WEIGHTS_FILE).exists():
        initial_weights.parent.mkdir(exist_ok=True)
        shutil.copyfile(model_directory / WEIGHTS_FILE, initial_weights)
    objective = LabelObjective(*read_candidate_sets(corpus_path), model_directory, initial_weights)
    state = run_training_loop(objective, TRAINING_CONFIG, initial_weights.with_name("labels.pt"), identity={})
    write_text(model_directory / "scorer_tuning.json", json.dumps(state.build_record(TRAINING_CONFIG), indent=2) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path, help="the spring 2016 release, with its storyid column")
    parser.add_argument("model", type=Path)
    args = parser.parse_args()
    with console_output(True):
        tune_scorer(args.corpus, args.model)
