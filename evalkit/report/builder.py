"""Assembles results into documents: the full report, and its summary for a notebook."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cntrl.common.formatting import format_count
from evalkit.analysis.data import StudyData
from evalkit.analysis.encoding import VotesByTask
from evalkit.analysis.results import Results
from evalkit.metrics.base import Metric
from evalkit.metrics.domain import MetricDomain
from evalkit.report import adjustments, leaderboards, metric_tables, plots, rater_tables, tables
from evalkit.report.comments import Comment
from evalkit.report.conclusions import build_conclusions
from evalkit.report.control import build_forcing_table
from evalkit.report.document import (
    ALL_FORMATS,
    FILE_FORMATS,
    Block,
    BulletList,
    Document,
    ListItem,
    Paragraph,
    Section,
    Table,
)
from evalkit.report.examples import build_examples
from evalkit.report.flagged_raters import build_flag_blocks
from evalkit.report.formatting import get_rater_noun
from evalkit.report.judge_audit import build_judge_blocks
from evalkit.report.methods import describe_methods
from evalkit.report.next_steps import list_next_steps
from evalkit.report.stopping import build_stopping_blocks
from evalkit.report.warnings import ORIGIN_BANNERS, format_banner
from evalkit.study.tasks import CONTROLLABILITY
from evalkit.study.votes import Origin

_MAX_PLOTTED_PAIRS = 48
_UNPUBLISHED_FORMATS = ("terminal", "html", "markdown")


class ReportContext(NamedTuple):
    name: str
    """The name of the study's directory or archive."""
    character_limit: int
    """The size of the texts in the examples."""
    study_path: Path | None
    """As the user gave it; `None` for an archive, which no command can change."""
    comments: list[Comment]
    note: str = ""


def build_report(
    data: StudyData, votes: VotesByTask, results: Results, domain: MetricDomain, context: ReportContext
) -> Document:
    """The full report of a study: conclusions, result tables, tests, methods, and the raw outputs and votes."""
    rating_blocks: dict[str, list[Block]] = {
        summary.task: [
            tables.build_rating_table(results, summary),
            *plots.plot_ratings(results, summary.task, min_system_count=2),
        ]
        for summary in results.tasks
        if summary.kind != "pairwise"
    }
    control_blocks = rating_blocks.pop(CONTROLLABILITY, [])
    ranked_tasks = [name for name in rating_blocks if len(tables.list_ratings(results, name)) >= tables.MANY_SYSTEMS]
    ranking_section = _build_section(
        "Ranking",
        *_iterate_ranking_blocks(results),
        *(block for name in ranked_tasks for block in rating_blocks.pop(name)),
    )
    opening_sections = _build_opening_sections(results, domain.metrics)
    opening_sections.append(
        _build_section("Flagged raters", *build_flag_blocks(data, votes, results), formats=_UNPUBLISHED_FORMATS)
    )
    is_ranking_first = bool(ranked_tasks) or len({rank.system for rank in results.rankings}) >= tables.MANY_SYSTEMS
    opening_sections.insert(0 if is_ranking_first else len(opening_sections), ranking_section)
    leaderboard_tasks = {entry.task for entry in results.leaderboard}
    # The head-to-head matrices show the same effects as the plots of pairs would, in a fraction of the space.
    has_large_matrices = len(results.comparisons) > _MAX_PLOTTED_PAIRS and all(
        pair.task in leaderboard_tasks for pair in results.comparisons
    )
    sections = [
        *opening_sections,
        _build_section(
            "Preferences",
            tables.build_preference_table(results),
            *plots.split_rows(
                [] if has_large_matrices else plots.plot_majorities(results) + plots.plot_effects(results)
            ),
            adjustments.build_grade_table(results),
            adjustments.build_length_table(results),
        ),
        _build_section(
            "Quality",
            metric_tables.build_quality_table(results, domain),
            *(block for blocks in rating_blocks.values() for block in blocks),
            *plots.plot_against_size(results, domain.size_plot_metrics),
        ),
        _build_section(
            "Control", metric_tables.build_antonym_table(results, domain), *control_blocks, build_forcing_table(results)
        ),
        _build_section(
            "Tests",
            leaderboards.build_difference_table(results),
            tables.build_comparison_table(results),
            tables.build_majority_table(results),
            tables.build_ranking_table(results, [rank for rank in results.rankings if rank.task in leaderboard_tasks]),
            tables.build_rating_difference_table(results),
            tables.build_metric_difference_table(results, domain.metrics),
        ),
        _build_section("Judges", *build_judge_blocks(results), adjustments.build_assistance_table(results)),
        _build_section("Stopping and savings", *build_stopping_blocks(results.design)),
        _build_section(
            "Agreement",
            rater_tables.build_agreement_table(results),
            rater_tables.build_position_table(results),
            formats=FILE_FORMATS,
        ),
        _build_section("Methods", Paragraph(describe_methods(data, results, domain)), formats=FILE_FORMATS),
        _build_section(
            "Votes by judge" if results.origin is Origin.MODEL else "Raters",
            rater_tables.build_rater_table(results),
            rater_tables.build_decision_table(data),
            formats=("html", "markdown"),
        ),
        *_build_next_step_sections(data, results, context.study_path),
        _build_section(
            "Examples",
            *build_examples(data, votes, results, context.comments, context.character_limit),
            formats=("html",),
        ),
    ]
    summary = "; ".join(filter(None, [describe_sample(results), context.note]))
    return Document(f"Evaluation report: {context.name}", summary, format_banner(results), sections)


