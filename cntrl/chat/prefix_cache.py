"""Batched prefill that reuses the KV cache of earlier prompts. Importing this module imports torch."""

from bisect import bisect_left
from collections.abc import Sequence

from cntrl.engine.inference import Engine, Prefix
from cntrl.engine.kv_cache import Page

_MIN_SAVED_TOKEN_COUNT = 16
"""A prompt waits for the next forward pass if it can then reuse this many more tokens."""

Tokens = tuple[int, ...]


class PrefixCache:
    """Retains the latest prompt, and as many before it as fit in `max_page_count` pages."""

    def __init__(self, engine: Engine, max_page_count: int) -> None:
        self.engine, self._max_page_count = engine, max_page_count
        self._prefixes: dict[Tokens, Prefix] = {}

    def prefill_prompts(self, prompts: Sequence[Sequence[int]]) -> list[Prefix]:
        """Return the prefix of each non-empty prompt, with the hidden state of its last token."""
        pending_prompts = sorted(set(map(tuple, prompts)))
        while pending_prompts:
            pending_prompts = self._prefill_independent_prompts(pending_prompts)
        prefixes = [self._prefixes[tuple(prompt)] for prompt in prompts]
        for prefix in prefixes:
            self._prefixes[prefix.tokens] = self._prefixes.pop(prefix.tokens)
        self._evict_prefixes()
        return prefixes

    def _prefill_independent_prompts(self, sorted_prompts: Sequence[Tokens]) -> list[Tokens]:
        """Prefill the prompts that would gain little from waiting for their predecessor, and return the others."""
        cached_prompts, previous_prompt = sorted(self._prefixes), Prefix()
        prefixes, suffixes, deferred_prompts = [], [], []
        for prompt in sorted_prompts:
            prefix, suffix = self._split_longest_prefix(cached_prompts, prompt)
            if len(suffix) - len(previous_prompt.split_common_prefix(prompt)[1]) >= _MIN_SAVED_TOKEN_COUNT:
                deferred_prompts.append(prompt)
            else:
                prefixes.append(prefix)
                suffixes.append(suffix)
            previous_prompt = Prefix(prompt)
        self._prefixes |= {prefix.tokens: prefix for prefix in self.engine.extend_prefixes(prefixes, suffixes)}
        return deferred_prompts

    def _split_longest_prefix(self, cached_prompts: Sequence[Tokens], prompt: Tokens) -> tuple[Prefix, Tokens]:
        """In the sorted `cached_prompts`, the longest common prefix with `prompt` belongs to one of its neighbors."""
        index = bisect_left(cached_prompts, prompt)
        neighbors = [self._prefixes[tokens] for tokens in cached_prompts[max(index - 1, 0) : index + 1]]
        splits = (neighbor.split_common_prefix(prompt) for neighbor in neighbors)
        return max(splits, key=lambda split: len(split[0].tokens), default=(Prefix(), prompt))

    def _evict_prefixes(self) -> None:
        pages: set[Page] = set()
        for age, prefix in enumerate(reversed(list(self._prefixes.values()))):
            pages.update(prefix.pages)
            if age and not 0 < len(pages) <= self._max_page_count:  # an engine without a KV cache has no pages
                del self._prefixes[prefix.tokens]
