"""Schema migrations. `migrations/NNN_name.sql` upgrades `PRAGMA user_version` from NNN - 1 to NNN.

A released migration is never edited: a schema change is a new file with the next number.
"""

import sqlite3
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from cntrl.common.errors import InputError


@cache
def load_migrations() -> tuple[str, ...]:
    """The SQL scripts in order. Their count is the current schema version."""
    paths = sorted(Path(__file__).with_name("migrations").glob("*.sql"))
    return tuple(path.read_text(encoding="utf-8") for path in paths)


def migrate_schema(connection: sqlite3.Connection, path: Path) -> None:
    """Apply all pending migrations in one transaction. `path` names the database in error messages."""
    migrations = load_migrations()
    if _read_version(connection, path) == len(migrations):
        return
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        # Read again under the write lock: another process may have migrated the database meanwhile.
        for script in migrations[_read_version(connection, path) :]:
            for statement in _split_statements(script):
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {len(migrations)}")


def _read_version(connection: sqlite3.Connection, path: Path) -> int:
    version, supported_version = connection.execute("PRAGMA user_version").fetchone()[0], len(load_migrations())
    if version > supported_version:
        raise InputError(
            f"{path} has schema version {version}, from a later release; this release reads up to version "
            f"{supported_version}. Upgrade the kit."
        )
    return version


def _split_statements(script: str) -> Iterator[str]:
    """`executescript` cannot be used, because it commits the open transaction."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
    yield statement
