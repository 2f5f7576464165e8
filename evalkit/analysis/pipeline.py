"""Runs the steps of an analysis in order. Studies and DataFrames of votes share `compute_vote_results`."""

from dataclasses import replace

import pandas as pd

from evalkit.analysis.automatic_metrics import compute_automatic_metrics
from evalkit.analysis.curtailment import merge_initial_results, select_initial_votes
from evalkit.analysis.data import StudyData, VoteData
from evalkit.analysis.encoding import VotesByTask, count_raters, list_answers
from evalkit.analysis.judge_audit import audit_judges
from evalkit.analysis.leaderboard import add_leaderboards
from evalkit.analysis.leaderboard_stopping import LeaderboardReplay, replay_leaderboard
from evalkit.analysis.pairwise import compare_pairs, rank_systems, run_position_test
from evalkit.analysis.raters import summarize_raters
from evalkit.analysis.ratings import compare_ratings, compute_control_rates, get_choice_scores, summarize_ratings
from evalkit.analysis.results import Results, TaskSummary
from evalkit.analysis.sensitivity import check_flagged_raters
from evalkit.analysis.spending import summarize_design
from evalkit.analysis.text_results import TextResults
from evalkit.metrics.domain import MetricDomain
from evalkit.stats.agreement import compute_krippendorff_alpha, compute_ordinal_alpha, count_labels, tally_votes
from evalkit.study.form import assess_form


def compute_results(data: StudyData, votes: VotesByTask, domain: MetricDomain) -> Results:
    """Compute all results of a study except its `warnings`. `votes` is `encode_votes(data)`."""
    results = compute_vote_results(data, votes)
    return replace(
        results,
        kind=domain.name,
        control_rates=compute_control_rates(data, votes),
        **vars(data.text_results or _compute_text_results(data, domain)),
        design=summarize_design(data, votes, results.comparisons),
    )


def compute_vote_results(data: VoteData, votes: VotesByTask) -> Results:
    """Compute the results that depend on votes alone, including the final verdicts. `votes` is `encode_votes(data)`."""
    results = replace(_compute_estimates(data, votes), judges=audit_judges(data, votes))
    return replace(results, flagged_raters=check_flagged_raters(data, results, _compute_estimates))


def _compute_text_results(data: StudyData, domain: MetricDomain) -> TextResults:
    form = assess_form(data.display) if data.outputs else None
    return TextResults(*compute_automatic_metrics(data, domain), form)


def _compute_estimates(data: VoteData, votes: VotesByTask) -> Results:
    replays = {name: replay for name, rows in votes.items() if (replay := replay_leaderboard(data, name, rows))}
    results = _compute_task_results(data, votes, replays)
    if initial_votes := select_initial_votes(data, votes):
        results = merge_initial_results(results, _compute_task_results(data, initial_votes, replays))
    results = add_leaderboards(data, initial_votes or votes, results, replays)
    return replace(results, raters=summarize_raters(data, votes))


def _compute_task_results(data: VoteData, votes: VotesByTask, replays: dict[str, LeaderboardReplay]) -> Results:
    pairwise_votes = {name: rows for name, rows in votes.items() if data.tasks[name].kind == "pairwise"}
    rating_votes = {name: rows for name, rows in votes.items() if name not in pairwise_votes}
    return Results(
        origin=data.origin,
        comparisons=compare_pairs(data, pairwise_votes, replays),
        ratings=[rating for name, rows in rating_votes.items() for rating in summarize_ratings(data, name, rows)],
        rating_differences=compare_ratings(data, rating_votes),
        rankings=[rank for name, rows in pairwise_votes.items() for rank in rank_systems(name, rows, data.systems)],
        tasks=[_summarize_task(data, name, rows) for name, rows in votes.items()],
        excluded=data.table.exclusion_counts,
    )


def _summarize_task(data: VoteData, task_name: str, rows: pd.DataFrame) -> TaskSummary:
    task, imported_task = data.tasks[task_name], data.imported_tasks.get(task_name)
    answers = list_answers(task)
    answer_counts = count_labels(rows["unit"].to_numpy(), rows["answer_index"].to_numpy(), len(answers))
    summary = TaskSummary(
        task=task_name,
        kind=task.kind,
        question=task.question,
        success=task.success,
        raters=count_raters(rows),
        tally=tally_votes(answer_counts, answers),
        median_seconds=_compute_median(rows["seconds"]),
        median_reward=_compute_median(rows["reward"]),
        currency=imported_task.currency if imported_task else "",
    )
    if task.kind == "pairwise":
        return replace(summary, position_bias=run_position_test(rows))
    if task.kind == "scale" and (scores := get_choice_scores(task)) is not None:
        return replace(
            summary,
            mean=float(scores[rows["answer_index"]].mean()),
            alpha_ordinal=compute_ordinal_alpha(answer_counts),
            alpha_interval=compute_krippendorff_alpha(answer_counts, scores),
        )
    return summary


def _compute_median(column: pd.Series) -> float | None:
    return float(column.median()) if column.notna().any() else None
