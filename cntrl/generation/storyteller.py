"""`Storyteller`: the interface to a transformer or chat model, which converts prompts to states and batches them."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from cntrl.chat.client import TokenUsage
from cntrl.chat.sources import ChatSource, is_chat_source
from cntrl.common.errors import InputError
from cntrl.config.settings import DEFAULT_MODEL, Decoding
from cntrl.engine.hardware import Hardware
from cntrl.generation.candidate_scoring import CandidateScorer
from cntrl.generation.loop import complete_stories, generate_next_sentences
from cntrl.generation.perplexity import StoryLoss, compute_batch_losses, compute_pooled_perplexity
from cntrl.generation.pipelines.chat import ChatPipeline, score_chat_candidates
from cntrl.generation.pipelines.loading import load_chat_pipeline, load_pipeline
from cntrl.generation.pipelines.plain import PlainPipeline
from cntrl.generation.selection import CandidateSelector, ScoreFunction
from cntrl.generation.state import PartialStory
from cntrl.text.name_mapper import NameMapper
from cntrl.text.prompts import DEFAULT_SENTENCE_COUNT, Keywords, Prompt, Story

_CANDIDATES_PER_SEQUENCE = 3
"""Candidates share most of their KV cache, so this many use about as much memory as one sequence."""
Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class GenerationState:
    """A partial story, with the prompt and the name mapping that restore the user's spelling and names."""

    prompt: Prompt
    name_mapper: NameMapper
    partial_story: PartialStory
    user_keywords: Mapping[int, Sequence[str]]
    """The required keywords of `partial_story` as the user wrote them, by 1-based sentence number."""

    def to_story(self) -> Story:
        context, story = self.prompt.context, self.partial_story
        sentences = [*context, *map(self.name_mapper.relexicalize, story.sentences[len(context) :])]
        keywords = [
            list(self.user_keywords.get(sentence_number) or map(self.name_mapper.relexicalize_keyword, model_keywords))
            for sentence_number, model_keywords in enumerate(story.keywords, 1)
        ]
        return Story(sentences, keywords, list(map(list, story.knowledge)), list(story.forced_sentences))

    def create_branch(self, sentence_number: int, keywords: Sequence[str], label: str) -> "GenerationState":
        """Apply `PartialStory.create_branch`, with `keywords` in the user's spelling."""
        model_keywords = tuple(map(self.name_mapper.delexicalize_keyword, keywords))
        branch = self.partial_story.create_branch(sentence_number, model_keywords, label)
        return replace(self, partial_story=branch, user_keywords={**self.user_keywords, sentence_number: keywords})


