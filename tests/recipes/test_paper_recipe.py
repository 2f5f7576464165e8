import json
import math
from types import SimpleNamespace

import numpy as np
import pytest

from cntrl.text.ngrams import extract_ngrams
from evalkit.api.study import Study
from evalkit.design.catalog import ItemCatalog
from evalkit.metrics.ngrams import compute_distinct
from evalkit.stats.paired_metrics import (
    Jackknife,
    compute_distinct_jackknife,
    compute_mean_jackknife,
    compute_perplexity_jackknife,
)
from recipes import steps
from recipes.paper.estimates import SeedResult, pool_seeds
from recipes.paper.profiles import KNOWLEDGE_PART, MAIN_ROW, PROFILES, RANKER_PART, Profile, TableRow
from recipes.paper.run import DataSources, run_recipe
from tests import tiny_models


@pytest.mark.slow
def test_recipe_resumes_after_an_interruption_and_writes_the_tables(tiny, tmp_path, command, monkeypatch):
    executed_commands, max_command_count = [], 8

    def run_in_process(command_line, **_):
        if len(executed_commands) == max_command_count:
            raise KeyboardInterrupt
        executed_commands.append(" ".join(command_line))
        return command(*command_line[2:])

    monkeypatch.setattr(steps, "subprocess", SimpleNamespace(run=run_in_process))
    base_option = f"--base {tiny / 'base'}"
    second_base = tiny_models.save_language_model(tmp_path / "llama", "llama", intermediate_size=64)
    profile = Profile(
        summary="Tiny.",
        seed_count=2,
        prompt_count=6,
        prepare_options=f"--encoder {tiny / 'encoder'} --limit 20",
        shared_part_options={
            RANKER_PART: f"{base_option} --ranker-base {tiny / 'encoder'} --steps 1 --batch-size 2",
            KNOWLEDGE_PART: f"{base_option} --steps 1",
        },
        budget_options="--steps 20 --batch-size 1 --learning-rate 0.01 --validations 1 --float32",
        rows={
            MAIN_ROW: TableRow("457", "--preset paper", RANKER_PART),
            "guan": TableRow("4", "", KNOWLEDGE_PART),
            "355M": TableRow("45", f"--base {second_base} --keyword-base {tiny / 'base'}", MAIN_ROW),
        },
    )
    test_path, valid_path, output_directory = tmp_path / "test.json", tmp_path / "valid.json", tmp_path / "out"
    test_path.write_text(json.dumps(tiny_models.make_stories(12, seed=7)))
    valid_path.write_text(json.dumps(tiny_models.make_stories(2, seed=8)))
    sources = DataSources(str(tiny / "stories.txt"), str(valid_path), test_path, str(tiny / "facts.tsv"))
    with pytest.raises(KeyboardInterrupt):
        run_recipe(profile, sources, output_directory)
    assert "| guan |" in (output_directory / "tables.md").read_text()
    max_command_count = None
    run_recipe(profile, sources, output_directory)
    assert len(executed_commands) == len(set(executed_commands))

    tables = (output_directory / "tables.md").read_text()
    assert all(text in tables for text in ("Table 4", "Table 5", "Table 7", "| 355M-ant |", "±", "20.04 / 80.14"))
    study = Study(output_directory / "seed-0" / "study")
    outputs_by_id = {output.id: output for output in study.read_outputs()}
    antonym_pairs = [pair for pair in study.read_pairs() if pair.variant.startswith("355M-ant")]
    assert antonym_pairs
    for pair in antonym_pairs:
        original, variant, prefix_length = outputs_by_id[pair.original], outputs_by_id[pair.variant], pair.sentence - 1
        assert original.system == MAIN_ROW
        assert variant.sentences[:prefix_length] == original.sentences[:prefix_length]
        assert variant.keywords[:prefix_length] == original.keywords[:prefix_length]
        assert variant.change == outputs_by_id[f"{MAIN_ROW}-ant:{variant.prompt_id}"].change
    groups = ItemCatalog.from_study(study).select_groups(["controllability"])
    assert [group.system_a for group in groups] == [MAIN_ROW, "355M"]
    assert len(groups[0].items) == len(groups[1].items)


@pytest.mark.parametrize("profile_name", PROFILES)
def test_each_row_comes_after_its_source(profile_name):
    available_sources = [RANKER_PART, KNOWLEDGE_PART, None]
    for row_name, row in PROFILES[profile_name].rows.items():
        assert row.source in available_sources
        available_sources.append(row_name)


def compute_naive_jackknife(compute_statistic, items):
    """Return the statistic and its standard error."""
    replicates = [compute_statistic(items[:index] + items[index + 1 :]) for index in range(len(items))]
    return compute_statistic(items), math.sqrt((len(items) - 1) * np.var(replicates))


def compute_perplexity(losses):
    return math.exp(sum(nll for nll, _ in losses) / sum(token_count for _, token_count in losses))


def test_standard_errors_match_a_naive_jackknife():
    stories = [" ".join(story).split() for story in tiny_models.make_stories(15)]
    estimate = compute_distinct_jackknife([list(extract_ngrams(story, 4)) for story in stories]).to_estimate()
    assert (estimate.value, estimate.standard_error) == pytest.approx(
        compute_naive_jackknife(compute_distinct, stories)
    )
    losses = [(30.0 + index**2, 10 + index) for index in range(15)]
    estimate = compute_perplexity_jackknife(losses).to_estimate()
    expected = compute_naive_jackknife(compute_perplexity, losses)
    assert (estimate.value, estimate.standard_error) == pytest.approx(expected)


def test_variance_between_seeds_widens_the_interval():
    estimate = pool_seeds([SeedResult(range(9), Jackknife(value, np.full(9, value))) for value in (1, 2, 6)])
    assert (estimate.value, estimate.standard_error, estimate.df) == pytest.approx((3, math.sqrt(7 / 3), 2))


def test_pooled_intervals_have_nominal_coverage_and_narrow_with_more_seeds():
    rng, mean_widths = np.random.default_rng(0), {}
    for seed_count in (1, 5):
        intervals = []
        for _ in range(400):
            prompt_effects = 0.3 * rng.normal(size=50)
            jackknives = [compute_mean_jackknife(prompt_effects + rng.normal(size=50)) for _ in range(seed_count)]
            intervals.append(
                pool_seeds([SeedResult(range(50), jackknife) for jackknife in jackknives]).compute_interval()
            )
        assert np.mean([low < 0 < high for low, high in intervals]) > 0.92
        mean_widths[seed_count] = np.mean(np.diff(intervals))
    assert mean_widths[5] < 0.8 * mean_widths[1]
