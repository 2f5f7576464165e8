"""The generation loop of section 2: predict keywords, retrieve and rank facts, generate a sentence, and repeat."""

from collections.abc import Sequence
from typing import Protocol

from cntrl.generation.selection import CandidateSelector
from cntrl.generation.state import Candidate, PartialStory


class Pipeline(Protocol):
    """The steps of the loop. Each but the first updates its `candidates` in place."""

    def prepare_candidates(self, stories: Sequence[PartialStory]) -> list[Candidate]:
        """Return an empty candidate per story, with the computation that all attempts at its next sentence share."""

    def predict_keywords(self, candidates: Sequence[Candidate]) -> None:
        """Predict keywords, unless the user supplied them (section 2.1)."""

    def retrieve_facts(self, candidates: Sequence[Candidate]) -> None:
        """Retrieve facts by keyword, and keep those that rank highest in context (sections 2.2 and 2.4)."""

    def generate_sentences(self, candidates: Sequence[Candidate]) -> None:
        """Sample the sentence (section 2.5)."""


def complete_stories(
    partial_stories: Sequence[PartialStory], pipeline: Pipeline, selector: CandidateSelector
) -> list[PartialStory]:
    """Extend each story until it has its full length."""
    stories = list(partial_stories)
    while active_indices := [index for index, story in enumerate(stories) if story.remaining_count]:
        candidates = generate_next_sentences([stories[index] for index in active_indices], pipeline, selector)
        for index, candidate in zip(active_indices, candidates, strict=True):
            stories[index] = candidate.extend_story()
    return stories


def generate_next_sentences(
    stories: Sequence[PartialStory], pipeline: Pipeline, selector: CandidateSelector
) -> list[Candidate]:
    """Return the selected candidate for each story's next sentence."""

    def run_pipeline(candidates: Sequence[Candidate]) -> None:
        pipeline.predict_keywords(candidates)
        pipeline.retrieve_facts(candidates)
        pipeline.generate_sentences(candidates)

    return selector.select_candidates(pipeline.prepare_candidates(stories), run_pipeline)
