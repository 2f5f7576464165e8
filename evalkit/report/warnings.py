"""The warnings that qualify a report's results, and the banner at its top."""

from collections.abc import Iterator, Sequence

from cntrl.common.formatting import format_count, format_list
from evalkit.analysis.data import VoteData
from evalkit.analysis.design_results import INTERIM_TEST, SEQUENTIAL_TEST
from evalkit.analysis.pairwise import MIN_RANKED_SYSTEMS
from evalkit.analysis.results import FIXED_RATERS_TEST, ITEMS_ONLY_TEST, Comparison, Results
from evalkit.analysis.significance import MIN_RATERS
from evalkit.metrics.comparability import collect_metric_warnings
from evalkit.report.adjustments import collect_adjustment_warnings
from evalkit.report.control import collect_control_warnings
from evalkit.report.flagged_raters import collect_flag_warnings
from evalkit.report.formatting import (
    PERCENTAGE_POINTS,
    format_interval,
    format_p_clause,
    format_pair_name,
    format_quantity,
    get_rater_noun,
    summarize_names,
)
from evalkit.report.judge_audit import collect_judge_warnings
from evalkit.report.leaderboards import collect_leaderboard_warnings
from evalkit.report.stopping import format_group_name
from evalkit.stats.significance import run_sign_test
from evalkit.stats.variance import ALPHA
from evalkit.study.votes import Origin

ORIGIN_BANNERS: dict[Origin | None, str] = {
    Origin.MODEL: "Model-labelled votes: every judgment here is a model's.",
    Origin.SANDBOX: "Sandbox votes: these come from someone trying the study out. They are not a human evaluation.",
    Origin.REHEARSAL: "Rehearsal: these votes are simulated. No person gave one, and they say nothing of the systems.",
}
_INTERIM_BANNER = "Interim: the study is not finished, and its results will change."


def format_banner(results: Results) -> str:
    """Empty for human votes whose collection is finished."""
    is_interim = results.design and not results.design.total.finished
    return f"{ORIGIN_BANNERS.get(results.origin, '')} {_INTERIM_BANNER if is_interim else ''}".strip()


def collect_warnings(data: VoteData, results: Results) -> list[str]:
    """Return `Results.warnings`."""
    return [
        *_describe_omitted_votes(data, results),
        *collect_flag_warnings(results),
        *_describe_unranked_tasks(results),
        *collect_leaderboard_warnings(results),
        *collect_adjustment_warnings(results),
        *collect_metric_warnings(results.systems),
        *(results.form.format_warnings() if results.form and results.origin is not Origin.MODEL else []),
        *_describe_rater_limits(data, results),
        *_describe_position_bias(data, results),
        *collect_judge_warnings(results),
        *_describe_unshared_prompts(results),
        *collect_control_warnings(data),
        *_describe_stopping(results),
    ]


def collect_frame_warnings(data: VoteData, withheld_comparisons: Sequence[Comparison]) -> Iterator[str]:
    """The warnings that only a DataFrame of votes can need. `withheld_comparisons` findings depend on its unknown
    display order.
    """
    votes = data.table.all_votes
    if set(votes["answer"]) - {"a"} == {"tie"}:
        yield (
            "No vote favors system_b, and some are 0, which counts as a tie. If `vote` runs from 0 to 1, the results "
            "are wrong: pass `votes.assign(vote=2 * votes.vote - 1)`."
        )
    if not data.has_display_order:
        yield (
            "The votes do not record the display order, so each effect includes any position bias unless the order was "
            "randomized. To adjust for it, add a `shown_first` column with the name of the system displayed first."
        )
    if withheld_comparisons:
        names = "; ".join(format_pair_name(pair.task, pair.system_a, pair.system_b) for pair in withheld_comparisons)
        yield (
            f"{names}: inconclusive, because position bias could explain the effect if system_a was displayed first. "
            "If it was, pass `votes.assign(shown_first=votes.system_a)`. If the columns are unrelated to the display "
            "order, list each pair of systems in one order only."
        )


def _describe_omitted_votes(data: VoteData, results: Results) -> Iterator[str]:
    if data.origin in ORIGIN_BANNERS:
        yield ORIGIN_BANNERS[data.origin]
    if data.origin is None:
        yield "There are no votes yet. They come from the commands rate, judge, publish-hits and import."
    for origin, vote_count in data.origin_counts.items():
        if origin is not data.origin and not (origin is Origin.MODEL and results.judges):
            yield f"Not shown: {format_count(vote_count, f'{origin} vote')}. See them with `--origin {origin}`."
    for reason, vote_count in results.excluded.items():
        yield f"Excluded: {format_count(vote_count, 'vote')} ({reason})."


def _describe_unranked_tasks(results: Results) -> Iterator[str]:
    systems_by_task: dict[str, set[str]] = {}
    for comparison in results.comparisons:
        systems_by_task.setdefault(comparison.task, set()).update((comparison.system_a, comparison.system_b))
    ranked_tasks = {rank.task for rank in results.rankings}
    for task_name, systems in systems_by_task.items():
        if len(systems) >= MIN_RANKED_SYSTEMS and task_name not in ranked_tasks:
            yield f"{task_name}: no ranking, since no chain of comparisons links all the systems."


