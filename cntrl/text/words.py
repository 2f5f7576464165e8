"""English lemmas and inflections, and the bundled lexicon tables. `pos` is a part of speech."""

from functools import cache, lru_cache
from pathlib import Path

LEXICON_DIRECTORY = Path(__file__).parents[1] / "bundled" / "lexicon"

DETERMINERS = frozenset("a an the my your his her its our their this these those some any every each no".split())
STOP_WORDS = DETERMINERS | frozenset(
    """i me mine myself you yours yourself he him himself she hers herself it itself we us ours ourselves they them
    theirs themselves that who whom whose which what when where why how there here am is are was were be been being
    have has had having do does did doing will would shall should can cannot could may might must ca wo not nor and
    or but so yet if then than because as while until though although however since of at by for with about against
    between into onto through during before after above below to from up down in out on off over under again once
    around upon all both few more most other another such only own same too very just also even still really much
    many now one something anything everything someone anyone everyone therefore within without later
    instead soon ever several else""".split()
)


def read_lexicon_table(file_name: str) -> list[list[str]]:
    """Return the rows of a bundled table, without its header."""
    return [line.split("\t") for line in (LEXICON_DIRECTORY / file_name).read_text(encoding="utf-8").splitlines()[1:]]


@lru_cache(maxsize=200_000)
def get_lemmas(word: str) -> dict[str, tuple[str, ...]]:
    """Return the lemmas of a lower-case `word` by pos (`NOUN`, `VERB`, `ADJ`, `ADV`). An unknown word has none."""
    from lemminflect import getAllLemmas

    return getAllLemmas(word)


def get_lemma(word: str) -> str:
    """Return one lemma of `word`, so that `cried`, `cries` and `cry` have the same index key."""
    word = word.lower()
    lemmas_by_pos = get_lemmas(word)
    return next((lemmas_by_pos[pos][0] for pos in ("VERB", "NOUN", "ADJ") if pos in lemmas_by_pos), word)


@cache
def get_inflections(word: str) -> frozenset[str]:
    """Return `word` in lower case, and every inflection of its lemmas."""
    from lemminflect import getAllInflections

    word = word.lower()
    return frozenset(
        inflection
        for pos, lemmas in get_lemmas(word).items()
        for spellings in getAllInflections(lemmas[0], pos).values()
        for inflection in spellings
    ) | {word}


@cache
def load_lemma_frequencies() -> dict[tuple[str, str], int]:
    """Return the frequency of each (lemma, pos) in WordNet's tagged corpus."""
    return {(lemma, pos): int(count) for lemma, pos, count in read_lexicon_table("frequencies.tsv")}


def get_dominant_pos(word: str) -> str | None:
    """Return the most frequent pos of a lower-case `word`, or `None` if it is unknown."""
    lemmas_by_pos = get_lemmas(word)
    return max(
        lemmas_by_pos, key=lambda pos: load_lemma_frequencies().get((lemmas_by_pos[pos][0], pos), 0), default=None
    )


def is_content_word(token: str) -> bool:
    return len(token) > 1 and token.replace("-", "").isalpha() and token.lower() not in STOP_WORDS
