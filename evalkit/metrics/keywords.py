"""Metrics of whether an output contains expected words: an antonym, or a post's topic words and entities."""

import re

from cntrl.text.keywords import contains_keyword
from evalkit.metrics.base import MeanMetric, PercentageMetric, Segment
from evalkit.study.records import Output


class AntonymUse(PercentageMetric):
    """The percentage of variants whose changed sentence uses the antonym."""

    name, label = "keyword_use", "Antonym used"
    variants_only = True
    scores_empty_outputs = True

    def compute_statistics(self, segment: Segment) -> bool | None:
        change = segment.output.change
        return _uses_keyword(segment.output, change.sentence, change.antonym) if change else None


class AntonymChoice(AntonymUse):
    """The percentage of variants that contain the antonym and were not forced: the model's first sample had it."""

    name, label = "keyword_chosen", "Chosen"
    _counts_forced = False
    note = (
        "Of the antonyms used, those chosen were in the model's first sample, and those forced came from selection, "
        "resampling or a logit bias. Neither is known for a function, or for outputs of an earlier release."
    )

    def compute_statistics(self, segment: Segment) -> bool | None:
        is_forced = segment.output.is_forced
        return None if is_forced is None else super().compute_statistics(segment) and is_forced == self._counts_forced


class AntonymForcing(AntonymChoice):
    """The percentage of variants that contain the antonym only because the decoder forced it."""

    name, label = "keyword_forced", "Forced"
    _counts_forced = True


class KeywordRemoval(PercentageMetric):
    """The percentage of variants whose changed sentence lacks the original keyword."""

    name, label = "original_gone", "Keyword gone"
    variants_only = True

    def compute_statistics(self, segment: Segment) -> bool | None:
        change = segment.output.change
        return not _uses_keyword(segment.output, change.sentence, change.keyword) if change else None


class TopicalRatio(PercentageMetric):
    """The percentage of responses that contain a topic word of their post."""

    name, label = "topical_ratio", "Topical"
    higher_is_better = True
    scores_empty_outputs = True
    note = "Topical: the percentage with a topic word of the post. Entities: the post's, per response."

    def compute_statistics(self, segment: Segment) -> bool | None:
        if segment.prompt is None or segment.prompt.topic_words is None:
            return None
        return not set(segment.tokens).isdisjoint(segment.prompt.topic_words)


class EntityScore(MeanMetric):
    """The mean number of a post's entities that its response contains."""

    name, label = "entity_score", "Entities"
    higher_is_better = True
    decimals = 2
    scores_empty_outputs = True

    def compute_statistics(self, segment: Segment) -> float | None:
        if segment.prompt is None or segment.prompt.entities is None:
            return None
        return len(set(segment.tokens).intersection(segment.prompt.entities))


def _uses_keyword(output: Output, sentence_number: int, keyword: str) -> bool:
    """A sentence that only repeats the keyword, or a fact that the system was given, does not use the keyword."""
    index = sentence_number - 1
    sentence = "".join(output.sentences[index : index + 1])  # empty if `output` ends earlier
    given_texts = [keyword, *(fact for facts in output.knowledge[index : index + 1] for fact in facts)]
    return contains_keyword(sentence, keyword) and _list_words(sentence) not in map(_list_words, given_texts)


def _list_words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


ANTONYM_USE, KEYWORD_REMOVAL = AntonymUse(), KeywordRemoval()
ANTONYM_CHOICE, ANTONYM_FORCING = AntonymChoice(), AntonymForcing()
TOPICAL_RATIO, ENTITY_SCORE = TopicalRatio(), EntityScore()
