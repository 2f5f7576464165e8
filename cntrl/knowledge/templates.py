"""Templates that convert ConceptNet triples to sentences."""

import re
from functools import lru_cache

_PHRASE_BY_RELATION = {
    "Antonym": "is the opposite of",
    "AtLocation": "is found at",
    "CapableOf": "can",
    "Causes": "causes",
    "CausesDesire": "makes you want to",
    "CreatedBy": "is created by",
    "DefinedAs": "is defined as",
    "DerivedFrom": "comes from",
    "DesireOf": "is wanted by",
    "Desires": "wants",
    "DistinctFrom": "differs from",
    "Entails": "entails",
    "EtymologicallyDerivedFrom": "descends from",
    "EtymologicallyRelatedTo": "shares a root with",
    "FormOf": "is a form of",
    "HasA": "has",
    "HasContext": "belongs to",
    "HasFirstSubevent": "starts with",
    "HasLastSubevent": "ends with",
    "HasPainCharacter": "feels",
    "HasPainIntensity": "hurts",
    "HasPrerequisite": "requires",
    "HasProperty": "is",
    "HasSubevent": "involves",
    "InheritsFrom": "is a kind of",
    "InstanceOf": "is an example of",
    "IsA": "is a",
    "LocatedNear": "is near",
    "LocationOfAction": "is where you",
    "MadeOf": "is made of",
    "MannerOf": "is a way to",
    "MotivatedByGoal": "is done to",
    "NotCapableOf": "cannot",
    "NotDesires": "does not want",
    "NotHasA": "does not have",
    "NotHasProperty": "is not",
    "NotIsA": "is not a",
    "NotMadeOf": "is not made of",
    "NotUsedFor": "is not used for",
    "ObstructedBy": "is prevented by",
    "PartOf": "is part of",
    "ReceivesAction": "can be",
    "RelatedTo": "relates to",
    "SimilarSize": "is as big as",
    "SimilarTo": "is like",
    "SymbolOf": "stands for",
    "Synonym": "means",
    "UsedFor": "is used for",
    "dbpedia/capital": "has the capital",
    "dbpedia/field": "works in",
    "dbpedia/genre": "has the genre",
    "dbpedia/genus": "is of the genus",
    "dbpedia/influencedBy": "was influenced by",
    "dbpedia/knownFor": "is known for",
    "dbpedia/language": "has the language",
    "dbpedia/leader": "is led by",
    "dbpedia/occupation": "works as",
    "dbpedia/product": "makes",
}


@lru_cache(maxsize=1_024)
def _normalize_relation(relation: str) -> str:
    return re.sub(r"^/r/|dbpedia/|[\W_]", "", relation.lower())


_PHRASE_BY_NORMALIZED_RELATION = {
    _normalize_relation(relation): phrase for relation, phrase in _PHRASE_BY_RELATION.items()
}


def is_relation(cell: str) -> bool:
    return _normalize_relation(cell) in _PHRASE_BY_NORMALIZED_RELATION


def render_triple(relation: str, head: str, tail: str) -> str:
    """Return the sentence for a triple. An unknown `relation` is split into words: `GrowsIn` gives "grows in"."""
    phrase = _PHRASE_BY_NORMALIZED_RELATION.get(_normalize_relation(relation))
    if phrase is None:
        phrase = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", relation.removeprefix("/r/")).lower()
    if phrase.endswith(" a") and tail.startswith(("a ", "an ", "the ")):
        phrase = phrase.removesuffix(" a")
    elif phrase.endswith(" a") and tail[0] in "aeiou":
        phrase += "n"
    return f"{head} {phrase} {tail}"