def build_summary(results: Results, domain: MetricDomain | None) -> Document:
    """Conclusions, warnings and result tables, for a notebook. `domain` is `None` for votes without a study."""
    sections = _build_opening_sections(results, domain.metrics if domain else ())
    sections.append(_build_section("Results", *build_result_tables(results, domain), *build_judge_blocks(results)))
    return Document("Analysis", describe_sample(results), format_banner(results), sections)


def build_result_tables(results: Results, domain: MetricDomain | None) -> list[Table]:
    """The non-empty tables of effects, rankings, ratings and automatic metrics."""
    result_tables = [
        leaderboards.build_leaderboard_table(results),
        leaderboards.build_difference_table(results),
        tables.build_comparison_table(results),
        adjustments.build_length_table(results),
        tables.build_ranking_table(results, results.rankings),
        *(tables.build_rating_table(results, summary) for summary in results.tasks if summary.kind != "pairwise"),
        tables.build_rating_difference_table(results),
    ]
    if domain:
        result_tables.append(metric_tables.build_quality_table(results, domain))
        result_tables.append(tables.build_metric_difference_table(results, domain.metrics))
    return [table for table in result_tables if table.rows]


def describe_sample(results: Results) -> str:
    """The numbers of systems, votes and raters."""
    systems = {system["name"] for system in results.systems if not system["variant"]}
    systems = systems or {system for pair in results.comparisons for system in (pair.system_a, pair.system_b)}
    parts = [format_count(len(systems), "system")]
    if results.origin:
        parts.append(format_count(sum(summary.tally.votes for summary in results.tasks), f"{results.origin} vote"))
    if rater_count := sum(rater.votes > rater.excluded for rater in results.raters):
        parts.append(format_count(rater_count, get_rater_noun(results.origin)))
    return ", ".join(parts)


def _iterate_ranking_blocks(results: Results) -> Iterator[Block]:
    """A task is ranked by its leaderboard if it has one, and otherwise by its Bradley-Terry strengths."""
    leaderboard_tasks = dict.fromkeys(entry.task for entry in results.leaderboard)
    for summary in results.tasks:
        yield from plots.plot_leaderboard(results, summary.task) or plots.plot_ranking(results, summary.task)
    yield leaderboards.build_leaderboard_table(results)
    yield from (leaderboards.build_matrix(results, task_name) for task_name in leaderboard_tasks)
    yield tables.build_ranking_table(results, [rank for rank in results.rankings if rank.task not in leaderboard_tasks])


def _build_next_step_sections(data: StudyData, results: Results, study_path: Path | None) -> Iterator[Section]:
    """Report files may be shared, so their commands have no local path."""
    if study_path and (steps := list_next_steps(data, results, Path(), is_shared=True)):
        yield Section(
            "Next steps", [Paragraph("Run these in the study's directory."), BulletList(steps)], ("html", "markdown")
        )
        yield Section(
            "Next steps", [BulletList(list_next_steps(data, results, study_path, is_shared=False))], ("terminal",)
        )


def _build_opening_sections(results: Results, metrics: Sequence[Metric]) -> list[Section]:
    warnings = [ListItem(warning) for warning in results.warnings if warning != ORIGIN_BANNERS.get(results.origin)]
    return [
        _build_section("Conclusions", BulletList(build_conclusions(results, metrics))),
        _build_section("Warnings", BulletList(warnings)),
    ]


def _build_section(title: str, *blocks: Block, formats: tuple[str, ...] = ALL_FORMATS) -> Section:
    return Section(title, [block for block in blocks if not _is_empty(block)], formats)


def _is_empty(block: Block) -> bool:
    return (isinstance(block, Table) and not block.rows) or (isinstance(block, BulletList) and not block.items)
