"""Rule-based capitalization, for text that is lower-cased or whose original case must be hidden."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise

from cntrl.text.names import TITLES, lowercase_token
from cntrl.text.tokens import is_placeholder
from cntrl.text.words import is_content_word, read_lexicon_table

_PLACE_NAMES_AFTER_NEW = {"york", "jersey", "england", "orleans", "mexico", "zealand", "hampshire"}


def restore_case(sentence: Sequence[str], known_spellings: Mapping[str, str] | None = None) -> list[str]:
    """Set the case of each token by rule. `known_spellings` maps further lower-case words to their cased form."""
    proper_nouns = _load_proper_nouns()
    words = [
        (known_spellings or {}).get(word) or proper_nouns.get(word, word) for word in map(lowercase_token, sentence)
    ]
    for index, (word, next_word) in enumerate(pairwise(words)):
        if word.lower() in TITLES and is_placeholder(next_word):
            words[index] = word.capitalize()
        elif word.lower() in TITLES and is_content_word(next_word):
            words[index : index + 2] = word.capitalize(), next_word[0].upper() + next_word[1:]
        elif word == "new" and next_word.lower() in _PLACE_NAMES_AFTER_NEW:
            words[index : index + 2] = "New", next_word.capitalize()
    return capitalize_sentence(words)


def capitalize_sentence(sentence: Sequence[str]) -> list[str]:
    """Capitalize the first word of `sentence`, and the first word of each quotation or later sentence in it."""
    words, is_start, is_quoted = [], True, False
    for index, token in enumerate(sentence):
        words.append(token[0].upper() + token[1:] if is_start and token == token.lower() else token)
        if token == '"':
            is_quoted = not is_quoted
            is_start = is_quoted and (is_start or sentence[index - 1] in ",:")
        else:
            is_start = token in ".!?" or (is_start and token in "('")
    return words


@cache
def _load_proper_nouns() -> dict[str, str]:
    spellings = [word for (word,) in read_lexicon_table("proper_words.tsv")] + ["I", "TV", "Santa"]
    return {word.lower(): word for word in spellings}
