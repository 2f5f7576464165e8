"""The story score: a reference-free sum of three terms, none of which was fitted to human ratings."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from cntrl.config.settings import DEFAULT_MODEL, ModelSettings, get_model_directory, resolve_scoring_model
from cntrl.engine.hardware import Hardware
from cntrl.engine.inference import Engine, Prefix
from cntrl.engine.weights import load_backbone
from cntrl.models.layout import JointLayout
from cntrl.models.scorer import Scorer, normalize_story

# With these weights, the three terms have about the same standard deviation over generated stories.
_LIKELIHOOD_WEIGHT, _RELEVANCE_WEIGHT = 3, 5
_NEUTRAL_CONTEXT = "It was a day."
_BATCH_SIZE = 128


class StoryScoreModel:
    """Sums the scorer's output, the sentences' log-likelihood, and its increase over that in a neutral context."""

    def __init__(self, model: str | Path = DEFAULT_MODEL) -> None:
        model = resolve_scoring_model(model)
        hardware, directory = Hardware.detect(), get_model_directory(model)
        self._scorer = Scorer.from_model(model, hardware)
        self._engine = Engine(
            load_backbone(directory / "generator", ModelSettings.load_from_directory(directory).base, hardware)
        )
        self._layout = JointLayout(self._engine.backbone.tokenizer)

    def __call__(
        self, stories: Sequence[Sequence[str]], advance: Callable[[float], None] = lambda story_count: None
    ) -> list[float]:
        """Score `stories`. `advance` is called with the size of each completed batch."""
        scores: list[float] = []
        for start in range(0, len(stories), _BATCH_SIZE):
            batch = stories[start : start + _BATCH_SIZE]
            normalized_stories = list(map(normalize_story, batch))
            likelihoods = self._compute_log_likelihoods(normalized_stories, use_context=True)
            relevances = likelihoods - self._compute_log_likelihoods(normalized_stories, use_context=False)
            weighted_sums = _LIKELIHOOD_WEIGHT * likelihoods + _RELEVANCE_WEIGHT * relevances
            scores += (weighted_sums + self._scorer.score_stories(batch)).tolist()
            advance(len(batch))
        return scores

    def _compute_log_likelihoods(self, stories: Sequence[Sequence[str]], use_context: bool) -> np.ndarray:
        """Return the mean log-probability of the tokens after each story's first sentence, without keywords."""
        layout = self._layout
        prefixes = [Prefix()] * len(stories)
        pending_tokens = [layout.encode_opening(story[0] if use_context else _NEUTRAL_CONTEXT) for story in stories]
        total_losses, token_counts = np.zeros(len(stories)), np.zeros(len(stories))
        for sentence_index in range(1, max(map(len, stories))):
            rows = [row for row, story in enumerate(stories) if len(story) > sentence_index]
            contexts = [
                pending_tokens[row]
                + layout.encode_countdown(len(stories[row]) - sentence_index)
                + layout.encode_facts([])
                for row in rows
            ]
            targets = [layout.encode_words(stories[row][sentence_index]) for row in rows]
            extended_prefixes, losses = self._engine.score_targets([prefixes[row] for row in rows], contexts, targets)
            total_losses[rows] += losses
            token_counts[rows] += list(map(len, targets))
            if use_context:
                for row, prefix, target in zip(rows, extended_prefixes, targets, strict=True):
                    prefixes[row], pending_tokens[row] = prefix, target[-1:]
        return -total_losses / np.maximum(token_counts, 1)
