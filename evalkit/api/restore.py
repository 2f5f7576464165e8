"""Undoing edits to judged texts, and restoring archives."""

import html
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from cntrl.common.errors import InputError
from cntrl.common.progress import console_output
from evalkit.api.study import Study, StudyLike, open_study
from evalkit.study.restoring import resolve_unverified_hits, restore_archive, restore_judged_records
from evalkit.study.votes import TRIAL_ORIGINS


@dataclass(frozen=True)
class RestoreResult:
    """What `restore_study` changed.

    Attributes:
        record_count: The number of judged outputs, pairs, prompts and systems that were restored. 0 with `archive`.
        vote_count: The number of votes that `unverified` excluded or kept.
        backup_path: The new archive that holds the replaced files, or None if no file was replaced.
    """

    record_count: int
    vote_count: int
    backup_path: Path | None

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as JSON values."""
        return asdict(self) | {"backup_path": str(self.backup_path) if self.backup_path else None}

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def restore_study(
    study: StudyLike,
    *,
    archive: int | None = None,
    unverified: Literal["exclude", "keep"] | None = None,
    verbose: bool = False,
) -> RestoreResult:
    """Restore the texts and system names that raters judged, or an archive. The replaced files are archived.

    Args:
        study: The study or its directory.
        archive: Instead, restore the outputs and the sandbox and rehearsal votes of `archive/N` in the study.
        unverified: What to do with votes whose HITs no longer match the files, if the study has no copy of their
            text: `"exclude"` them, or `"keep"` them if only a task's wording was edited.
        verbose: Print messages to standard error.

    Returns:
        The counts of restored records and affected votes, and the location of the replaced files.

    Raises:
        InputError: The archive does not exist or would replace judged texts, a sandbox is running, or the files
            still differ from the published HITs.

    Example:
        ```python
        evalkit.restore_study("study").record_count
        ```
    """
    if archive is not None and unverified:
        raise InputError("Give either --archive or --unverified, not both.")
    if unverified not in (None, "exclude", "keep"):
        raise InputError(f'unverified must be "exclude" or "keep", not {unverified!r}.')
    study = open_study(study)
    with console_output(verbose):
        if archive is not None:
            _check_no_local_server(study)
            return RestoreResult(0, 0, restore_archive(study, archive))
        record_count, backup_path = restore_judged_records(study)
        vote_count = resolve_unverified_hits(study, should_exclude=unverified == "exclude") if unverified else 0
        study.read_contents()  # raises InputError if a mismatch remains
    return RestoreResult(record_count, vote_count, backup_path)


def _check_no_local_server(study: Study) -> None:
    """Raise `InputError` if another command is serving the study's sandbox or rehearsal."""
    from evalkit.collection.sandbox import start_local_server

    for origin in TRIAL_ORIGINS:
        if (study.path / origin).exists():
            with start_local_server(study.path, origin):
                pass
