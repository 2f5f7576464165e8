"""The chat client: it answers requests from the cache, and sends the others to an endpoint or a local model."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from cntrl.chat.cache import CACHE_FILE_NAME, open_cache
from cntrl.chat.records import CONTEXT_LENGTH, ChatRequest, ChatResponse
from cntrl.chat.sources import ChatSource
from cntrl.common.formatting import format_count
from cntrl.common.progress import track_progress

if TYPE_CHECKING:
    from cntrl.engine.hardware import Hardware


class ChatBackend(Protocol):
    identity: str
    """Changes when the same request would reach another model."""

    def send_requests(
        self, requests: Mapping[str, ChatRequest], on_response: Callable[[str, ChatResponse], None]
    ) -> None:
        """Call `on_response`, possibly in another thread, with the key and the response of each request."""


@dataclass
class TokenUsage:
    """The totals of the responses that a client has received. Cached responses cost no tokens."""

    request_count: int = 0
    cached_count: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0

    def __str__(self) -> str:
        tokens = f"{self.prompt_tokens:,} input and {self.completion_tokens:,} output tokens"
        cached = f"; {format_count(self.cached_count, 'cached response')}" if self.cached_count else ""
        return f"{format_count(self.request_count, 'request')}, {tokens}{cached}"


class ChatClient:
    def __init__(self, source: ChatSource, cache_directory: Path, resident_hardware: "Hardware | None" = None) -> None:
        """Raise `InputError` if an endpoint's key is missing or a local model does not exist. No weights are loaded.

        A local model stays loaded on `resident_hardware`, with its KV cache. Without that, each call loads it again.
        """
        self.source, self.usage = source, TokenUsage()
        self.cache_path = cache_directory / CACHE_FILE_NAME
        self._backend = _create_backend(source, resident_hardware)

    def read_cached_responses(self, requests: Sequence[ChatRequest]) -> list[ChatResponse | None]:
        """Return the cached response of each request, or `None`. Nothing is sent, and no file is created."""
        if not self.cache_path.exists():
            return [None] * len(requests)
        keys = list(map(self._hash_request, requests))
        with open_cache(self.cache_path.parent) as cache:
            return list(map(cache.read_responses(keys).get, keys))

    def complete_requests(self, requests: Sequence[ChatRequest], label: str | None = None) -> list[ChatResponse]:
        """Return a response for each request, with a progress bar if it has a `label`.

        Raises `InputError` if an endpoint fails. The responses received until then are in the cache.
        """
        keys = list(map(self._hash_request, requests))
        with open_cache(self.cache_path.parent) as cache:
            responses = cache.read_responses(set(keys))
            pending = {key: request for key, request in zip(keys, requests, strict=True) if key not in responses}
            self.usage.cached_count += len(responses)
            if pending:
                progress = track_progress(label, len(pending)) if label else nullcontext(lambda amount: None)
                with progress as advance_progress:

                    def store_response(key: str, response: ChatResponse) -> None:
                        if response.finish_reason != CONTEXT_LENGTH:  # a server's context window can be enlarged
                            cache.save_response(key, response)
                        responses[key] = response
                        advance_progress(1)

                    self._backend.send_requests(pending, store_response)
        self.usage.request_count += len(pending)
        self.usage.prompt_tokens += sum(responses[key].prompt_tokens or 0 for key in pending)
        self.usage.completion_tokens += sum(responses[key].completion_tokens or 0 for key in pending)
        return [responses[key] for key in keys]

    def _hash_request(self, request: ChatRequest) -> str:
        source = self.source
        if source.temperature is not None:
            request = replace(request, default_temperature=0)
        parts = [self._backend.identity, source.max_tokens, source.temperature or 0, request.get_key_fields()]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _create_backend(source: ChatSource, resident_hardware: "Hardware | None") -> ChatBackend:
    if source.is_local:
        from cntrl.chat.local import LocalBackend

        return LocalBackend(source, resident_hardware)
    from cntrl.chat.endpoint import EndpointBackend

    return EndpointBackend(source)
