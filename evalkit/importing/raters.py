"""Matches the raters of an `export-votes` file with those of earlier exports of the same study."""

import re
import sqlite3
from itertools import count

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, eye_array, hstack
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from evalkit.study.storage.imports import read_exported_votes

_CONTENT_COLUMNS = ["task", "item", "system_a", "system_b", "answer"]
_NUMBERED_LABEL_PATTERN = re.compile(r"R\d+")


def identify_raters(connection: sqlite3.Connection, votes: pd.DataFrame) -> pd.Series:
    """Return the stored rater id for each of `votes`: for an export, its `study` tag followed by a label.

    The label is the row's `rater_key`, or its `rater` (R1, R2, ...) in a file without keys. Those numbers change
    between exports, so a rater whose key is not stored yet is matched with a stored rater by their votes.
    """
    raters = votes["rater"].copy()
    exported_votes = votes[(votes["study"] != "") & (votes["rater"] != "")]
    for (study_tag, origin), rows in exported_votes.groupby(["study", "origin"]):
        rows = rows.assign(rater=rows["rater_key"].where(rows["rater_key"] != "", rows["rater"]))
        stored_votes = read_exported_votes(connection, origin, study_tag)
        stored_labels, labels = set(stored_votes["rater"]), set(rows["rater"])
        known_labels = {label for label in labels & stored_labels if not _NUMBERED_LABEL_PATTERN.fullmatch(label)}
        matches = _match_raters(
            rows[~rows["rater"].isin(known_labels)], stored_votes[~stored_votes["rater"].isin(known_labels)]
        )
        # Parts of one export, such as one file for each task, share their numbering but no votes.
        is_renumbered = any(label != match for label, match in matches.items())
        reserved_labels = stored_labels - known_labels if is_renumbered else set()
        unused_labels = (label for number in count(1) if (label := f"R{number}") not in stored_labels | labels)
        matches |= {label: next(unused_labels) for label in sorted((labels & reserved_labels) - matches.keys())}
        raters[rows.index] = study_tag + rows["rater"].map({label: label for label in labels} | matches)
    return raters


def _match_raters(incoming_votes: pd.DataFrame, stored_votes: pd.DataFrame) -> dict[str, str]:
    """Return the one-to-one assignment of incoming to stored labels that accounts for the most stored votes."""
    if incoming_votes.empty or stored_votes.empty:
        return {}
    vote_frames = [
        rows.assign(seconds=rows["seconds"].astype(float).round(2)) for rows in (incoming_votes, stored_votes)
    ]
    overlap = _count_shared_votes(vote_frames, _CONTENT_COLUMNS)
    timed_frames = [rows.dropna(subset="submitted_at") for rows in vote_frames]
    overlap["timed"] = _count_shared_votes(timed_frames, [*_CONTENT_COLUMNS, "submitted_at", "seconds"])["shared"]
    overlap["dated"] = _count_shared_votes(timed_frames, [*_CONTENT_COLUMNS, "submitted_at"])["shared"]
    overlap = overlap.fillna(0).reset_index()
    incoming_ids, stored_ids = overlap["incoming"], overlap["stored"]
    min_vote_counts = np.minimum(
        incoming_ids.map(incoming_votes["rater"].value_counts()), stored_ids.map(stored_votes["rater"].value_counts())
    )
    has_timestamps = incoming_ids.isin(timed_frames[0]["rater"]) & stored_ids.isin(timed_frames[1]["rater"])
    has_number = incoming_ids.str.fullmatch(_NUMBERED_LABEL_PATTERN) | stored_ids.str.fullmatch(_NUMBERED_LABEL_PATTERN)
    # Votes are only ever added, so one rater's votes contain the other's, and their times agree.
    is_subset = (overlap["shared"] == min_vote_counts) & has_number
    covers_one_side = set(incoming_ids[is_subset]) == set(incoming_votes["rater"]) or set(stored_ids[is_subset]) == set(
        stored_votes["rater"]
    )
    times_were_rewritten = covers_one_side and not overlap["dated"].any()  # as by a spreadsheet
    times_agree = ~has_timestamps | (overlap["dated"] > 0) | (incoming_ids == stored_ids) | times_were_rewritten
    edges = overlap[(is_subset & times_agree) | (overlap["timed"] > 0)]
    if edges.empty:
        return {}

    (rows, incoming_labels), (columns, stored_labels) = (
        pd.factorize(edges[side], sort=True) for side in ("incoming", "stored")
    )
    incoming_count = len(incoming_labels)
    # Equal labels only break ties. An extra column for each incoming rater represents no match.
    weights = 1 + edges["shared"] + edges["timed"] + (edges["incoming"] == edges["stored"]) / (incoming_count + 1)
    graph = hstack(
        [csr_array((weights, (rows.astype(np.int32), columns.astype(np.int32)))), eye_array(incoming_count)], "csr"
    )
    matching = zip(*min_weight_full_bipartite_matching(graph, maximize=True), strict=True)
    return {incoming_labels[row]: stored_labels[column] for row, column in matching if column < len(stored_labels)}


def _count_shared_votes(vote_frames: list[pd.DataFrame], fields: list[str]) -> pd.DataFrame:
    """Return `shared`, the number of votes equal in `fields`, for each (`incoming`, `stored`) pair that has any."""
    rows = pd.concat([frame[["rater", *fields]].assign(side=index) for index, frame in enumerate(vote_frames)])
    rows = rows.reset_index(drop=True)
    rows["copy"] = rows.groupby(["side", "rater", *fields], dropna=False).cumcount()
    vote_codes = rows.groupby([*fields, "copy"], dropna=False).ngroup().to_numpy(np.intp)
    rater_codes, labels = pd.factorize(rows["rater"])
    incoming_matrix, stored_matrix = (
        csr_array((np.ones(mask.sum()), (rater_codes[mask], vote_codes[mask])), (len(labels) + 1, len(rows) + 1))
        for mask in ((rows["side"] == index).to_numpy() for index in (0, 1))
    )
    shared_counts = (incoming_matrix @ stored_matrix.T).tocoo()
    index = pd.MultiIndex.from_arrays(
        [labels[shared_counts.row], labels[shared_counts.col]], names=["incoming", "stored"]
    )
    return pd.DataFrame({"shared": shared_counts.data}, index)
