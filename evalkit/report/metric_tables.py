"""The tables of automatic metrics, which correspond to Tables 4 and 5 of Xu et al. (2020)."""

from collections.abc import Sequence
from typing import Any

from evalkit.analysis.results import Results
from evalkit.metrics.base import Metric
from evalkit.metrics.comparability import label_vocabularies
from evalkit.metrics.domain import MetricDomain
from evalkit.report.document import Table
from evalkit.report.formatting import MISSING_CELL, PERCENTAGE_POINTS, format_estimate, format_number


def build_quality_table(results: Results, domain: MetricDomain) -> Table:
    """Each system's automatic metrics and consistency rate."""
    rates = {rating.system: rating.majority_rate for rating in results.ratings if rating.task == "consistency"}
    systems = [system for system in results.systems if system["stories"] and not system["variant"]]
    metrics = [metric for metric in domain.metrics if not metric.variants_only]
    notes = [metric.note for metric in metrics if any(system.get(metric.name) is not None for system in systems)]
    header = ["System", domain.count_header, *(metric.header for metric in metrics), "Consistency ↑"]
    rows = [
        [*_format_system_cells(system, metrics), format_estimate(rates.get(system["name"]), PERCENTAGE_POINTS)]
        for system in systems
    ]
    # Perplexities are comparable only within a vocabulary, so each vocabulary gets its own column.
    if vocabularies := label_vocabularies(systems):
        index, labels = header.index(domain.get_metric("perplexity").header), list(dict.fromkeys(vocabularies.values()))
        header[index : index + 1] = [f"Perplexity, {label}" for label in labels]
        for row in rows:
            row[index : index + 1] = [
                row[index] if vocabularies.get(row[0]) == label else MISSING_CELL for label in labels
            ]
    caption = "Automatic metrics and consistency" if any(rates.values()) else "Automatic metrics"
    return Table(caption, header, rows, note=" ".join(filter(None, [domain.metric_note, *notes]))).drop_empty_columns()


def build_antonym_table(results: Results, domain: MetricDomain) -> Table:
    """The automatic metrics of the antonym variants and of their original systems."""
    names = {system["name"] for system in results.systems if system["variant"]}
    names |= {name.removesuffix("-ant") for name in names}
    systems = {
        system["name"]: system
        for system in results.systems
        if system["name"] in names and (system["stories"] or system["variant"])
    }
    notes = ["In percent. Distinct-4 decreases as a set grows, so compare it only between sets of equal size."]
    notes += dict.fromkeys(
        metric.note
        for metric in domain.antonym_metrics
        if metric.note and metric.variants_only and any(row.get(metric.name) is not None for row in systems.values())
    )
    return Table(
        f"{domain.name.capitalize()} after a keyword became its antonym",
        ["System", domain.count_header, *(metric.header for metric in domain.antonym_metrics)],
        [_format_system_cells(systems[name], domain.antonym_metrics) for name in sorted(systems)],
        note=" ".join(notes),
    ).drop_empty_columns()


def _format_system_cells(system: dict[str, Any], metrics: Sequence[Metric]) -> list[str]:
    cells = {metric.name: format_number(system.get(metric.name), metric.decimals) for metric in metrics}
    if system.get("perplexity_is_bound") and "perplexity" in cells:
        cells["perplexity"] = f"at most {cells['perplexity']}"
    return [system["name"], f"{system['stories']:,}", *cells.values()]
