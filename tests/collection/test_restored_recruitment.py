"""A backup that was made before the study recruited on Prolific."""

import shutil

import pytest

from tests.collection.raters import ScriptedRater


@pytest.mark.slow
def test_restored_backup_does_not_lock_out_prolific_participants(
    study, server, prolific, publish, evalkit, complete_submission, votes, tmp_path
):
    backup = shutil.copytree(study.path, tmp_path / "backup")
    publish("--prolific", "--task", "fluency", "--yes")
    prolific.release_submission(complete_submission())
    shutil.rmtree(study.path)
    shutil.copytree(backup, study.path)

    result = evalkit("publish-hits", "--server", server.url, "--task", "fluency", ok=False)
    assert "again with --prolific" in result.stderr
    assert ScriptedRater(server, prolific.start_submission()[1]).start_session().finish_session().completion_code

    publish("--prolific", "--task", "fluency", "--yes")
    assert len(prolific.studies) == 1
    assert (len(votes()), votes(excluded=True)) == (4, ["Prolific submission returned"] * 4)
