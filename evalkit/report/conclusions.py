"""States each result as a sentence."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cntrl.common.formatting import format_count, format_list
from evalkit.analysis.design_results import INTERIM_TEST
from evalkit.analysis.results import (
    FIXED_RATERS_TEST,
    ITEMS_ONLY_TEST,
    Comparison,
    Rating,
    Results,
    ScoreDifference,
    TaskSummary,
)
from evalkit.metrics.base import Metric
from evalkit.report.document import ListItem
from evalkit.report.formatting import (
    PERCENTAGE_POINTS,
    RAW_SCORE,
    DisplayUnit,
    format_interval,
    format_p_clause,
    format_pair_name,
    format_percent,
    format_quantity,
    format_range,
    get_metric_unit,
    get_rater_noun,
    get_task_unit,
)
from evalkit.report.leaderboards import describe_leaderboard
from evalkit.report.tables import get_rating_score
from evalkit.stats.variance import ALPHA

_MAX_LISTED_RESULTS = 3
"""If a task or metric has more significant results than this, they share one item. So do inconclusive ones."""
_MAX_NAMED_SYSTEMS = 5
_METRIC_PREDICATES = {"repeat_4": "repeats itself more than", "keyword_chosen": "chooses the antonym more often than"}
_TEST_CAVEATS = {
    ITEMS_ONLY_TEST: " Only items were accounted for.",
    FIXED_RATERS_TEST: " This is about these {noun}s only.",
}

Contrast = Comparison | ScoreDifference


class _Measure(NamedTuple):
    """The wording and unit for the results of one task or metric."""

    name: str
    unit: DisplayUnit
    predicate: str
    """Joins the higher-scoring system to the lower-scoring one."""
    effect_name: str = "effect"
    rater_noun: str = "rater"


def build_conclusions(results: Results, metrics: Sequence[Metric]) -> list[ListItem]:
    """`metrics` are those of the study's domain."""
    conclusions = []
    for summary in results.tasks:
        task_name = summary.task
        if leaderboard_item := describe_leaderboard(results, task_name):
            conclusions.append(leaderboard_item)
        elif systems := [rank.system for rank in results.rankings if rank.task == task_name]:
            detail = "The order alone is not a finding: see the comparisons that follow."
            order = format_list(systems)
            conclusions.append(ListItem(f"{task_name}: the estimated order, strongest first, is {order}.", detail))
        differences = [difference for difference in results.rating_differences if difference.task == task_name]
        if ratings := [rating for rating in results.ratings if rating.task == task_name]:
            item = _describe_ratings(ratings, summary, results.kind or "outputs")
            if any(difference.paired and difference.unshared_prompts for difference in differences):
                caveat = "The systems were rated on different sets of prompts; the effects below use the shared ones."
                item = replace(item, detail=f"{item.detail} {caveat}")
            conclusions.append(item)
        comparisons = [comparison for comparison in results.comparisons if comparison.task == task_name]
        measure = _build_task_measure(summary)._replace(rater_noun=get_rater_noun(results.origin))
        conclusions += _describe_contrasts(measure, [*comparisons, *differences])
    metrics_by_name = {metric.name: metric for metric in metrics}
    for name in dict.fromkeys(difference.task for difference in results.metric_differences):
        metric = metrics_by_name[name]
        measure = _Measure(metric.display_name, get_metric_unit(metric), _METRIC_PREDICATES.get(name, "is higher than"))
        differences = [difference for difference in results.metric_differences if difference.task == name]
        conclusions += _describe_contrasts(measure, differences)
    return conclusions


def _build_task_measure(summary: TaskSummary) -> _Measure:
    predicate = "is preferred to" if summary.kind == "pairwise" else "is rated above"
    quantity = {"pairwise": "mean vote", "scale": "mean score", "categories": "share of votes"}[summary.kind]
    return _Measure(summary.task, get_task_unit(summary.kind), predicate, f"effect on the {quantity}")


