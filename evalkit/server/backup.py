"""Consistent copies of a server's data, whether or not the server is running."""

from contextlib import closing
from pathlib import Path

from cntrl.common.errors import InputError
from evalkit.server.database import (
    DATABASE_NAME,
    check_integrity,
    connect_to_database,
    get_wal_path,
    write_database_atomically,
)


def create_backup(data_directory: Path, output_path: Path, *, overwrite: bool = False) -> tuple[int, int]:
    """Write a snapshot of the database to `output_path`. Returns its HIT count and its answer count."""
    source_path = data_directory / DATABASE_NAME
    if not source_path.is_file():
        raise InputError(f"--data {data_directory}: no {DATABASE_NAME} there. Use the directory of `evalkit serve`.")
    _validate_output_path(output_path, data_directory, overwrite)
    with closing(connect_to_database(source_path)) as source, write_database_atomically(output_path) as backup:
        # One step is one read transaction. In WAL mode it neither blocks writers nor restarts when they commit.
        source.backup(backup, pages=-1)
        # The copy inherits WAL mode. Without it, it is a single file that also opens on read-only media.
        backup.execute("PRAGMA journal_mode = DELETE")
        check_integrity(backup, source_path)
        hit_count, answer_count = backup.execute(
            "SELECT (SELECT count(*) FROM hits WHERE NOT deleted),"
            " (SELECT count(*) FROM assignments WHERE arrival IS NOT NULL AND expected IS NULL)"
        ).fetchone()
        _validate_output_path(output_path, data_directory, overwrite)  # it may have been created during the copy
    return hit_count, answer_count


def _validate_output_path(output_path: Path, data_directory: Path, overwrite: bool) -> None:
    if output_path.resolve().parent == data_directory.resolve():
        raise InputError(f"{output_path} is in the data directory. Write the backup outside {data_directory}.")
    if output_path.exists() and not output_path.is_file():
        raise InputError(f"{output_path} is not a regular file. Give a file name, such as backups/{DATABASE_NAME}.")
    if (wal_path := get_wal_path(output_path)).exists():
        raise InputError(
            f"{wal_path} exists, so a server is using {output_path} or did not stop cleanly. Choose another path."
        )
    if output_path.exists() and not overwrite:
        raise InputError(f"{output_path} already exists. Choose another path, or pass --overwrite to replace it.")
