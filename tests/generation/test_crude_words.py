"""The ban of crude words, with ordinary words of the tiny model in their role."""

from collections import Counter
from dataclasses import replace

import pytest

from cntrl import PRESETS, Storyteller
from cntrl.generation import crude_words
from cntrl.text.tokens import tokenize
from cntrl.text.words import is_content_word

PROMPTS = ["It rained."] * 6


@pytest.mark.slow
def test_the_most_probable_words_are_never_generated_once_banned(tiny, monkeypatch):
    def count_words(ban_crude_words):
        decoding = replace(PRESETS["default"], temperature=0, candidates=1, ban_crude_words=ban_crude_words)
        stories = Storyteller(tiny / "model", decoding=decoding).generate(PROMPTS, sentences=2)
        return Counter(word for story in stories for word in tokenize(story.sentences[1].lower()))

    banned_words = frozenset([word for word, _ in count_words(False).most_common() if is_content_word(word)][:3])
    monkeypatch.setattr(crude_words, "_load_crude_words", lambda: banned_words)
    assert len(banned_words) == 3 and banned_words.isdisjoint(count_words(True))
