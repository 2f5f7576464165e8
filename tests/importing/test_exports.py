"""Importing successive exports of one study."""

import random
import shutil
import sqlite3
from collections import defaultdict
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pytest

from evalkit.api.importing import import_votes
from evalkit.api.report import export_votes
from tests.importing.vote_files import PAIRWISE_ARGUMENTS, write_csv

pytestmark = pytest.mark.slow

HEADER = ["item", "rater", "left", "right", "choice", "submitted_at"]


class Source(NamedTuple):
    study: Path
    early_export: pd.DataFrame
    """The first 12 votes."""
    late_export: pd.DataFrame
    """All 40 votes."""


def build_votes(seed=0, has_times=True, rater_format="worker-{}"):
    """Return votes in order of arrival. The raters' order by vote count changes between prefixes."""
    rng, rows = random.Random(seed), []
    for index, (item, rater) in enumerate(rng.sample([(item, rater) for item in range(8) for rater in range(7)], 40)):
        submitted_at = f"2026-01-01T10:00:{index:02}" if has_times else ""
        rows.append([f"p{item}", rater_format.format(rater), "x", "y", rng.choice([1, 2]), submitted_at])
    return rows


def import_and_export(study, rows):
    import_votes(study, write_csv(study.with_suffix(".votes.csv"), rows, HEADER), **PAIRWISE_ARGUMENTS)
    return pd.read_csv(export_votes(study, study.with_suffix(".export.csv")).path, dtype=str)


def write_export(path, export, has_keys=True):
    """Without `has_keys`, the file has the columns that release 0.1.0 wrote."""
    export.drop(columns=[] if has_keys else "rater_key").to_csv(path, index=False)
    return path


def import_each(study, *paths):
    """Import `paths` one at a time, and return the number of new votes in each."""
    return [import_votes(study, path).added_count for path in paths]


def read_votes_by_rater(study):
    votes = defaultdict(list)
    with closing(sqlite3.connect(study / "study.sqlite")) as connection:
        for rater, *vote in connection.execute("SELECT rater, item, answer FROM votes ORDER BY item, answer"):
            votes[rater].append(vote)
    return sorted(votes.values())


@pytest.fixture(scope="module")
def get_source(tmp_path_factory):
    @cache
    def create_source(seed, has_times, rater_format):
        study, votes = tmp_path_factory.mktemp("source") / "study", build_votes(seed, has_times, rater_format)
        return Source(study, import_and_export(study, votes[:12]), import_and_export(study, votes))

    return lambda seed=0, has_times=True, rater_format="worker-{}": create_source(seed, has_times, rater_format)


@pytest.mark.parametrize("has_times", [True, False])
@pytest.mark.parametrize("has_keys", [(True, True), (False, False), (False, True)])
def test_successive_exports_add_only_new_votes(get_source, tmp_path, has_times, has_keys):
    source = get_source(int(has_keys[0] != has_keys[1]), has_times)
    early_path = write_export(tmp_path / "early.csv", source.early_export, has_keys[0])
    late_path = write_export(tmp_path / "late.csv", source.late_export, has_keys[1])
    assert import_each(tmp_path / "forward", early_path, late_path, early_path, late_path) == [12, 28, 0, 0]
    assert import_each(tmp_path / "backward", late_path, early_path) == [40, 0]
    assert import_votes(tmp_path / "combined", [early_path, late_path]).added_count == 40
    for name in ("forward", "backward", "combined"):
        assert read_votes_by_rater(tmp_path / name) == read_votes_by_rater(source.study)


@pytest.mark.parametrize("changes", [{"seconds": "1.5E-02"}, {"submitted_at": "2026-01-01 11:00"}])
def test_raters_are_matched_after_times_are_rewritten(get_source, tmp_path, changes):
    source = get_source()
    early_path = write_export(tmp_path / "early.csv", source.early_export, has_keys=False)
    late_path = write_export(tmp_path / "late.csv", source.late_export.assign(**changes), has_keys=False)
    assert import_each(tmp_path / "copy", early_path, late_path) == [12, 28]
    assert read_votes_by_rater(tmp_path / "copy") == read_votes_by_rater(source.study)


def test_rater_keys_are_stable_and_independent_of_ids(get_source, tmp_path):
    study, early_export, late_export = get_source()
    assert early_export["rater"].tolist() != late_export["rater"][:12].tolist()
    assert early_export["rater_key"].tolist() == late_export["rater_key"][:12].tolist()
    assert late_export["rater_key"].nunique() == 7

    (tmp_path / "copy").mkdir()
    shutil.copy(study / "study.toml", tmp_path / "copy")
    renamed_export = import_and_export(tmp_path / "copy", build_votes(rater_format="other-{}"))
    assert renamed_export["rater_key"].tolist() == late_export["rater_key"].tolist()


@pytest.mark.parametrize("has_keys", [True, False])
def test_split_export_preserves_raters(get_source, tmp_path, has_keys):
    source = get_source(has_times=False)
    for index, part in source.late_export.groupby(source.late_export["item"] < "p4"):
        import_votes(tmp_path / "copy", write_export(tmp_path / f"{index}.csv", part, has_keys))
    assert read_votes_by_rater(tmp_path / "copy") == read_votes_by_rater(source.study)


@pytest.mark.parametrize("rater_format", ["worker-{}", ""])
def test_equal_votes_of_two_studies_are_not_merged(get_source, create_study, tmp_path, rater_format):
    source, merged_study = get_source(rater_format=rater_format), create_study()
    other_export = import_and_export(tmp_path / "other", build_votes(rater_format=rater_format))
    early_path, late_path, other_path = (
        write_export(tmp_path / f"{index}.csv", export)
        for index, export in enumerate([source.early_export, source.late_export, other_export])
    )
    assert import_each(merged_study.path, late_path, early_path, other_path, late_path) == [40, 0, 40, 0]
    assert merged_study.analyze_votes()["comparisons"][0]["votes"] == 80
