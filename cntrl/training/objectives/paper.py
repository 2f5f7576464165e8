"""The paper's two language models: the keyword predictor (section 2.1) and the conditional generator (2.5)."""

import random
from collections.abc import Sequence

from cntrl.models.layout import PaperLayout
from cntrl.training.context import TrainingContext
from cntrl.training.objectives.language import LanguageObjective, TaggedTokens, TokenRole, tag_tokens
from cntrl.training.transformer_data import StoryExample


class PaperObjective(LanguageObjective):
    def __init__(self, context: TrainingContext, base_model: str) -> None:
        super().__init__(context, base_model, context.dataset.train, context.dataset.valid)
        self._knowledge_bases, self._max_facts = context.dataset.knowledge_bases, context.settings.most_facts
        self._layout = PaperLayout(self.backbone.tokenizer, context.settings.planning == "static")

    def _sample_plans(self, example: StoryExample, rng: random.Random) -> Sequence[Sequence[str]]:
        """Return each sentence's pseudo-labels (section 2.3) in a random knowledge base, or else its keywords."""
        if not self._max_facts:
            return example.keywords
        base_index = rng.randrange(len(self._knowledge_bases))
        get_sentence = self._knowledge_bases[base_index].get_sentence
        return [
            list(map(get_sentence, example.get_fact_indices(base_index, sentence_index)[: self._max_facts]))
            for sentence_index in range(len(example.sentences))
        ]


class ConditionalObjective(PaperObjective):
    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context, context.settings.base)

    def encode_example(self, example: StoryExample, rng: random.Random) -> TaggedTokens:
        sequence = tag_tokens(TokenRole.CONTEXT, self._layout.start_tokens)
        for sentence_index, tokens in self._layout.encode_segments(self._sample_plans(example, rng), example.sentences):
            sequence += tag_tokens(TokenRole.SENTENCE if sentence_index else TokenRole.CONTEXT, tokens)
        return sequence + tag_tokens(TokenRole.SENTENCE, self._layout.end_tokens)


class KeywordObjective(PaperObjective):
    component_name = "keywords"

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context, context.settings.predictor_base)

    def encode_example(self, example: StoryExample, rng: random.Random) -> TaggedTokens:
        layout, plans = self._layout, self._sample_plans(example, rng)
        targets = list(map(layout.encode_plan, example.keywords[1:]))
        if layout.is_static:
            prefix = tag_tokens(TokenRole.CONTEXT, layout.encode_story(plans[:1], example.sentences[:1]))
            return prefix + tag_tokens(TokenRole.KEYWORD, [token for target in targets for token in target])
        sequence = tag_tokens(TokenRole.CONTEXT, layout.start_tokens)
        for plan, sentence, target in zip(plans, example.sentences, targets, strict=False):
            sequence += tag_tokens(TokenRole.CONTEXT, layout.encode_plan(plan) + layout.encode_sentence(sentence))
            sequence += tag_tokens(TokenRole.BRANCH, target)
        return sequence
