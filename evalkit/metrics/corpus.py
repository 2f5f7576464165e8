"""Scoring every system on a domain's metrics, and testing the differences between systems."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, combinations, product
from typing import Any, NamedTuple, Self

import numpy as np

from cntrl import __version__
from cntrl.common.progress import track_progress
from evalkit.metrics.base import Metric, ScoreContext, Segment
from evalkit.metrics.comparability import compute_coverage, get_perplexity_vocabulary, is_scoring_model
from evalkit.metrics.domain import MetricDomain
from evalkit.stats.variance import Estimate
from evalkit.study.directory import Losses, StudyDirectory
from evalkit.study.records import Output, Prompt
from evalkit.study.settings import SystemSettings

_MAX_CACHED_SAMPLES = 256
_MIN_TRACKED_SEGMENTS = 1_000
_UNKNOWN_SYSTEM = SystemSettings(source="")
# JSON output has these keys in every domain, with null for a metric that does not apply.
_JSON_KEYS = """name stories repeat_4 distinct_4 perplexity signature distinct_1 distinct_2 distinct_stories mean_length
    story_score keyword_use original_gone perplexity_is_bound topical_ratio entity_score bleu_1 bleu_2
    bleu chrf rouge_l keyword_chosen keyword_forced""".split()


@dataclass(frozen=True)
class SystemScores:
    name: str
    output_count: int
    """The number of non-empty outputs."""
    values: Mapping[str, float | None]
    """The score on each of the domain's metrics, by metric name."""
    signature: str
    sample_size: int
    """The size of the subsets on which distinct-n was computed."""
    missing_output_count: int
    compared_prompt_count: int | None
    """The number of prompts that all systems answered: 0 if they are unpaired, and `None` for variants."""
    perplexity_is_bound: bool
    perplexity_vocabulary: str | None
    """Perplexities are comparable only where this is equal."""
    story_score_withheld: bool
    """Whether story scores were computed, but the scoring model generated this system's outputs."""

    def to_dict(self) -> dict[str, Any]:
        """Return the system's entry in JSON output."""
        return dict.fromkeys(_JSON_KEYS) | {
            "name": self.name,
            "stories": self.output_count,
            **self.values,
            "signature": self.signature,
            "distinct_stories": self.sample_size,
            "perplexity_is_bound": self.perplexity_is_bound,
            "missing_outputs": self.missing_output_count,
            "compared_prompts": self.compared_prompt_count,
            "perplexity_vocabulary": self.perplexity_vocabulary,
            "story_score_withheld": self.story_score_withheld,
        }


class MetricComparison(NamedTuple):
    """A paired test of `system_a` minus `system_b`, before any correction for multiple comparisons."""

    metric: Metric[Any]
    system_a: str
    system_b: str
    prompt_count: int
    estimate: Estimate
    test: str
    p_value: float | None
    """`None` where the p-value is that of `estimate`."""