def _describe_rater_limits(data: VoteData, results: Results) -> Iterator[str]:
    task_tests = [(comparison.task, comparison.outcome.test) for comparison in results.comparisons]
    task_tests += [(rating.task, rating.test) for rating in results.ratings]
    noun = get_rater_noun(results.origin)
    messages = {
        ITEMS_ONLY_TEST: f"with no {noun} ids, only items were accounted for. If there is {noun} variation, the "
        "p-values are too small and the intervals too narrow.",
        FIXED_RATERS_TEST: f"results with under {MIN_RATERS} {noun}s are about those {noun}s only.",
    }
    for test_name, message in messages.items():
        if task_names := dict.fromkeys(task_name for task_name, test in task_tests if test == test_name):
            yield f"{format_list(task_names)}: {message}"
    votes = data.table.included_votes
    anonymous_counts = votes["task"][votes["rater"] == ""].value_counts()
    for summary in results.tasks:
        if summary.raters and (vote_count := anonymous_counts[summary.task]):
            yield f"{summary.task}: {format_count(vote_count, 'vote')} with no {noun} id, counted as one {noun}'s."


def _describe_position_bias(data: VoteData, results: Results) -> Iterator[str]:
    for summary in results.tasks:
        if (bias := summary.position_bias) and bias.p_value < ALPHA:
            yield (
                f"{summary.task}: position bias. {get_rater_noun(results.origin).title()}s favored the "
                f"{data.output_noun} shown "
                f"{'first' if bias.effect > 0 else 'second'} "
                f"({format_quantity(bias.effect, PERCENTAGE_POINTS, signed=True)} points for the first, 95% interval "
                f"{format_interval(bias, PERCENTAGE_POINTS, signed=True)}, {format_p_clause(bias.p_value)})."
            )
    level = ALPHA / max(len(results.comparisons), 1)
    for comparison in results.comparisons:
        first_count, vote_count = comparison.a_shown_first, comparison.tally.votes
        if first_count is None:
            continue
        order_summary = (
            f"{comparison.task}: {comparison.system_a} was shown before {comparison.system_b} in {first_count:,} of "
            f"{vote_count:,} votes"
        )
        if not comparison.position_adjusted:
            yield (
                f"{order_summary}, so position cannot be separated from system. Their effect includes any position "
                "bias, unless the order was randomized and the votes do not record it."
            )
        elif first_count in (0, vote_count):
            yield f"{order_summary}. Their effect is net of the position bias estimated from the task's other pairs."
        elif abs(first_count / vote_count - 0.5) > 0.1 and run_sign_test(first_count, vote_count - first_count) < level:
            yield f"{order_summary}. Their effect is net of position; counts of wins and the sign test are not."


def _describe_unshared_prompts(results: Results) -> Iterator[str]:
    for difference in results.rating_differences:
        subject = f"{difference.task}: {difference.system_a} and {difference.system_b}"
        if difference.paired and difference.unshared_prompts:
            yield (
                f"{subject} are compared on {format_count(difference.shared_prompts, 'shared prompt')}, without "
                f"{format_count(difference.unshared_prompts, 'unshared prompt')} on which only one of them was rated."
            )
        elif not difference.paired and not difference.placebo:
            yield (
                f"{subject} have no prompt in common, so their effect includes any difference between their prompts. "
                "If they did have the same prompts, name that column with `evalkit import --prompt`."
            )


def _describe_stopping(results: Results) -> Iterator[str]:
    groups = results.design.panels if results.design else []
    if unfinished_groups := [group for group in groups if not group.spending.finished]:
        names = summarize_names(list(map(format_group_name, unfinished_groups)))
        yield f"Interim look. Unfinished: {names}."
    adaptive_tasks = {stop.task for stop in results.design.leaderboards} if results.design else set()
    if any(not group.stop and group.task not in adaptive_tasks for group in unfinished_groups):
        yield "A fixed-size test is valid only with all of its votes: do not stop because of an interim result."
    if adaptive_tasks or any(group.stop for group in groups):
        yield (
            "Comparisons stopped by a rule. Their effects' p-values and intervals account for that; sign tests and "
            "Bradley-Terry rankings do not."
        )
    if overridden_groups := [
        group for group in groups if group.stop and group.stop.decision != group.stop.rule_decision
    ]:
        yield (
            f"{'; '.join(map(format_group_name, overridden_groups))}: inconclusive. The rule's boundary was "
            "crossed, but the "
            "result does not survive correction for the comparisons that were added after the rule was fixed."
        )
    single_vote_names = [
        format_pair_name(comparison.task, comparison.system_a, comparison.system_b)
        for comparison in results.comparisons
        if comparison.outcome.test in (SEQUENTIAL_TEST, INTERIM_TEST)
        and 2 * comparison.tally.items_by_vote_count.get(1, 0) > comparison.tally.items
    ]
    if single_vote_names:
        yield (
            "Most items have one vote, which is then the majority, and agreement uses only the others "
            f"({summarize_names(single_vote_names)})."
        )
