"""The messages that ask a chat model for a keyword or a sentence.

The requests of a step start with the same examples, and then the story, so a KV cache covers all but their end. Each
step has its own examples: given both kinds, a small model answers with fragments, or with a sentence for a keyword.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cntrl.chat.control_tokens import escape_control_tokens

Messages = list[dict[str, str]]

_KEYWORD_INSTRUCTION = "Answer with one new word for what happens next in each story."
_SENTENCE_INSTRUCTION = "Continue each story with one new sentence that contains the given word."


class _Example(NamedTuple):
    sentences: tuple[str, ...]
    """The last is the answer."""
    is_last: bool
    keyword: str
    fact: str


_EXAMPLES = (
    _Example(
        ("Rosa planted tomatoes in May.", "The summer was very dry, so she watered them daily."),
        False,
        "dry",
        "dry is the opposite of wet",
    ),
    _Example(
        ("Ben missed the school bus.", "He ran the whole way.", "He was still ten minutes late for class."),
        False,
        "late",
        "late means tardy",
    ),
    _Example(
        (
            "The office printer jammed.",
            "Nobody could fix it.",
            "Lena pulled out a torn page.",
            "Everyone cheered when it started again.",
        ),
        True,
        "cheered",
        "cheer is a way to shout",
    ),
)
PROMPT_SENTENCES = (
    _KEYWORD_INSTRUCTION,
    _SENTENCE_INSTRUCTION,
    *(sentence for example in _EXAMPLES for sentence in example.sentences),
)
"""The sentences that a reply may copy from the instructions and the examples."""


def build_keyword_messages(story: Sequence[str], is_last: bool) -> Messages:
    """Ask for the keyword of the sentence after `story`. That sentence ends the story if it `is_last`."""
    turns = (
        (_format_keyword_request(example.sentences[:-1], example.is_last), example.keyword) for example in _EXAMPLES
    )
    return _build_messages(_KEYWORD_INSTRUCTION, turns, _format_keyword_request(story, is_last))


def build_sentence_messages(
    story: Sequence[str], is_last: bool, keywords: Sequence[str], facts: Sequence[str]
) -> Messages:
    """Ask for the sentence after `story`. It ends the story if it `is_last`."""
    turns = (
        (_format_sentence_request(context, ends_story, [keyword], [fact]), answer)
        for (*context, answer), ends_story, keyword, fact in _EXAMPLES
    )
    return _build_messages(_SENTENCE_INSTRUCTION, turns, _format_sentence_request(story, is_last, keywords, facts))


def _format_keyword_request(story: Sequence[str], is_last: bool) -> str:
    return f"{_format_story(story)}\nKeyword for {_format_position(is_last)}?"


def _format_sentence_request(story: Sequence[str], is_last: bool, keywords: Sequence[str], facts: Sequence[str]) -> str:
    quoted_keywords = " and ".join(f'"{keyword}"' for keyword in keywords)
    task = f"Write {_format_position(is_last)}" + (f" using {quoted_keywords}." if keywords else ".")
    return "\n".join([_format_story(story), *(f"Hint: {fact}" for fact in facts), task])


def _format_position(is_last: bool) -> str:
    """Given a sentence number instead, a small model tends to repeat the story from its start."""
    return "the last sentence" if is_last else "the next sentence"


def _format_story(story: Sequence[str]) -> str:
    return " ".join(["Story:", *filter(None, story)])


def _build_messages(instruction: str, example_turns: Iterable[tuple[str, str]], request: str) -> Messages:
    """There is no system message, which some chat templates reject."""
    contents = [*(text for turn in example_turns for text in turn), escape_control_tokens(request)]
    contents[0] = f"{instruction}\n\n{contents[0]}"
    return [{"role": "assistant" if index % 2 else "user", "content": text} for index, text in enumerate(contents)]
