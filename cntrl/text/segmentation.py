"""Word segmentation of English and Chinese text. Chinese is segmented with jieba."""

import logging
import re
from functools import cache
from typing import Any

from cntrl.text.names import lowercase_token
from cntrl.text.tokens import tokenize
from cntrl.text.words import get_dominant_pos, is_content_word

_HAN_PATTERN = re.compile(r"[\u3400-\u9fff]")
_WIDE_CHARACTER = r"[\u3000-\u303f\u3400-\u9fff\uff00-\uffef]"
_ADJACENT_SPACE_PATTERN = re.compile(rf"(?<={_WIDE_CHARACTER})\s+|\s+(?={_WIDE_CHARACTER})")
_ASCII_PUNCTUATION_PATTERN = re.compile(
    r"[?!;]|(?<!\d)[,:]|[,:](?!\d)|(?<!\.)\.(?![.a-zA-Z\d])|(?<=[\u3400-\u9fff])\.(?!\.)"
)
_FULL_WIDTH_TABLE = str.maketrans(",?!:;.", "，？！：；。")
_CHINESE_STOP_WORDS = frozenset(
    """是 有 没有 没 要 会 能 可以 可能 应该 想 让 请 来 去 到 做 说 看 给 用 知道 觉得 认为 需要 时候 东西 事 人 不是
    不会 不能 不要 还有 就是 还是 我们 你们 他们 她们 这个 那个 这些 那些 这里 那里 一个 一些 一下 什么 怎么 因为 所以
    但是 如果 或者 已经 非常 这样 那么""".split()
)


def is_chinese(text: str) -> bool:
    return bool(_HAN_PATTERN.search(text))


def normalize_chinese(text: str) -> str:
    """Remove segmentation spaces from Chinese `text` and use full-width punctuation. Other text is unchanged."""
    if not is_chinese(text):
        return text
    text = _ADJACENT_SPACE_PATTERN.sub("", text)
    text = _ASCII_PUNCTUATION_PATTERN.sub(lambda match: match[0].translate(_FULL_WIDTH_TABLE), text)
    return _ADJACENT_SPACE_PATTERN.sub("", text)


def segment_words(text: str) -> list[str]:
    """Split `text` into lower-case words and punctuation."""
    tokens = map(lowercase_token, tokenize(normalize_chinese(text)))
    return [word for token in tokens for word in (_load_jieba().cut(token) if is_chinese(token) else [token])]


def is_bilingual_content_word(word: str) -> bool:
    """Return whether an English or Chinese `word` is a content word."""
    return word not in _CHINESE_STOP_WORDS if is_chinese(word) else is_content_word(word)


def is_noun_or_verb(word: str) -> bool:
    """Test the most frequent part of speech of `word`. Auxiliaries and other stop words give false."""
    if not is_bilingual_content_word(word):
        return False
    if is_chinese(word):
        return _load_chinese_pos_tags().get(word, "x")[0] in "nv"
    return get_dominant_pos(word) in ("NOUN", "VERB")


@cache
def _load_jieba() -> Any:
    import jieba

    jieba.setLogLevel(logging.WARNING)
    return jieba


@cache
def _load_chinese_pos_tags() -> dict[str, str]:
    with _load_jieba().get_dict_file() as lines:
        return {word: tag for word, _, tag in (line.decode().split() for line in lines)}
