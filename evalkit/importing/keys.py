"""Content-based vote keys, which are unchanged when a file is saved again, sorted, extended or renamed."""

import hashlib
import sqlite3
from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from evalkit.study.storage.imports import read_vote_keys

_CONTENT_COLUMNS = ["origin", "task", "item", "system_a", "system_b", "answer", "rater", "assignment"]
_ANONYMOUS_PREFIX = "anonymous:"
_EXPORT_PREFIX = "export-"


def compute_digest(parts: Iterable[str]) -> str:
    return hashlib.blake2b("\x1f".join(parts).encode(), digest_size=12).hexdigest()


def number_duplicates(votes: pd.DataFrame) -> pd.Series:
    """Number the votes with equal content from 0, beginning with the earliest one that is not excluded."""
    sorted_votes = votes.sort_values(["excluded", "submitted_at", "seconds"])
    return sorted_votes.groupby(_CONTENT_COLUMNS, sort=False).cumcount().sort_index()


def compute_content_keys(votes: pd.DataFrame, duplicate_numbers: pd.Series) -> pd.Series:
    columns = (votes[name].tolist() for name in _CONTENT_COLUMNS)
    rows = zip(*columns, map(str, duplicate_numbers.tolist()), strict=True)
    return pd.Series([compute_digest(row) for row in rows], votes.index, dtype=object)


def read_anonymous_keys(connection: sqlite3.Connection) -> dict[str, set[str]]:
    """Return, by file id, the content keys of the stored votes that have neither a rater nor an assignment id."""
    keys_by_file = defaultdict(set)
    for key in read_vote_keys(connection, _ANONYMOUS_PREFIX):
        _, file_id, content_key = key.split(":")
        keys_by_file[file_id].add(content_key)
    return keys_by_file


def scope_keys_to_file(keys: pd.Series, keys_by_file: dict[str, set[str]], study_tag: str = "") -> pd.Series:
    """Prefix the content `keys` of anonymous votes with a file id, so that equal rows of two files are two votes.

    A file that contains every vote of a file in `keys_by_file` gets that file's id. Exports with the same `study_tag`
    share an id, which exports of another study never get.
    """
    new_keys = set(keys)
    if study_tag:
        default_id = _EXPORT_PREFIX + compute_digest([study_tag])
        candidate_ids = [
            file_id
            for file_id, stored_keys in keys_by_file.items()
            if default_id not in keys_by_file
            and not file_id.startswith(_EXPORT_PREFIX)
            and (stored_keys <= new_keys or new_keys <= stored_keys)
        ]
    else:
        default_id = compute_digest(sorted(new_keys))
        candidate_ids = [file_id for file_id, stored_keys in keys_by_file.items() if stored_keys <= new_keys]
    file_id = max(candidate_ids, key=lambda file_id: len(keys_by_file[file_id] & new_keys), default=default_id)
    return f"{_ANONYMOUS_PREFIX}{file_id}:" + keys
