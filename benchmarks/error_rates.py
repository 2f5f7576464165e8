"""False-positive rates and power of the report's tests, on simulated votes.

python benchmarks/error_rates.py [--table crowds] [--runs 4000]
python benchmarks/error_rates.py --table designs [--runs 500] [--design TEXT]...

`crowds` calls the variance model directly. `designs` writes CSV files, and passes them through the importer and the
report's analysis.
"""

import argparse
import tempfile
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special

from evalkit.analysis.data import StudyData
from evalkit.analysis.encoding import encode_votes
from evalkit.analysis.pairwise import compare_pairs
from evalkit.analysis.ratings import compare_ratings
from evalkit.api.importing import import_votes
from evalkit.api.study import open_study
from evalkit.stats.significance import run_sign_test
from evalkit.stats.variance import ALPHA, estimate_clustered_mean

ITEM_SD, TIE_THRESHOLD = 0.8, 0.25
ORACLE_POWER_Z = 2.5
"""The true effect in true standard errors. It gives about 70% power, where a weaker test loses the most."""
RUNS_PER_STUDY = 250
IDS_PER_RUN = 1000

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(40)


class VoteMoments(NamedTuple):
    mean: float
    variance: float
    item_covariance: float
    rater_covariance: float


@lru_cache
def compute_moments(latent_effect, latent_rater_sd):
    """Return the moments of a vote under the model of `Crowd`."""

    def compute_probabilities(mean, variance):
        return [special.ndtr((sign * mean - TIE_THRESHOLD) / variance**0.5) for sign in (1, -1)]

    latent_variance = 1 + ITEM_SD**2 + latent_rater_sd**2
    win_rate, loss_rate = compute_probabilities(latent_effect, latent_variance)
    mean = win_rate - loss_rate
    conditional_means = [
        np.subtract(*compute_probabilities(latent_effect + sd * _NODES, latent_variance - sd**2))
        for sd in (ITEM_SD, latent_rater_sd)
    ]
    covariances = [np.average(means**2, weights=_WEIGHTS) - mean**2 for means in conditional_means]
    return VoteMoments(mean, win_rate + loss_rate - mean**2, *covariances)


@dataclass(frozen=True)
class Crowd:
    """A vote is the sign of a latent effect + item + rater + noise, or a tie if that sum is near zero."""

    rater_count: int
    rater_sd: float
    """The standard deviation of the raters' mean votes, on the scale from -1 to 1."""
    workload_distribution: str
    item_count: int = 200
    votes_per_item: int = 5

    @cached_property
    def latent_rater_sd(self) -> float:
        return optimize.brentq(lambda sd: compute_moments(0, sd).rater_covariance - self.rater_sd**2, 0, 5)

    def assign_votes(self, rng):
        """Return the item and the rater of each vote. An item's raters are sampled without replacement."""
        if self.workload_distribution == "Zipf":
            log_weights = -np.log(np.arange(1, self.rater_count + 1))
        else:
            log_weights = 1.5 * rng.standard_normal(self.rater_count)
        rankings = np.argsort(-(log_weights + rng.gumbel(size=(self.item_count, self.rater_count))), axis=1)
        return np.repeat(np.arange(self.item_count), self.votes_per_item), rankings[:, : self.votes_per_item].ravel()

    def sample_votes(self, rng, items, raters, latent_effect):
        item_effects = ITEM_SD * rng.standard_normal(self.item_count)
        latent_scores = latent_effect + item_effects[items] + rng.standard_normal(len(items))
        latent_scores += self.latent_rater_sd * rng.standard_normal(self.rater_count)[raters]
        return np.sign(latent_scores) * (np.abs(latent_scores) > TIE_THRESHOLD)

    def compute_true_standard_error(self, items, raters, latent_effect):
        moments = compute_moments(latent_effect, self.latent_rater_sd)
        item_pairs, rater_pairs = (np.square(np.bincount(ids)).sum() - len(ids) for ids in (items, raters))
        covariance = item_pairs * moments.item_covariance + rater_pairs * moments.rater_covariance
        return np.sqrt(len(items) * moments.variance + covariance) / len(items)


