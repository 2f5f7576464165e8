"""Replays of real votes from published studies under the stopping rule.

python -m benchmarks.adaptive.replay "$EVALKIT_TEST_DATA/judgments" > reports/adaptive-replays.md
"""

import json
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.adaptive.markdown import print_section
from evalkit.analysis.data import StudyData
from evalkit.analysis.encoding import encode_votes
from evalkit.analysis.significance import select_rater_sample
from evalkit.api.importing import import_votes
from evalkit.api.study import open_study
from evalkit.design.curtailment import compute_vote_target
from evalkit.stats.sequential.rule import evaluate_rule
from evalkit.stats.significance import run_sign_test
from evalkit.stats.variance import encode_labels, estimate_clustered_mean

SEED, PERMUTATION_COUNT = 2020, 200
NO_WINNER = "–"

_ROTOWIRE_SYSTEMS = {"sys0": "Gold", "sys1": "Templ", "sys2": "ED+CC", "sys3": "RBF-2020", "sys4": "Macro"}
_ROTOWIRE_MAPPING = {
    "answer": "Answer.best_coh",
    "a": "A",
    "b": "B",
    "system_a": {"column": "Input.system1", "names": _ROTOWIRE_SYSTEMS},
    "system_b": {"column": "Input.system2", "names": _ROTOWIRE_SYSTEMS},
}
MTURK_STUDIES = {
    "DExperts (Liu et al. 2021)": (
        "dexperts_*.csv",
        {
            "answer": ["Answer.qFluent", "Answer.qTopic", "Answer.qPositive"],
            **{"a": "a", "b": "b", "tie": "c", "system_a": "Input.sourcea", "system_b": "Input.sourceb"},
        },
    ),
    "RotoWire, lab 1 (van Miltenburg et al. 2023)": ("rotowire_lab1/*.csv", _ROTOWIRE_MAPPING),
    "RotoWire, lab 2 (Arvan and Parde 2023)": ("rotowire_lab2/*.csv", _ROTOWIRE_MAPPING),
    "Abductive stories (Xu et al. 2024)": (
        "turkingbench_abductive_pairwise.csv",
        {
            "answer": "s1_response",
            "item": ["obs1", "obs2", "hyp1", "hyp2", "model1", "model2"],
            **{"a": 1, "b": 2, "tie": ["both", "neither"], "system_a": "model1", "system_b": "model2"},
        },
    ),
    "Story relations (Xu et al. 2024)": (
        "turkingbench_story_relations.csv",
        {
            "answer": [f"Answer.{task}-{{n}}.*" for task in ("bestq", "coherent", "complete", "diverse", "intra")],
            **{"each": [1, 2, 3, 4, 5], "a": 1, "b": 2, "item": "story"},
            "system_a": {"column": "h_first", "names": {"1": "h", "0": "other"}},
            "system_b": {"column": "h_first", "names": {"1": "other", "0": "h"}},
        },
    ),
}


class Comparison(NamedTuple):
    name: str
    votes: np.ndarray
    items: np.ndarray
    raters: np.ndarray | None


@dataclass(frozen=True)
class ReplayResult:
    name: str
    vote_count: int
    effect: float
    sign_test_winner: str
    primary_winner: str
    decision_rates: Counter
    mean_used_votes: float
    """The mean over the permutations. An unfinished replay counts all of the votes."""
    curtailed_vote_count: int


def replay_comparison(comparison: Comparison, rng: np.random.Generator) -> ReplayResult:
    """In each permutation, every item contributes one random vote before any item contributes a second."""
    name, votes, items, raters = comparison
    decision_rates, used_counts = Counter(), []
    for _ in range(PERMUTATION_COUNT):
        order = rng.permutation(len(votes))
        order = order[np.argsort(pd.Series(items[order]).groupby(items[order]).cumcount(), kind="stable")]
        state = evaluate_rule(votes[order], order if raters is None else raters[order], items=items[order])
        decision_rates[state.decision] += 1 / PERMUTATION_COUNT
        used_counts.append(len(votes) if state.decision == "continue" else state.vote_count)

    votes_by_item = [votes[items == item] for item in np.unique(items)]
    wins, losses = (sum((item_votes == sign).mean() > 0.5 for item_votes in votes_by_item) for sign in (1, -1))
    estimate = estimate_clustered_mean(votes, items, raters)
    return ReplayResult(
        name,
        len(votes),
        votes.mean(),
        select_winner(wins - losses, run_sign_test(wins, losses)),
        select_winner(estimate.value, estimate.compute_p_value()),
        decision_rates,
        np.mean(used_counts),
        sum(count_curtailed_votes(rng.permutation(item_votes)) for item_votes in votes_by_item),
    )


def count_curtailed_votes(votes: np.ndarray) -> int:
    """Return how many of one item's `votes` `--close-early` would have collected."""
    count = 0
    while (target := compute_vote_target(count, max(Counter(votes[:count]).values(), default=0), len(votes))) > count:
        count = target
    return count


def select_winner(effect: float, p_value: float) -> str:
    return NO_WINNER if p_value > 0.05 else "a" if effect > 0 else "b"


