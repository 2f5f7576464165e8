"""Detecting and banning obscenities and slurs that the user did not type."""

import re
from collections.abc import Iterable
from functools import cache
from itertools import chain

from cntrl.generation.state import Candidate, PartialStory
from cntrl.models.layout import PlainLayout
from cntrl.text.words import get_inflections, read_lexicon_table

_WORD_PATTERN = re.compile(r"[^\W\d_]+")
_BAN_BIAS = -1e4


def count_crude_words(candidate: Candidate) -> int:
    """Count the banned words in the sentence and keywords of `candidate`."""
    words = _find_crude_words([candidate.sentence, *candidate.keywords])
    return len(words & _get_banned_words(candidate.story)) if words else 0


class CrudeWordBan:
    """A `SamplingRequest.logit_bias` that bans each token that would complete a banned word."""

    def __init__(self, layout: PlainLayout, story: PartialStory) -> None:
        spellings = [case(word) for word in _get_banned_words(story) for case in (str.lower, str.title, str.upper)]
        self._encodings = list(map(layout.encode_words, spellings))

    def __call__(self, tokens: list[int]) -> dict[int, float]:
        return {
            last_token: _BAN_BIAS
            for *leading_tokens, last_token in self._encodings
            if not leading_tokens or tokens[-len(leading_tokens) :] == leading_tokens
        }


def _get_banned_words(story: PartialStory) -> frozenset[str]:
    """A word of the context or of the user's keywords is allowed, in every inflection."""
    typed_words = _find_crude_words(chain(story.sentences, *story.required_keywords.values()))
    return _load_crude_words().difference(*map(get_inflections, typed_words))


def _find_crude_words(texts: Iterable[str]) -> frozenset[str]:
    return _load_crude_words().intersection(_WORD_PATTERN.findall(" ".join(texts).lower()))


@cache
def _load_crude_words() -> frozenset[str]:
    return frozenset(word for word, *_ in read_lexicon_table("crude_words.tsv"))
