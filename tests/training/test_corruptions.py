import random

from cntrl.training.objectives.baselines import STORY_CLASSES, corrupt_story
from cntrl.training.objectives.corruptions import StoryCorrupter
from tests import tiny_models


def test_scorer_corruptions_change_the_story_but_not_its_first_sentence():
    stories = tiny_models.make_stories(40, seed=9)
    corrupter, rng = StoryCorrupter(stories), random.Random(0)
    pairs = [(story, corrupter.corrupt_story(story, rng)) for story in stories]
    for story, corrupted in pairs:
        assert corrupted[0] == story[0]
        assert len(corrupted) == len(story)
    assert sum(story != corrupted for story, corrupted in pairs) >= 38


def test_classifier_variants_match_their_class():
    story, *corpus = tiny_models.make_stories(6, seed=5)
    for seed in range(30):
        rng = random.Random(seed)
        real, shuffled, replaced, repeated = (corrupt_story(story, label, corpus, rng) for label in STORY_CLASSES)
        assert real == story != shuffled
        assert sorted(shuffled) == sorted(story)
        assert sum(new != old for new, old in zip(replaced, story, strict=True)) <= 1
        assert set(repeated) < set(story)
        assert shuffled[0] == replaced[0] == repeated[0] == story[0]
