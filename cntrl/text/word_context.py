"""The context of a word in a story: its part of speech, negation, and the patterns of docs/antonyms.md."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import takewhile

from cntrl.text.name_mapper import is_surrogate_name
from cntrl.text.tokens import is_placeholder
from cntrl.text.words import DETERMINERS, get_dominant_pos, get_inflections, get_lemmas, is_content_word

_SUBJECT_PRONOUNS = frozenset("i you he she it we they".split())
_OBJECT_PRONOUNS = frozenset("me you him her it us them".split())
_FORMS_OF_HAVE = frozenset("has have had 've 'd".split())
_LINKING_VERBS = "be feel look seem become get grow stay remain taste smell sound turn".split()
_MODALS = frozenset("to will would can could should must might may 'll".split())
_PREPOSITIONS = frozenset("of at by for with about into through from in on after before without".split())
_CLAUSE_BOUNDARIES = frozenset(', . ! ? ; : " and but so because when until while'.split())
_NEGATIONS = frozenset("not n't never no nobody nothing none nor cannot without hardly barely less instead".split())
_IRREALIS_MARKERS = _MODALS | frozenset("if whether hope hoped hopes wish wished wanted wants needed needs".split())
_MODIFIERS = frozenset(
    """very so too really quite extremely much all both also still finally soon now even just completely totally
    absolutely incredibly always already immediately eventually actually super pretty rather more""".split()
)
_CONTRACTIONS = {"'m": "am", "'re": "are"}
_NAME_TOKEN, _WORD_MARKER = "<name>", "<word>"  # `tokenize` yields neither.
_WORD_CLASSES = {
    "ailment": "headache pain cold cough flu fever toothache sunburn burn cut injury rash ache stomachache storm",
    "color": "red blue green brown gray purple yellow pink",
    "contest": "game match race contest bet election championship round fight competition tournament case final",
    "determiner": " ".join(DETERMINERS),
    "exam": "test exam class quiz course inspection audition final midterm",
    "linking": " ".join(_LINKING_VERBS),
    "object": " ".join(_OBJECT_PRONOUNS),
    "person": f"""{_NAME_TOKEN} i you he she we everyone people man woman lady boy girl child kid guy friend neighbor
        mother father mom dad parent brother sister cousin family couple teacher boss coach student classmate roommate
        stranger nurse doctor waiter waitress owner customer employee worker girlfriend boyfriend wife husband""",
    "pronoun": f"{_NAME_TOKEN} i you he she we they",
    "reflexive": "myself himself herself ourselves themselves",
}
_PREDICATIVE_PATTERN = (
    "@linking _; make|keep|leave|find|get @object|@pronoun _; come|go|arrive home _; wake up _; come|turn out _; "
    "be found _; something _; make|keep|leave @determiner @person _"
)
_BOUNDARY_PATTERN = "|".join(map(re.escape, sorted(_CLAUSE_BOUNDARIES)))
_SYMBOL_PATTERNS = {"_": _WORD_MARKER, "$": r"[^\w\s<']+", "@gerund": r"\w{2,}ing"}


@dataclass(frozen=True)
class WordContext:
    """The token at `index` of a sentence. `earlier_tokens` are those of the preceding sentences, in lower case."""

    tokens: Sequence[str]
    index: int
    earlier_tokens: Sequence[str] = ()

    @property
    def word(self) -> str:
        return self.tokens[self.index].lower()

    @cached_property
    def preceding_tokens(self) -> list[str]:
        """The tokens before the word, without adverbs such as `very` that directly precede it."""
        tokens = [_normalize_token(token, index) for index, token in enumerate(self.tokens[: self.index])]
        while tokens and (tokens[-1] in _MODIFIERS or _is_manner_adverb(tokens[-1])):
            tokens.pop()
        return tokens

    @cached_property
    def following_tokens(self) -> list[str]:
        """The tokens after the word, and a period in case the sentence has none."""
        return [*(_normalize_token(token, 1) for token in self.tokens[self.index + 1 :]), "."]

    @property
    def previous_token(self) -> str:
        return self.preceding_tokens[-1] if self.preceding_tokens else "."

    @property
    def is_negated(self) -> bool:
        return self._follows_in_clause(_NEGATIONS)

    @property
    def is_irrealis(self) -> bool:
        """Whether the clause is a wish, a plan or a condition, as in `he hoped to win`."""
        return self._follows_in_clause(_IRREALIS_MARKERS)

    @property
    def is_perfect(self) -> bool:
        return self.previous_token in _FORMS_OF_HAVE

    @property
    def is_predicative(self) -> bool:
        """Whether the word is the complement of a linking verb, as in `she felt tired and happy`."""
        next_token = self.following_tokens[0]
        if next_token in DETERMINERS - {"every", "this"} or next_token in _OBJECT_PRONOUNS - _SUBJECT_PRONOUNS:
            return False
        if self.previous_token in ("and", "but") and len(self.preceding_tokens) > 1:
            conjunct = WordContext(self.tokens, len(self.preceding_tokens) - 2)
            is_adjective = get_dominant_pos(conjunct.word) == "ADJ"
            return is_adjective and conjunct.is_predicative and not self._precedes_nominal
        return not self._precedes_nominal and self.match_pattern(_PREDICATIVE_PATTERN)

    def has_pos(self, pos: str) -> bool:
        """Return whether the neighboring tokens allow `pos`. `PREDICATIVE` is a subset of `ADJ`."""
        match pos:
            case "PREDICATIVE":
                return self.is_predicative
            case "ADJ":
                return self.is_predicative or self._is_attributive
            case "VERB":
                return self._is_active_verb
            case "NOUN":
                return self._follows_noun_modifier or "VERB" not in get_lemmas(self.word)
            case _:
                return self.previous_token not in DETERMINERS - {"her"}

    def match_pattern(self, pattern: str) -> bool:
        """Return whether the context matches `pattern`, whose syntax docs/antonyms.md describes."""
        return any(
            all(_compile_sequence(sequence).search(self._text) for sequence in alternative.split(" & "))
            for alternative in pattern.split("; ")
        )

    @cached_property
    def _text(self) -> str:
        return " ".join(
            ["", *self.earlier_tokens, ".", *self.preceding_tokens, _WORD_MARKER, *self.following_tokens, ""]
        )

    @property
    def _precedes_nominal(self) -> bool:
        next_token = self.following_tokens[0]
        is_adverbial = next_token in ("today", "tonight", "yesterday", "enough", "next", "last", "inside", "outside")
        return is_content_word(next_token) and not is_adverbial and get_dominant_pos(next_token) in ("NOUN", "ADJ")

    @property
    def _follows_noun_modifier(self) -> bool:
        previous_token = self.previous_token
        is_adjective = is_content_word(previous_token) and get_dominant_pos(previous_token) == "ADJ"
        return is_adjective or previous_token in DETERMINERS | _PREPOSITIONS | {"'s"}

    @property
    def _is_attributive(self) -> bool:
        next_token = self.following_tokens[0]
        has_head = next_token == "one" or (is_content_word(next_token) and "NOUN" in get_lemmas(next_token))
        is_unambiguous = "VERB" not in get_lemmas(self.word) or get_dominant_pos(self.previous_token) == "VERB"
        return (has_head or self._precedes_nominal) and (self._follows_noun_modifier or is_unambiguous)

    @property
    def _is_active_verb(self) -> bool:
        if self.word.endswith("ing"):
            return self.match_pattern("be|start|begin|keep _")
        if self.previous_token in DETERMINERS | _PREPOSITIONS | {"'s", "."} or self.match_pattern("be|get|feel _"):
            return False
        is_unambiguous = get_lemmas(self.word).keys() == {"VERB"} or self.word.endswith("ed")
        is_irregular_past = not self.word.endswith("s") and self.word not in get_lemmas(self.word).get("VERB", ())
        subjects = _SUBJECT_PRONOUNS - {"it"} | {_NAME_TOKEN, "everyone"}
        is_coordinated = self.previous_token == "and" and get_dominant_pos(self.word) == "VERB"
        return is_unambiguous or is_irregular_past or is_coordinated or self.previous_token in subjects | _MODALS

    def _follows_in_clause(self, markers: frozenset[str]) -> bool:
        clause = takewhile(lambda token: token not in _CLAUSE_BOUNDARIES, reversed(self.preceding_tokens))
        return not markers.isdisjoint(clause)


def _is_manner_adverb(token: str) -> bool:
    return token.endswith("ly") and token not in _NEGATIONS and get_dominant_pos(token) == "ADV"


def _normalize_token(token: str, index: int) -> str:
    """Return `_NAME_TOKEN` for a name, and any other token in lower case."""
    is_capitalized = token.istitle() and is_content_word(token)
    is_name = is_capitalized and (index > 0 or is_surrogate_name(token) or not get_lemmas(token.lower()))
    return _NAME_TOKEN if is_name or is_placeholder(token) else _CONTRACTIONS.get(token.lower(), token.lower())


@cache
def _compile_sequence(sequence: str) -> re.Pattern[str]:
    """Compile a sequence of elements to a regular expression over tokens that are delimited by spaces."""
    gap = rf"(?:(?!(?:{_BOUNDARY_PATTERN}) )\S+ ){{0,3}}"
    elements = [
        gap if element == "~" else f"(?:{'|'.join(map(_translate_term, element.split('|')))}) "
        for element in sequence.split()
    ]
    return re.compile(" " + "".join(elements))


def _translate_term(term: str) -> str:
    """Return the regular expression for a symbol, a word class or a word, in any inflection."""
    if term in _SYMBOL_PATTERNS:
        return _SYMBOL_PATTERNS[term]
    words = _WORD_CLASSES[term[1:]].split() if term.startswith("@") else [term]
    return "|".join(sorted({re.escape(spelling) for word in words for spelling in get_inflections(word)}))
