"""Copying and deleting all rows of one origin, in every table that has an `origin` column."""

import sqlite3

from evalkit.study.votes import Origin

_ORIGIN_CONDITION = "vote IN (SELECT key FROM votes WHERE origin = ?)"


def copy_origin_rows(source: sqlite3.Connection, target: sqlite3.Connection, origin: Origin) -> None:
    """Copy the rows of `origin` in order. Votes get new ids, since `target` may have used theirs."""
    for table, columns in _list_tables(source).items():
        names = [f'"{name}"' for name in columns if (table, name) != ("votes", "id")]
        rows = source.execute(f"SELECT {', '.join(names)} FROM {table} WHERE origin = ? ORDER BY rowid", (origin,))
        placeholders = ", ".join("?" * len(names))
        target.executemany(f"INSERT OR IGNORE INTO {table} ({', '.join(names)}) VALUES ({placeholders})", rows)
    exclusions = source.execute(f"SELECT vote, reason FROM exclusions WHERE {_ORIGIN_CONDITION}", (origin,))
    target.executemany("INSERT OR IGNORE INTO exclusions (vote, reason) VALUES (?, ?)", exclusions)
    terms = source.execute("SELECT name, value FROM crowd_notes WHERE name = ?", (f"terms of {origin}",))
    target.executemany("INSERT OR REPLACE INTO crowd_notes VALUES (?, ?)", terms)


def delete_origin_rows(connection: sqlite3.Connection, origin: Origin) -> None:
    connection.execute(f"DELETE FROM exclusions WHERE {_ORIGIN_CONDITION}", (origin,))
    for table in _list_tables(connection):
        connection.execute(f"DELETE FROM {table} WHERE origin = ?", (origin,))


def _list_tables(connection: sqlite3.Connection) -> dict[str, list[str]]:
    """Return the column names of each table that has an `origin` column."""
    tables = [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    query = "SELECT name FROM pragma_table_info(?)"
    columns = {table: [name for (name,) in connection.execute(query, (table,))] for table in tables}
    return {table: names for table, names in columns.items() if "origin" in names}
