"""Correlates per-output metrics with a study's votes."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from cntrl.common.errors import InputError
from cntrl.common.formatting import format_count
from cntrl.common.progress import console_output, logger
from cntrl.config.settings import DEFAULT_MODEL
from evalkit.analysis.correlation import Correlation, CorrelationResults, RatedItems, correlate_scores
from evalkit.analysis.data import StudyData, parse_origin
from evalkit.analysis.serialization import to_frame, to_json
from evalkit.api.arguments import to_list
from evalkit.api.study import StudyLike, open_study
from evalkit.importing.scores import read_scores
from evalkit.metrics.domain import MetricDomain
from evalkit.metrics.ngrams import has_repeat
from evalkit.report.correlation import build_correlation_document
from evalkit.report.document import Document
from evalkit.report.formats.html import render_fragment
from evalkit.study.records import Output

METRIC_NAMES = ("length", "repeat", "story-score", "perplexity")
_DEFAULT_METRIC_NAMES = ("length", "repeat")


@dataclass(frozen=True, repr=False)
class CorrelationAnalysis:
    """The result of `correlate_metrics`. A notebook displays it as a table."""

    _results: CorrelationResults

    @property
    def origin(self) -> str:
        """The source of the votes: `human`, `model`, `sandbox` or `rehearsal`."""
        return str(self._results.origin)

    @property
    def correlations(self) -> pd.DataFrame:
        """One row per task and metric, with `pearson`, `spearman`, `kendall`, `within_systems` and their intervals."""
        return to_frame(self._results.correlations, Correlation)

    @property
    def warnings(self) -> list[str]:
        """For each task with items that lack a score, how many were left out."""
        return list(self._results.warnings)

    @property
    def document(self) -> Document:
        """The table that `evalkit correlate` prints, independent of any output format."""
        return build_correlation_document(self._results)

    def to_dict(self) -> dict[str, Any]:
        """Return the output of `evalkit correlate --json`."""
        return to_json(self._results)

    def __repr__(self) -> str:
        count_text = format_count(len(self._results.correlations), "correlation")
        return f"<CorrelationAnalysis: {count_text} with {self.origin} votes>"

    def _repr_html_(self) -> str:
        return render_fragment(self.document)


def correlate_metrics(
    study: StudyLike,
    *,
    task: str | Sequence[str] = (),
    metric: str | Sequence[str] = (),
    scores: str | PathLike[str] | None = None,
    perplexity_model: str = "openai-community/gpt2",
    scorer: str = DEFAULT_MODEL,
    origin: str | None = None,
    verbose: bool = False,
) -> CorrelationAnalysis:
    """Correlate per-output metrics with each item's mean vote. All metrics use the items that have every score.

    Args:
        study: The study, or its directory.
        task: One or more task names. The default is every pairwise, scale and rate task.
        metric: One or more of `length`, `repeat`, `story-score` and `perplexity`. The last two run a model. Without
            `scores`, the default is `length` and `repeat`.
        scores: A table of your own metrics: `story_id` (or `system` and `item`), and a numeric column per metric.
        perplexity_model: The language model for `perplexity`.
        scorer: The cntrl model for `story-score`.
        origin: Which votes to use, as for `analyze_study`.
        verbose: Whether to show progress on standard error.

    Returns:
        Pearson, Spearman and Kendall correlations with bootstrap intervals.

    Raises:
        InputError: A metric or task is unknown, `scores` is invalid, or the study lacks the rated texts.

    Example:
        >>> evalkit.correlate_metrics("study", metric="length", scores="my-metrics.csv").correlations
    """
    metric_names = _list_names(metric) or ([] if scores else list(_DEFAULT_METRIC_NAMES))
    for name in metric_names:
        if name not in METRIC_NAMES:
            raise InputError(f"`metric` must be one of {', '.join(METRIC_NAMES)}, not {name!r}.")
    study = open_study(study)
    with console_output(verbose):
        data = StudyData.from_study(study, parse_origin(origin))
        logger.info("Correlating...")
        items = RatedItems.from_study_data(data, _list_names(task))
        table = pd.DataFrame(index=items.list_rated_keys())
        if scores:
            table = table.join(read_scores(Path(scores), items.output_keys, items.outputs), how="inner")
        if metric_names:
            outputs = [items.outputs[key] for key in table.index if key in items.outputs]
            if not outputs:
                raise InputError(
                    f"{study.path} does not contain the rated texts. Import its files again with --text (or --text-a "
                    "and --text-b), or pass --scores without --metric."
                )
            computed_scores = _score_outputs(outputs, metric_names, study.domain, perplexity_model, scorer)
            table = table.rename(columns={name: f"{name} (file)" for name in computed_scores}).join(
                computed_scores, how="inner"
            )
        return CorrelationAnalysis(correlate_scores(items.by_task, table, data.origin, study.read_settings().seed))


def _list_names(names: str | Sequence[str]) -> list[str]:
    return list(dict.fromkeys(to_list(names)))


def _score_outputs(
    outputs: Sequence[Output],
    metric_names: Sequence[str],
    domain: MetricDomain,
    perplexity_model: str,
    scorer_name: str,
) -> pd.DataFrame:
    """A column for each of `metric_names`, indexed by output id."""
    tokenized_outputs, texts = domain.tokenize_outputs(outputs), [output.sentences for output in outputs]
    columns: dict[str, Sequence[float | None]] = {}
    for name in metric_names:
        if name == "length":
            columns[name] = [len(tokens) for tokens in tokenized_outputs]
        elif name == "repeat":
            columns[name] = [has_repeat(tokens) for tokens in tokenized_outputs]
        else:
            from evalkit.domains.models import compute_log_perplexities, compute_story_scores  # imports torch

            if name == "story-score":
                columns[name] = compute_story_scores(texts, scorer_name)
            else:
                columns["log-perplexity"] = compute_log_perplexities(texts, perplexity_model)
    return pd.DataFrame(columns, [output.id for output in outputs], dtype=float)
