"""A log of the bonuses sent to Prolific, whose own records list a bonus only minutes after accepting it.

The log is stored on the rating server, where every copy of the study sees it, and in the study, in case the server is
restored from a backup. Amounts are running totals in cents, so two versions of an entry merge by their maxima.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from evalkit.collection.collector import ConnectionFactory
from evalkit.collection.study_client import SharedDocument, StudyClient
from evalkit.study.storage.publications import get_metadata, read_format1_bonus_totals, set_metadata

_DOCUMENT_NAME, _METADATA_KEY = "BONUSES", "bonus totals"


class BonusEntry(NamedTuple):
    accepted_total: int = 0
    attempted_total: int = 0
    """Above `accepted_total` if the last request got no response."""
    attempted_at: float = 0


@dataclass
class BonusLog:
    _document: SharedDocument
    _open_database: ConnectionFactory
    _entries: dict[str, BonusEntry]
    """By submission id."""

    @classmethod
    def from_server(cls, server: StudyClient, open_database: ConnectionFactory) -> "BonusLog":
        """Fetch the server's log, and merge the study's into it."""
        document = server.fetch_document(_DOCUMENT_NAME)
        with open_database() as connection:
            local_logs = get_metadata(connection, _METADATA_KEY) or {}, read_format1_bonus_totals(connection)
        entries: dict[str, BonusEntry] = defaultdict(BonusEntry)
        for source in (document.value, *local_logs):
            for submission_id, entry in source.items():
                entries[submission_id] = BonusEntry._make(map(max, entries[submission_id], entry))
        return cls(document, open_database, entries)

    def get_entry(self, submission_id: str) -> BonusEntry:
        return self._entries.get(submission_id, BonusEntry())

    def record_attempt(self, paid_totals: Mapping[str, int], target_total: int) -> None:
        """Log a payment before it is sent. Raises `InputError` if another process has written to the log."""
        now = time.time()
        self._save_entries(
            {submission_id: BonusEntry(total, target_total, now) for submission_id, total in paid_totals.items()}
        )

    def record_response(self, submission_ids: Iterable[str], *, is_accepted: bool) -> None:
        updates = {}
        for submission_id in submission_ids:
            entry = self._entries[submission_id]
            total = entry.attempted_total if is_accepted else entry.accepted_total
            updates[submission_id] = BonusEntry(total, total, entry.attempted_at)
        self._save_entries(updates)

    def _save_entries(self, updates: Mapping[str, BonusEntry]) -> None:
        self._entries |= updates
        values = {submission_id: list(entry) for submission_id, entry in self._entries.items()}
        self._document.write_value(values)
        with self._open_database() as connection:
            set_metadata(connection, _METADATA_KEY, values)
