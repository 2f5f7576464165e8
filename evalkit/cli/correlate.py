"""`evalkit correlate`."""

from pathlib import Path
from typing import Annotated

import typer

from cntrl.common.cli import JsonFlag, print_json
from cntrl.config.settings import DEFAULT_MODEL
from evalkit.cli.options import DEFAULT_STUDY, StudyOption
from evalkit.cli.report import OriginOption


def run_correlation(
    study: StudyOption = DEFAULT_STUDY,
    task: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Repeatable. Default: every task.")] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="length, repeat, story-score or perplexity. Repeatable. Default, without --scores: length and repeat.",
        ),
    ] = None,
    scores: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Your own metrics: a table of story_id (or system and item) and numbers."),
    ] = None,
    perplexity_model: Annotated[
        str, typer.Option(metavar="MODEL", help="The language model for --metric perplexity.")
    ] = "openai-community/gpt2",
    scorer: Annotated[str, typer.Option(metavar="MODEL", help="The model for --metric story-score.")] = DEFAULT_MODEL,
    origin: OriginOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Correlate per-output metrics with a study's votes.

    Example: evalkit correlate --study study --metric story-score --metric length --scores my-metric.csv
    """
    from evalkit.api.correlation import correlate_metrics
    from evalkit.report.formats.terminal import print_document

    analysis = correlate_metrics(
        study,
        task=task or (),
        metric=metric or (),
        scores=scores,
        perplexity_model=perplexity_model,
        scorer=scorer,
        origin=origin,
    )
    if as_json:
        print_json(analysis.to_dict())
    else:
        print_document(analysis.document)
