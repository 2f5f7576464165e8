"""Candidate selection, with scripted sentences in place of a model."""

from itertools import cycle

import pytest

from cntrl import PRESETS, Decoding
from cntrl.engine.inference import Prefix
from cntrl.generation.selection import CandidateSelector, prune_candidates
from cntrl.generation.state import Candidate, PartialStory


def select_sentence(decoding, sentences, required_keywords=(), score_candidates=lambda items: [0] * len(items)):
    """Return the sentence that is selected when the pipeline cycles through `sentences`."""
    story = PartialStory(("The old dog ran home.",), ((),), ((),), 5, "", {2: required_keywords})
    sentence_iterator = cycle(sentences)

    def run_pipeline(candidates):
        for candidate in candidates:
            candidate.sentence, candidate.token_count = next(sentence_iterator), 1

    selector = CandidateSelector(decoding, score_candidates)
    return selector.select_candidates([Candidate(story, Prefix())], run_pipeline)[0].sentence


def test_sentences_with_violations_are_resampled():
    invalid_sentences = ["Then the old dog ran away.", "It was", 'He said "go.', "It slept. It woke."]
    assert select_sentence(Decoding(avoid_repeats=True), [*invalid_sentences, "It slept."]) == "It slept."
    assert select_sentence(PRESETS["paper"], [*invalid_sentences, "It slept."]) == invalid_sentences[0]


def test_missing_keyword_outweighs_other_violations():
    sentences = ["It slept.", "The old dog ran past cats."]
    assert select_sentence(PRESETS["default"], sentences, ("cat",)) == sentences[1]


def test_score_selects_among_valid_candidates():
    def score_by_length(candidates):
        return [len(candidate.sentence) for candidate in candidates]

    decoding = Decoding(candidates=3, avoid_repeats=True)
    sentences = ["It slept.", "It slept well.", "It slept all day and"]
    assert select_sentence(decoding, sentences, score_candidates=score_by_length) == "It slept well."


def test_least_probable_candidates_of_each_story_are_pruned_unless_a_keyword_is_required():
    stories = [PartialStory(("It rained.",), ((),), ((),), 5, "", keywords) for keywords in ({}, {}, {2: ("dry",)})]
    candidates = [
        Candidate(story, Prefix(), log_probability=keyword_term) for story in stories for keyword_term in (-1, -5, -3)
    ]
    assert prune_candidates(candidates, 1 / 3, [0, 0, 0, -9, 0, 0, 0, 0, 0]) == [1, 3]
    assert [index for index, candidate in enumerate(candidates) if candidate.is_pruned] == [1, 3]


def test_crude_word_is_resampled_unless_the_user_typed_it():
    sentences = ["It was SHIT.", "It passed the shiitake."]
    assert select_sentence(Decoding(ban_crude_words=True), sentences) == sentences[1]
    assert select_sentence(Decoding(ban_crude_words=True), sentences, ("shit",)) == sentences[0]
    assert select_sentence(PRESETS["paper"], sentences) == sentences[0]


@pytest.mark.parametrize(
    ("first_sentence", "keywords", "is_resampled"),
    [
        ("It was not happy.", ("happy",), True),
        ("It was sad, then happy.", ("happy",), True),
        ("It was sad, then happy.", ("happy", "sad"), False),
        ("It had no collar.", ("collar",), False),
    ],
)
def test_sentence_that_reverses_a_keyword_is_resampled(first_sentence, keywords, is_resampled):
    sentences = [first_sentence, "It was happy with its collar."]
    assert select_sentence(Decoding(force_keywords=True), sentences, keywords) == sentences[is_resampled]
