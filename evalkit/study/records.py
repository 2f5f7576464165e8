"""The rows of a study's JSON Lines files. Field names are stored, so they are part of the format."""

from collections.abc import Sequence
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from cntrl.text.sentences import join_sentences, trim_sentences

REFERENCES_SOURCE = "references"
"""The `source` of a system whose outputs are the prompts' reference continuations."""


class Message(BaseModel):
    """A message of a chat."""

    model_config = ConfigDict(frozen=True)

    role: str
    """`system`, `user`, `assistant` or `tool`."""
    content: str


class Prompt(BaseModel):
    """A row of `prompts.jsonl`. In a study of kind `text` it has `text`, and in all others `sentences`."""

    model_config = ConfigDict(frozen=True, extra="allow")

    id: str
    text: str | None = None
    """The prompt or source, verbatim. For a chat, the content of the last message."""
    messages: list[Message] | None = None
    """The whole chat, including its last message; `None` if that is a user's message and the only one."""
    reference: str | None = None
    is_plain_text: bool | None = None
    """Whether the prompt and its outputs are shown literally instead of as Markdown."""
    sentences: list[str] = Field(default=[], exclude_if=lambda sentences: not sentences)
    """The context, followed by the reference continuation if there is one."""
    given: int | None = None
    """The number of context sentences where the output is a single reply; `None` for a story's first sentence."""
    topic_words: list[str] | None = None
    """The topic words that the study's lexicon predicts for a post."""
    entities: list[str] | None = None
    """The neighbors of a post's words in the knowledge graph of the study's lexicon."""

    @model_validator(mode="after")
    def _require_content(self) -> Self:
        return _require_content(self)

    @classmethod
    def from_messages(cls, prompt_id: str, messages: Sequence[Message], **fields: Any) -> Self:
        """Create the prompt of a chat, which ends with the message to be answered. `fields` are further fields."""
        is_single_turn = [message.role for message in messages] == ["user"]
        return cls(id=prompt_id, text=messages[-1].content, messages=None if is_single_turn else [*messages], **fields)

    @property
    def chat(self) -> list[Message]:
        """The messages that a chat model receives as input."""
        return self.messages or [Message(role="user", content=join_sentences(self.context))]

    @property
    def context(self) -> list[str]:
        """The sentences that a system receives as input, or else `text` alone."""
        return trim_sentences(self.sentences[: self.given or 1]) if self.sentences else [self.text or ""]

    @property
    def has_reference(self) -> bool:
        return len(self.sentences) > len(self.context) if self.sentences else self.reference is not None

    def strip_annotations(self) -> "Prompt":
        """Return a copy without topic words, entities and user-defined fields."""
        if self.sentences:
            return Prompt(id=self.id, sentences=self.sentences, given=self.given)
        return Prompt(**self.model_dump(include={"id", "text", "messages", "reference", "is_plain_text"}))

    def has_same_display(self, other: "Prompt") -> bool:
        """Compare the fields that raters may see. The reference continuation in `sentences` is not among them."""
        if self.sentences or other.sentences:
            return self.context == other.context
        return self.strip_annotations() == other.strip_annotations()


class KeywordChange(BaseModel):
    """A keyword of a sentence, and the antonym that replaces it."""

    model_config = ConfigDict(frozen=True, extra="allow")

    sentence: int
    """The 1-based number of the sentence."""
    keyword: str
    antonym: str


class Output(BaseModel):
    """One system's text for one prompt: a row of `stories.jsonl`. Like its prompt, it has `text` or `sentences`."""

    model_config = ConfigDict(frozen=True, extra="allow")

    id: str
    system: str
    prompt_id: str
    text: str | None = None
    """The output, verbatim and without its prompt."""
    messages: list[Message] | None = None
    """The chat that this output answers, if it differs from the prompt's: it has the system's own earlier answers."""
    finish_reason: str | None = None
    """As the system reported it. `length` means that the output was truncated at the token limit."""
    refusal: str | None = None
    """The message with which the system declined to answer."""
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    sentences: list[str] = Field(default=[], exclude_if=lambda sentences: not sentences)
    """The context, then the generated text. A response or an ending is one element, whatever its sentence count.

    A sentence includes the whitespace after it, unless that is one space: `join_sentences` restores the text.
    """
    keywords: list[list[str]] = Field(default=[], exclude_if=lambda keywords: not keywords)
    knowledge: list[list[str]] = Field(default=[], exclude_if=lambda knowledge: not knowledge)
    variant_of: str | None = None
    """For a variant in the antonym test, the id of its original. Its `system` ends in `-ant` or `-placebo`."""
    change: KeywordChange | None = None
    is_forced: bool | None = None
    """For a variant, whether the decoder forced a keyword that the model's first sample lacked; `None` if unknown."""

    @model_validator(mode="after")
    def _require_content(self) -> Self:
        return _require_content(self)

    @classmethod
    def from_text(cls, system_name: str, prompt_id: str, text: str, **fields: Any) -> Self:
        """Derive the id. `fields` are further fields, such as `finish_reason`."""
        return cls(id=f"{system_name}:{prompt_id}", system=system_name, prompt_id=prompt_id, text=text, **fields)

    @classmethod
    def from_sentences(
        cls,
        system_name: str,
        prompt_id: str,
        sentences: list[str],
        keywords: Sequence[list[str]] = (),
        knowledge: Sequence[list[str]] = (),
    ) -> Self:
        """Derive the id, and pad or truncate `keywords` and `knowledge` to one list per sentence."""
        padding: list[list[str]] = [[] for _ in sentences]
        return cls(
            id=f"{system_name}:{prompt_id}",
            system=system_name,
            prompt_id=prompt_id,
            sentences=sentences,
            keywords=[*keywords, *padding][: len(sentences)],
            knowledge=[*knowledge, *padding][: len(sentences)],
        )

    @property
    def original_system(self) -> str:
        """`system` without a variant's suffix."""
        return self.system.rpartition("-")[0] if self.variant_of else self.system

    @property
    def is_empty(self) -> bool:
        """Whether the system returned no text, which is stored as an empty `text` or last sentence."""
        return not (self.sentences[-1] if self.sentences else self.text or "").strip()


_Record = TypeVar("_Record", bound=Prompt | Output)


def _require_content(record: _Record) -> _Record:
    if not record.sentences and record.text is None:
        raise ValueError("give `text` or `sentences`")
    return record


class AntonymPair(KeywordChange):
    """A row of `pairs.jsonl`: the ids of an output and of its variant from the changed sentence on."""

    original: str
    variant: str
    placebo: bool = False
    """Whether the variant was resampled with the original keyword, although raters are shown the antonym."""


class ReferenceLoss(BaseModel):
    """A row of `losses.jsonl`: a system's negative log-likelihood of a prompt's reference continuation."""

    model_config = ConfigDict(frozen=True, extra="allow")

    system: str
    prompt_id: str
    nats: float
    tokens: int


class SourceFingerprint(BaseModel):
    """A row of `fingerprints.jsonl`: a digest of the model's or function's files that generated a system's outputs."""

    system: str
    fingerprint: str
