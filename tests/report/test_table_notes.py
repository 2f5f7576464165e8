"""A table's note describes only the columns that it has."""

import pandas as pd
import pytest

from evalkit import analyze_votes
from evalkit.report.tables import build_majority_table


@pytest.mark.parametrize("has_raters", [True, False])
def test_dawid_skene_note_requires_its_column(has_raters):
    rows = [
        (item, rater if has_raters else None, "x", "y", -1 if (item + rater) % 4 == 0 else 1)
        for item in range(40)
        for rater in range(5)
    ]
    analysis = analyze_votes(pd.DataFrame(rows, columns=["item", "rater", "system_a", "system_b", "vote"]))
    table = build_majority_table(analysis._results)
    assert ("Dawid-Skene" in table.note) == ("Dawid-Skene" in table.header) == has_raters
