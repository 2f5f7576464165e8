"""None, NumPy and pandas values as arguments of the Python API."""

import numpy as np
import pandas as pd

from evalkit import analyze_votes, import_votes, plan_study


def test_list_arguments_accept_none_and_arrays():
    plan = plan_study(task=np.array(["fluency", "coherence"]), compare=None)
    assert plan.to_dict()["comparisons"] == 2


def test_import_accepts_answer_values_from_a_dataframe(tmp_path):
    rows = pd.DataFrame({"item": range(6), "score": [1, 2, 3] * 2})
    rows.to_csv(path := tmp_path / "votes.csv", index=False)
    values = rows["score"].unique()
    for name, options in {
        "scale": {"scale": sorted(values)},
        "rate": {"choices": values, "success": values[0]},
    }.items():
        assert import_votes(tmp_path / name, path, answer="score", **options).added_count == 6


def test_votes_that_are_all_ties_are_analyzed():
    votes = pd.DataFrame({"item": range(30), "rater": None, "system_a": "x", "system_b": "y", "vote": 0})
    assert analyze_votes(votes).comparisons["effect"].tolist() == [0]
