"""Corruptions of real stories that imitate the typical errors of generators (Guan and Huang 2020)."""

import random
import re
from collections import defaultdict
from collections.abc import Sequence

from cntrl.text.antonyms import select_antonym
from cntrl.text.name_mapper import is_surrogate_name
from cntrl.text.tokens import detokenize, tokenize
from cntrl.text.words import is_content_word

_SWAPPED_PRONOUNS = {"he": "she", "she": "he", "his": "her", "her": "his", "him": "her", "himself": "herself"}
_AUXILIARY_PATTERN = re.compile(r"\b(was|were|is|are|could|would|did|had)(n't| not)?\b")
_MAX_TRIGRAM_SENTENCE_WORDS = 16
_MAX_ATTEMPTS = 12


class StoryCorrupter:
    """Each private method modifies the sentence of `story` at `index` in place, if the corruption is applicable."""

    def __init__(self, corpus: Sequence[Sequence[str]]) -> None:
        self._sentences_by_word = defaultdict(list)
        self._next_words_by_bigram = defaultdict(list)
        for story in corpus:
            for sentence in story[1:]:
                words = tokenize(sentence)
                for word in set(_select_content_words(words)):
                    self._sentences_by_word[word].append(sentence)
                for first_word, second_word, next_word in zip(words, words[1:], words[2:], strict=False):
                    self._next_words_by_bigram[first_word, second_word].append(next_word)

    def corrupt_story(self, story: Sequence[str], rng: random.Random) -> list[str]:
        """Return a copy of `story` with one to three corruptions, none of them in the first sentence."""
        weights = {
            self._substitute_sentence: 5,
            self._repeat_sentence: 3,
            self._resample_suffix: 2,
            self._negate_sentence: 3,
            self._swap_sentences: 1.5,
            self._swap_pronouns: 1,
        }
        corrupted_story, remaining_count = list(story), rng.choice((1, 2, 2, 3))
        for apply_corruption in rng.choices(list(weights), list(weights.values()), k=_MAX_ATTEMPTS):
            previous_story = list(corrupted_story)
            apply_corruption(corrupted_story, rng.randrange(1, len(corrupted_story)), rng)
            remaining_count -= corrupted_story != previous_story
            if not remaining_count:
                break
        return corrupted_story

    def _substitute_sentence(self, story: list[str], index: int, rng: random.Random) -> None:
        """Substitute a corpus sentence that shares a content word with `story`."""
        content_words = _select_content_words(tokenize(" ".join(story)))
        if shared_words := [word for word in content_words if word in self._sentences_by_word]:
            story[index] = rng.choice(self._sentences_by_word[rng.choice(shared_words)])

    def _repeat_sentence(self, story: list[str], index: int, rng: random.Random) -> None:
        """Repeat an earlier sentence, either entirely or from a word that both sentences share."""
        earlier_words, words = tokenize(story[rng.randrange(index)]), tokenize(story[index])
        splice_points = [
            (position, earlier_words.index(word))
            for position, word in enumerate(words[:-2])
            if word in earlier_words[:-3]
        ]
        prefix_end, suffix_start = rng.choice(splice_points) if splice_points and rng.random() < 0.7 else (0, 0)
        story[index] = detokenize(words[:prefix_end] + earlier_words[suffix_start:])

    def _resample_suffix(self, story: list[str], index: int, rng: random.Random) -> None:
        """Sample the second half from a trigram model, which is fluent locally but incoherent as a whole."""
        words = tokenize(story[index])
        words = words[: max(2, len(words) // 2)]
        while 1 < len(words) < _MAX_TRIGRAM_SENTENCE_WORDS and (
            next_words := self._next_words_by_bigram.get((words[-2], words[-1]))
        ):
            words.append(rng.choice(next_words))
        if words[-1] in ".!?":
            story[index] = detokenize(words)

    def _negate_sentence(self, story: list[str], index: int, rng: random.Random) -> None:
        """Replace a word by its antonym, or toggle the negation of an auxiliary verb."""
        sentence = story[index]
        content_words = _select_content_words(tokenize(sentence))
        antonym_pairs = [(word, antonym) for word in content_words if (antonym := select_antonym(word, sentence))]
        if antonym_pairs and rng.random() < 0.6:
            word, replacement = rng.choice(antonym_pairs)
            story[index] = re.sub(rf"\b{re.escape(word)}\b", replacement, sentence, count=1)
        else:
            story[index] = _AUXILIARY_PATTERN.sub(
                lambda match: match[1] if match[2] else f"{match[1]} not", sentence, count=1
            )

    def _swap_sentences(self, story: list[str], index: int, rng: random.Random) -> None:
        other_index = rng.randrange(1, len(story))
        story[index], story[other_index] = story[other_index], story[index]

    def _swap_pronouns(self, story: list[str], index: int, rng: random.Random) -> None:
        words = tokenize(story[index])
        if any(word.lower() in _SWAPPED_PRONOUNS for word in words):
            story[index] = detokenize([_SWAPPED_PRONOUNS.get(word.lower(), word) for word in words])


def _select_content_words(words: Sequence[str]) -> list[str]:
    return [word for word in words if is_content_word(word) and not is_surrogate_name(word)]
