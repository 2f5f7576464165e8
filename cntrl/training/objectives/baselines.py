"""The baselines of section 3.4: a fine-tuned language model, and the knowledge-enhanced model of Guan et al. 2020."""

import random
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from cntrl.common.errors import InputError
from cntrl.engine.weights import Weights, select_weights
from cntrl.models.layout import PlainLayout
from cntrl.text.name_mapper import convert_to_placeholders
from cntrl.training.context import TrainingContext
from cntrl.training.objectives.language import LanguageObjective, TaggedTokens, TokenRole, tag_tokens

REAL, SHUFFLED, REPLACED, REPEATED = STORY_CLASSES = range(4)
_CLASSIFIER_LOSS_WEIGHT = 0.05
_MAX_VALIDATION_FACTS = 256
_MAX_CLASSIFIER_VALIDATION_STORIES = 256


class StoryObjective(LanguageObjective):
    """Plain language modeling of every token of a story, including the end token."""

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context, context.settings.base, *self._build_splits(context))
        self._layout = PlainLayout(self.backbone.tokenizer)

    def _build_splits(self, context: TrainingContext) -> list[list[list[str]]]:
        """Return the training texts and the validation texts, each text as a list of sentences."""
        return [
            [list(map(convert_to_placeholders, example.sentences)) for example in examples]
            for examples in (context.dataset.train, context.dataset.valid)
        ]

    def encode_example(self, example: Sequence[str], rng: random.Random) -> TaggedTokens:
        start_token, *tokens = self._layout.encode_opening(" ".join(example)) + self._layout.end_tokens
        return [(start_token, TokenRole.CONTEXT), *tag_tokens(TokenRole.SENTENCE, tokens)]


class FactObjective(StoryObjective):
    """Guan et al.'s first stage: language modeling of the knowledge bases' sentences."""

    component_name = "knowledge"

    def _build_splits(self, context: TrainingContext) -> list[list[list[str]]]:
        facts = [
            [knowledge_base.get_sentence(index).lower().rstrip(".") + "."]
            for knowledge_base in context.dataset.knowledge_bases
            for index in range(len(knowledge_base))
        ]
        random.Random(0).shuffle(facts)
        valid_count = min(_MAX_VALIDATION_FACTS, max(1, len(facts) // 10))
        return [facts[valid_count:], facts[:valid_count]]


class MultiTaskObjective(StoryObjective):
    """Guan et al.'s second stage: language modeling of real stories, and classification into `STORY_CLASSES`."""

    def __init__(self, context: TrainingContext) -> None:
        if not (first_stage_directory := context.output_directory / FactObjective.component_name).is_dir():
            raise InputError(
                f"The generator is initialized from the knowledge part, which {context.output_directory} lacks. "
                "Train that part first."
            )
        super().__init__(replace(context, initial_weights=context.initial_weights or first_stage_directory))
        if not self.backbone.supports_packing:
            raise InputError(
                f"{context.settings.base} does not expose hidden states for the classifier. Use another --base."
            )
        self._classifier = nn.Linear(self.backbone.model.config.get_text_config().hidden_size, len(STORY_CLASSES))
        self.module = nn.ModuleDict({"backbone": self.backbone, "classifier": self._classifier})

    def compute_loss(self, example_indices: Sequence[int], rng: random.Random) -> Tensor:
        language_loss, logits, labels = self._run_both_heads(
            [self._train_examples[index] for index in example_indices], rng
        )
        return language_loss + _CLASSIFIER_LOSS_WEIGHT * functional.cross_entropy(logits, labels)

    def compute_validation_metrics(self) -> dict[str, float]:
        rng = random.Random(0)
        outputs = [
            self._run_both_heads([story], rng) for story in self._valid_examples[:_MAX_CLASSIFIER_VALIDATION_STORIES]
        ]
        is_correct = torch.cat([logits.argmax(-1) == labels for _, logits, labels in outputs])
        return super().compute_validation_metrics() | {"classifier_accuracy": is_correct.float().mean().item()}

    def save_weights(self, weights: Weights) -> None:
        super().save_weights(select_weights("backbone", weights))

    def _run_both_heads(self, stories: Sequence[Sequence[str]], rng: random.Random) -> tuple[Tensor, Tensor, Tensor]:
        """Return the language loss of `stories`, and the class logits and labels of each story's four variants."""
        variants = [
            corrupt_story(story, label, self._train_examples, rng) for label in STORY_CLASSES for story in stories
        ]
        sequences = [self.encode_example(variant, rng)[: self.backbone.max_tokens] for variant in variants]
        states = self._compute_hidden_states(sequences).split([len(sequence) - 1 for sequence in sequences])
        real_states, real_sequences = torch.cat(states[: len(stories)]), sequences[: len(stories)]
        language_loss = self._compute_head_losses(real_states, real_sequences)[0].mean()
        with self.backbone.hardware.autocast():
            logits = self._classifier(torch.stack([story_states.mean(0) for story_states in states])).float()
        return language_loss, logits, torch.tensor(STORY_CLASSES, device=logits.device).repeat_interleave(len(stories))


def corrupt_story(
    story: Sequence[str], story_class: int, corpus: Sequence[Sequence[str]], rng: random.Random
) -> list[str]:
    """Return a variant of `story` that belongs to `story_class`. The first sentence is never changed."""
    variant, index = list(story), rng.randrange(1, len(story))
    if story_class == SHUFFLED:
        while len(set(story[1:])) > 1 and variant == list(story):
            variant[1:] = rng.sample(variant[1:], len(variant) - 1)
    elif story_class == REPLACED:
        variant[index] = rng.choice(rng.choice(corpus)[1:])
    elif story_class == REPEATED:
        variant[index] = rng.choice(variant[:index] + variant[index + 1 :])
    return variant
