"""The document that `evalkit correlate` prints."""

from evalkit.analysis.correlation import CorrelationResults
from evalkit.report.document import Document, Paragraph, Section, Table
from evalkit.report.formatting import RAW_SCORE, format_estimate
from evalkit.report.warnings import ORIGIN_BANNERS
from evalkit.stats.correlation import RESAMPLE_COUNT


def build_correlation_document(results: CorrelationResults) -> Document:
    rows = []
    for correlation in results.correlations:
        coefficients = (correlation.pearson, correlation.spearman, correlation.kendall, correlation.within_systems)
        cells = [format_estimate(coefficient, RAW_SCORE) for coefficient in coefficients]
        rows.append([correlation.task, correlation.metric, f"{correlation.items:,}", *cells])
    header = ["Task", "Metric", "Items", "Pearson", "Spearman", "Kendall", "Pearson within systems"]
    note = f"95% intervals, from {RESAMPLE_COUNT:,} resamples of the prompts, are in parentheses."
    table = Table("Correlation with each item's mean vote", header, rows, text_columns=2, note=note)
    section = Section("Correlations", [table, *map(Paragraph, results.warnings)])
    banner = ORIGIN_BANNERS.get(results.origin, "")
    return Document("Metrics against votes", f"{results.origin} votes", banner, [section])
