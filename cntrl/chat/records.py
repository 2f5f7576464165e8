"""The request and the response of a chat model. Their field names are stored in the response cache."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

STOP = "stop"
LENGTH = "length"
CONTENT_FILTER = "content_filter"
CONTEXT_LENGTH = "context_length"
"""The `finish_reason` of a request that exceeds the model's context window."""

MAX_EXPLANATION_TOKENS = 64
"""The default limit of what a local model writes after one of `ChatRequest.choices`."""

_ASCII_CHARACTERS_PER_TOKEN = 4
_TEMPLATE_TOKENS_PER_MESSAGE = 4


@dataclass(frozen=True)
class ChatRequest:
    messages: Sequence[Mapping[str, str]]
    """Each has a `role` and a `content`."""
    seed: int = 0
    default_max_tokens: int | None = None
    """The output limit if the source sets no `max_tokens`."""
    choices: tuple[str, ...] = ()
    """The valid first lines of the answer. A local model scores them; an endpoint is asked for log-probabilities."""
    default_temperature: float = 0
    """The temperature if the source sets none."""
    allows_reasoning: bool = True
    """If false, a local model's chat template is asked to skip reasoning. It always is with `choices`."""

    def get_key_fields(self) -> dict[str, Any]:
        """Return the fields to hash. Omitting these two at their defaults keeps the keys of stored responses valid."""
        omitted_items = ("default_temperature", 0), ("allows_reasoning", True)
        return {name: value for name, value in vars(self).items() if (name, value) not in omitted_items}

    def estimate_tokens(self) -> int:
        """Estimate the input tokens with no tokenizer: one for 4 ASCII characters, and one for any other character."""
        text = "".join(message["content"] for message in self.messages)
        ascii_count = len(text.encode("ascii", "ignore"))
        template_tokens = _TEMPLATE_TOKENS_PER_MESSAGE * len(self.messages)
        return ascii_count // _ASCII_CHARACTERS_PER_TOKEN + len(text) - ascii_count + template_tokens


@dataclass(frozen=True)
class ChatResponse:
    text: str
    finish_reason: str
    model: str
    """The name that the endpoint returned, which may include a version."""
    refusal: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    log_probabilities: Sequence[tuple[str, float]] = ()
    """Consecutive substrings from the start of `text`, each with its log-probability. Only with `choices`."""

    @property
    def is_refused(self) -> bool:
        return bool(self.refusal) or self.finish_reason == CONTENT_FILTER

    @property
    def is_truncated(self) -> bool:
        return self.finish_reason in (LENGTH, CONTEXT_LENGTH)
