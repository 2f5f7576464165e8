"""Correlates per-output metric scores with each task's mean votes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cntrl.common.errors import InputError
from cntrl.text.tokens import split_sentences
from evalkit.analysis.data import StudyData
from evalkit.analysis.encoding import encode_votes
from evalkit.analysis.ratings import get_choice_scores
from evalkit.analysis.results import IntervalEstimate
from evalkit.stats.correlation import compute_correlations
from evalkit.stats.variance import encode_labels
from evalkit.study.records import Output
from evalkit.study.storage.imports import read_texts
from evalkit.study.votes import Origin


@dataclass(frozen=True)
class Correlation:
    """One metric against one task. A coefficient is `None` where it is undefined."""

    task: str
    metric: str
    items: int
    prompts: int
    pearson: IntervalEstimate | None
    spearman: IntervalEstimate | None
    kendall: IntervalEstimate | None
    within_systems: IntervalEstimate | None


@dataclass(frozen=True)
class CorrelationResults:
    origin: Origin | None
    correlations: list[Correlation]
    warnings: list[str]


@dataclass(frozen=True)
class RatedItems:
    """The items that have votes, and the outputs in them. Each output has one key, however a vote refers to it."""

    by_task: dict[str, pd.DataFrame]
    """A row per item: the output keys `a` and (if pairwise) `b`, `cluster`, the systems' `group`, the mean `vote`."""
    output_keys: dict[tuple[str, str], str]
    """By system and item."""
    outputs: dict[str, Output]
    """By key. An output that was imported without its text is absent."""

    @classmethod
    def from_study_data(cls, data: StudyData, task_names: Sequence[str]) -> "RatedItems":
        """Read the items of `task_names` (default: every task with numeric votes)."""
        items_by_task = _compute_mean_votes(data, task_names)
        outputs = {output.id: output for output in data.outputs}
        keys = {(output.original_system, output.id): output.id for output in data.outputs}
        keys |= {(output.system, output.prompt_id): output.id for output in data.outputs if not output.variant_of}
        imported_keys: dict[tuple[str, str], str] = {}
        for items in items_by_task.values():
            for side in _list_sides(items):
                references = list(zip(items[side], items["item"], strict=True))
                items[side] = [
                    keys.get(reference) or imported_keys.setdefault(reference, "\x1f".join(reference))
                    for reference in references
                ]
        with data.study.open_database() as connection:
            for text in read_texts(connection, {item for _, item in imported_keys}):
                if key := imported_keys.get((text.system, text.item)):
                    sentences = [text.context] * bool(text.context) + split_sentences(text.text)
                    outputs[key] = Output(id=key, system=text.system, prompt_id=text.item, sentences=sentences)
        return cls(items_by_task, keys | imported_keys, outputs)

    def list_rated_keys(self) -> list[str]:
        columns = [items[side] for items in self.by_task.values() for side in _list_sides(items)]
        return list(dict.fromkeys(key for column in columns for key in column))


def correlate_scores(
    items_by_task: Mapping[str, pd.DataFrame], scores: pd.DataFrame, origin: Origin | None, seed: int
) -> CorrelationResults:
    """Correlate each column of `scores`, which is indexed by output key, with each task in `items_by_task`.

    Only items that have every score are used, so that the metrics' correlations are comparable.
    """
    scores = scores.dropna()
    correlations, warnings = [], []
    for task_name, all_items in items_by_task.items():
        items = all_items[all_items[_list_sides(all_items)].isin(set(scores.index)).all(axis=1)]
        if omitted_count := len(all_items) - len(items):
            warnings.append(
                f"{task_name}: {omitted_count:,} of {len(all_items):,} items lack a score and are left out."
            )
        if len(items):
            correlations += [_correlate_metric(task_name, items, scores[metric], seed) for metric in scores]
    return CorrelationResults(origin, correlations, warnings)


def _list_sides(items: pd.DataFrame) -> list[str]:
    return [side for side in "ab" if side in items]


def _compute_mean_votes(data: StudyData, task_names: Sequence[str]) -> dict[str, pd.DataFrame]:
    """`RatedItems.by_task`, but with system names in `a` and `b`."""
    items_by_task = {}
    for name, rows in encode_votes(data).items():
        is_pairwise = data.tasks[name].kind == "pairwise"
        if not is_pairwise:
            if (choice_scores := get_choice_scores(data.tasks[name])) is None:
                continue
            rows = rows.assign(vote=choice_scores[rows["label"]])[~rows["placebo"]]
        # Rounded, so that equal means have equal ranks whatever the order of summation.
        mean_votes = rows.groupby("unit")["vote"].mean().round(12)
        items = rows.drop_duplicates("unit").set_index("unit").assign(vote=mean_votes)
        systems = {side: np.array(data.systems, dtype=object)[items[side]] for side in ("ab" if is_pairwise else "a")}
        groups = encode_labels(items["a"], items["b"])
        items_by_task[name] = items[["item", "cluster", "vote"]].assign(group=groups, **systems)
    if not items_by_task or not items_by_task.keys() >= set(task_names):
        missing_clause = "".join(f" for `{name}`" for name in task_names if name not in items_by_task)
        hint = f" Choose from: {', '.join(items_by_task)}." if items_by_task else ""
        raise InputError(f"{data.study.path} has no pairwise, scale or rate votes{missing_clause}.{hint}")
    return {name: items_by_task[name] for name in task_names or items_by_task}


def _correlate_metric(task_name: str, items: pd.DataFrame, scores: pd.Series, seed: int) -> Correlation:
    is_pairwise, prompts = "b" in items, encode_labels(items["cluster"])
    item_scores = scores[items["a"]].to_numpy() - (scores[items["b"]].to_numpy() if is_pairwise else 0)
    votes, groups, rng = items["vote"].to_numpy(), items["group"].to_numpy(), np.random.default_rng(seed)
    coefficients = compute_correlations(item_scores, votes, groups, prompts, rng, is_paired=is_pairwise)
    intervals = {name: IntervalEstimate(*value) if value else None for name, value in coefficients.items()}
    return Correlation(task_name, str(scores.name), len(items), int(prompts.max() + 1), **intervals)
