"""The tables that record what a study has published. They contain no credential, token or invitation link.

The rating server knows which HITs exist. These tables map each HIT to its item, and are written before it is created.
"""

import json
import sqlite3
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from evalkit.study.votes import Origin

_SEED_KEY, _CLOSE_COUNT_KEY, _RECRUITMENT_KEY = "seed", "closings", "prolific"


class ServerRecord(NamedTuple):
    """The rating server that HITs of `origin` were last published to."""

    origin: Origin
    url: str
    server_id: str
    """Unchanged when the server's URL changes."""


class GroupRecord(NamedTuple):
    """A published item group and the limits that its design set."""

    group: str
    task: str
    system_a: str
    system_b: str
    design: str
    rater_cap: int
    max_votes: int
    target_count: int
    """The number of included votes that the design last requested."""

    @property
    def names(self) -> tuple[str, str, str]:
        return self.task, self.system_a, self.system_b


class PublishedItem(NamedTuple):
    """The `Vote` fields that all votes on a HIT have in common."""

    task: str
    item: str
    system_a: str
    system_b: str
    prompt: str


class Recruitment(NamedTuple):
    """The study's Prolific study. The field names are stored as JSON keys."""

    id: str
    minutes: int
    reward: int
    """Per slot (a "place" on Prolific), in cents or pence."""
    currency: str
    requirements: list[str]
    approved_places: int = 0
    """The number of slots whose cost the user has confirmed; 0 for a draft."""
    run_lengths: dict[str, int] = {}  # noqa: RUF012
    """By task, the number of HITs in a rater's session."""

    def format_amount(self, cents: float) -> str:
        return f"{cents / 100:,.2f} {self.currency}"


class CollectionTerms(NamedTuple):
    """The conditions under which the votes of `origin` were collected."""

    origin: Origin
    policy_sentences: list[str]
    recruitment: Recruitment | None
    paid_vote_count: int
    vote_count: int


def read_servers(connection: sqlite3.Connection) -> dict[Origin, ServerRecord]:
    """Return the records in the order of `Origin`, so that a live server comes first."""
    rows = {row[0]: row[1:] for row in connection.execute("SELECT * FROM venues")}
    return {origin: ServerRecord(origin, *rows[origin]) for origin in Origin if origin in rows}


def save_server(connection: sqlite3.Connection, record: ServerRecord) -> None:
    connection.execute("INSERT OR REPLACE INTO venues VALUES (?, ?, ?)", record)


def read_group_records(connection: sqlite3.Connection, origin: Origin) -> list[GroupRecord]:
    rows = connection.execute("SELECT * FROM panels WHERE origin = ? ORDER BY rowid", (origin,))
    return [GroupRecord(*row[1:]) for row in rows]


