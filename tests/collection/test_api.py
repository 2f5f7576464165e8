"""The Python functions behind `publish-hits`, `status`, `collect`, `pay` and `publish-batch`."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from cntrl.common.errors import InputError
from evalkit.api import batches
from evalkit.api.collection import collect_votes, get_status, pay_raters
from evalkit.api.publishing import publish_hits
from evalkit.collection import runner
from tests.collection.raters import ScriptedRater
from tests.collection.studies import SYSTEMS, create_study


@pytest.fixture
def batch_paths(tmp_path):
    (tmp_path / "task.html").write_text("<crowd-form>${text}</crowd-form>")
    (tmp_path / "rows.csv").write_text("text\na\nb\n")
    return {"template": str(tmp_path / "task.html"), "rows": str(tmp_path / "rows.csv")}


def test_rehearsal_runs_silently_inside_an_event_loop(study, capsys):
    async def run_notebook_cell():
        return publish_hits(str(study.path), sandbox=True, rehearse=True, task="fluency", compare=[SYSTEMS[::-1]])

    result = asyncio.run(run_notebook_cell())
    assert (result.origin, result.is_finished, result.created_count, result.link) == ("rehearsal", True, 4, None)
    assert result.groups.to_numpy().tolist() == [["fluency", *SYSTEMS[::-1], 8, 0, 0]]
    assert json.loads(json.dumps(result.to_dict()))["vote_count"] == 8
    assert len(collect_votes(study).votes) == 8
    assert get_status(study).raters.empty
    assert capsys.readouterr() == ("", "")


def test_live_study_results_match_the_commands(study, server, evalkit, capsys, tmp_path):
    published = publish_hits(study, server=server.url, task=["fluency"])
    assert (published.is_watched, published.remaining_count) == (False, 8)
    assert "Not applied to people who come by the link" in published.warnings[0]
    ScriptedRater(server, published.link).start_session().finish_session()
    assert collect_votes(study).new_vote_count == 4
    status = get_status(study)
    assert status.groups[["votes", "open", "wanted"]].to_numpy().tolist() == [[4, 4, 8]]
    assert status.groups.to_dict("records") == status.to_dict()["panels"]
    assert status.raters.to_dict("records") == status.to_dict()["raters"]
    result = collect_votes(
        study, exclude=status.raters["worker"][0], reason="pilot", close=True, csv=str(tmp_path / "results.csv")
    )
    assert (result.new_vote_count, result.closed_count, result.assignment_count) == (0, 4, 4)
    assert result.votes["excluded"].tolist() == ["pilot"] * 4
    expected = get_status(study).to_dict()
    assert capsys.readouterr() == ("", "")
    assert json.loads(evalkit("status", "--json").stdout) == expected


def test_notebook_display_escapes_system_names(tmp_path):
    study = create_study(tmp_path / "study", 1, ("<script>", "baseline"), raters_per_item=1)
    published = publish_hits(study, sandbox=True, rehearse=True, task="fluency")
    for result in (published, get_status(study), collect_votes(study)):
        assert "&lt;script&gt;" in result._repr_html_()
        assert "<script>" not in result._repr_html_()
        assert len(repr(result)) < 200


def test_spending_requires_explicit_confirmation(study, server, prolific, complete_submission, capsys):
    options = {"server": server.url, "prolific": True, "task": "fluency"}
    with pytest.raises(InputError, match=r"Spend up to 3\.20 USD.*yes=True"):
        publish_hits(study, **options)
    assert publish_hits(study, **options, confirm=lambda question: "n").is_declined
    assert (prolific.study["status"], server.list_hits()) == ("UNPUBLISHED", [])
    assert publish_hits(study, **options, confirm=lambda question: True).created_count == 4

    submission_id = complete_submission()
    with pytest.raises(InputError, match=r"paying 0\.80 USD.*yes=True"):
        pay_raters(study)
    assert pay_raters(study, confirm=lambda question: "n").approved_count == 0
    assert prolific.payments == []
    result = pay_raters(study, bonus=0.5, yes=True)
    assert (result.approved_count, result.rejected_count, result.bonus_count) == (1, 0, 1)
    assert prolific.payments == [(submission_id, 80), (submission_id, 50)]
    assert capsys.readouterr() == ("", "")


def test_sandbox_delivers_its_link_and_runs_outside_the_main_thread(study, monkeypatch, batch_paths, tmp_path):
    def interrupt_sleep(seconds):
        raise KeyboardInterrupt

    def submit_vote(result):
        sandbox = SimpleNamespace(url=result.link.partition("/join/")[0])
        ScriptedRater(sandbox, result.link).start_session().submit_form(choice="tie")

    with pytest.raises(InputError, match="on_publish"):
        publish_hits(study, sandbox=True)
    with pytest.raises(InputError, match="on_publish"):
        batches.publish_batch(tmp_path / "batch", **batch_paths, sandbox=True)
    study.update_settings({"tasks": {"fluency": {"kind": "pairwise", "question": "Better?"}}})
    monkeypatch.setattr(runner, "time", SimpleNamespace(sleep=interrupt_sleep))
    with ThreadPoolExecutor(1) as executor:
        result = executor.submit(publish_hits, study, sandbox=True, task="fluency", on_publish=submit_vote).result()
    assert (result.origin, result.vote_count, result.is_finished) == ("sandbox", 1, False)


def test_batch_reports_warnings_without_printing(server, batch_paths, tmp_path, capsys):
    directory = str(tmp_path / "batch")
    with pytest.raises(InputError, match="--raters 0"):
        batches.publish_batch(directory, **batch_paths, server=server.url, raters=0)
    result = batches.publish_batch(directory, **batch_paths, server=server.url, raters=2)
    assert (result.created_count, result.row_count) == (2, 2)
    assert "<crowd-...>" in result.warnings[0]
    assert "<crowd-" not in result._repr_html_()
    assert get_status(directory).batch == {"hits": 2, "answers": 0, "wanted": 4}
    assert capsys.readouterr() == ("", "")
    batches.publish_batch(directory, **batch_paths, server=server.url, raters=2, verbose=True)
    assert result.link in capsys.readouterr().err