def measure_test_rates(crowd, run_count, rng, has_effect=False):
    """Return the rejection rates of the primary test, the sign test and a z-test with the true variance.

    A fourth value is the mean proportion of the votes that the busiest rater gave.
    """
    slope, outcomes = compute_moments(0.01, crowd.latent_rater_sd).mean / 0.01, []
    for _ in range(run_count):
        items, raters = crowd.assign_votes(rng)
        effect = ORACLE_POWER_Z * crowd.compute_true_standard_error(items, raters, 0) / slope if has_effect else 0
        votes = crowd.sample_votes(rng, items, raters, effect)
        wins, losses = ((2 * np.bincount(items, votes == sign) > crowd.votes_per_item).sum() for sign in (1, -1))
        z = votes.mean() / crowd.compute_true_standard_error(items, raters, effect)
        primary_p_value = estimate_clustered_mean(votes, items, raters).compute_p_value()
        p_values = [primary_p_value, run_sign_test(wins, losses), 2 * special.ndtr(-abs(z))]
        outcomes.append([*np.less(p_values, ALPHA), np.bincount(raters).max() / len(raters)])
    return np.mean(outcomes, axis=0)


@dataclass(frozen=True)
class PairwiseDesign:
    """`effect` and `position_bias` are on the latent scale of `Crowd`."""

    effect: float = 0.0
    position_bias: float = 0.0
    first_share: float = 0.5
    """The proportion of prompts for which system `a` is shown first."""
    both_orders: bool = False
    """Whether each prompt has one HIT per display order. Only the prompt's text links the two."""

    import_options: ClassVar = {"answer": "answer", "a": "A", "b": "B", "tie": "T"}
    compare_systems = staticmethod(compare_pairs)

    @cached_property
    def crowd(self):
        return Crowd(30, 0.1, "Zipf", item_count=60, votes_per_item=6 if self.both_orders else 3)

    def simulate_votes(self, rng, id_offset):
        crowd = self.crowd
        prompts, raters = crowd.assign_votes(rng)
        if self.both_orders:
            swapped = rng.permuted(np.tile([False, True], (crowd.item_count, 3)), axis=1).ravel()
        else:
            swapped = prompts >= self.first_share * crowd.item_count
        signs = np.where(swapped, -1, 1)
        votes = crowd.sample_votes(rng, prompts, raters, self.effect + signs * self.position_bias)
        columns = {
            "HITId": id_offset + 2 * prompts + swapped,
            "WorkerId": id_offset + raters,
            "Input.prompt": [f"This is prompt {prompt}." for prompt in id_offset + prompts],
            "system_a": np.where(swapped, "b", "a"),
            "system_b": np.where(swapped, "a", "b"),
            "answer": np.array(["B", "T", "A"])[(signs * votes).astype(int) + 1],
        }
        return pd.DataFrame(columns)


@dataclass(frozen=True)
class RatingDesign:
    """Two systems on a scale from 1 to 5. A score is 3 + effect + prompt + output + rater + noise, rounded."""

    effect: float = 0.0
    missing_share: float = 0.0
    """System `b` has no output for this proportion of the prompts, the most difficult ones."""

    import_options: ClassVar = {"answer": "answer", "scale": "1..5"}
    compare_systems = staticmethod(compare_ratings)

    def simulate_votes(self, rng, id_offset):
        prompt_count, crowd = 60, Crowd(30, 0.1, "Zipf", item_count=120, votes_per_item=3)
        items, raters = crowd.assign_votes(rng)
        prompts, is_b = np.divmod(items, 2)
        prompt_effects = np.sort(rng.normal(0, 1, prompt_count))
        scores = 3 + self.effect * (0.5 - is_b) + prompt_effects[prompts] + rng.normal(0, 0.3, crowd.item_count)[items]
        scores += rng.normal(0, 0.3, crowd.rater_count)[raters] + rng.normal(0, 0.6, len(items))
        columns = {
            "item": id_offset + items,
            "prompt_id": id_offset + prompts,
            "system": np.where(is_b, "b", "a"),
            "rater": id_offset + raters,
            "answer": scores.round().clip(1, 5).astype(int),
        }
        return pd.DataFrame(columns)[(is_b == 0) | (prompts >= self.missing_share * prompt_count)]


