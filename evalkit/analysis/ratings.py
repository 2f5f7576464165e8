"""Results of tasks that display one output: rates, mean scores and the differences between systems."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from evalkit.analysis.data import VoteData
from evalkit.analysis.encoding import VotesByTask, count_dawid_skene_labels, count_raters, count_sample
from evalkit.analysis.results import ControlRate, IntervalEstimate, Rating, ScoreDifference
from evalkit.analysis.significance import adjust_family, build_test_result, select_rater_sample
from evalkit.stats.agreement import count_labels, tally_votes
from evalkit.stats.significance import compute_proportion_interval, compute_wilson_interval
from evalkit.stats.variance import Floats, encode_labels, estimate_clustered_difference, estimate_clustered_mean
from evalkit.study.tasks import CONTROLLABILITY, Task


class _Condition(NamedTuple):
    """One system's votes on one task. The system's placebo variants form a separate condition."""

    system: str
    is_placebo: bool
    rows: pd.DataFrame

    @property
    def name(self) -> str:
        return f"{self.system}-placebo" if self.is_placebo else self.system


def get_choice_scores(task: Task) -> Floats | None:
    """The numeric score of each of `task.choices`, or `None` for categories without a `success` value."""
    if task.kind == "categories":
        return None if task.success is None else np.array([float(choice == task.success) for choice in task.choices])
    scores = pd.to_numeric(pd.Series(task.choices), errors="coerce").to_numpy(dtype=float)
    # Words, and ranks where 1 is best, are scored by their index.
    is_increasing = np.isfinite(scores).all() and (np.diff(scores) > 0).all()
    return scores if is_increasing else np.arange(1.0, len(scores) + 1)


def summarize_ratings(data: VoteData, task_name: str, rows: pd.DataFrame) -> list[Rating]:
    """Return a `Rating` for each system, and for each system's placebo, in one task's encoded `rows`."""
    return [_summarize_condition(task_name, data.tasks[task_name], group) for group in _split_conditions(data, rows)]


def compute_control_rates(data: VoteData, votes: VotesByTask) -> list[ControlRate]:
    """Split the antonym test of each system that has forced variants by `Output.is_forced`. Placebos are omitted."""
    if CONTROLLABILITY not in votes or data.tasks[CONTROLLABILITY].kind == "pairwise":
        return []
    variant_ids = {flag: [output.id for output in data.outputs if output.is_forced is flag] for flag in (False, True)}
    rates = []
    for condition in _split_conditions(data, votes[CONTROLLABILITY]):
        subsets = {flag: condition.rows[condition.rows["item"].isin(ids)] for flag, ids in variant_ids.items()}
        if condition.is_placebo or subsets[True].empty:
            continue
        for is_forced, rows in subsets.items():
            if not rows.empty:
                subset = condition._replace(rows=rows)
                rating = _summarize_condition(CONTROLLABILITY, data.tasks[CONTROLLABILITY], subset)
                rates.append(ControlRate(condition.system, is_forced, rating.tally.items, rating.majority_rate))
    return rates


def _summarize_condition(task_name: str, task: Task, condition: _Condition) -> Rating:
    rows, scores = condition.rows, get_choice_scores(task)
    items, labels = encode_labels(rows["unit"]), rows["label"].to_numpy()
    tally = tally_votes(count_labels(items, labels, len(task.choices)), task.choices)
    raters, test_name = select_rater_sample(rows)
    mean = majority_rate = None
    if scores is not None:
        estimate = estimate_clustered_mean(scores[labels], rows["cluster"], raters, step=_compute_step(scores))
        if task.kind == "scale":
            mean = IntervalEstimate(
                estimate.value, *estimate.compute_interval(float(scores.min()), float(scores.max()))
            )
        else:
            mean = IntervalEstimate(estimate.value, *compute_proportion_interval(estimate, tally.items, tally.votes))
            # Shared raters and prompts correlate the majorities too, so the votes' design effect is applied to them.
            independent_error = estimate_clustered_mean(scores[labels], items, step=1).standard_error
            effective_size = tally.items * min(1.0, independent_error / estimate.standard_error) ** 2
            rate = tally.majority[str(task.success)] / tally.items
            bounds = compute_wilson_interval(rate, effective_size, estimate.compute_critical_value())
            majority_rate = IntervalEstimate(rate, *bounds)
    sample = count_sample(rows)
    return Rating(
        task=task_name,
        system=condition.name,
        placebo=condition.is_placebo,
        mean=mean,
        majority_rate=majority_rate,
        test=test_name,
        raters=sample.raters,
        tally=tally,
        dawid_skene=count_dawid_skene_labels(rows, task.choices),
        mean_sample=sample,
    )


def compare_ratings(data: VoteData, votes: VotesByTask) -> list[ScoreDifference]:
    """Test every two systems, and each system against its placebo, on every task of `votes`, as one family."""
    contrasts = [
        (task_name, scores, condition_a, condition_b)
        for task_name, rows in votes.items()
        if (scores := get_choice_scores(data.tasks[task_name])) is not None
        for condition_a, condition_b in combinations(_split_conditions(data, rows), 2)
        if not condition_a.is_placebo and (not condition_b.is_placebo or condition_a.system == condition_b.system)
    ]
    return adjust_family([_compare_conditions(data, *contrast, len(contrasts)) for contrast in contrasts])


def _compare_conditions(
    data: VoteData, task_name: str, scores: Floats, condition_a: _Condition, condition_b: _Condition, family_size: int
) -> ScoreDifference:
    """Two systems are compared on their shared prompts only, since missing prompts are rarely a random sample.

    A placebo's prompts are a random sample, so that test uses every vote.
    """
    first_rows, second_rows = condition_a.rows, condition_b.rows
    shared_prompts = np.intersect1d(first_rows["cluster"], second_rows["cluster"])
    unshared_count = len(np.setxor1d(first_rows["cluster"], second_rows["cluster"]))
    is_paired = len(shared_prompts) > 0 and not condition_b.is_placebo
    if is_paired:
        first_rows, second_rows = (rows[rows["cluster"].isin(shared_prompts)] for rows in (first_rows, second_rows))
    rows = pd.concat([first_rows, second_rows])
    raters, test_name = select_rater_sample(rows)
    is_first = np.arange(len(rows)) < len(first_rows)
    effect = estimate_clustered_difference(
        scores[rows["label"]],
        is_first,
        rows["unit"],
        rows["cluster"],
        raters,
        step=_compute_step(scores),
        is_paired=is_paired,
    )
    return ScoreDifference(
        task=task_name,
        system_a=condition_a.name,
        system_b=condition_b.name,
        shared_prompts=len(shared_prompts),
        outcome=build_test_result(effect, test_name, float(np.ptp(scores)), family_size),
        raters=count_raters(rows),
        placebo=condition_b.is_placebo,
        unshared_prompts=unshared_count,
        paired=is_paired,
        effect_sample=count_sample(rows),
        shared_antonyms=_count_shared_antonyms(data, first_rows, second_rows) if is_paired else None,
    )


def _count_shared_antonyms(data: VoteData, first_rows: pd.DataFrame, second_rows: pd.DataFrame) -> int | None:
    """Count the items of the antonym test that both rows rate; `None` unless they rate variants of the study."""
    first_items, second_items = (
        {(pair.original, pair.sentence, pair.keyword, pair.antonym) for pair in data.pairs if pair.variant in item_ids}
        for item_ids in (set(first_rows["item"].unique()), set(second_rows["item"].unique()))
    )
    return len(first_items & second_items) if first_items and second_items else None


def _split_conditions(data: VoteData, rows: pd.DataFrame) -> list[_Condition]:
    return [
        _Condition(data.systems[system_index], bool(is_placebo), group_rows)
        for (system_index, is_placebo), group_rows in rows.groupby(["a", "placebo"])
    ]


def _compute_step(scores: Floats) -> float:
    """The smallest difference between two distinct `scores`."""
    return float(np.diff(np.unique(scores)).min(initial=np.ptp(scores) or 1))
