"""Importing an export into the study that wrote it."""

import pandas as pd
import pytest

from evalkit import InputError, export_votes, import_votes
from tests.importing.vote_files import PAIRWISE_ARGUMENTS, write_csv

HEADER = ["item", "rater", "left", "right", "choice"]


def test_own_export_is_rejected_if_the_study_lost_its_votes(tmp_path):
    study, rows = tmp_path / "study", [[f"p{index}", "worker", "x", "y", 1] for index in range(3)]
    import_votes(study, write_csv(tmp_path / "votes.csv", rows, HEADER), **PAIRWISE_ARGUMENTS)
    export_path = export_votes(study, tmp_path / "export.csv").path
    assert import_votes(study, export_path).added_count == 0

    (study / "study.sqlite").unlink()
    with pytest.raises(InputError, match=r"has 3 human votes .* only 0\."):
        import_votes(study, export_path)
    assert import_votes(tmp_path / "new", export_path).added_count == 3


def test_dataframe_is_not_read_as_a_list_of_paths(tmp_path):
    with pytest.raises(InputError, match="analyze_votes"):
        import_votes(tmp_path / "study", pd.DataFrame(columns=HEADER), **PAIRWISE_ARGUMENTS)
