"""Train the scorer to distinguish training stories from corrupted and generated ones. No human rating is used."""

import json
import random
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from cntrl.common.errors import InputError
from cntrl.common.files import read_json, write_text
from cntrl.common.progress import track_progress
from cntrl.config.settings import PRESETS
from cntrl.distributed import ProcessGroup
from cntrl.engine.linear import add_lora
from cntrl.engine.weights import Weights, save_weights
from cntrl.generation.storyteller import Storyteller
from cntrl.models.scorer import WEIGHTS_FILE, Scorer
from cntrl.text.prompts import Prompt
from cntrl.training.context import TrainingContext
from cntrl.training.objectives.corruptions import StoryCorrupter

_GENERATED_STORY_COUNT, _MAX_GENERATED_SENTENCES = 1_000, 10
_GENERATED_NEGATIVE_PROBABILITY = 0.25
_WHOLE_STORY_PROBABILITY = 0.6
_MAX_VALIDATION_STORIES = 256


class ScorerObjective:
    """`generated_stories[i]` must continue the first sentence of training story i."""

    def __init__(self, context: TrainingContext, scorer: Scorer, generated_stories: list[list[str]]) -> None:
        self.module: nn.Module = scorer
        self._scorer, self._generated_stories = scorer, generated_stories
        self._train_stories = [example.sentences for example in context.dataset.train]
        self._valid_stories = [example.sentences for example in context.dataset.valid[:_MAX_VALIDATION_STORIES]]
        self.example_count = len(self._train_stories)
        self._corrupter, self._output_directory = StoryCorrupter(self._train_stories), context.output_directory

    def compute_loss(self, example_indices: Sequence[int], rng: random.Random) -> Tensor:
        """Some batches contain only story prefixes, so that the scorer can also score unfinished stories."""
        sentence_count = None if rng.random() < _WHOLE_STORY_PROBABILITY else rng.randint(2, 4)
        positives, negatives = [], []
        for index in example_indices:
            if rng.random() < _GENERATED_NEGATIVE_PROBABILITY:
                index = rng.randrange(len(self._generated_stories))
                negatives.append(self._generated_stories[index][:sentence_count])
            else:
                negatives.append(self._corrupter.corrupt_story(self._train_stories[index][:sentence_count], rng))
            positives.append(self._train_stories[index][:sentence_count])
        return _compute_logistic_loss(*self._scorer(positives + negatives).chunk(2))

    def compute_validation_metrics(self) -> dict[str, float]:
        rng = random.Random(0)
        negatives = [self._corrupter.corrupt_story(story, rng) for story in self._valid_stories]
        positive_scores = torch.tensor(self._scorer.score_stories(self._valid_stories))
        negative_scores = torch.tensor(self._scorer.score_stories(negatives))
        return {
            "loss": _compute_logistic_loss(positive_scores, negative_scores).item(),
            "accuracy": (positive_scores > negative_scores).float().mean().item(),
        }

    def save_weights(self, weights: Weights) -> None:
        save_weights(self._output_directory / WEIGHTS_FILE, weights)


def create_scorer_objective(context: TrainingContext) -> ScorerObjective:
    """Load the scorer, and generate negative examples with the generator in `context.output_directory`."""
    if not (context.output_directory / "generator").is_dir():
        raise InputError(
            f"The scorer is trained on a generator's stories, but {context.output_directory} has no generator. "
            "Train that part first."
        )
    scorer = Scorer(context.settings.scorer, context.hardware)
    add_lora(scorer.encoder, context.settings.encoder_lora_rank)
    context.load_initial_weights(scorer)
    with ProcessGroup.from_environment().main_process_first():
        generated_stories = _load_or_generate_stories(context)
    return ScorerObjective(context, scorer, generated_stories)


def _compute_logistic_loss(positive_scores: Tensor, negative_scores: Tensor) -> Tensor:
    """The pointwise terms make scores comparable across prompts, and the pairwise term speeds up learning."""
    return functional.softplus(torch.cat([-positive_scores, negative_scores, negative_scores - positive_scores])).mean()


def _load_or_generate_stories(context: TrainingContext) -> list[list[str]]:
    """Continue the first sentences of training stories. The result is cached, so that a resumed run is identical."""
    cache_path = context.output_directory / "checkpoints" / "generated.json"
    if not cache_path.exists():
        storyteller = Storyteller(context.output_directory, decoding=PRESETS["paper"], hardware=context.hardware)
        prompts = [
            Prompt.of(example.sentences[:1], length=min(len(example.sentences), _MAX_GENERATED_SENTENCES))
            for example in context.dataset.train[:_GENERATED_STORY_COUNT]
        ]
        with track_progress("Generating negative examples for the scorer", None):
            write_text(cache_path, json.dumps([story.sentences for story in storyteller.generate(prompts)]))
    return read_json(cache_path)