def import_comparisons(files: list[Path], mapping: dict) -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as directory:
        import_votes(directory, files, mapping=mapping)
        data = StudyData.from_study(open_study(directory))
    for task, task_votes in encode_votes(data).items():
        for pair, votes in task_votes.groupby(["a", "b"]):
            first, second = (
                name if len(name) < 30 else f"{name[:24]}…{name[-30:-20]}"
                for name in (data.systems[index] for index in pair)
            )
            items, raters = encode_labels(votes["unit"]), select_rater_sample(votes)[0]
            yield Comparison(f"{task}: {first} / {second}", votes["vote"].to_numpy(), items, raters)


def derive_comparisons(scores: pd.DataFrame) -> Iterator[Comparison]:
    """Derive pairwise votes by comparing two systems' scores for the same prompt and rater slot."""
    table = scores.pivot(index=["prompt_id", "rater_slot"], columns="system", values="score")
    for first, second in combinations(table.columns, 2):
        votes = np.sign(table[first] - table[second]).to_numpy(float)
        yield Comparison(f"{first} / {second}", votes, encode_labels(table.index.codes[0]), None)


def read_studies(directory: Path) -> Iterator[tuple[str, Iterator[Comparison]]]:
    for name, (pattern, mapping) in MTURK_STUDIES.items():
        yield name, import_comparisons(sorted((directory / "mturk").glob(pattern)), mapping)
    prompts = json.loads((directory / "stories/openmeva_mans_roc.json").read_text())
    roc_scores = pd.DataFrame(
        {"prompt_id": prompt_id, "system": system, "rater_slot": slot, "score": score}
        for prompt_id, prompt in prompts.items()
        for system, story in prompt["gen"].items()
        for slot, score in enumerate(story["score"])
    )
    yield "OpenMEVA ROC, derived (Guan et al. 2021)", derive_comparisons(roc_scores)
    wp_scores = pd.read_csv(directory / "stories/openmeva_mans_wp_scores.csv")
    yield "OpenMEVA WP, derived (Guan et al. 2021)", derive_comparisons(wp_scores)


def format_summary_row(name: str, results: list[ReplayResult]) -> list[str]:
    vote_count = sum(result.vote_count for result in results)
    used_count = sum(result.mean_used_votes for result in results)
    agreement_rates = [
        result.decision_rates[result.sign_test_winner] for result in results if result.sign_test_winner != NO_WINNER
    ]
    return [
        name,
        f"{len(results)}",
        f"{vote_count:,}",
        f"{used_count:,.0f}",
        f"{vote_count / used_count:.2f}",
        f"{100 * np.mean([result.decision_rates['continue'] for result in results]):.0f}",
        f"{100 * np.mean(agreement_rates):.0f} (of {len(agreement_rates)})" if agreement_rates else "–",
        f"{100 - 100 * sum(result.curtailed_vote_count for result in results) / vote_count:.0f}",
    ]


def format_comparison_row(result: ReplayResult) -> list[str]:
    return [
        result.name,
        f"{result.vote_count:,}",
        f"{100 * result.effect:+.1f}",
        result.sign_test_winner.upper(),
        result.primary_winner.upper(),
        *(f"{100 * result.decision_rates[decision]:.0f}" for decision in ("a", "b", "inconclusive", "continue")),
        f"{result.mean_used_votes:.0f}",
        f"{result.vote_count / result.mean_used_votes:.2f}",
    ]


def main(directory: Path) -> None:
    rng = np.random.default_rng(SEED)
    results_by_study = {
        name: [replay_comparison(comparison, rng) for comparison in comparisons]
        for name, comparisons in read_studies(directory)
    }
    print(
        "# The adaptive design on real votes\n\n"
        f'Generated by `python -m benchmarks.adaptive.replay "$EVALKIT_TEST_DATA/judgments"` (seed {SEED}). The votes '
        f"were given by the raters of the named studies. Each comparison is replayed in {PERMUTATION_COUNT} random "
        "permutations under the default rule, with one vote per item before any second vote. **A replay that exhausts "
        "the votes is unfinished, and counts as using all of them.** No p-value is corrected for the other "
        "comparisons. Display order is not passed to the rule or to the primary test, so the effects include any "
        "position bias, unlike those of `publish-hits` and `report`.\n\n"
        "Only RotoWire has rater ids. Elsewhere each vote counts as a different rater's, which makes every test here "
        "optimistic. OpenMEVA's votes are derived by comparing two systems' scores, and have higher agreement than "
        "direct pairwise votes."
    )
    print_section(
        "By study",
        "Same winner: for the comparisons in which the sign test on all votes selects a winner, the percentage of "
        "replays that select it too. Close early: the percentage of votes saved by closing each item once its "
        "majority is certain.",
        ["Study", "Comparisons", "Votes", "Used", "Times fewer", "Unfinished, %", "Same winner, %", "Close early"],
        [format_summary_row(name, results) for name, results in results_by_study.items()],
    )
    decision_labels = ["A", "B", "Inconclusive", "Unfinished"]
    header = ["A / B", "Votes", "Effect", "Sign test", "Primary", *decision_labels, "Used", "Times fewer"]
    for name, results in results_by_study.items():
        text = "The winner of each test on all votes, then the percentage of replays with each decision."
        print_section(name, text, header, map(format_comparison_row, results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