class Corpus:
    """The tokenized outputs of several systems. Each metric's statistics are computed once per output."""

    def __init__(
        self,
        domain: MetricDomain,
        outputs: Sequence[Output],
        prompts: Sequence[Prompt] = (),
        configs: Mapping[str, SystemSettings] | None = None,
        losses: Losses | None = None,
    ) -> None:
        self._domain, self._configs = domain, configs or {}
        prompts_by_id = {prompt.id: prompt for prompt in prompts}
        reference_tokens = {prompt.id: domain.tokenize_reference(prompt) for prompt in prompts}
        token_lists = iter(domain.tokenize_outputs([output for output in outputs if not output.is_empty]))
        self._segments: dict[str, list[Segment]] = {}
        for output in outputs:
            segment = Segment(
                output,
                [] if output.is_empty else next(token_lists),
                self._get_settings(output.system),
                prompts_by_id.get(output.prompt_id),
                reference_tokens.get(output.prompt_id),
                (losses or {}).get(output.system, {}).get(output.prompt_id),
            )
            self._segments.setdefault(output.system, []).append(segment)
        self._variant_suffixes = {
            output.system: output.system.removeprefix(output.original_system) for output in outputs
        }
        self._coverage = compute_coverage(outputs, prompts_by_id)
        self._metrics = {metric.name: metric.configure_for_prompts(prompts) for metric in domain.metrics}
        self._statistics_cache: dict[str, dict[str, list[tuple[Output, Any]]]] = {}

    @classmethod
    def from_study(cls, study: StudyDirectory, domain: MetricDomain) -> Self:
        contents = study.read_contents()
        return cls(domain, contents.outputs, contents.prompts, contents.settings.systems, study.read_losses())

    @property
    def system_names(self) -> list[str]:
        return list(self._segments)

    def score_systems(self) -> list[SystemScores]:
        """Score originals on the prompts that all systems answered, and variants on all of their prompts."""
        return [self._score_system(name, sample_size) for name, sample_size in self._compute_sample_sizes().items()]

    def compare_systems(
        self, system_names: Sequence[str], seed: int, *, references_only: bool = False
    ) -> list[MetricComparison]:
        """Test every pair of `system_names` on each tested metric for which the two share at least two prompts.

        With `references_only`, metrics that do not use references are skipped.
        """
        metrics = [
            self._metrics[metric.name]
            for metric in self._domain.tested_metrics
            if metric.uses_references or not references_only
        ]
        pairs = list(combinations([name for name in system_names if self._variant_suffixes.get(name) == ""], 2))
        contrasts = list(product(metrics, pairs))
        if self._domain.groups_tests_by_pair:
            contrasts = [(metric, pair) for pair, metric in product(pairs, metrics)]
        statistics = {key: self.get_statistics(*key) for key in product(metrics, system_names)}

        @lru_cache(_MAX_CACHED_SAMPLES)
        def prepare_sample(metric: Metric[Any], system_name: str, prompt_ids: tuple[str, ...]) -> Any:
            return metric.prepare_sample([statistics[metric, system_name][key] for key in prompt_ids])

        comparisons = []
        for metric, pair in contrasts:
            prompt_ids = tuple(sorted(statistics[metric, pair[0]].keys() & statistics[metric, pair[1]].keys()))
            if len(prompt_ids) > 1 and metric.can_compare(*map(self._get_settings, pair)):
                sample_a, sample_b = (prepare_sample(metric, name, prompt_ids) for name in pair)
                test = metric.run_paired_test(sample_a, sample_b, np.random.default_rng(seed))
                comparisons.append(MetricComparison(metric, pair[0], pair[1], len(prompt_ids), *test))
        return comparisons

    def compare_variants(self, system_names: Sequence[str], seed: int) -> list[MetricComparison]:
        """Test the antonym variants of every pair of `system_names`, on the items of the test that both received."""
        comparisons = []
        for metric in self._domain.tested_antonym_metrics:
            samples = {
                name: {
                    (output.variant_of, output.change.sentence, output.change.keyword, output.change.antonym): value
                    for output, value in self._compute_statistics(metric, name)
                    if output.change
                }
                for name in (f"{system_name}-ant" for system_name in system_names)
            }
            for name_a, name_b in combinations(samples, 2):
                if len(items := [item for item in samples[name_a] if item in samples[name_b]]) > 1:
                    sample_a, sample_b = (
                        metric.prepare_sample([samples[name][item] for item in items]) for name in (name_a, name_b)
                    )
                    test = metric.run_paired_test(sample_a, sample_b, np.random.default_rng(seed))
                    comparisons.append(MetricComparison(metric, name_a, name_b, len(items), *test))
        return comparisons

    def get_statistics(self, metric: Metric[Any], system_name: str) -> dict[str, Any]:
        """Return the statistics of `system_name` by prompt id, for the prompts on which `metric` is defined."""
        return {output.prompt_id: statistics for output, statistics in self._compute_statistics(metric, system_name)}

    def _get_settings(self, system_name: str) -> SystemSettings:
        return self._configs.get(system_name, _UNKNOWN_SYSTEM)

    def _compute_statistics(self, metric: Metric[Any], system_name: str) -> list[tuple[Output, Any]]:
        if metric.name not in self._statistics_cache:
            self._statistics_cache[metric.name] = self._compute_all_statistics(self._metrics[metric.name])
        return self._statistics_cache[metric.name].get(system_name, [])

    def _compute_all_statistics(self, metric: Metric[Any]) -> dict[str, list[tuple[Output, Any]]]:
        """Return the defined statistics by system. A metric with references gets the segments of a prompt in a row."""
        segments = list(chain.from_iterable(self._segments.values()))
        if metric.uses_references:
            segments = [segment for segment in segments if segment.reference_tokens is not None]
            segments.sort(key=lambda segment: segment.output.prompt_id)
        is_slow = metric.uses_references and len(segments) >= _MIN_TRACKED_SEGMENTS
        statistics_by_system = defaultdict(list)
        with track_progress(f"Computing {metric.label}", len(segments)) if is_slow else nullcontext() as advance:
            for segment in segments:
                if (statistics := metric.compute_statistics(segment)) is not None:
                    statistics_by_system[segment.output.system].append((segment.output, statistics))
                if advance:
                    advance(1)
        return statistics_by_system

    def _compute_sample_sizes(self) -> dict[str, int]:
        """Return, by system, the smallest non-zero output count among the originals or among its kind of variant."""
        counts, suffixes = (
            {name: self._count_comparable_outputs(name) for name in self._segments},
            self._variant_suffixes,
        )
        return {
            name: min(counts[other_name] or count for other_name in counts if suffixes[other_name] == suffixes[name])
            for name, count in counts.items()
        }

    def _count_comparable_outputs(self, system_name: str) -> int:
        segments = self._segments[system_name]
        return sum(bool(segment.tokens) and self._coverage.is_comparable(segment.output) for segment in segments)

    def _score_system(self, system_name: str, sample_size: int) -> SystemScores:
        settings, coverage = self._get_settings(system_name), self._coverage
        has_story_scores = any(config.story_score is not None for config in self._configs.values())
        is_withheld = has_story_scores and is_scoring_model(settings.model_source)
        if is_withheld:
            settings = settings.model_copy(update={"story_score": None})
        context = ScoreContext(settings, sample_size)
        values = {}
        signature_parts: list[str | None] = [self._domain.format_signature(self._count_comparable_outputs(system_name))]
        for metric in self._metrics.values():
            sample = [
                statistics
                for output, statistics in self._compute_statistics(metric, system_name)
                if coverage.is_comparable(output, allow_empty=metric.scores_empty_outputs)
            ]
            values[metric.name] = metric.compute_score(sample, context)
            signature_parts.append(metric.format_signature(sample, context))
        signature_parts += [settings.perplexity_signature, f"version:{__version__}"]
        return SystemScores(
            name=system_name,
            output_count=sum(bool(segment.tokens) for segment in self._segments[system_name]),
            values=values,
            signature="|".join(dict.fromkeys(filter(None, signature_parts))),
            sample_size=sample_size,
            missing_output_count=coverage.missing_counts.get(system_name, 0),
            compared_prompt_count=len(coverage.answered_prompts) if system_name in coverage.missing_counts else None,
            perplexity_is_bound=bool(settings.perplexity_is_bound),
            perplexity_vocabulary=get_perplexity_vocabulary(settings),
            story_score_withheld=is_withheld,
        )
