"""`evalkit backup`, and serving a restored backup."""

import json
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from evalkit.server.app import serve_in_background
from evalkit.server.context import AppContext
from evalkit.server.store import ServerStore
from tests.collection.raters import ScriptedRater
from tests.server.hits import create_hit


@pytest.fixture
def backup_path(tmp_path):
    return tmp_path / "backups" / "copy #1?.sqlite"


@pytest.fixture
def run_backup(command, server):
    return lambda *arguments, **options: command("evalkit", "backup", "--data", server.directory, *arguments, **options)


@contextmanager
def serve_restored(server, backup_path, data_directory):
    data_directory.mkdir()
    shutil.copy(backup_path, data_directory / "server.sqlite")
    restored = type(server)(data_directory)
    with restored.store, serve_in_background(AppContext(restored.store, server.keys)) as background:
        restored.url, restored.clock_offset = background.url, server.clock_offset
        yield restored


@pytest.mark.slow
def test_restored_backup_keeps_answers_links_and_cookies(
    server, publish, run_backup, backup_path, tmp_path, evalkit, votes
):
    link = publish("--task", "fluency")
    rater = ScriptedRater(server, link).start_session().answer_hit()
    summary = json.loads(run_backup(backup_path, "--json").stdout)
    assert summary == {"path": str(backup_path), "hits": 4, "answers": 1}
    assert list(backup_path.parent.iterdir()) == [backup_path]
    assert backup_path.stat().st_mode & 0o777 == 0o600

    with serve_restored(server, backup_path, tmp_path / "restored") as restored:
        assert restored.list_hits() == server.list_hits()
        rater.server, rater.http.base_url = restored, restored.url
        assert "2 of 5" in rater.open_page(link).page.text
        rater.finish_session()
        evalkit("publish-hits", "--server", restored.url, "--task", "fluency")
        assert len(restored.list_hits()) == 4
        evalkit("collect")
    assert len(votes()) == 4


@pytest.mark.slow
def test_backup_during_writes_is_consistent_and_has_every_acknowledged_answer(server, run_backup, backup_path):
    hit = create_hit(server.create_client(), MaxAssignments=1_000_000)
    acknowledged_ids, answer_saved, stop_requested = [], threading.Semaphore(0), threading.Event()

    def submit_answers():
        rater = ScriptedRater(server, "/")
        while not stop_requested.is_set():
            rater.http.cookies.clear()
            rater.open_page(f"/projects/{hit['HITTypeId']}/tasks")
            rater.open_page(rater.page.form_action, {"action": "agree"})
            assignment_id = rater.frame_query["assignmentId"]
            assert rater.submit_form(essay="x" * 100_000).page.status_code == 200
            acknowledged_ids.append(assignment_id)
            answer_saved.release()

    with ThreadPoolExecutor(2) as executor:
        writers = [executor.submit(submit_answers) for _ in range(2)]
        try:
            for _ in range(4):
                assert all(answer_saved.acquire(timeout=60) for _ in range(6))
                expected_ids = set(acknowledged_ids)
                run_backup(backup_path, "--overwrite")
                with closing(sqlite3.connect(backup_path)) as backup:
                    assert backup.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
                    rows = backup.execute("SELECT id, answers FROM assignments").fetchall()
                    assert expected_ids <= {assignment_id for assignment_id, answers in rows if answers}
                    counts = backup.execute("SELECT taken, wanted - free FROM hits, groups").fetchall()
                    assert counts == [(len(rows), len(rows))]
        finally:
            stop_requested.set()
        for writer in writers:
            writer.result()


def test_backup_omits_uncommitted_transaction(server, run_backup, backup_path):
    create_hit(server.create_client())
    server.store.execute("BEGIN IMMEDIATE")
    server.store.execute("UPDATE hits SET deleted = 1")
    assert "1 HIT and 0 answers" in run_backup(backup_path).stdout
    server.store.execute("ROLLBACK")


def test_existing_file_is_replaced_only_on_request(server, run_backup, backup_path):
    run_backup(backup_path)
    first_content = backup_path.read_bytes()
    create_hit(server.create_client())
    assert "--overwrite" in run_backup(backup_path, ok=False).stderr
    assert backup_path.read_bytes() == first_content
    assert "1 HIT" in run_backup(backup_path, "--overwrite").stdout


def test_live_data_and_directories_are_never_replaced(server, run_backup, tmp_path):
    for name in ("server.sqlite", "server.sqlite-wal", "keys.env"):
        assert "in the data directory" in run_backup(server.directory / name, "--overwrite", ok=False).stderr
    with ServerStore.open(tmp_path / "other"):
        assert "a server is using" in run_backup(tmp_path / "other/server.sqlite", "--overwrite", ok=False).stderr
    assert "not a regular file" in run_backup(tmp_path / "other", "--overwrite", ok=False).stderr


def test_missing_or_corrupt_source_keeps_the_previous_backup(command, tmp_path, backup_path):
    data_directory = tmp_path / "data ?#%41"
    arguments = ("evalkit", "backup", "--data", data_directory, backup_path, "--overwrite")
    assert "no server.sqlite" in command(*arguments, ok=False).stderr
    assert not data_directory.exists()

    ServerStore.open(data_directory).close()
    command(*arguments)
    assert sorted(path.name for path in data_directory.glob("*.sqlite*")) == ["server.sqlite"]
    previous_content = backup_path.read_bytes()
    database_path = data_directory / "server.sqlite"
    database_path.write_bytes(database_path.read_bytes()[:-4096] + bytes(4096))
    assert f"{database_path} is truncated or corrupt" in command(*arguments, ok=False).stderr
    assert list(backup_path.parent.iterdir()) == [backup_path]
    assert backup_path.read_bytes() == previous_content
