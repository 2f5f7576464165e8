"""A methods paragraph for a paper: the items of a human-evaluation datasheet, as far as the study records them."""

from collections.abc import Iterator

from cntrl import __version__
from cntrl.common.formatting import format_count, format_list
from evalkit.analysis.data import StudyData
from evalkit.analysis.design_results import DesignSummary
from evalkit.analysis.results import FIXED_RATERS_TEST, ITEMS_AND_RATERS_TEST, ITEMS_ONLY_TEST, Results, TaskSummary
from evalkit.analysis.significance import MIN_RATERS
from evalkit.metrics.domain import MetricDomain
from evalkit.report.adjustments import describe_adjustment_methods
from evalkit.report.collection_methods import describe_collection, is_rated_by_colleagues
from evalkit.report.flagged_raters import describe_flag_methods
from evalkit.report.formatting import format_number, format_range, get_rater_noun
from evalkit.report.judge_audit import describe_judges
from evalkit.report.leaderboards import describe_leaderboard_methods
from evalkit.report.stopping import describe_leaderboard_rules
from evalkit.study.storage.feedback import count_revised_votes
from evalkit.study.storage.publications import read_collection_terms
from evalkit.study.votes import Origin

_RATER_NOUNS: dict[Origin | None, str] = {
    Origin.HUMAN: "rater",
    Origin.MODEL: "model judge",
    Origin.SANDBOX: "sandbox tester",
    Origin.REHEARSAL: "simulated rater",
}
_TEST_DESCRIPTIONS = {
    ITEMS_AND_RATERS_TEST: "a t-test whose variance has crossed random effects for items and {noun}s",
    FIXED_RATERS_TEST: f"a t-test over items, which applies to those {{noun}}s only (there were under {MIN_RATERS})",
    ITEMS_ONLY_TEST: "a t-test that accounts for items only ({noun} ids were unavailable)",
}


def describe_methods(data: StudyData, results: Results, domain: MetricDomain) -> str:
    """Square brackets mark what the study does not record, for the author to fill in."""
    sentences = []
    if results.tasks:
        sentences += [_describe_task(data, results, summary) for summary in results.tasks]
        if results.form and any(summary.task not in data.imported_tasks for summary in results.tasks):
            sentences.append(results.form.describe_method())
        sentences += _describe_vote_collection(data, results)
        sentences += describe_flag_methods(results)
        sentences += _describe_vote_tests(results)
        sentences += describe_leaderboard_methods(results)
        sentences += _describe_agreement(results)
        sentences += _describe_design(results.design)
    scored_systems = [system for system in results.systems if system["stories"] and not system["variant"]]
    if signatures := dict.fromkeys(system["signature"] for system in scored_systems):
        sentences.append(f"Automatic metrics have the signature {format_list(signatures)}.")
    if metric_tests := [(difference.task, difference.outcome.test) for difference in results.metric_differences]:
        sentences.append(domain.describe_metric_tests(metric_tests))
    return " ".join([*sentences, f"The analysis used cntrl-evalkit {__version__}."])


def _describe_task(data: StudyData, results: Results, summary: TaskSummary) -> str:
    tally, rater_noun = summary.tally, _RATER_NOUNS[data.origin]
    choices = list(tally.vote_counts)
    is_graded = any(pair.grade_counts for pair in results.comparisons if pair.task == summary.task)
    action = {
        "pairwise": "chose between two texts"
        + " on a graded scale" * is_graded
        + (" or called a tie" if tally.vote_counts.get("tie") else ""),
        "scale": f"scored one text from {choices[0]} (worst) to {choices[-1]} (best)",
        "categories": f"labeled one text as one of {format_list(f'“{choice}”' for choice in choices)}",
    }[summary.kind]
    votes_per_item = format_range(str(min(tally.items_by_vote_count)), str(max(tally.items_by_vote_count)))
    details = [f"{format_count(tally.votes, 'vote')} on {format_count(tally.items, 'item')}, {votes_per_item} per item"]
    if summary.median_seconds is not None:
        details.append(f"median time {format_number(summary.median_seconds, 0)} s")
    if summary.median_reward and summary.task in data.imported_tasks:
        details.append(f"median pay {summary.currency}{format_number(summary.median_reward, 2)} per item")
    rater_phrase = format_count(summary.raters, rater_noun) if summary.raters else f"[number] {rater_noun}s"
    verb = "was" if summary.raters == 1 else "were"
    question = f"“{summary.question}”" if summary.question else "[the question as it was asked]"
    return f"For {summary.task}, {rater_phrase} {verb} asked {question} and {action} ({'; '.join(details)})."


def _describe_vote_collection(data: StudyData, results: Results) -> Iterator[str]:
    with data.study.open_database() as connection:
        terms = read_collection_terms(connection, data.origin or Origin.HUMAN)
        revised_count = count_revised_votes(connection, data.origin or Origin.HUMAN)
        has_colleagues = is_rated_by_colleagues(connection)
    yield from describe_collection(terms, has_colleagues=has_colleagues)
    if revised_count:
        yield f"Raters corrected {format_count(revised_count, 'vote')}; we used the corrected answers."
    judge_sentences = describe_judges(results)
    if data.origin is Origin.MODEL:
        yield f"The votes are model-labelled{'' if judge_sentences else ': [the model, its prompt and its settings]'}."
    elif data.imported_tasks:
        pay_clause = "" if any(summary.median_reward for summary in results.tasks) else ", pay"
        yield f"Votes were imported from files: [platform, recruitment, qualifications{pay_clause} and consent]."
    yield from judge_sentences
    if check_count := sum(rater.checks for rater in results.raters):
        failure_count = sum(rater.checks_failed for rater in results.raters)
        yield f"Of {format_count(check_count, 'check')} taken, {failure_count:,} failed."
    exclusions = [f"{format_count(vote_count, 'vote')} ({reason})" for reason, vote_count in results.excluded.items()]
    yield f"We excluded {format_list(exclusions)}." if exclusions else "No votes were excluded."


