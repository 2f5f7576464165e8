"""The `commitments` table: one JSON document of design parameters per origin and item group."""

import sqlite3
from collections.abc import Mapping

from evalkit.study.votes import Origin


def read_registration_json(connection: sqlite3.Connection, origin: Origin) -> dict[str, str]:
    """Return the documents by group id. A group that was never published, as after a declined cost, is omitted."""
    rows = connection.execute(
        "SELECT grp, terms FROM commitments JOIN panels USING (origin, grp) WHERE origin = ?"
        " ORDER BY commitments.rowid",
        (origin,),
    )
    return dict(rows)


def write_registration_json(connection: sqlite3.Connection, origin: Origin, documents: Mapping[str, str]) -> None:
    """Insert or replace `documents`, which are given by group id."""
    connection.executemany(
        "INSERT INTO commitments VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET terms = excluded.terms",
        ((origin, group_id, document) for group_id, document in documents.items()),
    )