DESIGNS = {
    "Unbalanced orders (70% first), position bias": PairwiseDesign(position_bias=0.6, first_share=0.7),
    "Unbalanced orders (90% first), position bias": PairwiseDesign(position_bias=0.6, first_share=0.9),
    "Missing outputs (worst 10% of prompts)": RatingDesign(missing_share=0.1),
    "Missing outputs (worst 20% of prompts)": RatingDesign(missing_share=0.2),
    "Both orders of each prompt": PairwiseDesign(both_orders=True),
    "Balanced orders": PairwiseDesign(effect=0.4),
    "Balanced orders, position bias": PairwiseDesign(effect=0.4, position_bias=0.6),
    "Complete ratings": RatingDesign(effect=0.25),
}


def measure_design_rate(design, run_count, rng):
    """Return the proportion of runs with p < `ALPHA`. Runs have disjoint ids, so they are imported in batches."""
    p_values = []
    for start in range(0, run_count, RUNS_PER_STUDY):
        indices = range(start, min(start + RUNS_PER_STUDY, run_count))
        votes = pd.concat(design.simulate_votes(rng, index * IDS_PER_RUN) for index in indices)
        with tempfile.TemporaryDirectory() as directory:
            votes_path, study_path = Path(directory, "votes.csv"), Path(directory, "study")
            votes.to_csv(votes_path, index=False)
            import_votes(study_path, votes_path, **design.import_options)
            data = StudyData.from_study(open_study(study_path))
        ((task, rows),) = encode_votes(data).items()
        for _, run_rows in rows.groupby(rows["item"].astype(int) // IDS_PER_RUN):
            (result,) = design.compare_systems(data, {task: run_rows})
            p_values.append(result.outcome.p_value)
    assert len(p_values) == run_count
    return np.less(p_values, ALPHA).mean()


def print_design_table(run_count, name_filters):
    print("| Design | Measure | Rate |\n|---|---|--:|")
    for index, (name, design) in enumerate(DESIGNS.items()):
        if name_filters and not any(text in name for text in name_filters):
            continue
        rate = measure_design_rate(design, run_count, np.random.default_rng([2027, index]))
        print(f"| {name} | {'Power' if design.effect else 'False positives'} | {rate:.1%} |", flush=True)


def print_crowd_table(run_count):
    rng = np.random.default_rng(2027)
    print(
        "| Design | Raters | Workloads | Top rater | Rater variation | False positives: primary | Sign test "
        "| Power: primary | Known variance |"
    )
    print("|---|--:|---|--:|--:|--:|--:|--:|--:|")
    crowds = [
        Crowd(rater_count, rater_sd, distribution, *((333, 3) if rater_count == 5 else (200, 5)))
        for rater_count in (5, 10, 20, 40, 100)
        for distribution in ("Zipf", "log-normal")
        for rater_sd in (0.1, 0.25)
    ]
    crowds += [Crowd(count, rater_sd, "Zipf", 1000, 1) for count in (5, 40, 100) for rater_sd in (0.1, 0.25)]
    for crowd in crowds:
        primary_rate, sign_rate, _, top_share = measure_test_rates(crowd, run_count, rng)
        powers = measure_test_rates(crowd, run_count, rng, has_effect=True)[[0, 2]] if crowd.rater_count >= 40 else []
        size = f"{crowd.item_count} × {crowd.votes_per_item}"
        cells = [size, crowd.rater_count, crowd.workload_distribution, f"{top_share:.0%}", crowd.rater_sd]
        cells += [f"{rate:.1%}" for rate in (primary_rate, sign_rate, *powers)] + [""] * (2 - len(powers))
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--table", choices=("crowds", "designs"), help="default: both")
    parser.add_argument("--runs", type=int, help="default: 4000 for crowds, 500 for designs")
    parser.add_argument("--design", action="append", help="only the designs whose name contains this text")
    arguments = parser.parse_args()
    for table in [arguments.table] if arguments.table else ["crowds", "designs"]:
        run_count = arguments.runs or {"crowds": 4000, "designs": 500}[table]
        standard_error = 100 * (ALPHA * (1 - ALPHA) / run_count) ** 0.5
        print(f"\n{run_count} runs per cell; a rate of 5% has a standard error of {standard_error:.2f} points.\n")
        if table == "crowds":
            print_crowd_table(run_count)
        else:
            print_design_table(run_count, arguments.design)


if __name__ == "__main__":
    main()
