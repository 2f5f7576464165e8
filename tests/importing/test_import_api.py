import pytest

from cntrl.common.errors import InputError
from evalkit.api.importing import import_votes
from tests.importing.vote_files import PAIRWISE_ARGUMENTS, PAIRWISE_OPTIONS, build_vote_rows, write_csv


@pytest.fixture
def votes_path(tmp_path):
    rows = build_vote_rows()
    return write_csv(tmp_path / "votes.csv", [*rows, rows[0], ["p99", "worker-1", "x", "y", "", 1]])


def test_import_returns_counts_and_prints_nothing(votes_path, tmp_path, capfd):
    result = import_votes(str(tmp_path / "api"), str(votes_path), **PAIRWISE_ARGUMENTS)
    assert (result.row_count, result.vote_count, result.added_count, result.rater_count) == (38, 37, 37, 8)
    assert result.tasks.to_dict("records") == [{"task": "choice", "votes": 37, "unanswered": 1}]
    assert result.exclusions.to_dict("records") == [{"reason": "repeated vote", "votes": 1}]
    assert result.warnings[0] == "choice: 1 empty answer, left out."
    assert repr(result) == "ImportResult(vote_count=37, added_count=37)"
    assert capfd.readouterr() == ("", "")
    assert import_votes(result.study, [votes_path], **PAIRWISE_ARGUMENTS).added_count == 0


def test_to_dict_equals_command_json(create_study, votes_path, tmp_path):
    expected = create_study().import_files(votes_path, *PAIRWISE_OPTIONS)
    assert import_votes(tmp_path / "api", votes_path, **PAIRWISE_ARGUMENTS).to_dict() == expected


def test_verbose_shows_progress(votes_path, tmp_path, capsys):
    import_votes(tmp_path / "api", votes_path, **PAIRWISE_ARGUMENTS, verbose=True)
    assert "Importing" in capsys.readouterr().err


def test_mapping_dictionary_and_zero_values_are_accepted(tmp_path):
    path = write_csv(tmp_path / "a.csv", [["p1", 0, 0], ["p2", 1, 1]], ["item", "order", "best"])
    mapping = {
        "system_a": {"column": "order", "names": {0: "x", 1: "y"}},
        "system_b": {"column": "order", "names": {0: "y", 1: "x"}},
    }
    assert import_votes(tmp_path / "pairs", path, answer="best", a=0, b=1, mapping=mapping).added_count == 2
    assert import_votes(tmp_path / "scale", path, answer="best", scale=range(2)).added_count == 2


def test_html_is_escaped(votes_path, tmp_path):
    markup = import_votes(tmp_path / "api", votes_path, **PAIRWISE_ARGUMENTS, task="<script>")._repr_html_()
    assert "<script>" not in markup and markup.count("&lt;script&gt;") == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"origin": "rehearsal"}, "`origin` must be"),
        ({"files": []}, "`files` is empty"),
        ({"mapping": {"anser": "choice"}}, "anser"),
    ],
)
def test_invalid_argument_creates_no_study(votes_path, tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        import_votes(tmp_path / "api", **({"files": votes_path} | PAIRWISE_ARGUMENTS | arguments))
    assert not (tmp_path / "api").exists()
