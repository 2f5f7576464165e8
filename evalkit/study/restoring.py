"""Restoring a study's judged records, or one of its archives. The replaced files are archived first."""

import shutil
from pathlib import Path

from cntrl.common.errors import InputError
from cntrl.common.files import attribute_write_errors
from cntrl.common.formatting import format_count
from cntrl.common.progress import logger
from evalkit.study.archive import (
    copy_file,
    create_archive,
    list_archives,
    log_archive,
    move_server_data,
)
from evalkit.study.directory import StudyDirectory
from evalkit.study.judged import find_item_votes, find_unrecorded_items, has_editable_wording, record_judged_items
from evalkit.study.reverting import revert_contents
from evalkit.study.storage import judged_records as storage
from evalkit.study.storage.connection import lock_database
from evalkit.study.storage.origin_rows import copy_origin_rows, delete_origin_rows
from evalkit.study.storage.votes import exclude_votes
from evalkit.study.votes import REAL_ORIGINS, TRIAL_ORIGINS, Origin

TEXT_CHANGED_REASON = "text changed after publication"


def restore_judged_records(study: StudyDirectory) -> tuple[int, Path | None]:
    """Write the judged records back, and drop lines that cannot be parsed.

    Returns the count of restored records, and the archive of the edited files if there were any.
    """
    with study.lock_outputs(), study.open_database() as connection:
        lock_database(connection)
        contents = study.read_unverified_contents(skip_invalid=True)
        judged_records = storage.read_records(connection, *REAL_ORIGINS)
        changes = contents.find_changes(judged_records)
        if not changes and not study.has_invalid_lines():
            return 0, None
        archive = create_archive(study, connection)
        study.write_contents(revert_contents(contents, judged_records))
    logger.info(f"The edited files are kept in {archive.path}.")
    return len(changes), archive.path


def resolve_unverified_hits(study: StudyDirectory, *, should_exclude: bool) -> int:
    """Resolve live HITs whose keys do not match the files. Returns the count of votes that were excluded or kept."""
    contents = study.read_unverified_contents()
    with study.open_database() as connection:
        lock_database(connection)
        hits = find_unrecorded_items(study, connection, contents, Origin.HUMAN).mismatched
        vote_keys = find_item_votes(connection, Origin.HUMAN, hits.values())
        if should_exclude:
            exclude_votes(connection, vote_keys, TEXT_CHANGED_REASON)
            storage.delete_published_items(connection, Origin.HUMAN, hits)
        elif edited_hits := [hit for hit in hits.values() if not has_editable_wording(contents, hit)]:
            hit_summary = format_count(len(edited_hits), "HIT")
            raise InputError(
                f"--unverified keep: a task's wording cannot explain the mismatch of {hit_summary}, "
                f"such as `{edited_hits[0].item}` in {edited_hits[0].task}. Undo the edit, or use --unverified exclude."
            )
        else:
            record_judged_items(connection, Origin.HUMAN, contents, hits.values())
    return len(vote_keys)


def restore_archive(study: StudyDirectory, number: int) -> Path:
    """Replace the outputs, the systems and all sandbox and rehearsal data, whose servers must not be running.

    Returns the path of the new archive that holds the replaced data.
    """
    archives = list_archives(study)
    if number not in archives:
        numbers = ", ".join(map(str, archives)) or "none"
        raise InputError(f"--archive {number}: {study.path / 'archive'} has no such archive. It has: {numbers}.")
    source_archive = archives[number]
    contents = source_archive.read_unverified_contents()
    study.read_contents()
    with study.lock_outputs(), study.open_database() as connection, source_archive.open_database() as source_connection:
        lock_database(connection)
        if contents.find_changes(storage.read_records(connection, *REAL_ORIGINS)):
            raise InputError(
                f"--archive {number} would replace texts that were published or judged, so nothing was restored. "
                f"Read it as a separate study, with --study {source_archive.path}."
            )
        backup = create_archive(study, connection)
        for origin in TRIAL_ORIGINS:
            # Server data is archived only when it is replaced, so the next archive that has any holds this one's.
            directories = (
                archive.path / origin for archive_number, archive in archives.items() if archive_number >= number
            )
            if directory := next((path for path in directories if path.exists()), None):
                move_server_data(study, backup, origin)
                with attribute_write_errors(study.path / origin):
                    shutil.copytree(directory, study.path / origin)
            delete_origin_rows(connection, origin)
            copy_origin_rows(source_connection, connection, origin)
        study.write_contents(contents)
        for file_name in ("losses.jsonl", "fingerprints.jsonl"):
            if (source_archive.path / file_name).exists():
                copy_file(source_archive.path / file_name, study.path / file_name)
            else:
                (study.path / file_name).unlink(missing_ok=True)
    log_archive(study, backup, "The stories and the sandbox and rehearsal votes from before this command")
    return backup.path
