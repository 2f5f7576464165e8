"""Plan-and-Write with static planning (Yao et al. 2019): predict a keyword for every sentence, then the story."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import torch
from torch import Tensor, nn

from cntrl.config.recurrent import RecurrentSettings
from cntrl.recurrent.attention import MASKED_LOGIT
from cntrl.recurrent.decoding import TokenSampler
from cntrl.recurrent.layers import DecoderOutput, get_last_states
from cntrl.recurrent.lexicon import Lexicon
from cntrl.recurrent.seq2seq import EncoderOutput, Seq2Seq
from cntrl.recurrent.vocabulary import END, PAD
from cntrl.text.keywords import RakeExtractor

_KEYWORD_CACHE_SIZE = 1 << 19


class PlanAndWrite(Seq2Seq):
    """The first sentence is used as the title. A storyline is [batch, later sentences], with `END` for no keyword.

    The decoder attends to the storyline and also receives the current keyword as an input, which speeds up learning.
    """

    def __init__(self, settings: RecurrentSettings, lexicon: Lexicon) -> None:
        super().__init__(settings, lexicon)
        self.planner = Seq2Seq(settings, lexicon)
        self.planner.words.table = self.words.table
        self.current_keyword = nn.Linear(settings.width, settings.width, bias=False)
        self._vocabulary, self._extract_keywords = lexicon.vocabulary, RakeExtractor(max_keywords=1)
        self._get_keyword_id = lru_cache(maxsize=_KEYWORD_CACHE_SIZE)(self._extract_keyword_id)

    def embed_decoder_inputs(self, encoder_output: EncoderOutput, previous_words: Tensor) -> Tensor:
        return self.words(previous_words) + self.current_keyword(self.words(encoder_output.conditioning))

    def compute_nll(self, text: Sequence[Tensor], context_count: int) -> Tensor:
        """Return the joint negative log-likelihood of the sentences and their own keywords.

        Other storylines would add probability, so this is an upper bound on the sentences' negative log-likelihood.
        """
        storyline = text[0].new_tensor(self._extract_keyword_ids(text[1:])).T
        title_encoding = self.planner.encode_context(text[:1])
        planner_output = self.planner.run_teacher_forcing(title_encoding, storyline)
        keyword_losses = self.planner.compute_word_losses(title_encoding, planner_output, storyline)[
            :, context_count - 1 :
        ]
        scored_sentences = list(self._decode_sentences(text, storyline))[context_count - 1 :]
        return keyword_losses.sum(1) + sum(
            self.compute_word_losses(encoder_output, decoder_output, sentence).sum(1)
            for encoder_output, decoder_output, sentence in scored_sentences
        )

    def compute_loss(self, text: Sequence[Tensor]) -> Tensor:
        return self.compute_nll(text, context_count=1).sum()

    def generate_story(
        self, context: Sequence[Tensor], required_keywords: Tensor, sampler: TokenSampler
    ) -> tuple[list[Tensor], Tensor]:
        """Return a sentence and a keyword for each column of `required_keywords`, which has `PAD` where any will do."""
        context_keywords = required_keywords.new_tensor(self._extract_keyword_ids(context[1:]))
        context_keywords = context_keywords.reshape(-1, len(required_keywords)).T
        storyline = self._plan_storyline(context[0], torch.cat([context_keywords, required_keywords], 1), sampler)
        text, empty_sentence = list(context), torch.full_like(required_keywords[:, :1], END)
        while len(text) <= storyline.shape[1]:
            *_, (encoder_output, _, _) = self._decode_sentences([*text, empty_sentence], storyline)
            text.append(self.generate_sentence(encoder_output, sampler))
        return text[len(context) :], storyline[:, context_keywords.shape[1] :]

    def _plan_storyline(self, title: Tensor, fixed_keywords: Tensor, sampler: TokenSampler) -> Tensor:
        """Replace each `PAD` of `fixed_keywords` with a predicted keyword. As in the paper, none is repeated."""
        encoder_output, storyline = self.planner.encode_context([title]), fixed_keywords.clone()
        for index in range(fixed_keywords.shape[1]):
            decoder_output = self.planner.run_teacher_forcing(encoder_output, storyline[:, : index + 1].clamp_min(END))
            log_probabilities = self.planner.predict_words(encoder_output, decoder_output).unflatten(
                0, (len(title), -1)
            )[:, -1]
            selected_ids = sampler.select_tokens(log_probabilities.scatter(1, storyline, MASKED_LOGIT), allow_end=False)
            storyline[:, index] = torch.where(fixed_keywords[:, index] == PAD, selected_ids, fixed_keywords[:, index])
        return storyline

    def _decode_sentences(
        self, text: Sequence[Tensor], storyline: Tensor
    ) -> Iterator[tuple[EncoderOutput, DecoderOutput, Tensor]]:
        """Teacher-force each sentence after the first, starting from the final state of the previous one."""
        encoder_output = self.encode_context([storyline, text[0]])
        for keyword, sentence in zip(storyline.split(1, 1), text[1:], strict=False):
            encoder_output = encoder_output._replace(conditioning=keyword)
            decoder_output = self.run_teacher_forcing(encoder_output, sentence)
            yield encoder_output, decoder_output, sentence
            encoder_output = encoder_output._replace(
                final_state=get_last_states(decoder_output.states, decoder_output.mask)
            )

    def _extract_keyword_ids(self, sentences: Sequence[Tensor]) -> list[list[int]]:
        """Return the top RAKE keyword of each row of each sentence tensor: [sentences, batch]."""
        return [[self._get_keyword_id(tuple(filter(None, row))) for row in sentence.tolist()] for sentence in sentences]

    def _extract_keyword_id(self, word_ids: tuple[int, ...]) -> int:
        [keywords] = self._extract_keywords([" ".join(self._vocabulary.decode_ids(word_ids[:-1]))])
        return self._vocabulary.ids.get(keywords[0], END) if keywords else END
