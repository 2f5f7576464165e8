"""Extracting a keyword or a sentence from a chat model's reply. Words are only removed, never added or replaced."""

import re
from collections.abc import Iterable, Iterator, Sequence

from cntrl.generation.chat_prompts import PROMPT_SENTENCES
from cntrl.text.name_mapper import is_surrogate_name
from cntrl.text.tokens import normalize_typography, split_sentences, tokenize
from cntrl.text.words import get_lemma, is_content_word

_REASONING = re.compile(r"\A.*</think>|<think>.*", re.DOTALL)
_MARKUP = re.compile(r"<\|[^<>\s]+\|>|[*`]+|(?<!\w)_+|_+(?!\w)")
_LIST_MARKER = re.compile(r"\A(?:[->•]\s+|\(?\d{1,2}[.):]\s+)+")
_LABEL = re.compile(
    r"""\A(?: [^:"]*\b(?:sentence|key\s?word)s?\b(?:[^:"]|"[^":]*")*
            | (?:[\w!,]+\s+){0,2}here(?:'s|\s+is)\b[^:"]*
            | (?:\w+\s+)?(?:story|answer|assistant|response|continuation|output)(?:\s+so\s+far)?
          ):(?!\d)\s*""",
    re.IGNORECASE | re.VERBOSE,
)
_IGNORED_LINE = re.compile(r"#|(?:hint|fact|note|explanation|title|key\s?words?)\s*:|\(.*\)\Z|.*:\Z", re.IGNORECASE)
_COMMENTARY = re.compile(
    r"""\A(?:sure(?:\s+thing)?|certainly|of\s+course|okay|ok|absolutely|got\s+it|the\s+end|here\s+you\s+go)\W*\Z
      | \bsentence\s+\d | \b(?:next|following)\s+sentence\b | \bkey\s?words?\b | \bthe\s+word\s+["']
      | \Ahere(?:'s|\s+is)\b.*\b(?:sentence|story|continuation)\b | \Awrite\s+(?:\w+\s+){0,2}sentence\b | \Ausing\s+"
      | \A(?:sure\W+)?i(?:'d|'ll|\s+would|\s+can)\s+(?:be\s+(?:happy|glad)\s+to\s+)?help(?:\s+with\s+that)?\W*\Z
      | \Alet\s+me\s+know\s+if\b""",
    re.IGNORECASE | re.VERBOSE,
)
_REFUSAL = re.compile(r"\bas an ai\b|\bi can(?:'t|not) (?:help|assist|comply) with (?:that|this)\b", re.IGNORECASE)
_TRAILING_NOTE = re.compile(r"""(?<=[.!?"])\s+\([^()]*\)\Z""")
_ENCLOSING_QUOTES = re.compile(r""""([^"]*)"?|"(.*[.!?]"?)"|'(.*)'""")
_SENTENCE_END = re.compile(r"""[.!?。！？]["')）」]*\Z""")
_QUOTED_WORD = re.compile(r"""(?<!\w)["']([\w-]+)[.,]?["'](?!\w)""")
_COMMENTARY_WORDS = frozenset("keyword keywords sentence story word next answer sure certainly okay hint".split())
_MIN_SENTENCE_WORD_COUNT = 2


def parse_keyword(reply: str, story: Sequence[str]) -> str | None:
    """Return the keyword in `reply`, in lower case. Of several words, prefer one that `story` does not contain."""
    lines = [_LABEL.sub("", line) for line in _split_lines(reply)]
    sentences = [sentence for line in lines for sentence in split_sentences(line) if not sentence.endswith(":")]
    story_lemmas = {get_lemma(word) for sentence in story for word in tokenize(sentence)}
    known_texts = _normalize_texts([*story, *PROMPT_SENTENCES])
    for sentence in sentences:
        if _normalize_text(sentence) in known_texts:
            continue
        if quoted_words := _QUOTED_WORD.findall(sentence):
            words = quoted_words
        else:
            words = tokenize(sentence)[-2:] if _COMMENTARY.search(sentence) else tokenize(sentence)
        if keywords := [word.lower() for word in words if _is_valid_keyword(word)]:
            return min(keywords, key=lambda keyword: get_lemma(keyword) in story_lemmas)
    return None


def parse_sentence(reply: str, known_sentences: Sequence[str], is_truncated: bool = False) -> str | None:
    """Return the first sentence of `reply` that is no commentary, prompt text, or end of one of `known_sentences`.

    If the reply `is_truncated` by a token limit, a sentence without final punctuation is incomplete, and is rejected.
    """
    known_texts = _normalize_texts([*known_sentences, *PROMPT_SENTENCES])
    for sentence in _split_reply(reply):
        text = _normalize_text(sentence)
        is_complete = _SENTENCE_END.search(sentence) or not is_truncated
        is_long_enough = len(text.split()) >= _MIN_SENTENCE_WORD_COUNT or "。" in sentence
        is_new = not any(f" {known_text}".endswith(f" {text}") for known_text in known_texts)
        if is_complete and is_long_enough and is_new and not _COMMENTARY.search(sentence):
            return sentence[0].upper() + sentence[1:] if sentence.split()[0].islower() else sentence
    return None


def _split_lines(reply: str) -> list[str]:
    lines = _MARKUP.sub("", _REASONING.sub("", reply)).splitlines()
    return [_LIST_MARKER.sub("", line) for line in map(normalize_typography, lines) if not _REFUSAL.search(line)]


def _split_reply(reply: str) -> Iterator[str]:
    """Yield the sentences of `reply`, without labels, list markers and enclosing quotation marks."""
    for line in _split_lines(reply):
        if not _IGNORED_LINE.match(line):
            text = _strip_quotes(_LABEL.sub("", _strip_quotes(_TRAILING_NOTE.sub("", line))))
            for sentence in split_sentences(text):
                if not _IGNORED_LINE.match(sentence):
                    yield _strip_quotes(_LABEL.sub("", sentence))


def _strip_quotes(text: str) -> str:
    """Remove quotation marks around all of `text`. Those of `"Run," he said, "now."` are kept."""
    match = _ENCLOSING_QUOTES.fullmatch(text)
    if not match or re.match(r'"[^"]*[,.!?]"\s+\w', text):
        return text
    return match[match.lastindex or 0].strip()


def _is_valid_keyword(word: str) -> bool:
    return is_content_word(word) and word.lower() not in _COMMENTARY_WORDS and not is_surrogate_name(word)


def _normalize_text(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.lower()))


def _normalize_texts(texts: Iterable[str]) -> set[str]:
    return set(map(_normalize_text, texts))
