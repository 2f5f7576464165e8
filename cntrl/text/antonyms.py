"""Antonyms for the controllability test (Xu et al. 2020, section 3.3). `pos` is a part of speech.

docs/antonyms.md describes the method and the format of `antonym_senses.tsv`.
"""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from cntrl.text.tokens import tokenize
from cntrl.text.word_context import WordContext
from cntrl.text.words import (
    get_dominant_pos,
    get_inflections,
    get_lemmas,
    is_content_word,
    load_lemma_frequencies,
    read_lexicon_table,
)

_MAX_SENTENCE_TOKENS = 200  # Matching takes quadratic time in the length of a sentence.
_MIN_ANTONYM_FREQUENCY = 3
_MIN_RELIABILITY = 1
_WORDNET_RELIABILITY = 2
_NEGATIVE_PREFIXES = ("un", "in", "im", "il", "ir", "dis")
_NONCOMPOSITIONAL_ADJECTIVES = frozenset(("undue", "incredible", "uneven", "unlike"))  # not the negation of the stem


class AntonymCandidate(NamedTuple):
    """A word of a sentence, and its opposite in the sense of that sentence. Both are in lower case."""

    word: str
    antonym: str
    reliability: int
    """How clearly `antonym`, as the only keyword of the sentence, is expected to change the story, from 1 to 5."""


class _Sense(NamedTuple):
    pos: str
    antonym: str
    reliability: int
    required_pattern: str = ""
    excluded_pattern: str = ""

    def match_context(self, context: WordContext) -> bool:
        return (
            context.has_pos(self.pos)
            and (not self.required_pattern or context.match_pattern(self.required_pattern))
            and not (self.excluded_pattern and context.match_pattern(self.excluded_pattern))
        )


def sample_antonym(keyword: str, rng: random.Random) -> str | None:
    """Sample uniformly from the uninflected antonyms of every sense of `keyword`, as the paper does."""
    word = keyword.lower()
    entries = [entry for analysis in _get_analyses(word) for entry in _load_antonyms().get(analysis, [])]
    candidates = sorted({antonym for _, antonym in entries} - get_inflections(word))
    return rng.choice(candidates) if candidates else None


def select_antonym(keyword: str, sentence: str) -> str | None:
    """Return the opposite of `keyword` in the sense and inflection that it has in `sentence`.

    The result is `None` if no opposite is known, if `keyword` is negated, or if `sentence` does not contain it.
    """
    tokens = tokenize(sentence)
    contexts = (WordContext(tokens, index) for index, token in enumerate(tokens) if token.lower() == keyword.lower())
    return next((candidate.antonym for candidate in map(_create_candidate, contexts) if candidate), None)


def find_antonym_candidates(sentence: str, earlier_sentences: Sequence[str]) -> list[AntonymCandidate]:
    """Return the words of `sentence` that an antonym can replace after `earlier_sentences`, in order of occurrence."""
    tokens = tokenize(sentence)[:_MAX_SENTENCE_TOKENS]
    earlier_tokens = [token.lower() for token in tokenize(" ".join(earlier_sentences))]
    candidates = (_create_candidate(WordContext(tokens, index, earlier_tokens)) for index in range(len(tokens)))
    return [candidate for candidate in candidates if candidate and candidate.reliability >= _MIN_RELIABILITY]


def count_reversed_keywords(sentence: str, keywords: Sequence[str]) -> int:
    """Count the `keywords` with a known opposite that `sentence` negates, or uses together with that opposite.

    An opposite that is itself one of `keywords` is not counted.
    """
    tokens = tokenize(sentence)[:_MAX_SENTENCE_TOKENS] if keywords else []
    words = [token.lower() for token in tokens]
    other_words = set(words).difference(*map(get_inflections, keywords))
    reversed_count = 0
    for keyword in keywords:
        opposites = {form for _, sense in _list_senses(keyword.lower()) for form in get_inflections(sense.antonym)}
        indices = [index for index, word in enumerate(words) if word in get_inflections(keyword)]
        is_negated = any(WordContext(tokens, index).is_negated for index in indices)
        reversed_count += bool(opposites) and (is_negated or not other_words.isdisjoint(opposites))
    return reversed_count


