"""Selecting the variants of an output for the antonym test (Xu et al. 2020, section 3.3)."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from cntrl.text.antonyms import find_antonym_candidates, sample_antonym
from cntrl.text.tokens import tokenize
from evalkit.study.records import KeywordChange, Output

ANTONYM_SUFFIX, PLACEBO_SUFFIX = "-ant", "-placebo"
VARIANT_SUFFIXES = (ANTONYM_SUFFIX, PLACEBO_SUFFIX)


class VariantRequest(NamedTuple):
    """A request to generate `original` again, from the sentence of `change` on."""

    original: Output
    change: KeywordChange
    suffix: str
    """One of `VARIANT_SUFFIXES`, which is appended to the name of the system."""

    @property
    def context(self) -> list[str]:
        return self.original.sentences[: self.change.sentence - 1]

    @property
    def keyword(self) -> str:
        """The keyword that the system receives for the changed sentence."""
        return self.change.antonym if self.suffix == ANTONYM_SUFFIX else self.change.keyword

    def create_output(
        self, system_name: str, sentences: list[str], keywords: Sequence[list[str]], knowledge: Sequence[list[str]] = ()
    ) -> Output:
        output = Output.from_sentences(
            system_name + self.suffix, self.original.prompt_id, sentences, keywords, knowledge
        )
        return output.model_copy(update={"variant_of": self.original.id, "change": self.change})


@dataclass(frozen=True)
class AntonymSelector:
    """Replaces one word of a story by its antonym, as docs/antonyms.md describes."""

    sample_uniformly: bool
    """Sample among all antonyms of the first keyword that has any, rather than select the most reliable in context."""
    placebo_share: float
    """The share of outputs that are also resampled with the original keyword, as a control condition."""
    seed: int

    def select_variants(self, original_output: Output, keywords: Sequence[list[str]]) -> list[VariantRequest]:
        """Return zero, one or two requests. `keywords` holds the keywords of each sentence of `original_output`."""
        rng = random.Random(f"{self.seed} {original_output.prompt_id}")
        suffixes = VARIANT_SUFFIXES if rng.random() < self.placebo_share else (ANTONYM_SUFFIX,)
        sentences = original_output.sentences
        change = (
            _sample_change(sentences, keywords, rng) if self.sample_uniformly else _select_change(sentences, keywords)
        )
        return [VariantRequest(original_output, change, suffix) for suffix in suffixes] if change else []


def _sample_change(sentences: Sequence[str], keywords: Sequence[list[str]], rng: random.Random) -> KeywordChange | None:
    """Replace the first keyword after the first sentence that has an antonym in WordNet."""
    for sentence_number, sentence_keywords in enumerate(keywords[1 : len(sentences)], 2):
        for word in tokenize(" ".join(sentence_keywords)):
            if antonym := sample_antonym(word, rng):
                return KeywordChange(sentence=sentence_number, keyword=word, antonym=antonym)
    return None


def _select_change(sentences: Sequence[str], keywords: Sequence[list[str]]) -> KeywordChange | None:
    """Replace the most reliable candidate after the first sentence. Ties go to a keyword, then to the earliest word."""
    ranked_changes = []
    for index in range(1, len(sentences)):
        keyword_tokens = tokenize(" ".join(keywords[index]).lower()) if index < len(keywords) else []
        for word, antonym, reliability in find_antonym_candidates(sentences[index], sentences[:index]):
            change = KeywordChange(sentence=index + 1, keyword=word, antonym=antonym)
            ranked_changes.append(((reliability, word in keyword_tokens), change))
    return max(ranked_changes, key=itemgetter(0))[1] if ranked_changes else None


def copy_variant_requests(base_name: str, prompt_ids: Sequence[str], outputs: Sequence[Output]) -> list[VariantRequest]:
    """Return the requests from which the variants of `base_name` in `outputs` were generated."""
    outputs_by_id = {output.id: output for output in outputs}
    return [
        VariantRequest(outputs_by_id[variant.variant_of], variant.change, suffix)
        for prompt_id in prompt_ids
        for suffix in VARIANT_SUFFIXES
        if (variant := outputs_by_id.get(f"{base_name}{suffix}:{prompt_id}")) and variant.variant_of and variant.change
    ]
