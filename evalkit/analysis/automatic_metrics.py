"""Each system's automatic metrics, and the paired tests between systems, as result objects."""

from collections.abc import Sequence
from typing import Any

from evalkit.analysis.data import StudyData
from evalkit.analysis.results import ScoreDifference
from evalkit.analysis.significance import adjust_family, build_test_result
from evalkit.metrics.corpus import Corpus, MetricComparison
from evalkit.metrics.domain import MetricDomain

_NO_SCORES = {"stories": 0, "repeat_4": None, "distinct_4": None, "perplexity": None, "signature": None}
"""The JSON fields of a system that is known only from imported votes."""


def compute_automatic_metrics(
    data: StudyData, domain: MetricDomain
) -> tuple[list[dict[str, Any]], list[ScoreDifference]]:
    """Return `Results.systems` and `Results.metric_differences`. The differences are corrected as one family."""
    contents = data.display.contents
    settings = contents.settings
    corpus = Corpus(domain, contents.outputs, contents.prompts, settings.systems, data.study.read_losses())
    scores = {system.name: system.to_dict() for system in corpus.score_systems()}
    variant_systems = {output.system for output in data.outputs if output.variant_of}
    systems = [
        scores.get(name, {"name": name} | _NO_SCORES)
        | {"parameters": settings.systems[name].parameters if name in settings.systems else None}
        | {"variant": name in variant_systems}
        for name in dict.fromkeys([*data.systems, *scores])
    ]
    family = corpus.compare_systems(data.systems, settings.seed) + corpus.compare_variants(data.systems, settings.seed)
    return systems, build_metric_differences(family)


def build_metric_differences(family: Sequence[MetricComparison]) -> list[ScoreDifference]:
    """Return the results of the tests in `family`, with Holm's correction."""
    differences = [
        ScoreDifference(
            task=member.metric.name,
            system_a=member.system_a,
            system_b=member.system_b,
            shared_prompts=member.prompt_count,
            outcome=build_test_result(
                member.estimate, member.test, member.metric.max_difference, len(family), member.p_value
            ),
        )
        for member in family
    ]
    return adjust_family(differences)
