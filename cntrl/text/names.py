"""Detection of first names, and their replacement by gender placeholders (Xu et al. 2020, section 3.1)."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from cntrl.text.tokens import is_placeholder
from cntrl.text.words import DETERMINERS, get_lemmas, read_lexicon_table

MALE, FEMALE, NEUTRAL = "[MALE]", "[FEMALE]", "[NEUTRAL]"
TITLES = frozenset("mr. mrs. ms. dr. prof. sgt. capt. st. mt. san los las".split())
"""Words that precede a surname or a place name."""
_SUBJECT_SUCCESSORS = set(
    "'s and always never often just could would will can ca wo hit put let cut set quit read hurt".split()
)
"""Words that often follow a subject, including the verbs whose past tense equals their lemma."""

TokenizedStory = Sequence[Sequence[str]]
"""One list of tokens per sentence."""


class FirstName(NamedTuple):
    placeholder: str
    homonym_type: str
    """`word` if the name is also a common word (Bill), `proper` if another proper noun (Paris), or else empty."""


@cache
def load_first_names() -> dict[str, FirstName]:
    """Return the bundled first names by lower-case spelling, in descending order of frequency."""
    rows = read_lexicon_table("names.tsv")
    return {name: FirstName(f"[{gender.upper()}]", homonym_type) for name, gender, homonym_type in rows}


def find_people(story: TokenizedStory) -> list[list[str | None]]:
    """Return, for each token, the person that it names (a capitalized name or a placeholder) or `None`."""
    first_names = load_first_names()
    has_case = is_cased(story)
    person_names = set()
    for sentence in story:
        for index, token in enumerate(sentence):
            name = first_names.get(token.lower())
            if name is None or (name.homonym_type and has_case and token.islower()):
                continue
            is_marked_by_case = name.homonym_type == "word" and has_case and index > 0 and sentence[index - 1].isalpha()
            if not name.homonym_type or is_marked_by_case or _is_subject(sentence, index):
                person_names.add(token.lower())

    def get_person(sentence: Sequence[str], index: int) -> str | None:
        token = sentence[index]
        if token.lower() not in person_names:
            return token if token in (MALE, FEMALE, NEUTRAL) else None
        previous_token = sentence[index - 1].lower() if index else ""
        has_homonym = first_names[token.lower()].homonym_type
        is_common_noun = has_homonym and (token.islower() if has_case else previous_token in DETERMINERS)
        return None if is_common_noun or previous_token in TITLES else token.capitalize()

    return [[get_person(sentence, index) for index in range(len(sentence))] for sentence in story]


def get_placeholder(person: str) -> str:
    return person if is_placeholder(person) else load_first_names()[person.lower()].placeholder


def delexicalize_tokens(story: TokenizedStory) -> list[list[str]]:
    """Return `story` in lower case, with a placeholder for each first name."""
    return [
        [
            get_placeholder(person) if person else lowercase_token(token)
            for token, person in zip(sentence, people, strict=True)
        ]
        for sentence, people in zip(story, find_people(story), strict=True)
    ]


def lowercase_token(token: str) -> str:
    """Convert `token` to lower case unless it is a placeholder."""
    return token if is_placeholder(token) else token.lower()


def is_cased(story: TokenizedStory) -> bool:
    """Return whether `story` has a capitalized word, unlike text that is entirely in lower or upper case."""
    return any(token[0].isupper() and token[1:2].islower() for sentence in story for token in sentence)


def _is_subject(sentence: Sequence[str], index: int) -> bool:
    if index + 1 == len(sentence) or (index > 0 and sentence[index - 1] not in (",", '"')):
        return False
    next_token = sentence[index + 1].lower()
    lemmas_by_pos = get_lemmas(next_token)
    if "VERB" not in lemmas_by_pos:
        return next_token in _SUBJECT_SUCCESSORS or next_token.endswith("ly")
    is_finite_verb = next_token not in lemmas_by_pos["VERB"] and not next_token.endswith("ing")
    return next_token in _SUBJECT_SUCCESSORS or is_finite_verb
