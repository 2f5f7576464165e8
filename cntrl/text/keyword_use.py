"""Occurrences of a word that are no use of it as a keyword: auxiliary verbs, and echoes of an instruction."""

import re
from collections.abc import Sequence

from cntrl.text.tokens import TYPOGRAPHY_TABLE
from cntrl.text.words import DETERMINERS, get_dominant_pos, get_lemmas

_FORMS_OF_BE = frozenset("be am is are was were been being".split())
_FORMS_OF_HAVE = frozenset("have has had having".split())
_FORMS_OF_DO = frozenset("do does did".split())
_MODALS = frozenset("will would shall should can could may might must".split())
_AMBIGUOUS_MODALS = frozenset("will can may might".split())  # each is also a noun
_NEGATIONS = frozenset(["not", "n't"])
_SUBJECTS = frozenset("i you he she it we they".split())
_ADVERBS = _NEGATIONS | frozenset("never always already just also even ever still often all both once soon".split())

_REQUEST_VERB = r"(?:us(?:e|es|ing)|contain(?:s|ing)?|includ(?:e|es|ing))"
_ECHO_PATTERN = re.compile(
    rf"""
      (?P<cue>
          \bkey\ ?words?\b | \bhints?(?=:)
        | \b(?:{_REQUEST_VERB}|with)\ (?:the|these|this)\ (?:following\ )?(?:words?|phrases?)\b(?!\ of\b)
        | \bsentence\b[^.!?:\n]*?\b{_REQUEST_VERB}\b
      ) \ *:? [^.!?:\n]*
    | \b{_REQUEST_VERB}\ (?:["'*]+[\w\ -]+["'*]+(?:,|\ |and\b)*)+
    """,
    re.IGNORECASE | re.VERBOSE,
)


def remove_echoes(text: str) -> str:
    """Remove what an instruction names, as in `Keyword: cold` or `Here is a sentence using "cold":`."""
    return _ECHO_PATTERN.sub(lambda match: f"{match['cue'] or ''} : ", text.translate(TYPOGRAPHY_TABLE))


def is_auxiliary(words: Sequence[str], index: int, keyword: str) -> bool:
    """Return whether `words[index]`, an inflection of `keyword`, only serves as an auxiliary. All are in lower case.

    A copula, or a modal that has no other meaning, counts as a use only of the same spelling.
    """
    word, following_words = words[index], words[index + 1 :]
    if not (word in _FORMS_OF_BE or word in _FORMS_OF_HAVE or word in _FORMS_OF_DO or word in _MODALS):
        return False
    previous_word, next_word = words[index - 1] if index else "", next(iter(following_words), "")
    verb_tags = _get_next_verb_tags(following_words)
    if word == keyword == "being":  # the noun
        return DETERMINERS.isdisjoint(words[max(index - 2, 0) : index])
    if word in _FORMS_OF_BE:
        return word != keyword or not verb_tags.isdisjoint({"VBG", "VBN"})
    if word in _FORMS_OF_HAVE:
        return next_word in _NEGATIONS or next_word == "to" or "VBN" in verb_tags
    if word in _FORMS_OF_DO:
        return next_word in _NEGATIONS or "VB" in verb_tags
    if word != keyword or word not in _AMBIGUOUS_MODALS:
        return word != keyword
    return next_word in _NEGATIONS or "VB" in verb_tags or previous_word in _SUBJECTS


def _get_next_verb_tags(words: Sequence[str]) -> set[str]:
    """Return the Penn Treebank tags of the verb that `words` start with, after adverbs and an inverted subject."""
    from lemminflect import getAllInflections

    word = next((word for word in words if word not in _ADVERBS | _SUBJECTS and not word.endswith("ly")), "")
    if not (lemmas := get_lemmas(word).get("VERB")) or get_dominant_pos(word) not in ("VERB", "AUX"):
        return set()
    inflections = getAllInflections(lemmas[0], "VERB")
    inflections = {"VBN": inflections.get("VBD", ()), **inflections}  # VBN is listed only where it differs
    return {tag for tag, spellings in inflections.items() if word in spellings}
