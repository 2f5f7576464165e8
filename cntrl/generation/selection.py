"""Selection of a sentence among candidates, with retries while every candidate violates a constraint."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cntrl.config.settings import Decoding
from cntrl.generation.crude_words import count_crude_words
from cntrl.generation.state import Candidate
from cntrl.text.antonyms import count_reversed_keywords
from cntrl.text.ngrams import count_repeated_ngrams
from cntrl.text.tokens import split_sentences

_MAX_ATTEMPTS, _MAX_WORD_ATTEMPTS = 3, 8
_MIN_RETRY_CANDIDATES, _MIN_KEYWORD_CANDIDATES = 3, 4
_COMPLETE_SENTENCE_PATTERN = re.compile(r"[^|\n]*\w[^|\n]*[.!?][\"')]?")

ScoreFunction = Callable[[Sequence[Candidate]], list[float]]
"""Returns a score per candidate; higher is better."""


class Violations(NamedTuple):
    """The fields are in descending priority, so the smaller of two tuples belongs to the better sentence."""

    crude_word_count: int
    missing_keyword_count: int
    is_incomplete: bool
    reversed_keyword_count: int
    repeat_count: int

    @property
    def max_attempts(self) -> int:
        if self.crude_word_count or self.missing_keyword_count:
            return _MAX_WORD_ATTEMPTS
        return _MAX_ATTEMPTS if any(self) else 1


def prune_candidates(candidates: Sequence[Candidate], share: float, log_probabilities: Sequence[float]) -> list[int]:
    """Mark the least probable `share` of each story's `candidates` as pruned, and return their indices.

    `log_probabilities` covers the start of each sentence. A sentence that must contain a keyword is not pruned.
    """
    totals_by_story = defaultdict(list)
    for index, (candidate, log_probability) in enumerate(zip(candidates, log_probabilities, strict=True)):
        if not candidate.required_keywords:
            totals_by_story[candidate.story].append((candidate.log_probability + log_probability, index))
    pruned_indices = [
        index
        for totals in totals_by_story.values()
        for _, index in sorted(totals)[: min(int(share * len(totals)), len(totals) - 1)]
    ]
    for index in pruned_indices:
        candidates[index].is_pruned = True
    return pruned_indices


class CandidateSelector:
    def __init__(self, decoding: Decoding, score_candidates: ScoreFunction) -> None:
        self._decoding, self._score_candidates = decoding, score_candidates

    def select_candidates(
        self, templates: Sequence[Candidate], run_pipeline: Callable[[Sequence[Candidate]], None]
    ) -> list[Candidate]:
        """Sample copies of each empty candidate in `templates` with `run_pipeline`, and return the best of each.

        The best candidate has the fewest violations. The score breaks ties.
        """
        min_violations: dict[Candidate, Violations] = {}
        best_candidates: dict[Candidate, list[Candidate]] = {}
        first_samples: dict[Candidate, Candidate] = {}
        pending_templates, attempt_index = list(templates), 0
        while pending_templates:
            template_by_candidate = {
                template.create_attempt(attempt_index, index): template
                for template in pending_templates
                for index in range(self._get_candidate_count(template, attempt_index))
            }
            run_pipeline(list(template_by_candidate))
            for candidate, template in template_by_candidate.items():
                first_samples.setdefault(template, candidate)
                if candidate.is_pruned:
                    continue
                violations = self._find_violations(candidate)
                if template not in min_violations or violations < min_violations[template]:
                    min_violations[template], best_candidates[template] = violations, [candidate]
                elif violations == min_violations[template]:
                    best_candidates[template].append(candidate)
            attempt_index += 1
            pending_templates = [
                template for template in pending_templates if attempt_index < min_violations[template].max_attempts
            ]
        tied_candidates = [candidate for group in best_candidates.values() if len(group) > 1 for candidate in group]
        scores = dict(zip(tied_candidates, self._score_candidates(tied_candidates), strict=True))
        selected = [max(best_candidates[template], key=lambda item: scores.get(item, 0)) for template in templates]
        for template, candidate in zip(templates, selected, strict=True):
            was_missing = first_samples[template].count_missing_keywords() > 0
            candidate.is_forced = was_missing and not candidate.count_missing_keywords()
        return selected

    def _get_candidate_count(self, template: Candidate, attempt_index: int) -> int:
        """A sentence with forced keywords is harder, so it gets more candidates, unless there is only one."""
        count = self._decoding.candidates
        if count > 1 and self._decoding.force_keywords and template.required_keywords:
            return max(count, _MIN_KEYWORD_CANDIDATES)
        return max(count, _MIN_RETRY_CANDIDATES if attempt_index else 1)

    def _find_violations(self, candidate: Candidate) -> Violations:
        sentence = candidate.sentence
        missing_count, reversed_count = 0, 0
        if self._decoding.force_keywords:
            missing_count = candidate.count_missing_keywords()
            reversed_count = count_reversed_keywords(sentence, candidate.required_keywords)
        crude_count = count_crude_words(candidate) if self._decoding.ban_crude_words else 0
        if not self._decoding.avoid_repeats:
            return Violations(crude_count, missing_count, False, reversed_count, 0)
        story_words, sentence_words = candidate.get_words()
        is_one_sentence = _COMPLETE_SENTENCE_PATTERN.fullmatch(sentence) and len(split_sentences(sentence)) == 1
        is_incomplete = not is_one_sentence or sentence.count('"') % 2 == 1
        repeat_count = count_repeated_ngrams(story_words + sentence_words) - count_repeated_ngrams(story_words)
        return Violations(crude_count, missing_count, is_incomplete, reversed_count, repeat_count)
