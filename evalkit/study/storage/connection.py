"""Opening study.sqlite, and reporting its storage failures as `InputError`."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from filelock import FileLock

from cntrl.common.errors import InputError
from cntrl.common.files import write_atomically
from evalkit.study.storage.schema import migrate_schema

BUSY_TIMEOUT_SECONDS = 60

_CORRUPT_MESSAGE = (
    "is truncated or corrupt. Restore it from a backup. If you have none, see `The database` in docs/studies.md."
)
_READ_ONLY_MESSAGE = (
    "is read-only, so nothing was saved. Make the file and its directory writable, and run the command again."
)
_MESSAGES_BY_CODE = {
    sqlite3.SQLITE_CORRUPT: _CORRUPT_MESSAGE,
    sqlite3.SQLITE_NOTADB: _CORRUPT_MESSAGE,
    sqlite3.SQLITE_READONLY: _READ_ONLY_MESSAGE,
    sqlite3.SQLITE_FULL: "cannot be written: the disk is full. Free some space, and run the command again.",
    sqlite3.SQLITE_IOERR: "had an I/O error. Check the disk's free space and your quota, and run the command again.",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened. Check its permissions, its directory's, and the disk's free space.",
    sqlite3.SQLITE_BUSY: "is locked by another process. Wait for that process to end, and run the command again.",
}
_WRITE_FAILURE_CODES = {sqlite3.SQLITE_READONLY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN}


class DatabaseWriteError(InputError):
    """study.sqlite is read-only, or its disk is full or failing."""


def lock_database(connection: sqlite3.Connection) -> None:
    """Take the write lock until the transaction ends. An open transaction is assumed to have written already."""
    if not connection.in_transaction:
        connection.execute("BEGIN IMMEDIATE")


def is_writable(path: Path) -> bool:
    """Whether the database at `path` may be created or changed. Its rollback journal needs the directory too."""
    return os.access(path.parent, os.W_OK) and (not path.exists() or os.access(path, os.W_OK))


@contextmanager
def open_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Connect with the current schema. Commits on exit, or rolls back on an exception.

    If the file cannot be created or migrated, queries run on a migrated temporary copy and writes fail.
    """
    write_failure = None
    try:
        with ExitStack() as stack:
            if not path.exists() and is_writable(path):
                write_failure = _try_write(lambda: _create_database(path))
            connection = stack.enter_context(closing(_create_connection(path)))
            if path.exists():
                _check_file_size(connection, path)
            if write_failure := write_failure or _try_write(lambda: migrate_schema(connection, path)):
                source_connection, connection = connection, stack.enter_context(closing(sqlite3.connect("")))
                source_connection.backup(connection)
                migrate_schema(connection, path)
                connection.execute("PRAGMA query_only = ON")
            with connection:
                yield connection
    except Exception as error:
        code = _get_error_code(error)
        if code not in _MESSAGES_BY_CODE:
            raise
        cause = write_failure if write_failure and code == sqlite3.SQLITE_READONLY else code
        error_type = DatabaseWriteError if code in _WRITE_FAILURE_CODES else InputError
        raise error_type(f"{path} {_MESSAGES_BY_CODE[cause]}") from error


def _create_connection(path: Path) -> sqlite3.Connection:
    if not path.exists():
        connection = sqlite3.connect(":memory:")
        connection.execute("PRAGMA query_only = ON")
        return connection
    mode = "rw" if is_writable(path) else "ro"
    return sqlite3.connect(f"{path.resolve().as_uri()}?mode={mode}", uri=True, timeout=BUSY_TIMEOUT_SECONDS)


def _create_database(path: Path) -> None:
    """The file appears atomically, so an empty study.sqlite always means truncation."""
    with FileLock(path.with_name(".database.lock")):
        if not path.exists():
            with write_atomically(path) as temporary_path, closing(sqlite3.connect(temporary_path)) as connection:
                migrate_schema(connection, path)


def _check_file_size(connection: sqlite3.Connection, path: Path) -> None:
    """SQLite reads an empty file as a new database, and pads a truncated last page with zeros."""
    with connection:
        connection.execute("BEGIN")  # the shared lock keeps writers from resizing the file
        page_count = connection.execute("PRAGMA page_count").fetchone()[0]
        page_size = connection.execute("PRAGMA page_size").fetchone()[0]
        if not 0 < page_count * page_size <= path.stat().st_size:
            raise InputError(f"{path} {_CORRUPT_MESSAGE}")


def _try_write(write: Callable[[], None]) -> int | None:
    """Return the SQLite result code if `write` failed for lack of permission or disk space."""
    try:
        write()
    except sqlite3.Error as error:
        if (code := _get_error_code(error)) not in _WRITE_FAILURE_CODES:
            raise
        return code
    return None


def _get_error_code(error: Exception) -> int:
    """Return the primary SQLite result code, or 0. pandas wraps SQLite's exceptions in its own."""
    source_error = error if isinstance(error, sqlite3.Error | InputError) else error.__cause__
    return getattr(source_error, "sqlite_errorcode", 0) & 0xFF
