"""Keyword extraction from training sentences (Xu et al. 2020, section 2.1), and keyword matching."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from cntrl.text.keyword_use import is_auxiliary, remove_echoes
from cntrl.text.name_mapper import is_surrogate_name
from cntrl.text.tokens import tokenize
from cntrl.text.words import STOP_WORDS, get_inflections, get_lemma, get_lemmas, is_content_word

_PHRASE_DELIMITER = "."


class RakeExtractor:
    """Selects the words with the highest RAKE score (degree divided by frequency), as the paper does."""

    def __init__(self, max_keywords: int = 2) -> None:
        from rake_nltk import Rake

        self._rake = Rake(
            set(STOP_WORDS),
            {_PHRASE_DELIMITER},
            sentence_tokenizer=lambda text: [text],
            word_tokenizer=_tokenize_for_rake,
        )
        self._max_keywords = max_keywords

    def __call__(self, story: Sequence[str]) -> list[list[str]]:
        """Return the keywords of each sentence of `story`, in order of occurrence."""
        seen_lemmas: set[str] = set()
        keywords = []
        for sentence in story:
            self._rake.extract_keywords_from_text(sentence)
            degrees, counts = self._rake.get_word_degrees(), self._rake.get_word_frequency_distribution()
            ranking = sorted(counts, key=lambda word: -self._score_word(word, degrees[word], counts[word], seen_lemmas))
            keywords.append([word for word in counts if word in ranking[: self._max_keywords]])
            seen_lemmas.update(map(get_lemma, counts))
        return keywords

    def _score_word(self, word: str, degree: int, count: int, seen_lemmas: set[str]) -> float:
        return degree / count


class KeywordExtractor(RakeExtractor):
    """Ranks RAKE's candidate words using the corpus and the preceding sentences.

    In one short sentence, the RAKE score only measures phrase length, and section 5 of the paper attributes weak
    control to that. This score favors words that are rare in `corpus`, new to the story, and not adverbs.
    """

    def __init__(self, corpus: Iterable[Sequence[str]], max_keywords: int = 2) -> None:
        super().__init__(max_keywords)
        vocabularies = [{word for sentence in story for word in _tokenize_for_rake(sentence)} for story in corpus]
        self._story_count = len(vocabularies)
        self._document_frequencies = Counter(lemma for words in vocabularies for lemma in set(map(get_lemma, words)))

    def _score_word(self, word: str, degree: int, count: int, seen_lemmas: set[str]) -> float:
        lemma = get_lemma(word)
        # Without smoothing, words that occur once, which no model can learn to predict, would always rank first.
        smoothed_frequency = self._document_frequencies[lemma] + self._story_count / 500
        inverse_frequency = math.log(1 + self._story_count / smoothed_frequency)
        is_uninformative = lemma in seen_lemmas or (word.endswith("ly") and set(get_lemmas(word)) <= {"ADV"})
        return (inverse_frequency + 0.25 * min(degree, 2)) * (0.4 if is_uninformative else 1)


def contains_keyword(sentence: str, keyword: str) -> bool:
    """Return whether `sentence` uses the words of `keyword` consecutively, each in any inflection.

    An echo of an instruction is no use, and neither is an auxiliary verb that shares a lemma with a single word.
    """
    words = [token.lower() for token in tokenize(remove_echoes(sentence))]
    keyword_words = tokenize(keyword)
    inflections = [get_inflections(word) for word in keyword_words]
    return any(
        all(word in spellings for word, spellings in zip(words[start:], inflections, strict=False))
        and not (len(keyword_words) == 1 and is_auxiliary(words, start, keyword_words[0].lower()))
        for start in range(len(words) - len(inflections) + 1)
    )


def _tokenize_for_rake(sentence: str) -> list[str]:
    return [
        token.lower() if is_content_word(token) and not is_surrogate_name(token) else _PHRASE_DELIMITER
        for token in tokenize(sentence)
    ]
