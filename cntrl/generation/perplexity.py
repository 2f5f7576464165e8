"""The loss and the perplexity of reference stories, with sampled keywords and facts (section 3.5.1)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cntrl.generation.pipelines.plain import PlainPipeline
from cntrl.generation.state import PartialStory


class StoryLoss(NamedTuple):
    nats: float
    """The total negative log-likelihood."""
    token_count: int


def compute_pooled_perplexity(losses: Sequence[StoryLoss]) -> float | None:
    """Return the perplexity over all tokens. The mean of per-story perplexities would be much higher."""
    token_count = sum(loss.token_count for loss in losses)
    return math.exp(sum(loss.nats for loss in losses) / token_count) if token_count else None


def compute_batch_losses(pipeline: PlainPipeline, batch: Sequence[Sequence[str]], seed: int) -> list[StoryLoss]:
    """Return the loss of each story in `batch` after its first sentence."""
    references = [pipeline.create_name_mapper().delexicalize(story) for story in batch]
    openings = (PartialStory.from_context(text[:1], len(text), f"{seed} {text[0]}", {}) for text in references)
    stories = [replace(story, pending_tokens=tuple(pipeline.encode_context(story))) for story in openings]
    losses = [StoryLoss(0, 0)] * len(batch)
    while active_indices := [index for index, story in enumerate(stories) if story.remaining_count]:
        templates = pipeline.prepare_candidates([stories[index] for index in active_indices])
        candidates = [template.create_attempt(0, 0) for template in templates]
        pipeline.predict_keywords(candidates)
        pipeline.retrieve_facts(candidates)
        sentences = [references[index][len(stories[index].sentences)] for index in active_indices]
        pipeline.score_sentences(candidates, sentences)
        for index, candidate in zip(active_indices, candidates, strict=True):
            stories[index] = candidate.extend_story()
            nats, token_count = losses[index]
            losses[index] = StoryLoss(nats - candidate.log_probability, token_count + candidate.token_count)
    return losses
