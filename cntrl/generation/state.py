"""The state of a story during generation. Its text is delexicalized: names are in the model's training format."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from torch import Tensor

from cntrl.engine.inference import Prefix
from cntrl.text.keywords import contains_keyword
from cntrl.text.names import delexicalize_tokens
from cntrl.text.tokens import tokenize


class SentencePlan(NamedTuple):
    keywords: tuple[str, ...]
    facts: tuple[str, ...] | None = None
    """`None` before retrieval."""


class StoryPlan(NamedTuple):
    """The state of a separate keyword predictor: the sentences that it has planned, and its KV cache."""

    sentences: tuple[SentencePlan, ...] = ()
    prefix: Prefix = Prefix()


@dataclass(frozen=True, eq=False)
class PartialStory:
    """An immutable story prefix. It refers to its `parent`, so a variant can branch anywhere and reuse the KV cache."""

    sentences: tuple[str, ...]
    keywords: tuple[tuple[str, ...], ...]
    knowledge: tuple[tuple[str, ...], ...]
    length: int
    """The sentence count of the complete story."""
    seed: str
    required_keywords: Mapping[int, tuple[str, ...]]
    """The user's keywords, by 1-based sentence number."""
    prefix: Prefix = field(default_factory=Prefix)
    pending_tokens: tuple[int, ...] = ()
    """Tokens that follow `prefix` and are prefilled in the next forward pass."""
    plan: StoryPlan = field(default_factory=StoryPlan)
    inherits_plan: bool = False
    """Whether the context keeps the `keywords` and `knowledge` that it was generated with, even empty ones."""
    parent: "PartialStory | None" = None
    forced_sentences: tuple[int, ...] = ()
    """The 1-based numbers of the sentences whose candidate was `is_forced`."""

    @classmethod
    def from_context(
        cls, context: Sequence[str], length: int, seed: str, required_keywords: Mapping[int, tuple[str, ...]]
    ) -> "PartialStory":
        empty_lists = ((),) * len(context)
        return cls(tuple(context), empty_lists, empty_lists, length, seed, required_keywords)

    @property
    def remaining_count(self) -> int:
        return self.length - len(self.sentences)

    def create_branch(self, sentence_number: int, keywords: tuple[str, ...], label: str) -> "PartialStory":
        """Truncate the story before the 1-based `sentence_number`, and require `keywords` (if any) there.

        `label` is appended to the seed, so that the branch is sampled independently.
        """
        story = self
        while len(story.sentences) >= sentence_number and story.parent:
            story = story.parent
        required_keywords = {**story.required_keywords, sentence_number: keywords}
        return replace(story, seed=f"{story.seed} {label}", required_keywords=required_keywords)


@dataclass(eq=False)
class Candidate:
    """One attempt at the next sentence of `story`. The pipeline's steps set its fields."""

    story: PartialStory
    prefix: Prefix
    pending_tokens: tuple[int, ...] = ()
    plan: StoryPlan = field(default_factory=StoryPlan)
    query: Tensor | None = None
    """The ranker's query vector for `story`."""
    rng: random.Random = field(default_factory=random.Random)
    attempt: int = 0
    keywords: tuple[str, ...] = ()
    facts: tuple[str, ...] = ()
    sentence: str = ""
    log_probability: float = 0
    token_count: int = 0
    is_pruned: bool = False
    """Whether sampling ended early, so that `sentence` is incomplete."""
    is_forced: bool = False
    """Whether `sentence` contains its required keywords although the model's first sample did not."""

    @property
    def required_keywords(self) -> tuple[str, ...]:
        return self.story.required_keywords.get(len(self.story.sentences) + 1, ())

    def count_missing_keywords(self) -> int:
        return sum(not contains_keyword(self.sentence, keyword) for keyword in self.required_keywords)

    def get_words(self) -> tuple[list[str], list[str]]:
        """Return the delexicalized words of `story` and of `sentence`."""
        story_words = [word for sentence in self.story.sentences for word in _split_words(sentence)]
        return story_words, _split_words(self.sentence)

    def create_attempt(self, attempt_index: int, candidate_index: int) -> "Candidate":
        """Return a copy whose `rng` is seeded by the story, `attempt_index` and `candidate_index`."""
        seed = f"{self.story.seed} {len(self.story.sentences)} {attempt_index} {candidate_index}"
        return replace(self, rng=random.Random(seed), attempt=attempt_index)

    def extend_story(self) -> PartialStory:
        """Return `story` with this candidate appended."""
        story = self.story
        return replace(
            story,
            sentences=(*story.sentences, self.sentence),
            keywords=(*story.keywords, self.keywords),
            knowledge=(*story.knowledge, self.facts),
            prefix=self.prefix,
            pending_tokens=self.pending_tokens,
            plan=self.plan,
            parent=story,
            forced_sentences=(*story.forced_sentences, *[len(story.sentences) + 1] * self.is_forced),
        )


@lru_cache(maxsize=4_096)
def _split_words(sentence: str) -> list[str]:
    return delexicalize_tokens([tokenize(sentence)])[0]