class Storyteller:
    """Generates stories that follow keywords.

    Args:
        model: `default` or `cntrl-124m` (the bundled models), a directory from `cntrl train`, a chat model as
            `chat:MODEL` or `openai:MODEL[@URL]`, or the hub name or directory of any causal language model, which then
            generates zero-shot and takes no keywords.
        knowledge: A file or URL of facts, or `starter`. Defaults to the model's knowledge base.
        decoding: The decoding settings. Defaults to the model's preset.
        hardware: The device and dtype. Detected by default.
        cache_directory: Where a chat model's responses are stored. Defaults to a directory in cntrl's cache.

    Raises:
        InputError: The model or the knowledge base cannot be loaded, or `decoding` does not apply to a chat model.

    Example:
        >>> [story] = Storyteller().generate("Tom hiked up the hill.", keywords={2: "bottom"})
    """

    def __init__(
        self,
        model: str | Path = DEFAULT_MODEL,
        knowledge: str | Path | None = None,
        decoding: Decoding | None = None,
        hardware: Hardware | None = None,
        cache_directory: str | Path | None = None,
    ) -> None:
        hardware, knowledge = hardware or Hardware.detect(), None if knowledge is None else str(knowledge)
        self.pipeline: PlainPipeline | ChatPipeline
        score_candidates: ScoreFunction
        if isinstance(model, str) and is_chat_source(model):
            source, directory = ChatSource.from_string(model), Path(cache_directory) if cache_directory else None
            self.name = source.location
            self.pipeline = load_chat_pipeline(source, knowledge, decoding, hardware, directory)
            bundled_scorer = CandidateScorer(DEFAULT_MODEL, self.pipeline.decoding, hardware)
            score_candidates = partial(score_chat_candidates, bundled_scorer)
        else:
            self.name = str(model)
            self.pipeline = load_pipeline(model, knowledge, decoding, hardware)
            score_candidates = CandidateScorer(model, self.pipeline.decoding, hardware)
        self.takes_keywords = self.pipeline.takes_keywords
        self.selector = CandidateSelector(self.pipeline.decoding, score_candidates)

    @property
    def is_chat_model(self) -> bool:
        """Whether the model is prompted for each step, and therefore has no perplexity."""
        return isinstance(self.pipeline, ChatPipeline)

    @property
    def parameter_count(self) -> int | None:
        """The number of parameters of the generator; `None` for a chat model."""
        return None if self.is_chat_model else self.get_token_pipeline().engine.backbone.parameter_count

    @property
    def usage(self) -> TokenUsage | None:
        """The requests and tokens of a chat model so far; `None` for another model."""
        return self.pipeline.client.usage if isinstance(self.pipeline, ChatPipeline) else None

    def get_token_pipeline(self) -> PlainPipeline:
        """Return `pipeline`, with its engine and token probabilities. Raises `InputError` for a chat model."""
        if isinstance(self.pipeline, ChatPipeline):
            raise InputError(
                f"{self.name} is a chat model, which has no perplexity. Give a model that `cntrl train` wrote, "
                "or a causal language model without the `chat:` prefix."
            )
        return self.pipeline

    def generate(
        self,
        prompts: str | Sequence[str | Sequence[str] | Prompt],
        keywords: Keywords | None = None,
        *,
        sentences: int = DEFAULT_SENTENCE_COUNT,
        seed: int = 0,
    ) -> list[Story]:
        """Generate a story for each prompt, in batches.

        Args:
            prompts: One text, or a sequence of texts, lists of sentences or `Prompt` objects.
            keywords: Keywords by 1-based sentence number, such as `{2: "bottom"}`. A `Prompt` has its own.
            sentences: The story length, including the context. A `Prompt` has its own.
            seed: With a story's context, it determines that story's random numbers.

        Returns:
            The stories, in the order of `prompts`.

        Raises:
            InputError: A prompt or keyword is invalid, or a context is too long for the model.
        """
        parsed_prompts = [
            prompt if isinstance(prompt, Prompt) else Prompt.of(prompt, keywords, sentences)
            for prompt in ([prompts] if isinstance(prompts, str) else prompts)
        ]
        return [story for batch in self.create_batches(parsed_prompts, seed) for story in self.generate_stories(batch)]

    def create_batches(self, prompts: Sequence[Prompt], seed: int) -> list[list[GenerationState]]:
        """Validate all `prompts`, and return their initial states in batches that bound the memory use."""
        context_counts: Counter[tuple[str, ...]] = Counter()
        states = []
        for prompt in prompts:
            context_counts[prompt.context] += 1
            story_seed = f"{seed} {context_counts[prompt.context]} {' '.join(prompt.context)}"
            states.append(self._create_state(prompt, story_seed))
        max_size, candidate_count = self.pipeline.max_batch_size, self.pipeline.decoding.candidates
        return split_evenly(states, min(max_size, max(1, max_size * _CANDIDATES_PER_SEQUENCE // candidate_count)))

    def generate_stories(self, states: Sequence[GenerationState]) -> list[Story]:
        """Complete one batch of `states`, and return their stories."""
        return [state.to_story() for state in self.complete_states(states)]

    def complete_states(self, states: Sequence[GenerationState]) -> list[GenerationState]:
        """Complete one batch of `states`. The results keep their KV caches, for `GenerationState.create_branch`."""
        stories = complete_stories([state.partial_story for state in states], self.pipeline, self.selector)
        return [replace(state, partial_story=story) for state, story in zip(states, stories, strict=True)]

    def generate_next_sentence(self, state: GenerationState) -> GenerationState:
        """Return `state` extended by one sentence."""
        [candidate] = generate_next_sentences([state.partial_story], self.pipeline, self.selector)
        return replace(state, partial_story=candidate.extend_story())

    def compute_losses(self, stories: Sequence[Sequence[str]], seed: int = 0) -> list[StoryLoss]:
        """Return the loss of each story after its first sentence, with sampled keywords and facts (section 3.5.1)."""
        pipeline = self.get_token_pipeline()
        batches = split_evenly(stories, pipeline.max_batch_size)
        return [loss for batch in batches for loss in compute_batch_losses(pipeline, batch, seed)]

    def compute_perplexity(self, stories: Sequence[Sequence[str]], seed: int = 0) -> float | None:
        """Return the perplexity of `stories`, pooled over the tokens of `compute_losses`; `None` without tokens."""
        return compute_pooled_perplexity(self.compute_losses(stories, seed))

    def require_keywords(self) -> None:
        """Raise `InputError` unless the model takes keywords."""
        if not self.takes_keywords:
            raise InputError(
                f"{self.name} was not trained to follow keywords. Use a model of the `default` or `paper` preset."
            )

    def _create_state(self, prompt: Prompt, seed: str) -> GenerationState:
        if prompt.keywords:
            self.require_keywords()
        name_mapper = self.pipeline.create_name_mapper()

        def delexicalize_keywords(keywords: Sequence[str]) -> tuple[str, ...]:
            return tuple(map(name_mapper.delexicalize_keyword, keywords))

        context = name_mapper.delexicalize(prompt.context)
        required_keywords = {
            sentence_number: delexicalize_keywords(keywords) for sentence_number, keywords in prompt.keywords.items()
        }
        story = PartialStory.from_context(context, prompt.length, seed, required_keywords)
        if prompt.source:
            story = replace(
                story,
                keywords=tuple(map(delexicalize_keywords, prompt.source.keywords[: len(context)])),
                knowledge=tuple(map(tuple, prompt.source.knowledge[: len(context)])),
                inherits_plan=any(prompt.source.knowledge),
            )
        if not self.is_chat_model:  # which reports a context that is too long in its response
            story = self._encode_context(prompt, story)
        return GenerationState(prompt, name_mapper, story, prompt.keywords)

    def _encode_context(self, prompt: Prompt, story: PartialStory) -> PartialStory:
        """Return `story` with its tokens. Raises `InputError` if too few positions remain for its other sentences."""
        pipeline = self.get_token_pipeline()
        story = replace(story, pending_tokens=tuple(pipeline.encode_context(story)))
        max_context_length = pipeline.engine.backbone.max_tokens - story.remaining_count * pipeline.tokens_per_sentence
        if len(story.pending_tokens) > max_context_length:
            raise InputError(
                f"The context {prompt.context[0][:40]!r}... has {len(story.pending_tokens):,} tokens, but {self.name} "
                f"allows {max(max_context_length, 0):,} before {story.remaining_count} more sentences. "
                "Shorten the context or the story."
            )
        return story


def split_evenly(items: Sequence[Item], max_size: int) -> list[list[Item]]:
    """Split `items` into the fewest batches of at most `max_size`, with sizes that differ by at most one."""
    item_count, batch_count = len(items), math.ceil(len(items) / max_size)
    return [
        list(items[index * item_count // batch_count : (index + 1) * item_count // batch_count])
        for index in range(batch_count)
    ]
