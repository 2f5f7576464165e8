"""The default preset's generator: predict keywords from the story prefix, then a sentence from keywords and facts."""

import random

import numpy as np

from cntrl.engine.weights import Weights
from cntrl.models.layout import JointLayout
from cntrl.models.phrase_frequency import PhraseFrequencyModel, save_stock_phrases
from cntrl.training.context import TrainingContext
from cntrl.training.objectives.language import LanguageObjective, TaggedTokens, TokenRole, tag_tokens
from cntrl.training.transformer_data import StoryExample

# At generation time, context sentences have no keywords, and users often specify a single keyword.
_NO_KEYWORD_PROBABILITY, _ONE_KEYWORD_PROBABILITY = 0.1, 0.4


class GeneratorObjective(LanguageObjective):
    max_validation_examples = 256

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context, context.settings.base, context.dataset.train, context.dataset.valid)
        self._layout = JointLayout(self.backbone.tokenizer)
        self._context, self._has_saved_phrase_counts = context, False

    def save_weights(self, weights: Weights) -> None:
        """The first call also saves the phrase counts of the training stories, added to the initial model's."""
        if not self._has_saved_phrase_counts:
            initial_weights = self._context.initial_weights
            initial_counts = PhraseFrequencyModel.load_if_present(initial_weights.parent) if initial_weights else None
            stories = [example.sentences for example in self._train_examples]
            save_stock_phrases(self._context.output_directory, stories, initial_counts)
            self._has_saved_phrase_counts = True
        super().save_weights(weights)

    def encode_example(self, example: StoryExample, rng: random.Random) -> TaggedTokens:
        """The knowledge base and the numbers of keywords and facts are sampled, so that the model supports all."""
        layout, base_index = self._layout, rng.randrange(len(self._context.dataset.knowledge_bases))
        sequence = tag_tokens(TokenRole.CONTEXT, layout.encode_opening(example.sentences[0]))
        for sentence_index, sentence in enumerate(example.sentences[1:], 1):
            keywords, facts = self._sample_plan(example, sentence_index, base_index, rng)
            previous_sentence_end, countdown = layout.encode_countdown(len(example.sentences) - sentence_index)
            keywords_end, *fact_tokens = layout.encode_facts(facts)
            sequence.append((previous_sentence_end, TokenRole.SENTENCE if sentence_index > 1 else TokenRole.CONTEXT))
            sequence.append((countdown, TokenRole.CONTEXT))
            keyword_role = TokenRole.KEYWORD if keywords else TokenRole.CONTEXT
            sequence += tag_tokens(keyword_role, [*layout.encode_keywords(keywords), keywords_end])
            sequence += tag_tokens(TokenRole.CONTEXT, fact_tokens)
            sequence += tag_tokens(TokenRole.SENTENCE, layout.encode_words(sentence))
        return [*sequence, (layout.end_of_sentence, TokenRole.SENTENCE)]

    def _sample_plan(
        self, example: StoryExample, sentence_index: int, base_index: int, rng: random.Random
    ) -> tuple[list[str], list[str]]:
        """Return a random subset of the sentence's keywords, and the top facts for that subset."""
        keywords, fact_indices = example.keywords[sentence_index], example.get_fact_indices(base_index, sentence_index)
        knowledge_base, uniform_sample = self._context.dataset.knowledge_bases[base_index], rng.random()
        if uniform_sample < _NO_KEYWORD_PROBABILITY:
            return [], []
        if uniform_sample < _NO_KEYWORD_PROBABILITY + _ONE_KEYWORD_PROBABILITY and keywords:
            keywords = [rng.choice(keywords)]
            fact_indices = fact_indices[np.isin(fact_indices, knowledge_base.retrieve_rows(keywords))]
        fact_count = rng.randint(0, self._context.settings.most_facts)
        return keywords, [knowledge_base.get_sentence(index) for index in fact_indices[:fact_count]]