def _describe_vote_tests(results: Results) -> Iterator[str]:
    yield "An item's label is the strict majority of its votes; an item without one is undecided."
    if results.comparisons:
        yield "A pairwise effect is the mean vote for the first-named system, from −1 (a loss) through 0 (a tie) to +1."
        yield from describe_adjustment_methods(results)
        yield from _describe_position_adjustment(results)
    test_names = {comparison.outcome.test for comparison in results.comparisons}
    test_names |= {difference.outcome.test for difference in results.rating_differences}
    if descriptions := [description for name, description in _TEST_DESCRIPTIONS.items() if name in test_names]:
        tests = " or from ".join(descriptions).format(noun=get_rater_noun(results.origin))
        yield f"Two-sided p-values and 95% intervals come from {tests}."
    yield from _describe_pairing(results)
    family_sizes = {"pairwise comparison": len(results.comparisons), "difference": len(results.rating_differences)}
    if families := [f"the {format_count(size, noun)}" for noun, size in family_sizes.items() if size]:
        yield (
            f"Significance is at 5% after Holm's correction within {format_list(families)}; intervals are not "
            "corrected."
        )
    if results.rankings:
        has_position_term = any(results.get_task(rank.task).position_bias for rank in results.rankings)
        position_term = " and, for a task with both display orders, a term for position" if has_position_term else ""
        subject = "We also report" if results.leaderboard else "Rankings are"
        yield f"{subject} Bradley-Terry strengths, with a tie as half a win{position_term}."


def _describe_position_adjustment(results: Results) -> Iterator[str]:
    adjusted_comparisons = [comparison for comparison in results.comparisons if comparison.position_adjusted]
    if adjusted_comparisons:
        yield "A pair's two display orders are weighted equally, so that position bias cancels."
    if single_order_count := sum(
        comparison.a_shown_first in (0, comparison.tally.votes) for comparison in adjusted_comparisons
    ):
        yield (
            f"For {format_count(single_order_count, 'comparison')} shown in one order only, we subtracted the position "
            "bias estimated from the task's other pairs."
        )
    if unadjusted_count := len(results.comparisons) - len(adjusted_comparisons):
        yield (
            f"For {format_count(unadjusted_count, 'comparison')} only one display order was recorded, so the effect "
            "includes any position bias [unless sides were randomized: say how]."
        )


def _describe_pairing(results: Results) -> Iterator[str]:
    differences = results.rating_differences
    if paired_differences := [difference for difference in differences if difference.paired]:
        omissions = [
            f"{difference.unshared_prompts:,} for {difference.system_a} against {difference.system_b} on "
            f"{difference.task}"
            for difference in paired_differences
            if difference.unshared_prompts
        ]
        suffix = ""
        if omissions:
            suffix = f"; prompts rated for only one of the two were left out ({format_list(omissions)})"
        yield f"Differences between systems' mean ratings are paired on shared prompts{suffix}."
    if unpaired_count := sum(not difference.paired and not difference.placebo for difference in differences):
        yield (
            f"For {format_count(unpaired_count, 'difference')} the systems had no prompt in common, so no pairing "
            "applies."
        )
    if control_differences := [difference for difference in differences if difference.shared_antonyms is not None]:
        if any(difference.has_different_antonyms for difference in control_differences):
            yield "In the antonym test, the systems did not all get the same stories, keywords and antonyms."
        else:
            yield "In the antonym test, the systems got the same stories, keywords and antonyms."
    if any(difference.placebo for difference in differences):
        yield "A system is compared with its placebo over all the votes of both."


def _describe_agreement(results: Results) -> Iterator[str]:
    parts = []
    for summary in results.tasks:
        tallies = [pair.tally for pair in results.comparisons if pair.task == summary.task] or [summary.tally]
        alphas = [tally.krippendorff_alpha for tally in tallies if tally.krippendorff_alpha is not None]
        if summary.alpha_ordinal is not None:
            parts.append(f"{format_number(summary.alpha_ordinal, 2)} (ordinal) for {summary.task}")
        elif alphas:
            alpha_range = format_range(format_number(min(alphas), 2), format_number(max(alphas), 2))
            parts.append(f"{alpha_range} for {summary.task}")
    if parts:
        yield f"Krippendorff's alpha was {format_list(parts)}."


def _describe_design(design: DesignSummary | None) -> Iterator[str]:
    groups = design.panels if design else []
    if stops := [group.stop for group in groups if group.stop]:
        wave_sizes = format_list(dict.fromkeys(str(stop.wave) for stop in stops))
        levels = format_list(dict.fromkeys(f"{100 * stop.alpha:.3g}%" for stop in stops))
        yield (
            "Comparisons followed a group-sequential design, fixed before the first vote: a look every "
            f"{wave_sizes} votes at a t statistic clustered by rater and item, a Wang-Tsiatis boundary at a "
            f"two-sided {levels} each, and a binding futility boundary. "
            "Their p-values and intervals allow for stopping, by the sample-mean ordering, and leave out later votes. "
            "A comparison for which its rule named no winner is inconclusive, even where Holm's step-down would reject."
        )
    if design:
        yield from describe_leaderboard_rules(design)
    if task_names := dict.fromkeys(group.task for group in groups if group.closes_early):
        yield (
            f"For {format_list(task_names)}, an item was closed once its majority was certain; means, tests and "
            "agreement use only the initial votes that every item had."
        )
