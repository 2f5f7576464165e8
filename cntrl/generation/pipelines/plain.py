"""The pipeline of a plain language model, which continues the text without keywords or facts."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

from cntrl.config.settings import Decoding
from cntrl.engine.inference import Engine
from cntrl.engine.sampling import Pruning, SamplingRequest, SamplingRules, sample_tokens
from cntrl.generation.crude_words import CrudeWordBan
from cntrl.generation.keyword_boost import create_keyword_boost
from cntrl.generation.selection import prune_candidates
from cntrl.generation.state import Candidate, PartialStory
from cntrl.models.layout import PlainLayout
from cntrl.text.name_mapper import NameMapper
from cntrl.text.prompts import DEFAULT_SENTENCE_COUNT
from cntrl.text.tokens import split_sentences

MAX_SENTENCE_TOKENS, MAX_KEYWORD_TOKENS = 40, 10
MIN_SENTENCE_TOKENS = 3
_PRUNING_TOKEN_COUNT = 3
_SENTENCE_END_PATTERN = re.compile(r"[.!?]\W*$")


class PlainPipeline:
    """Implements `Pipeline`, and is the base class of the other pipelines."""

    takes_keywords = False
    cpu_batch_size = 48
    tokens_per_sentence = MAX_SENTENCE_TOKENS + MAX_KEYWORD_TOKENS
    """The context length to reserve for a sentence, including its keywords and facts."""

    def __init__(self, engine: Engine, decoding: Decoding, name_mapper_class: type[NameMapper] = NameMapper) -> None:
        self.engine, self.decoding, self.create_name_mapper = engine, decoding, name_mapper_class
        self.layout = PlainLayout(engine.backbone.tokenizer)
        self._special_tokens: list[int] = list(engine.backbone.tokenizer.all_special_ids)
        self._newline_tokens = [self.layout.encode_text(text)[-1] for text in ("\n", "\n\n")]

    @cached_property
    def max_batch_size(self) -> int:
        return self.engine.get_batch_size(self.cpu_batch_size, DEFAULT_SENTENCE_COUNT * self.tokens_per_sentence)

    def encode_context(self, story: PartialStory) -> list[int]:
        """Return the tokens to prefill for a `story` that has no KV cache yet."""
        return self.layout.encode_opening(" ".join(story.sentences))

    def prepare_candidates(self, stories: Sequence[PartialStory]) -> list[Candidate]:
        return [Candidate(story, story.prefix, story.pending_tokens, story.plan) for story in stories]

    def predict_keywords(self, candidates: Sequence[Candidate]) -> None:
        """Do nothing: a plain model has no keywords."""

    def retrieve_facts(self, candidates: Sequence[Candidate]) -> None:
        """Do nothing: a plain model has no knowledge base."""

    def generate_sentences(self, candidates: Sequence[Candidate]) -> None:
        self._prefill_candidates(candidates)
        requests = list(map(self._create_sentence_request, candidates))
        rules = self._create_sentence_rules(candidates)
        if share := self.decoding.pruned_share:
            rules = replace(rules, pruning=Pruning(_PRUNING_TOKEN_COUNT, partial(prune_candidates, candidates, share)))
        sample_tokens(self.engine, requests, rules)
        for candidate, request in zip(candidates, requests, strict=True):
            candidate.sentence = " ".join(self._decode_sentence(request.tokens).split())
            candidate.prefix, candidate.pending_tokens = request.prefix, self._get_pending_tokens(request.tokens[-1])
            candidate.log_probability += request.log_probability
            candidate.token_count += len(request.tokens)

    def score_sentences(self, candidates: Sequence[Candidate], sentences: Sequence[str]) -> None:
        """Teacher-force `sentences`. A candidate's `log_probability` then covers its sentence but not its keywords."""
        targets = list(map(self.layout.encode_words, sentences))
        contexts = [candidate.pending_tokens for candidate in candidates]
        prefixes, losses = self.engine.score_targets([candidate.prefix for candidate in candidates], contexts, targets)
        rows = zip(candidates, sentences, targets, prefixes, losses, strict=True)
        for candidate, sentence, tokens, prefix, loss in rows:
            candidate.sentence, candidate.prefix, candidate.pending_tokens = sentence, prefix, tuple(tokens[-1:])
            candidate.log_probability, candidate.token_count = -loss, len(tokens)

    def _prefill_candidates(self, candidates: Sequence[Candidate]) -> None:
        suffixes = [candidate.pending_tokens for candidate in candidates]
        prefixes = self.engine.extend_prefixes([candidate.prefix for candidate in candidates], suffixes)
        for candidate, prefix in zip(candidates, prefixes, strict=True):
            candidate.prefix, candidate.pending_tokens = prefix, ()

    def _create_sentence_request(self, candidate: Candidate) -> SamplingRequest:
        """Logit biases are slow, so they apply only after two attempts have failed."""
        biases: list[Callable[[list[int]], dict[int, float]]] = []
        if candidate.attempt > 1:
            if self.decoding.ban_crude_words:
                biases.append(CrudeWordBan(self.layout, candidate.story))
            if self.decoding.force_keywords and candidate.required_keywords:  # overrides the ban, as in `Tit|anic`
                biases.append(create_keyword_boost(self.layout, candidate))

        def merge_biases(tokens: list[int]) -> dict[int, float]:
            return {token: bias for get_biases in biases for token, bias in get_biases(tokens).items()}

        return SamplingRequest(candidate.prefix, candidate.rng, merge_biases if biases else None)

    def _create_sentence_rules(self, candidates: Sequence[Candidate]) -> SamplingRules:
        return SamplingRules(
            top_k=self.decoding.top_k,
            temperature=self.decoding.temperature,
            max_tokens=MAX_SENTENCE_TOKENS,
            stop_tokens=self._sentence_end_tokens,
            confirm_stop=self._is_sentence_complete,
            banned_tokens=self._special_tokens + self._newline_tokens,
        )

    @cached_property
    def _sentence_end_tokens(self) -> list[int]:
        return [token for token, text in enumerate(self.layout.token_texts) if _SENTENCE_END_PATTERN.search(text)]

    def _decode_sentence(self, tokens: list[int]) -> str:
        return self.layout.decode_tokens(tokens)

    def _get_pending_tokens(self, last_token: int) -> tuple[int, ...]:
        return (last_token,)

    def _is_sentence_complete(self, tokens: list[int]) -> bool:
        text = self.layout.decode_tokens(tokens)
        return len(tokens) >= MIN_SENTENCE_TOKENS and len(split_sentences(text + " Then")) > 1
