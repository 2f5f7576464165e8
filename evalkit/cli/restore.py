"""`evalkit restore`."""

from enum import StrEnum
from typing import Annotated

import typer

from cntrl.common.formatting import format_count
from evalkit.cli.options import DEFAULT_STUDY, StudyOption


class UnverifiedAction(StrEnum):
    EXCLUDE = "exclude"
    KEEP = "keep"


def run_restore(
    study: StudyOption = DEFAULT_STUDY,
    archive: Annotated[
        int | None, typer.Option(metavar="N", help="Restore the outputs and sandbox votes of the study's archive/N.")
    ] = None,
    unverified: Annotated[
        UnverifiedAction | None,
        typer.Option(help="For votes whose HITs no longer match the files, if the study has no copy of their text."),
    ] = None,
) -> None:
    """Restore the texts and system names that raters judged, or an archive. The replaced files are archived.

    \b
    Examples:
      evalkit restore --study study
      evalkit restore --study study --archive 1
    """
    from evalkit.api.restore import restore_study

    result = restore_study(study, archive=archive, unverified=unverified.value if unverified else None)
    if archive is not None:
        print(f"Restored archive {archive}.")
        return
    if unverified:
        print(f"{'Excluded' if unverified == 'exclude' else 'Kept'} {format_count(result.vote_count, 'vote')}.")
    print(f"Restored {format_count(result.record_count, 'judged record')}. The files match what raters saw.")