def _describe_ratings(ratings: list[Rating], summary: TaskSummary, plural_noun: str) -> ListItem:
    parts = []
    for rating in sorted(ratings, key=get_rating_score, reverse=True):
        if rate := rating.majority_rate:
            value, detail = format_percent(rate.estimate), format_interval(rate, PERCENTAGE_POINTS)
        elif mean := rating.mean:
            value, detail = format_quantity(mean.estimate, RAW_SCORE), format_interval(mean, RAW_SCORE)
        else:
            answer, vote_count = max(rating.tally.vote_counts.items(), key=lambda entry: entry[1])
            value, detail = f"“{answer}”", f"{format_percent(vote_count / rating.tally.votes)} of votes"
        parts.append(f"{value} for {rating.system} ({detail})")
    task_name, values = summary.task, format_list(parts)
    if summary.kind == "scale":
        return ListItem(f"{task_name}: the mean score is {values}.", "95% intervals are in parentheses.")
    if summary.success is None:
        return ListItem(f"{task_name}: the most frequent answer is {values}.")
    return ListItem(
        f"{task_name}: the share of {plural_noun} judged “{summary.success}” is {values}.",
        "By majority; 95% intervals are in parentheses.",
    )


def _describe_contrasts(measure: _Measure, contrasts: Sequence[Contrast]) -> list[ListItem]:
    findings = [contrast for contrast in contrasts if contrast.outcome.is_significant]
    others = [contrast for contrast in contrasts if not contrast.outcome.is_significant]
    items = [_describe_finding(measure, contrast) for contrast in findings[:_MAX_LISTED_RESULTS]]
    if len(findings) > _MAX_LISTED_RESULTS:
        items = [_summarize_findings(measure, findings, len(contrasts))]
    if len(others) > _MAX_LISTED_RESULTS:
        return [*items, _summarize_inconclusive(measure, others, has_findings=bool(findings))]
    return items + [_describe_inconclusive(measure, contrast) for contrast in others]


def _summarize_findings(measure: _Measure, findings: Sequence[Contrast], contrast_count: int) -> ListItem:
    """The detail has a sentence for each of the systems with the most significant wins."""
    losers_by_winner: dict[str, list[str]] = {}
    for contrast in findings:
        winner, loser = _order_systems(contrast)
        losers_by_winner.setdefault(winner, []).append(loser)
    entries = sorted(losers_by_winner.items(), key=lambda entry: -len(entry[1]))
    detail = ""
    for winner, losers in entries[:_MAX_NAMED_SYSTEMS]:
        names = format_list(losers) if len(losers) <= _MAX_NAMED_SYSTEMS else f"{len(losers)} systems"
        detail += f"{winner} {measure.predicate} {names}. "
    detail += "The tables of tests have every effect."
    if any(isinstance(contrast, Comparison) and not contrast.position_adjusted for contrast in findings):
        detail += " Unless both display orders are recorded, an effect includes any position bias."
    caveats = dict.fromkeys(_TEST_CAVEATS.get(contrast.outcome.test, "") for contrast in findings)
    kind = "head-to-head " if isinstance(findings[0], Comparison) else ""
    summary = f"{measure.name}: {len(findings):,} of {contrast_count:,} {kind}comparisons are significant."
    return ListItem(summary, detail + "".join(caveats).format(noun=measure.rater_noun), significant=True)


def _summarize_inconclusive(measure: _Measure, contrasts: Sequence[Contrast], *, has_findings: bool) -> ListItem:
    subject = f"{measure.name}: {'the other' if has_findings else 'all'} {len(contrasts):,} comparisons"
    if unfinished_count := sum(contrast.outcome.test == INTERIM_TEST for contrast in contrasts):
        return ListItem(f"{subject} have no winner yet.", f"This is an interim look at {unfinished_count:,} of them.")
    detail = "The study is too small to detect any effect in these pairs."
    if effects := [effect for contrast in contrasts if (effect := contrast.outcome.detectable_gap)]:
        sizes = format_range(format_quantity(min(effects), measure.unit), format_quantity(max(effects), measure.unit))
        detail = (
            f"Depending on the pair, the study could have detected an effect of {sizes} points; a smaller one may "
            "exist."
        )
    return ListItem(f"{subject} are inconclusive.", detail)


