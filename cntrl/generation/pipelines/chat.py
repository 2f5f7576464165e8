"""The pipeline of a chat model, which is prompted for each keyword and each sentence."""

from collections.abc import Sequence
from dataclasses import fields

import torch

from cntrl.chat.client import ChatClient
from cntrl.chat.records import CONTEXT_LENGTH, ChatRequest, ChatResponse
from cntrl.common.errors import InputError
from cntrl.common.formatting import format_count
from cntrl.common.progress import logger
from cntrl.config.settings import Decoding
from cntrl.generation.chat_prompts import Messages, build_keyword_messages, build_sentence_messages
from cntrl.generation.chat_replies import parse_keyword, parse_sentence
from cntrl.generation.selection import ScoreFunction
from cntrl.generation.state import Candidate, PartialStory
from cntrl.knowledge.base import KnowledgeBase
from cntrl.models.ranker import Ranker
from cntrl.text.name_mapper import NameMapper

CHAT_DECODING = Decoding(one_keyword=True, ban_crude_words=True)
BATCH_SIZE = 32
_LOCAL_KEYWORD_TOKENS, _LOCAL_SENTENCE_TOKENS = 12, 64
_MAX_REPLY_ATTEMPTS = 3
_SEED_BITS = 31
_OMISSION_PENALTY = 1_000
"""Larger than any difference between two scores."""
_SUPPORTED_SETTINGS = (
    *("temperature", "keyword_temperature", "one_keyword", "facts"),
    *("candidates", "avoid_repeats", "force_keywords", "ban_crude_words"),
)


def validate_decoding(decoding: Decoding) -> None:
    """Raise `InputError` if `decoding` changes a setting that needs the model's logits."""
    for field in fields(decoding):
        if field.name not in _SUPPORTED_SETTINGS and getattr(decoding, field.name) != field.default:
            raise InputError(
                f"The decoding setting `{field.name}` does not apply to a chat model. "
                f"Set only {', '.join(_SUPPORTED_SETTINGS)}."
            )


def score_chat_candidates(score_candidates: ScoreFunction, candidates: Sequence[Candidate]) -> list[float]:
    """Apply `score_candidates`, but rank an empty sentence last, and then those that omit required keywords."""
    scores = zip(candidates, score_candidates(candidates), strict=True)
    return [
        score - _OMISSION_PENALTY * (candidate.count_missing_keywords() + (not candidate.sentence))
        for candidate, score in scores
    ]


class ChatPipeline:
    """Implements `Pipeline`. A request depends only on its candidate, so a story can branch anywhere."""

    takes_keywords = True
    create_name_mapper = NameMapper

    def __init__(self, client: ChatClient, decoding: Decoding, ranker: Ranker, knowledge_base: KnowledgeBase) -> None:
        self.client, self.decoding = client, decoding
        self.max_batch_size = max(BATCH_SIZE, client.source.concurrency)
        self._ranker, self._knowledge_base = ranker, knowledge_base

    @torch.inference_mode()
    def prepare_candidates(self, stories: Sequence[PartialStory]) -> list[Candidate]:
        queries = self._ranker([story.sentences for story in stories]).cpu()
        # A reply has no log-probability, so all candidates get a mean of 0 per token.
        return [
            Candidate(story, story.prefix, query=query, token_count=1)
            for story, query in zip(stories, queries, strict=True)
        ]

    def predict_keywords(self, candidates: Sequence[Candidate]) -> None:
        messages = {
            candidate: build_keyword_messages(candidate.story.sentences, candidate.story.remaining_count == 1)
            for candidate in candidates
            if not candidate.required_keywords
        }
        responses = self._request_replies(messages, self.decoding.keyword_temperature, _LOCAL_KEYWORD_TOKENS)
        for candidate in candidates:
            candidate.keywords = candidate.required_keywords
        for candidate, response in responses.items():
            if keyword := parse_keyword(response.text, candidate.story.sentences):
                candidate.keywords = (keyword,)

    def retrieve_facts(self, candidates: Sequence[Candidate]) -> None:
        queries = torch.stack([candidate.query for candidate in candidates if candidate.query is not None])
        keywords = [candidate.keywords for candidate in candidates]
        top_rows = self._knowledge_base.search_top_k(queries, keywords, self.decoding.facts)
        for candidate, rows in zip(candidates, top_rows, strict=True):
            candidate.facts = tuple(map(self._knowledge_base.get_sentence, rows))

    def generate_sentences(self, candidates: Sequence[Candidate]) -> None:
        """A request is repeated if its reply has no new sentence, but not if the sentence lacks a keyword."""
        messages = {
            candidate: build_sentence_messages(
                candidate.story.sentences, candidate.story.remaining_count == 1, candidate.keywords, candidate.facts
            )
            for candidate in candidates
        }
        for _ in range(_MAX_REPLY_ATTEMPTS):
            responses = self._request_replies(messages, self.decoding.temperature, _LOCAL_SENTENCE_TOKENS)
            for candidate, response in responses.items():
                known_sentences = [*candidate.story.sentences, *candidate.facts]
                if sentence := parse_sentence(response.text, known_sentences, response.is_truncated):
                    candidate.sentence = sentence
                    del messages[candidate]
        completed_stories = {candidate.story for candidate in candidates if candidate.sentence}
        if failures := {item.story: responses[item] for item in messages if item.story not in completed_stories}:
            self._log_failures(list(failures.values()))

    def _request_replies(
        self, messages: dict[Candidate, Messages], temperature: float, local_max_tokens: int
    ) -> dict[Candidate, ChatResponse]:
        """An endpoint gets no default token limit, since its reasoning would count against it."""
        source = self.client.source
        requests = [
            ChatRequest(
                candidate_messages,
                seed=candidate.rng.getrandbits(_SEED_BITS),
                default_max_tokens=local_max_tokens if source.is_local else None,
                default_temperature=temperature,
                allows_reasoning=False,
            )
            for candidate, candidate_messages in messages.items()
        ]
        responses = dict(zip(messages, self.client.complete_requests(requests) if requests else [], strict=True))
        for candidate, response in responses.items():
            if response.finish_reason == CONTEXT_LENGTH:
                raise InputError(
                    f"The story {candidate.story.sentences[0][:40]!r}... exceeds the context window of "
                    f"{source.location}. Shorten the context or the story."
                )
        return responses

    def _log_failures(self, responses: Sequence[ChatResponse]) -> None:
        last_reply = responses[0].text or responses[0].refusal or ""
        advice = " To raise the token limit, append `,max_tokens=N` to the model." if responses[0].is_truncated else ""
        logger.warning(
            f"{format_count(len(responses), 'sentence')} left empty: {self.client.source.location} wrote no new "
            f"sentence in {_MAX_REPLY_ATTEMPTS} replies, such as {last_reply[:80]!r}.{advice}"
        )
