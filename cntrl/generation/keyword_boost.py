"""The logit bias that forces a user's keyword into a sentence after the first attempts omitted it."""

from collections.abc import Callable, Sequence
from functools import partial

from cntrl.generation.state import Candidate
from cntrl.models.layout import PlainLayout
from cntrl.text.keywords import contains_keyword
from cntrl.text.words import get_inflections

_BOOST_PER_ATTEMPT = 2.0
_BOOST_DOUBLING_LENGTH = 8
"""The number of sampled tokens after which the keyword boost is twice its initial value."""


def create_keyword_boost(layout: PlainLayout, candidate: Candidate) -> Callable[[list[int]], dict[int, float]]:
    """Return a `SamplingRequest.logit_bias` for the required keywords of `candidate`, from attempt 2 on."""
    boost = _BOOST_PER_ATTEMPT * (candidate.attempt - 1)
    return partial(_boost_missing_keyword, layout, candidate.required_keywords, boost)


def _boost_missing_keyword(
    layout: PlainLayout, keywords: Sequence[str], boost: float, tokens: list[int]
) -> dict[int, float]:
    """Boost every inflection of the first keyword that `tokens` lacks, increasingly with the sentence's length."""
    sentence = layout.decode_tokens(tokens)
    missing_keyword = next((keyword for keyword in keywords if not contains_keyword(sentence, keyword)), None)
    if missing_keyword is None:
        return {}
    forms = {missing_keyword, *(() if " " in missing_keyword else get_inflections(missing_keyword))}
    encodings = list(map(layout.encode_words, forms))
    boost *= 1 + len(tokens) / _BOOST_DOUBLING_LENGTH
    continuations = [
        encoding[length]
        for encoding in encodings
        for length in range(1, len(encoding))
        if tokens[-length:] == encoding[:length]
    ]
    return dict.fromkeys(continuations, 4 * boost) or dict.fromkeys((encoding[0] for encoding in encodings), boost)
