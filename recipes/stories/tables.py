"""The tables of reports/stories.md, from a study and the judges' answers."""

from pathlib import Path
from typing import Any

import pandas as pd

import evalkit
from evalkit.generation.antonyms import ANTONYM_SUFFIX, VARIANT_SUFFIXES
from recipes.steps import format_markdown_table

SYSTEM = "cntrl"
_KEYWORD_METRICS = ("keyword_chosen", "keyword_forced")
COMPARISONS_BY_TASK = {
    "consistency": [(SYSTEM, name) for name in ("previous", "untuned", "facts", "people")],
    "coherence": [*((SYSTEM, name) for name in ("previous", "untuned", "facts")), ("cntrl-124m", "previous")],
    "controllability": [(SYSTEM, "people")],
}


def format_tables(study_directory: Path, results_directory: Path) -> str:
    for task, comparisons in COMPARISONS_BY_TASK.items():
        evalkit.run_judge(
            study_directory, {"claude": results_directory / f"{task}.csv"}, tasks=task, compare=comparisons
        )
    analysis = evalkit.analyze_study(study_directory)
    metrics = analysis.systems.set_index("name")
    sections = [
        _format_quality(analysis, metrics),
        _format_coherence(analysis),
        _format_control(analysis, metrics),
        _format_antonyms(results_directory, metrics),
    ]
    return "\n\n".join(sections)


def _format_quality(analysis: evalkit.Analysis, metrics: pd.DataFrame) -> str:
    differences = analysis.rating_differences.query("task == 'consistency' and system_a == @SYSTEM")
    gains = {row["system_b"]: _format_interval(row, "effect", "", 100) for row in differences.to_dict("records")}
    rows = [
        [
            row["system"],
            _format_interval(row, "mean", "mean_", 100),
            gains.get(row["system"], ""),
            *(f"{metrics.at[row['system'], name]:.1f}" for name in ("repeat_4", "distinct_4")),
        ]
        for row in analysis.ratings.query("task == 'consistency'").to_dict("records")
    ]
    return format_markdown_table(["System", "Consistent, %", f"{SYSTEM} minus it", "Repeat-4", "Distinct-4"], rows)


def _format_coherence(analysis: evalkit.Analysis) -> str:
    rows = [
        [f"{row['system_a']} against {row['system_b']}", _format_interval(row, "effect", "", 1)]
        for row in analysis.comparisons.to_dict("records")
    ]
    return format_markdown_table(["Coherence", "Mean vote, from -1 to 1"], rows)


def _format_control(analysis: evalkit.Analysis, metrics: pd.DataFrame) -> str:
    rows = []
    for rating in analysis.ratings.query("task == 'controllability'").to_dict("records"):
        name = rating["system"] if rating["system"].endswith(VARIANT_SUFFIXES) else rating["system"] + ANTONYM_SUFFIX
        shares = ("" if rating["placebo"] else f"{metrics.at[name, key]:.0f}" for key in _KEYWORD_METRICS)
        rows.append([name, str(metrics.at[name, "stories"]), _format_interval(rating, "mean", "mean_", 100), *shares])
    return format_markdown_table(["System", "Variants", "Follows the antonym, %", "Chosen, %", "Forced, %"], rows)


def _format_antonyms(results_directory: Path, metrics: pd.DataFrame) -> str:
    labels = pd.read_csv(results_directory / "opposites.csv")["is_opposite"]
    story_count = metrics.at[SYSTEM, "stories"]
    return (
        f"{len(labels)} of {story_count} stories ({len(labels) / story_count:.1%}) have an antonym, and {labels.sum()} "
        f"of these ({labels.mean():.1%}) are opposites in the sense of their sentence."
    )


def _format_interval(row: Any, column: str, interval_prefix: str, scale: int) -> str:
    values = (row[column], row[f"{interval_prefix}ci_low"], row[f"{interval_prefix}ci_high"])
    return "{} ({} to {})".format(*(f"{scale * value:.{2 if scale == 1 else 1}f}" for value in values))