def _order_systems(contrast: Contrast) -> tuple[str, str]:
    """Return the higher-scoring system of a significant `contrast`, then the other."""
    is_b_higher = contrast.outcome.verdict == "b"
    return (contrast.system_b, contrast.system_a) if is_b_higher else (contrast.system_a, contrast.system_b)


def _describe_finding(measure: _Measure, contrast: Contrast) -> ListItem:
    is_b_higher = contrast.outcome.verdict == "b"
    higher_system, lower_system = _order_systems(contrast)
    qualifier = ""
    if contrast.outcome.test == FIXED_RATERS_TEST and contrast.effect_sample:
        rater_count, noun = contrast.effect_sample.raters, measure.rater_noun
        qualifier = f" by {f'this {noun}' if rater_count == 1 else f'these {rater_count} {noun}s'}"
    if isinstance(contrast, ScoreDifference):
        qualifier += "" if contrast.paired or contrast.placebo else ", with no prompt in common"
        qualifier += ", on different stories and keywords" * contrast.has_different_antonyms
    elif contrast.a_shown_first is None:
        qualifier += ", with the display order unrecorded"
    elif not contrast.position_adjusted:
        first_system = contrast.system_a if contrast.a_shown_first else contrast.system_b
        qualifier += f", in the only order recorded ({first_system} first)"
    summary = f"{measure.name}: {higher_system} {measure.predicate} {lower_system}{qualifier}."
    return ListItem(summary, _describe_effect(measure, contrast, negate=is_b_higher), significant=True)


def _describe_inconclusive(measure: _Measure, contrast: Contrast) -> ListItem:
    subject, outcome = format_pair_name(measure.name, contrast.system_a, contrast.system_b), contrast.outcome
    detail = _describe_effect(measure, contrast, negate=False)
    if outcome.test == INTERIM_TEST:
        return ListItem(f"{subject} is unfinished; this is an interim look.", detail)
    if outcome.detectable_gap:
        size = format_quantity(outcome.detectable_gap, measure.unit)
        detail += f" The study could have detected an effect of {size} points; a smaller one may exist."
    else:
        detail += " The study cannot say what effect it could have detected."
    if isinstance(contrast, Comparison) and contrast.sign_test_p < ALPHA <= outcome.p_value:
        detail += (
            f" The sign test, which uses only majorities and ignores {measure.rater_noun}s and position, "
            f"gives {format_p_clause(contrast.sign_test_p)}."
        )
    return ListItem(f"{subject} is inconclusive.", detail)


def _describe_effect(measure: _Measure, contrast: Contrast, *, negate: bool) -> str:
    """`negate` states the effect for `system_b`."""
    outcome = contrast.outcome
    values = sorted(-value if negate else value for value in (outcome.effect, outcome.ci_low, outcome.ci_high))
    ci_low, effect, ci_high = (format_quantity(value, measure.unit, signed=True) for value in values)
    sentence = (
        f"The {measure.effect_name} is {effect} points "
        f"(95% interval {ci_low} to {ci_high}; corrected {format_p_clause(outcome.p_adjusted)})"
    )
    if sample := contrast.effect_sample:
        units = format_count(sample.items, "item")
        if isinstance(contrast, ScoreDifference) and contrast.paired:
            units = format_count(contrast.shared_prompts, "shared prompt")
            if contrast.shared_antonyms is not None:
                units += f" with {'different' if contrast.has_different_antonyms else 'the same'} antonyms"
        sentence += f", from {format_count(sample.votes, 'vote')} on {units}"
        sentence += f" by {format_count(sample.raters, measure.rater_noun)}" if sample.raters else ""
    is_confounded = isinstance(contrast, Comparison) and not contrast.position_adjusted
    position_caveat = " It includes any position bias." if is_confounded else ""
    if isinstance(contrast, Comparison):
        if contrast.judge_assistance and not contrast.judge_assistance.unused_reason:
            sentence += ", assisted by model judges"
        if contrast.length and (adjusted_effect := contrast.length.adjusted_effect):
            value = format_quantity(adjusted_effect.estimate * (-1 if negate else 1), measure.unit, signed=True)
            sentence += f". At equal length it is {value}"
    return f"{sentence}.{position_caveat}{_TEST_CAVEATS.get(outcome.test, '').format(noun=measure.rater_noun)}"