def _create_candidate(context: WordContext) -> AntonymCandidate | None:
    token = context.tokens[context.index]
    is_name = token.istitle() and context.index > 0
    if is_name or not is_content_word(token) or context.is_negated:
        return None
    for lemma, sense in _list_senses(context.word):
        if sense.match_context(context):
            antonym = _match_inflection(sense, lemma, context)
            return AntonymCandidate(
                context.word, antonym, sense.reliability - _compute_penalty(sense, antonym, context)
            )
    return None


def _compute_penalty(sense: _Sense, antonym: str, context: WordContext) -> int:
    """Return the loss of reliability if the word is peripheral to its sentence, or is not new to the story."""
    is_attributive = sense.pos == "ADJ" and not context.is_predicative
    is_established = context.word in context.earlier_tokens
    return is_attributive + context.is_irrealis + 2 * is_established + (antonym in context.earlier_tokens)


def _list_senses(word: str) -> Iterator[tuple[str, _Sense]]:
    """Yield each (lemma, sense) that `word` can have, in order of precedence."""
    senses_by_lemma = _load_senses()
    for pos in ("VERB", "NOUN"):
        for lemma in get_lemmas(word).get(pos, (word,)):
            yield from ((lemma, sense) for sense in senses_by_lemma.get(lemma, []) if sense.pos == pos)
    yield from ((word, sense) for sense in senses_by_lemma.get(word, []) if sense.pos not in ("VERB", "NOUN"))
    if word not in senses_by_lemma and get_dominant_pos(word) == "ADJ":
        yield from ((word, sense) for sense in _list_wordnet_senses(word))


def _list_wordnet_senses(adjective: str) -> list[_Sense]:
    """Return the first sense of `adjective` if WordNet's antonym is frequent and differs by a negative prefix."""
    return [
        _Sense("PREDICATIVE", antonym, _WORDNET_RELIABILITY)
        for sense_number, antonym in _load_antonyms().get((adjective, "ADJ"), [])
        if sense_number == 1
        and any(prefix + adjective == antonym or prefix + antonym == adjective for prefix in _NEGATIVE_PREFIXES)
        and _NONCOMPOSITIONAL_ADJECTIVES.isdisjoint((adjective, antonym))
        and load_lemma_frequencies().get((antonym, "ADJ"), 0) >= _MIN_ANTONYM_FREQUENCY
    ]


@cache
def _load_senses() -> dict[str, list[_Sense]]:
    senses = defaultdict(list)
    for lemmas, pos, antonym, reliability, *patterns in read_lexicon_table("antonym_senses.tsv"):
        for lemma in lemmas.split():
            senses[lemma].append(_Sense(pos, antonym, int(reliability), *patterns))
    return dict(senses)


@cache
def _load_antonyms() -> dict[tuple[str, str], list[tuple[int, str]]]:
    """Map (lemma, pos) to a list of (sense number, antonym)."""
    antonyms = defaultdict(list)
    for lemma, pos, antonym, sense_number in read_lexicon_table("antonyms.tsv"):
        antonyms[lemma, pos].append((int(sense_number), antonym))
    return dict(antonyms)


def _get_analyses(word: str) -> list[tuple[str, str]]:
    """Return each (lemma, pos) that `word` can have."""
    inflected_analyses = [(lemmas[0], pos) for pos, lemmas in get_lemmas(word).items() if pos != "AUX"]
    uninflected_analyses = [(word, pos) for pos in ("NOUN", "VERB", "ADJ", "ADV") if (word, pos) in _load_antonyms()]
    return inflected_analyses + uninflected_analyses or [(word, "NOUN")]


def _match_inflection(sense: _Sense, lemma: str, context: WordContext) -> str:
    """Inflect the antonym of `sense` as the word of `context` inflects `lemma`."""
    from lemminflect import getAllInflections, getInflection

    if sense.pos not in ("VERB", "NOUN"):
        return sense.antonym
    tags = [tag for tag, spellings in getAllInflections(lemma, sense.pos).items() if context.word in spellings]
    if not tags or (context.word == lemma and ("VBD" not in tags or context.is_irrealis)):
        return sense.antonym
    tag = "VBN" if context.is_perfect and "VBD" in tags else "VBD" if "VBD" in tags else tags[0]
    return next(iter(getInflection(sense.antonym, tag)), sense.antonym)
