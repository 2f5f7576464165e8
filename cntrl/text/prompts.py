"""The input and the output of story generation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cntrl.common.errors import InputError
from cntrl.text.sentences import join_sentences, split_text, trim_sentences

DEFAULT_SENTENCE_COUNT = 5
MAX_KEYWORDS, MAX_KEYWORD_CHARACTERS = 5, 40

Keywords = Mapping[int, str | Sequence[str]]
"""Keywords by sentence number, starting at 1. A string contains one keyword, or several separated by commas."""


@dataclass(frozen=True)
class Prompt:
    """The beginning of a story, and the keywords for its remaining sentences.

    Attributes:
        context: The given sentences.
        keywords: The keywords for each sentence number, starting at 1.
        length: The number of sentences in the finished story, including `context`.
        source: The story that `context` is a prefix of, if any. Its keywords and knowledge are reused.
    """

    context: tuple[str, ...]
    keywords: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    length: int = DEFAULT_SENTENCE_COUNT
    source: "Story | None" = None

    @classmethod
    def of(
        cls, context: str | Sequence[str], keywords: Keywords | None = None, length: int = DEFAULT_SENTENCE_COUNT
    ) -> "Prompt":
        """Create a prompt from plain values.

        Args:
            context: A text, which is split into sentences, or a list of sentences.
            keywords: Keywords by sentence number, such as `{2: "bottom"}`.
            length: The number of sentences in the finished story.

        Raises:
            InputError: `context` is empty or has `length` sentences already, or a keyword is invalid.
        """
        sentences = split_text(context) if isinstance(context, str) else context
        parsed_keywords = {number: parse_keywords(words) for number, words in (keywords or {}).items()}
        return cls(tuple(trim_sentences(sentences)), parsed_keywords, length)

    def __post_init__(self) -> None:
        context_length = len(self.context)
        if not context_length:
            raise InputError("The prompt is empty. Give the story's first sentence.")
        if context_length >= self.length:
            raise InputError(
                f"The context {self.context[0][:40]!r}... already has {context_length} of {self.length} sentences. "
                "Give fewer, or request a longer story with --sentences."
            )
        for number in self.keywords:
            if not context_length < number <= self.length:
                raise InputError(
                    f"Keywords can steer sentences {context_length + 1} to {self.length}, not sentence {number}."
                )


@dataclass(frozen=True)
class Story:
    """A generated story.

    Attributes:
        sentences: All sentences, beginning with the prompt's context.
        keywords: The keywords of each sentence.
        knowledge: The knowledge sentences that were retrieved for each sentence.
        forced_sentences: The numbers, starting at 1, of the sentences that contain their required keywords although
            the model's first sample did not: the decoder selected, resampled or biased them.
    """

    sentences: list[str]
    keywords: list[list[str]]
    knowledge: list[list[str]]
    forced_sentences: list[int] = field(default_factory=list)

    def __str__(self) -> str:
        return join_sentences(self.sentences)


def parse_keywords(words: str | Sequence[str]) -> tuple[str, ...]:
    """Validate one sentence's keywords, given as a list or as a comma-separated string."""
    parts = words.split(",") if isinstance(words, str) else words
    keywords = tuple(" ".join(part.split()) for part in parts if part.strip())
    if not 0 < len(keywords) <= MAX_KEYWORDS:
        raise InputError(f"Give a sentence 1 to {MAX_KEYWORDS} keywords, separated by commas, not {words!r}.")
    for keyword in keywords:
        if len(keyword) > MAX_KEYWORD_CHARACTERS or not any(map(str.isalnum, keyword)) or set(keyword) & set(":|"):
            raise InputError(
                f"{keyword[:50]!r} cannot be a keyword. Give a word or a phrase of at most {MAX_KEYWORD_CHARACTERS} "
                "characters, with no `:` or `|`."
            )
    return keywords