def save_group_records(connection: sqlite3.Connection, origin: Origin, records: Iterable[GroupRecord]) -> None:
    rows = ((origin, *record) for record in records)
    connection.executemany("INSERT OR REPLACE INTO panels VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)


def read_published_items(connection: sqlite3.Connection, origin: Origin) -> dict[str, PublishedItem]:
    """Return the items by HIT key."""
    rows = connection.execute("SELECT * FROM published WHERE origin = ?", (origin,))
    return {row[1]: PublishedItem(*row[2:]) for row in rows}


def save_published_items(connection: sqlite3.Connection, origin: Origin, items: Mapping[str, PublishedItem]) -> None:
    rows = ((origin, hit_key, *item) for hit_key, item in items.items())
    connection.executemany("INSERT OR IGNORE INTO published VALUES (?, ?, ?, ?, ?, ?, ?)", rows)


def has_live_hits(connection: sqlite3.Connection) -> bool:
    """Return whether any item was published other than to a sandbox or a rehearsal."""
    return bool(connection.execute("SELECT 1 FROM published WHERE origin = ?", (Origin.HUMAN,)).fetchone())


def delete_trial_records(
    connection: sqlite3.Connection, origin: Origin, kept_group_ids: Collection[str], kept_hit_keys: Collection[str]
) -> None:
    """Delete the groups and items of a sandbox or rehearsal, except `kept_group_ids` and `kept_hit_keys`."""
    assert origin != Origin.HUMAN
    for table, column, kept_values in (("panels", "grp", kept_group_ids), ("published", "key", kept_hit_keys)):
        statement = f"DELETE FROM {table} WHERE origin = ? AND {column} NOT IN (SELECT value FROM json_each(?))"
        connection.execute(statement, (origin, json.dumps(list(kept_values))))


def read_batch_rows(connection: sqlite3.Connection) -> dict[str, dict[str, str]]:
    """Return the CSV rows of all published batches, by HIT key."""
    return {hit_key: json.loads(row) for hit_key, row in connection.execute("SELECT key, inputs FROM batch_rows")}


def save_batch_rows(connection: sqlite3.Connection, rows: Mapping[str, Mapping[str, str]]) -> None:
    values = ((hit_key, json.dumps(row)) for hit_key, row in rows.items())
    connection.executemany("INSERT OR IGNORE INTO batch_rows VALUES (?, ?)", values)


def has_batch_rows(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("SELECT 1 FROM batch_rows").fetchone())


def read_format1_bonus_totals(connection: sqlite3.Connection) -> dict[str, tuple[int, int, float]]:
    """Return the confirmed cents, attempted cents and last attempt time, by submission.

    Only format 1 studies have rows in the `bonuses` table.
    """
    query = "SELECT submission, sum(cents * confirmed), sum(cents), max(attempted) FROM bonuses GROUP BY submission"
    return {row[0]: row[1:] for row in connection.execute(query)}


def get_metadata(connection: sqlite3.Connection, key: str) -> Any:
    """Return the JSON value stored under `key`, or None."""
    row = connection.execute("SELECT value FROM crowd_notes WHERE name = ?", (key,)).fetchone()
    return json.loads(row[0]) if row else None


def set_metadata(connection: sqlite3.Connection, key: str, value: Any) -> None:
    connection.execute("INSERT OR REPLACE INTO crowd_notes VALUES (?, ?)", (key, json.dumps(value)))


def read_pinned_seed(connection: sqlite3.Connection) -> int | None:
    """Return the seed that the first live HITs were sampled with, or None if there are none."""
    return get_metadata(connection, _SEED_KEY)


def save_pinned_seed(connection: sqlite3.Connection, seed: int) -> None:
    set_metadata(connection, _SEED_KEY, seed)


def read_close_count(connection: sqlite3.Connection) -> int:
    """Return how many times `collect --close` has run."""
    return get_metadata(connection, _CLOSE_COUNT_KEY) or 0


def increment_close_count(connection: sqlite3.Connection) -> None:
    set_metadata(connection, _CLOSE_COUNT_KEY, read_close_count(connection) + 1)


def read_recruitment(connection: sqlite3.Connection, *, include_draft: bool = False) -> Recruitment | None:
    """Return the Prolific study if the user has confirmed its cost, or in any case with `include_draft`."""
    values = get_metadata(connection, _RECRUITMENT_KEY)
    return Recruitment(**values) if values and (values["approved_places"] or include_draft) else None


def save_recruitment(connection: sqlite3.Connection, recruitment: Recruitment) -> None:
    set_metadata(connection, _RECRUITMENT_KEY, recruitment._asdict())


def read_collection_terms(connection: sqlite3.Connection, origin: Origin) -> CollectionTerms | None:
    """Return the terms in force when HITs of `origin` were last published, or None if none were."""
    if not (sentences := get_metadata(connection, f"terms of {origin}")):
        return None
    counts = connection.execute("SELECT count(reward), count(*) FROM votes WHERE origin = ?", (origin,)).fetchone()
    return CollectionTerms(origin, sentences, read_recruitment(connection), *counts)


def save_policy_sentences(connection: sqlite3.Connection, origin: Origin, sentences: list[str]) -> None:
    set_metadata(connection, f"terms of {origin}", sentences)
