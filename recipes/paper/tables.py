"""The recipe's results as Markdown, next to the published scores."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import stdev
from typing import Any

from cntrl.common.files import read_json
from evalkit.api.study import Study
from evalkit.domains import get_domain
from recipes.paper.estimates import SeedMetrics, compute_score_interval, pool_seeds
from recipes.paper.profiles import MAIN_ROW, SHARED_PART_PRESETS, Profile
from recipes.paper.published import DISTINCT, METRIC_NAMES, PUBLISHED_SCORES, REPEAT, TRENDS
from recipes.steps import StepRunner, format_markdown_table

_TABLE_TITLES = {"4": "Sizes and baselines", "5": "Antonyms", "7": "Planning and knowledge", "8": "Mixed sizes"}
_DIVERSITY_METRICS = (REPEAT, DISTINCT)


def format_report(profile: Profile, output_directory: Path) -> str:
    """Return the contents of tables.md, for the seeds and rows that have finished."""
    studies = (Study(output_directory / f"seed-{seed}" / "study") for seed in range(profile.seed_count))
    seeds = [SeedMetrics(study) for study in studies if study.exists()]
    interval_scope = "prompts only, because there was one seed."
    if len(seeds) > 1:
        interval_scope = f"prompts and {len(seeds)} seeds. The value after ± is the standard deviation over seeds."
    blocks = [
        "# Reproduction of MEGATRON-CNTRL",
        profile.summary,
        f"Each system continued {seeds[0].count_outputs('human'):,} test prompts. Parentheses hold 95% confidence "
        f"intervals over {interval_scope} The paper's scores are on 4,909 prompts, and distinct-4 decreases with the "
        "number of stories. A published score is omitted if it could not be extracted. Perplexity is per subword "
        "token, so it is comparable only between models with the same tokenizer, which all sizes up to 1.5B have.",
    ]
    for table_number, title in _TABLE_TITLES.items():
        systems = [
            name
            for name, row in profile.rows.items()
            if table_number in row.table_numbers and seeds[0].count_outputs(name)
        ]
        if systems:
            table = (
                _format_antonym_table(systems, seeds)
                if table_number == "5"
                else _format_score_table(table_number, systems, seeds)
            )
            blocks += [f"## Table {table_number}: {title}", table]
    blocks += [
        "## The paper's trends",
        "In the paper, each difference is positive. A trend counts as reproduced only if the interval excludes zero. "
        "The intervals are not adjusted for multiple comparisons.",
        format_markdown_table(["Trend", "Metric", "Systems", "Difference", "Result"], _build_trend_rows(seeds)),
        "## Budget",
        "Wall-clock times for the first seed. Generation includes perplexity and the antonym variants.",
        format_markdown_table(
            ["Row", "Parts trained (examples)", "Training, minutes", "Generation, minutes"],
            _build_budget_rows(profile, output_directory),
        ),
    ]
    return "\n\n".join(blocks) + "\n"


def _format_score_table(table_number: str, systems: Sequence[str], seeds: Sequence[SeedMetrics]) -> str:
    metric_names = _DIVERSITY_METRICS if table_number == "7" else METRIC_NAMES
    rows = (
        [
            system,
            *(_format_score(metric_name, system, seeds) for metric_name in metric_names),
            _format_published_scores(system, metric_names),
        ]
        for system in [*systems, *(["human"] if table_number == "4" else [])]
    )
    labels = list(map(_get_metric_label, metric_names))
    return format_markdown_table(["System", *labels, f"Paper: {' / '.join(labels).lower()}"], rows)


def _format_antonym_table(systems: Sequence[str], seeds: Sequence[SeedMetrics]) -> str:
    """Every row is restricted to the prompts whose story has an antonym variant."""
    paired_system = f"{MAIN_ROW}-ant"
    keyword_use = {scores.name: scores.values.get("keyword_use") for scores in seeds[0].corpus.score_systems()}
    rows = (
        [
            system,
            str(seeds[0].count_outputs(paired_system)),
            *(_format_score(metric_name, system, seeds, paired_system) for metric_name in _DIVERSITY_METRICS),
            "" if keyword_use.get(system) is None else f"{keyword_use[system]:.1f}%",
            _format_published_scores(system, _DIVERSITY_METRICS),
        ]
        for system in [MAIN_ROW, *(f"{system}-ant" for system in systems)]
    )
    labels = map(_get_metric_label, _DIVERSITY_METRICS)
    return format_markdown_table(
        ["System", "Stories", *labels, "Contains the antonym", "Paper: repeat-4 / distinct-4"], rows
    )


def _get_metric_label(metric_name: str) -> str:
    return get_domain().get_metric(metric_name).label


def _format_score(metric_name: str, system: str, seeds: Sequence[SeedMetrics], paired_system: str | None = None) -> str:
    if not (results := [result for seed in seeds if (result := seed.score_system(metric_name, system, paired_system))]):
        return ""
    low, high = compute_score_interval(metric_name, results)
    deviation = f" ± {stdev(result.jackknife.value for result in results):.2f}" if len(results) > 1 else ""
    return f"{pool_seeds(results).value:.2f}{deviation} ({low:.2f} to {high:.2f})"


def _format_published_scores(system: str, metric_names: Sequence[str]) -> str:
    scores = PUBLISHED_SCORES.get(system)
    return " / ".join(str(scores.get(metric_name, "–")) for metric_name in metric_names) if scores else ""


def _build_trend_rows(seeds: Sequence[SeedMetrics]) -> Iterator[list[str]]:
    for claim, metric_name, higher_system, lower_system in TRENDS:
        differences = (seed.compute_difference(metric_name, higher_system, lower_system) for seed in seeds)
        if results := list(filter(None, differences)):
            effect = pool_seeds(results)
            low, high = effect.compute_interval()
            verdict = "**reproduced**" if low > 0 else "**reversed**" if high < 0 else "inconclusive"
            difference_text = f"{effect.value:.2f} ({low:.2f} to {high:.2f})"
            yield [claim, _get_metric_label(metric_name), f"{higher_system} − {lower_system}", difference_text, verdict]


def _build_budget_rows(profile: Profile, output_directory: Path) -> Iterator[list[str]]:
    def read_training_records(row_name: str | None) -> dict[str, Any]:
        paths = sorted((output_directory / "seed-0" / row_name).glob("*_training.json")) if row_name else []
        return {path.name.removesuffix("_training.json"): read_json(path) for path in paths}

    runner = StepRunner(output_directory)
    sources = dict.fromkeys(SHARED_PART_PRESETS) | {name: row.source for name, row in profile.rows.items()}
    for name, source in sources.items():
        training_step, generation_step = runner.read_record(f"train-{name}-0"), runner.read_record(f"write-{name}-0")
        if training_step:
            source_records = read_training_records(source)
            trained_parts = ", ".join(
                f"{part} ({record['examples']:,})"
                for part, record in read_training_records(name).items()
                if record != source_records.get(part)
            )
            generation_minutes = str(generation_step["minutes"]) if generation_step else ""
            yield [name, trained_parts, str(training_step["minutes"]), generation_minutes]
