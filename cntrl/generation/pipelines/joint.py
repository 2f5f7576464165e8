"""The default pipeline: MEGATRON-CNTRL's steps with one model and one KV cache for keywords and sentences."""

from collections.abc import Sequence

import torch

from cntrl.config.settings import Decoding
from cntrl.engine.inference import Engine
from cntrl.engine.sampling import SamplingRequest, SamplingRules, sample_tokens
from cntrl.generation.penalties import PenaltyFactory
from cntrl.generation.pipelines.plain import MAX_KEYWORD_TOKENS, MAX_SENTENCE_TOKENS, MIN_SENTENCE_TOKENS, PlainPipeline
from cntrl.generation.state import Candidate, PartialStory
from cntrl.knowledge.base import KnowledgeBase
from cntrl.models.layout import JointLayout
from cntrl.models.phrase_frequency import PhraseFrequencyModel
from cntrl.models.ranker import Ranker
from cntrl.text.tokens import tokenize
from cntrl.text.words import is_content_word


class JointPipeline(PlainPipeline):
    takes_keywords = True
    layout: JointLayout
    _ranker: Ranker | None
    _knowledge_base: KnowledgeBase | None

    def __init__(
        self,
        engine: Engine,
        decoding: Decoding,
        retrieval: tuple[Ranker, KnowledgeBase] | None,
        phrase_model: PhraseFrequencyModel | None,
    ) -> None:
        """`retrieval` is `None` if `decoding.facts` is 0."""
        super().__init__(engine, decoding)
        self.layout = JointLayout(engine.backbone.tokenizer)
        self._ranker, self._knowledge_base = retrieval or (None, None)
        self._penalties = PenaltyFactory(self.layout, decoding, engine.backbone, phrase_model)
        self._special_tokens.append(self.layout.end_of_knowledge)

    def encode_context(self, story: PartialStory) -> list[int]:
        layout, tokens = self.layout, self.layout.encode_opening(story.sentences[0])
        for index, sentence in enumerate(story.sentences[1:], 1):
            tokens += layout.encode_countdown(story.length - index) + layout.encode_keywords(story.keywords[index])
            tokens += layout.encode_facts(story.knowledge[index][: self.decoding.facts]) + layout.encode_words(sentence)
        return tokens

    @torch.inference_mode()
    def prepare_candidates(self, stories: Sequence[PartialStory]) -> list[Candidate]:
        candidates = super().prepare_candidates(stories)
        for candidate in candidates:
            candidate.pending_tokens += tuple(self.layout.encode_countdown(candidate.story.remaining_count))
        self._prefill_candidates(candidates)
        if self._ranker:
            queries = self._ranker([story.sentences for story in stories]).cpu()
            for candidate, query in zip(candidates, queries, strict=True):
                candidate.query = query
        return candidates

    def predict_keywords(self, candidates: Sequence[Candidate]) -> None:
        requests = {
            candidate: SamplingRequest(candidate.prefix, candidate.rng)
            for candidate in candidates
            if not candidate.required_keywords
        }
        sample_tokens(self.engine, list(requests.values()), self._create_keyword_rules(list(requests)))
        for candidate in candidates:
            if (request := requests.get(candidate)) is None:
                candidate.keywords = candidate.required_keywords
                candidate.pending_tokens = tuple(self.layout.encode_keywords(candidate.keywords))
            else:
                words = tokenize(self.layout.decode_tokens(request.tokens))
                candidate.keywords = tuple(dict.fromkeys(filter(is_content_word, words)))
                candidate.prefix = request.prefix
                candidate.pending_tokens = _drop_marker(request.tokens[-1], self.layout.end_of_keywords)
                candidate.log_probability, candidate.token_count = request.log_probability, len(request.tokens)

    def retrieve_facts(self, candidates: Sequence[Candidate]) -> None:
        queries = [candidate.query for candidate in candidates if candidate.query is not None]
        if queries and self._knowledge_base is not None:
            keywords = [candidate.keywords for candidate in candidates]
            top_rows = self._knowledge_base.search_top_k(torch.stack(queries), keywords, self.decoding.facts)
            for candidate, rows in zip(candidates, top_rows, strict=True):
                candidate.facts = tuple(map(self._knowledge_base.get_sentence, rows))
        for candidate in candidates:
            candidate.pending_tokens += tuple(self.layout.encode_facts(candidate.facts))

    def _create_keyword_rules(self, candidates: Sequence[Candidate]) -> SamplingRules:
        separators = [self.layout.encode_text(",")[-1]] if self.decoding.one_keyword else []
        return SamplingRules(
            top_k=self.decoding.top_k,
            temperature=self.decoding.keyword_temperature,
            max_tokens=MAX_KEYWORD_TOKENS,
            stop_tokens=[self.layout.end_of_keywords],
            banned_tokens=self._special_tokens + self._newline_tokens + separators,
            min_tokens=1,
            early_banned_tokens=[self.layout.end_of_keywords],
            penalties=self._penalties.create_keyword_penalties(candidates),
        )

    def _create_sentence_rules(self, candidates: Sequence[Candidate]) -> SamplingRules:
        return SamplingRules(
            top_k=self.decoding.top_k,
            temperature=self.decoding.temperature,
            max_tokens=MAX_SENTENCE_TOKENS,
            stop_tokens=[self.layout.end_of_sentence],
            banned_tokens=self._special_tokens,
            min_tokens=MIN_SENTENCE_TOKENS,
            early_banned_tokens=self._newline_tokens,
            penalties=self._penalties.create_sentence_penalties(candidates),
        )

    def _get_pending_tokens(self, last_token: int) -> tuple[int, ...]:
        return _drop_marker(last_token, self.layout.end_of_sentence)


def _drop_marker(last_token: int, marker: int) -> tuple[int, ...]:
    """Return `last_token` as a tuple, unless it is `marker`, which the next segment of the layout starts with."""
    return () if last_token == marker else (last_token,)
