"""A hub or local chat model on `cntrl.engine`. Importing this module imports torch."""

import random
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from cntrl.chat.prefix_cache import PrefixCache
from cntrl.chat.records import CONTEXT_LENGTH, LENGTH, MAX_EXPLANATION_TOKENS, STOP, ChatRequest, ChatResponse
from cntrl.chat.sources import ChatSource
from cntrl.chat.templates import ChatTemplate
from cntrl.engine.backbone import Backbone
from cntrl.engine.hardware import Hardware
from cntrl.engine.hub import find_cached_revision, hash_model_directory
from cntrl.engine.inference import Engine, Prefix
from cntrl.engine.sampling import SamplingRequest, SamplingRules, sample_tokens

_DEFAULT_MAX_TOKENS = 2_048
_TOP_K = 50
_RESIDENT_PAGE_COUNT = 256
_TERMINATOR = re.compile(r"[.!?。！？\n]")
_SENTENCE_END = re.compile(r"\w\w[.!?]\s*$|[。！？]|\S\s*\n")


@dataclass
class _Sequence:
    prompt_length: int
    sampling: SamplingRequest
    choice: tuple[str, float] | None = None
    """The most probable of the request's choices, with its log-probability among them."""


class LocalBackend:
    def __init__(self, source: ChatSource, resident_hardware: Hardware | None) -> None:
        self._resident_hardware = resident_hardware
        self._resident_cache: PrefixCache | None = None
        self._source, self._template = source, ChatTemplate(source.model)
        path = Path(source.model)
        self.identity = hash_model_directory(path) if path.is_dir() else f"{path}@{find_cached_revision(source.model)}"

    def send_requests(
        self, requests: Mapping[str, ChatRequest], on_response: Callable[[str, ChatResponse], None]
    ) -> None:
        """All `requests` must have the same defaults, and either all have choices or none has."""
        prefix_cache = self._load_model()
        rules = self._create_rules(next(iter(requests.values())))
        keys, batch_size = list(requests), self._source.concurrency
        for start in range(0, len(keys), batch_size):
            batch = {key: requests[key] for key in keys[start : start + batch_size]}
            sequences = self._prefill_requests(prefix_cache, batch)
            sample_tokens(prefix_cache.engine, [sequence.sampling for sequence in sequences.values()], rules)
            overflow_response = ChatResponse("", CONTEXT_LENGTH, self._source.model)
            for key in batch:
                on_response(key, self._create_response(sequences[key]) if key in sequences else overflow_response)

    def _load_model(self) -> PrefixCache:
        """Return the engine with its KV cache. Unless they are resident, the caller has the only reference."""
        if self._resident_cache:
            return self._resident_cache
        # Quantization would change the outputs of the model under test.
        hardware = replace(self._resident_hardware or Hardware.detect(), int8_limit=None)
        engine = Engine(Backbone(self._source.model, hardware))
        if not self._resident_hardware:
            return PrefixCache(engine, max_page_count=0)
        self._resident_cache = PrefixCache(engine, _RESIDENT_PAGE_COUNT)
        return self._resident_cache

    def _create_rules(self, request: ChatRequest) -> SamplingRules:
        """The explanation of a choice ends with its first sentence."""
        template, source = self._template, self._source
        default_limit = MAX_EXPLANATION_TOKENS if request.choices else request.default_max_tokens or _DEFAULT_MAX_TOKENS

        def confirm_stop(tokens: list[int]) -> bool:
            return tokens[-1] in template.end_token_ids or bool(_SENTENCE_END.search(template.decode_tokens(tokens)))

        return SamplingRules(
            top_k=_TOP_K,
            temperature=request.default_temperature if source.temperature is None else source.temperature,
            max_tokens=source.max_tokens or default_limit,
            stop_tokens=[*template.end_token_ids, *(template.find_tokens(_TERMINATOR) if request.choices else ())],
            confirm_stop=confirm_stop,
        )

    def _prefill_requests(self, prefix_cache: PrefixCache, requests: Mapping[str, ChatRequest]) -> dict[str, _Sequence]:
        """Return a sequence for each of `requests` that fits in the model's context window."""
        engine, prompts, capacities = prefix_cache.engine, {}, {}
        for key, request in requests.items():
            prompt = self._template.encode_request(request)
            capacity = (
                engine.backbone.max_tokens - len(prompt) - max(map(len, self._encode_choices(request)), default=0)
            )
            if capacity > 0:
                prompts[key], capacities[key] = prompt, capacity
        sequences = {}
        for key, prefix in zip(prompts, prefix_cache.prefill_prompts(list(prompts.values())), strict=True):
            request, prompt = requests[key], prompts[key]
            sampling = SamplingRequest(prefix, random.Random(f"{request.seed} {prompt}"), max_tokens=capacities[key])
            sequences[key] = _Sequence(len(prompt), sampling)
            if request.choices:
                self._append_best_choice(engine, request, sequences[key])
        return sequences

    def _encode_choices(self, request: ChatRequest) -> list[list[int]]:
        return [self._template.encode_text(f"{choice}\n") for choice in request.choices]

    def _append_best_choice(self, engine: Engine, request: ChatRequest, sequence: _Sequence) -> None:
        prefix, choice_tokens = sequence.sampling.prefix, self._encode_choices(request)
        log_probabilities = _score_choices(engine, prefix, choice_tokens)
        index = log_probabilities.index(max(log_probabilities))
        sequence.choice = request.choices[index], log_probabilities[index]
        [sequence.sampling.prefix] = engine.extend_prefixes([prefix], [choice_tokens[index]])

    def _create_response(self, sequence: _Sequence) -> ChatResponse:
        """A choice is scored before its explanation is sampled, so the token limit cannot truncate it."""
        tokens, choice = sequence.sampling.tokens, sequence.choice
        text = self._template.decode_tokens(tokens)
        return ChatResponse(
            text=f"{choice[0]}\n{text}" if choice else text,
            finish_reason=STOP if choice or tokens[-1] in self._template.end_token_ids else LENGTH,
            model=self._source.model,
            prompt_tokens=sequence.prompt_length,
            completion_tokens=len(sequence.sampling.prefix.tokens) + 1 - sequence.prompt_length,
            log_probabilities=[choice] if choice else (),
        )


def _score_choices(engine: Engine, prefix: Prefix, choices: Sequence[Sequence[int]]) -> list[float]:
    """Return the log-probability of each of `choices` after `prefix`, normalized over them."""
    shortened_prefix, last_token = prefix.split_common_prefix(prefix.tokens)
    _, losses = engine.score_targets([shortened_prefix] * len(choices), [last_token] * len(choices), choices)
    return (-torch.tensor(losses)).log_softmax(0).tolist()
