import pytest

from tests.importing.vote_files import PAIRWISE_OPTIONS, write_csv


@pytest.fixture
def write_statuses(tmp_path):
    def write_file(**columns):
        cells = zip(*columns.values(), strict=True)
        rows = [[item, f"w{item}", "x", "y", 1, *row] for item, row in enumerate(cells)]
        return write_csv(tmp_path / "a.csv", rows, ["item", "rater", "left", "right", "choice", *columns])

    return write_file


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (
            {"Status": ["APPROVED", "AWAITING REVIEW", "RETURNED", "TIMED-OUT", "SCREENED OUT", "ACTIVE"]},
            {"status Returned": 1, "status Timed out": 1, "status Screened out": 1, "status Active": 1},
        ),
        (
            {"AssignmentStatus": ["Submitted"] * 3 + ["Rejected"], "Reject": ["", "FALSE", "too fast", "spam"]},
            {"marked for rejection": 1, "status Rejected": 1},
        ),
        (
            {"Status": ["IP Address"] * 3 + ["Survey Preview"], "Finished": ["True", "TRUE", "False", "True"]},
            {"not finished": 1, "status Survey preview": 1},
        ),
        ({"Status": [0, 0, 0, 8], "Finished": [1, 1.0, 0, 1]}, {"not finished": 1, "status Spam": 1}),
        ({"AssignmentStatus": ["Approved"] * 3, "status": ["", "", "in_progress"]}, {"status In progress": 1}),
        ({"completed": ["2026-01-02 10:00:00"] * 3, "withdrawn": ["no", "", "yes"]}, {"status Withdrawn": 1}),
    ],
)
@pytest.mark.slow
def test_statuses_exclude_and_count_votes(create_study, write_statuses, columns, expected):
    study = create_study()
    summary, report = study.import_files(write_statuses(**columns), *PAIRWISE_OPTIONS), study.analyze_votes()
    assert summary["excluded"] == report["excluded"] == expected
    assert report["comparisons"][0]["votes"] == 2


@pytest.mark.parametrize("column", ["status", "Finished"])
def test_unknown_statuses_are_listed_and_can_be_defined(create_study, write_statuses, column):
    study, path = create_study(), write_statuses(**{column: ["", "gut", "gut", "abgebrochen"]})
    assert f"line 3: unknown status in `{column}`: `gut` (2), `abgebrochen` (1)." in study.get_import_error(
        path, *PAIRWISE_OPTIONS
    )
    assert not study.path.exists()
    summary = study.import_files(path, *PAIRWISE_OPTIONS, "--count-status", "Gut", "--exclude-status", "abgebrochen")
    assert summary["excluded"] == {"status Abgebrochen": 1}


@pytest.mark.slow
def test_provisional_exclusion_ends_when_finished(create_study, write_statuses):
    study, early_statuses, late_statuses = (
        create_study(),
        ["ACTIVE", "ACTIVE", "ACTIVE"],
        ["APPROVED", "RETURNED", "ACTIVE"],
    )
    assert study.import_files(write_statuses(status=early_statuses), *PAIRWISE_OPTIONS)["excluded"] == {
        "status Active": 3
    }
    for statuses in (late_statuses, early_statuses):
        summary = study.import_files(write_statuses(status=statuses), *PAIRWISE_OPTIONS)
        assert (summary["added"], summary["excluded"]) == (0, {"status Returned": 1, "status Active": 1})


def test_answer_column_is_not_status_column(create_study, write_statuses):
    path = write_statuses(complete=["yes", "no"])
    assert (
        create_study().import_files(path, "--answer", "complete", "--choice", "yes", "--choice", "no")["excluded"] == {}
    )
